#include "event/select.h"

#include <stdlib.h>

#include "base/glob.h"
#include "base/hash.h"
#include "event/condition.h"
#include "event/spans.h"

/* What the stage does with the hits of one desc. */
struct verdict {
	const struct request *request; /* the first that names it, or NULL */
	bool switches_on, switches_off;
	bool has_checked_filter, fails_filter;
	struct condition *filter; /* or NULL */
};

struct selection {
	struct source source, *beneath;
	struct select_options options;
	bool is_on;
	uint64_t n_kept;
	struct hash verdicts; /* by desc */
	struct arena arena;
};

bool select_matches(const char *pattern, const struct event_desc *desc, bool as_calls)
{
	if (event_desc_matches(desc, pattern))
		return true;
	if (!as_calls)
		return false;

	struct arena a = { 0 };
	bool matches =
		(desc->func && glob_match(pattern, desc->func)) ||
		event_desc_matches(desc, arena_printf(&a, "%s" SPANS_RETURN_SUFFIX, pattern));
	arena_free(&a);
	return matches;
}

static struct verdict *verdict_on(struct selection *s, const struct event_desc *desc)
{
	const struct select_options *o = &s->options;
	struct verdict *verdict = hash_get_u64(&s->verdicts, (uintptr_t)desc);

	if (verdict)
		return verdict;
	verdict = ARENA_NEW(&s->arena, struct verdict);
	verdict->switches_on = o->switches.on && event_desc_matches(desc, o->switches.on);
	verdict->switches_off = o->switches.off && event_desc_matches(desc, o->switches.off);
	for (size_t i = 0; i < o->events.n && !verdict->request; i++)
		if (select_matches(o->events.at[i].text, desc, o->as_calls))
			verdict->request = &o->events.at[i];
	return *hash_put_u64(&s->verdicts, (uintptr_t)desc) = verdict;
}

static bool fits_another_event(const struct selection *s, const struct verdict *verdict)
{
	const struct source_info *info = s->source.info;
	struct err ignored;

	for (size_t i = 0; i < info->n_descs; i++)
		if (select_matches(verdict->request->text, info->descs[i], s->options.as_calls) &&
		    condition_check(verdict->filter, info->descs[i], &info->context_keys, &ignored))
			return true;
	return false;
}

/* This waits for a hit, because the desc of an unpaired call lacks the entry's values. */
static bool check_filter(struct selection *s, struct verdict *verdict,
			 const struct event_desc *desc, struct err *e)
{
	const struct expr *tree;

	verdict->has_checked_filter = true;
	if (!verdict->request || !verdict->request->filter)
		return true;
	if (!spec_parse_condition(verdict->request->filter, &s->arena, &tree, e))
		return false;
	verdict->filter = condition_new(tree, &s->arena);
	verdict->fails_filter =
		!condition_check(verdict->filter, desc, &s->source.info->context_keys, e);
	return !verdict->fails_filter || fits_another_event(s, verdict);
}

static bool is_inside(const struct select_ranges *ranges, uint64_t number)
{
	for (size_t i = 0; i < ranges->n; i++)
		if (number >= ranges->at[i].first && number <= ranges->at[i].last)
			return true;
	return !ranges->n;
}

bool select_is_in_scope(const struct select_scope *scope, const struct event *event)
{
	bool has_comm = !scope->comms.n;

	for (size_t i = 0; event->comm && i < scope->comms.n; i++)
		has_comm |= str_equal(scope->comms.at[i], event->comm);
	return has_comm && is_inside(&scope->times, event->time) &&
	       is_inside(&scope->pids, event->pid) && is_inside(&scope->tids, event->tid) &&
	       is_inside(&scope->cpus, event->cpu);
}

static bool passes_switches(struct selection *s, const struct verdict *verdict)
{
	if (!(s->is_on ? verdict->switches_off : verdict->switches_on))
		return s->is_on;
	s->is_on = !s->is_on;
	return s->options.switches.shows_switches;
}

static bool is_named(const struct selection *s, const struct verdict *verdict)
{
	return verdict->request || !s->options.events.n;
}

static bool keeps_hit(struct selection *s, const struct verdict *verdict, const struct event *hit)
{
	return passes_switches(s, verdict) && is_named(s, verdict) && !verdict->fails_filter &&
	       select_is_in_scope(&s->options.scope, hit) &&
	       (!verdict->filter || condition_matches(verdict->filter, hit));
}

static bool has_enough(const struct selection *s)
{
	return s->options.max_hits && s->n_kept == s->options.max_hits;
}

/* An unpaired call's time and thread are often unknown, so no scope rules it out. */
static bool keeps_other(struct selection *s, const struct event *event)
{
	if (event->kind == EVENT_UNPAIRED)
		return s->is_on && !has_enough(s) && is_named(s, verdict_on(s, event->desc));
	return event->kind != EVENT_LOST || is_inside(&s->options.scope.times, event->time);
}

static bool next(struct source *source, struct event *event, struct err *e)
{
	struct selection *s = (struct selection *)source;

	if (has_enough(s) && !s->options.stop) {
		*event = (struct event){ .kind = EVENT_END };
		return true;
	}
	while (s->beneath->next(s->beneath, event, e)) {
		if (event->kind != EVENT_HIT) {
			if (keeps_other(s, event))
				return true;
			continue;
		}
		if (has_enough(s))
			continue;

		/* The calls of a tree go with their root, which comes after them. */
		if (s->options.as_calls && event->desc->call.caller)
			return true;

		struct verdict *verdict = verdict_on(s, event->desc);
		if (!verdict->has_checked_filter && !check_filter(s, verdict, event->desc, e))
			return false;
		if (keeps_hit(s, verdict, event)) {
			s->n_kept++;
			if (has_enough(s) && s->options.stop)
				s->options.stop(s->options.stop_context);
			return true;
		}
	}
	return false;
}

static void close_stage(struct source *source)
{
	struct selection *s = (struct selection *)source;

	s->beneath->close(s->beneath);
	hash_free(&s->verdicts);
	arena_free(&s->arena);
	free(s);
}

static bool keeps_everything(const struct select_options *o)
{
	const struct select_scope *scope = &o->scope;

	return !o->switches.on && !o->switches.off && !o->events.n && !o->max_hits &&
	       !scope->times.n && !scope->pids.n && !scope->tids.n && !scope->cpus.n &&
	       !scope->comms.n;
}

struct source *select_stage(struct source *beneath, const struct select_options *options)
{
	if (keeps_everything(options))
		return beneath;

	struct selection *s = heap_alloc(sizeof(*s));
	*s = (struct selection){
		.source = { .info = beneath->info, .next = next, .close = close_stage },
		.beneath = beneath,
		.options = *options,
		.is_on = !options->switches.on,
	};
	return &s->source;
}
