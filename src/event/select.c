#include "event/select.h"

#include <stdlib.h>

#include "base/glob.h"
#include "base/hash.h"
#include "event/condition.h"
#include "event/spans.h"

struct verdict {
	bool is_kept;
	struct condition *filter; /* or NULL */
};

struct choice {
	struct source source, *beneath;
	const struct request *requests;
	size_t n_requests;
	bool as_calls;
	struct hash verdicts; /* by desc */
	struct arena arena;
};

bool select_matches(const struct request *request, const struct event_desc *desc, bool as_calls)
{
	if (event_desc_matches(desc, request->text))
		return true;
	if (!as_calls)
		return false;

	struct arena a = { 0 };
	bool matches =
		(desc->func && glob_match(request->text, desc->func)) ||
		event_desc_matches(desc, arena_printf(&a, "%s" SPANS_RETURN_SUFFIX, request->text));
	arena_free(&a);
	return matches;
}

static const struct verdict *verdict_on(struct choice *c, const struct event_desc *desc,
					struct err *e)
{
	struct verdict *verdict = hash_get_u64(&c->verdicts, (uintptr_t)desc);
	const struct cond *condition;
	size_t i = 0;

	if (verdict)
		return verdict;
	while (i < c->n_requests && !select_matches(&c->requests[i], desc, c->as_calls))
		i++;
	verdict = ARENA_NEW(&c->arena, struct verdict);
	verdict->is_kept = i < c->n_requests;
	if (verdict->is_kept && c->requests[i].filter) {
		if (!spec_parse_condition(c->requests[i].filter, &c->arena, &condition, e))
			return NULL;
		verdict->filter = condition_new(condition, &c->arena);
		if (!condition_check(verdict->filter, desc, &c->source.info->context_keys, e))
			return NULL;
	}
	*hash_put_u64(&c->verdicts, (uintptr_t)desc) = verdict;
	return verdict;
}

static bool next(struct source *source, struct event *event, struct err *e)
{
	struct choice *c = (struct choice *)source;

	while (c->beneath->next(c->beneath, event, e)) {
		if (event->kind != EVENT_HIT && event->kind != EVENT_UNPAIRED)
			return true;
		/* An unpaired call has no values to test, and its desc may lack the filter's. */
		for (size_t i = 0; event->kind == EVENT_UNPAIRED && i < c->n_requests; i++)
			if (select_matches(&c->requests[i], event->desc, c->as_calls))
				return true;
		if (event->kind == EVENT_UNPAIRED)
			continue;

		const struct verdict *verdict = verdict_on(c, event->desc, e);
		if (!verdict)
			return false;
		if (verdict->is_kept &&
		    (!verdict->filter || condition_matches(verdict->filter, event)))
			return true;
	}
	return false;
}

static void close_stage(struct source *source)
{
	struct choice *c = (struct choice *)source;

	c->beneath->close(c->beneath);
	hash_free(&c->verdicts);
	arena_free(&c->arena);
	free(c);
}

struct source *select_stage(struct source *beneath, const struct request *requests, size_t n,
			    bool as_calls)
{
	struct choice *c = heap_alloc(sizeof(*c));

	*c = (struct choice){
		{ beneath->info, next, close_stage }, beneath, requests, n, as_calls
	};
	return &c->source;
}
