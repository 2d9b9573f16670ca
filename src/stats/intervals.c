#include "stats/intervals.h"

/* A longer silence in a recording is skipped: a wrong timestamp must not fill the disk. */
#define MOST_EMPTY_INTERVALS 1000

static void ask_for_tick(const struct intervals *v)
{
	if (v->source->info->is_live && v->options.length)
		v->options.wake_at(v->options.context, v->start + v->to + v->options.length);
}

void intervals_init(struct intervals *v, struct source *source,
		    const struct intervals_options *options)
{
	uint64_t start = source->info->is_live ? source->info->start_time : 0;

	*v = (struct intervals){
		.source = source, .options = *options, .start = start, .now = start
	};
	ask_for_tick(v);
}

static void end_interval(struct intervals *v, uint64_t to)
{
	uint64_t lost = v->source->info->lost;

	v->from = v->to;
	v->to = MAX(to, v->to);
	v->lost = lost - MIN(v->lost_before, lost);
	v->lost_before = lost;
}

/* Whether the latest event lies beyond the current interval, which is then ended. */
static bool passes_interval(struct intervals *v)
{
	uint64_t length = v->options.length, elapsed = v->now - v->start;

	if (!length || elapsed < v->to || elapsed - v->to < length)
		return false;
	/* An interval that ends with the run is left to be its last. */
	if (v->options.run_length && v->to + length >= v->options.run_length)
		return false;

	uint64_t n_passed = (elapsed - v->to) / length;
	/* The kernel's counters can only be read for the present. */
	bool leaps = v->options.only_counters || (n_passed > MOST_EMPTY_INTERVALS && v->is_empty);
	end_interval(v, v->to + (leaps ? n_passed : 1) * length);
	v->is_empty = true;
	v->n_ended++;
	ask_for_tick(v);
	return true;
}

static void advance_clock(struct intervals *v, const struct event *event)
{
	bool is_live = v->source->info->is_live;

	if (event->kind == EVENT_UNPAIRED || (!is_live && event->kind != EVENT_HIT))
		return;
	if (!is_live && !v->start)
		v->start = event->time;
	v->now = MAX(v->now, event->time);
}

enum intervals_step intervals_next(struct intervals *v, struct event *event, struct err *e)
{
	for (;;) {
		if (v->has_ahead) {
			*event = v->ahead;
			v->has_ahead = false;
		} else if (!v->source->next(v->source, event, e)) {
			end_interval(v, v->now - v->start);
			return INTERVALS_FAILED;
		}
		advance_clock(v, event);
		if (passes_interval(v)) {
			v->ahead = *event;
			v->has_ahead = true;
			return v->n_ended == v->options.count ? INTERVALS_LAST : INTERVALS_ENDED;
		}
		switch (event->kind) {
		case EVENT_HIT:
		case EVENT_UNPAIRED:
			v->is_empty = false;
			return INTERVALS_EVENT;
		case EVENT_TICK:
			return INTERVALS_PAUSE;
		case EVENT_END:
			end_interval(v, v->now - v->start);
			return INTERVALS_LAST;
		default:
			break;
		}
	}
}
