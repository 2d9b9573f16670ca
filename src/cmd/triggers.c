#include "cmd/triggers.h"

#include <ctype.h>

#include "base/clock.h"
#include "base/number.h"
#include "base/suggest.h"
#include "host/signals.h"

/* The unit tells the two apart: 10M is a size, and 10m a time. */
static bool set_mode(void *field, const char *mode, struct arena *a, struct err *e)
{
	struct triggers *t = field;

	(void)a;
	t->has_any = true;
	if (!mode || str_equal(mode, "signal"))
		return true;

	unsigned char unit = *mode ? mode[strlen(mode) - 1] : 0;
	if (isupper(unit) && number_parse_size(mode, &t->size) && t->size)
		return true;
	if (islower(unit) && number_parse_duration(mode, 1, &t->interval) && t->interval)
		return true;
	err_set(e, ERR_USAGE, "--switch-output does not take '%s'", mode);
	return err_remedy(e, "give signal, a size such as 100M, or a time such as 30s or 10m");
}

static bool add_events(void *field, const char *list, struct arena *a, struct err *e)
{
	struct triggers *t = field;

	(void)e;
	t->has_any = true;
	opt_split_list(list, a, &t->events);
	return true;
}

const struct opt triggers_opts[] = {
	{ 0, "switch-output", "[=WHEN]", OPT_CALL, 0,
	  "write FILE.TIMESTAMP at each SIGUSR2, or size (100M), or time (30s)", set_mode },
	{ 0, "switch-output-event", "EVENT,...", OPT_CALL, 0,
	  "write FILE.TIMESTAMP at each hit of these selected events", add_events },
	{ 0 },
};

static bool mark_matches(struct triggers *t, const struct source_info *info, const char *pattern)
{
	bool is_found = false;

	for (size_t i = 0; i < info->n_descs; i++)
		if (event_desc_matches(info->descs[i], pattern))
			is_found = t->is_trigger[i] = true;
	return is_found;
}

static bool mark_events(struct triggers *t, const struct source_info *info, const char *name,
			struct arena *a, struct err *e)
{
	struct suggest nearest = { name };

	/* The spec fail=commit%return makes an event fail__return. */
	if (mark_matches(t, info, name) ||
	    mark_matches(t, info, arena_printf(a, "%s__return", name)))
		return true;
	for (size_t i = 0; i < info->n_descs; i++)
		suggest_offer(&nearest, info->descs[i]->name);

	const char *hint = suggest_text(&nearest, a);
	err_set(e, ERR_USAGE, "--switch-output-event: '%s' is none of the selected events", name);
	return err_remedy(e, "%s", hint ? hint : "select it too, with --probe or -e");
}

bool triggers_prepare(struct triggers *t, const struct source_info *info,
		      const struct tap_options *tap, struct arena *a, struct err *e)
{
	t->is_trigger = arena_array(a, info->n_descs, sizeof(*t->is_trigger));
	t->clock = tap->has_clock ? tap->clock : CLOCK_MONOTONIC;
	for (size_t i = 0; i < t->events.n; i++)
		if (!mark_events(t, info, t->events.at[i], a, e))
			return false;
	return true;
}

static bool ends_interval(struct triggers *t, uint64_t start, uint64_t time)
{
	uint64_t elapsed = time - MIN(time, start);

	if (!t->interval || elapsed < MAX(t->interval_end, t->interval))
		return false;
	t->interval_end = round_up(elapsed + 1, t->interval);
	return true;
}

/* Hits from before the signal may still be in the kernel's rings, and belong in its file. */
static bool passes_signal(struct triggers *t, uint64_t time)
{
	if (!t->signal_time && signals_take_nudge())
		t->signal_time = clock_read_ns(t->clock);
	if (!t->signal_time || time < t->signal_time)
		return false;
	t->signal_time = 0;
	return true;
}

bool triggers_fire_before(struct triggers *t, const struct source_info *info,
			  const struct event *event)
{
	if (!t->has_any || (event->kind != EVENT_HIT && event->kind != EVENT_TICK))
		return false;

	bool is_signalled = passes_signal(t, event->time);
	return ends_interval(t, info->start_time, event->time) || is_signalled;
}

bool triggers_fire_after(const struct triggers *t, const struct event *event, uint64_t size)
{
	return event->kind == EVENT_HIT &&
	       (t->is_trigger[event->desc->index] || (t->size && size >= t->size));
}
