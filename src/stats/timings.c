#include "stats/timings.h"

#include "base/sort.h"
#include "event/spans.h"

#define TASK_CLOCK "task-clock"

static struct timings_function *new_function(struct timings *t, const struct event_desc *desc)
{
	struct timings_function *f = ARENA_NEW(&t->functions.arena, struct timings_function);
	size_t length = strlen(desc->name);

	if (str_ends(desc->name, SPANS_RETURN_SUFFIX))
		length -= strlen(SPANS_RETURN_SUFFIX);
	f->event = arena_strndup(&t->functions.arena, desc->name, length);
	f->func = desc->func ? desc->func : f->event;

	struct timings_function **namesake =
		(struct timings_function **)hash_put_str(&t->by_func, f->func);
	if (*namesake)
		(*namesake)->is_ambiguous = f->is_ambiguous = true;
	*namesake = f;
	return f;
}

static struct series *function_of(struct timings *t, const struct event_desc *desc)
{
	t->functions.by_function = true;

	struct series *series = series_of(&t->functions, desc);
	if (!series->data)
		series->data = new_function(t, desc);
	return series;
}

void timings_declare(struct timings *t, const struct event_desc *desc, bool always_shown)
{
	struct timings_function *f = function_of(t, desc)->data;

	f->always_shown |= always_shown;
}

static struct timings_row *row_of(struct timings *t, struct group *group)
{
	if (!group->data)
		group->data = ARENA_NEW(&t->groups.arena, struct timings_row);
	return group->data;
}

size_t timings_n_counters(const struct timings *t)
{
	return MIN(t->counter_names.n, TIMINGS_MAX_COUNTERS);
}

size_t timings_task_clock(const struct timings *t)
{
	size_t i = 0;

	while (i < timings_n_counters(t) && !str_equal(t->counter_names.at[i], TASK_CLOCK))
		i++;
	return i;
}

static void add_counters(const struct timings *t, struct timings_row *row,
			 const struct event *event)
{
	size_t n = timings_n_counters(t), clock = timings_task_clock(t);

	if (event->n_counters < n)
		return;
	row->counted++;
	for (size_t i = 0; i < n; i++)
		row->counters[i] += event->counters[i];
	if (clock < n) {
		/* The two clocks are read a moment apart, so the counter can be a little ahead. */
		uint64_t running = MIN(event->counters[clock], event->duration);

		row->running += running;
		row->waiting += event->duration - running;
	}
}

const struct group *timings_add(struct timings *t, const struct event *event)
{
	bool is_hit = event->kind == EVENT_HIT;
	struct group *group = groups_find(&t->groups, function_of(t, event->desc), event,
					  is_hit || event->values || event->n_stack);
	struct timings_row *row = row_of(t, group);

	if (!is_hit || !event->has_duration) {
		row->unpaired++;
		return group;
	}
	durations_add(&row->durations, event->duration, &t->groups.arena);
	if (event->n_counters)
		add_counters(t, row, event);
	return group;
}

void timings_add_open(struct timings *t, const struct event *opening, uint64_t age, double weight)
{
	struct timings_row *row =
		row_of(t, groups_find(&t->groups, function_of(t, opening->desc), opening, true));

	row->open++;
	row->open_weight += weight;
	row->oldest_open = MAX(row->oldest_open, age);
}

static uint64_t saturate(unsigned __int128 number)
{
	return number > UINT64_MAX ? UINT64_MAX : (uint64_t)number;
}

uint64_t timings_total(const struct timings_row *row)
{
	return saturate(row->durations.total);
}

static uint64_t weight_of(const struct timings *t, const struct timings_row *row)
{
	if (t->ranks_by == TIMINGS_BY_TOTAL)
		return timings_total(row);
	if (t->ranks_by == TIMINGS_BY_OPEN)
		return row->open;
	/* A row with anything open comes before one with nothing, whatever its weight. */
	return (row->open_weight > 0 ? (uint64_t)MIN(row->open_weight, 0x1p63) : 0) + !!row->open;
}

static int by_total(const void *a, const void *b)
{
	return COMPARE((*(struct timings_function *const *)b)->total,
		       (*(struct timings_function *const *)a)->total);
}

static void merge_rows(void *timings, struct group *into, const struct group *from)
{
	struct timings *t = timings;
	struct timings_row *row = row_of(t, into);
	const struct timings_row *more = from->data;

	function_of(t, into->series->desc);
	durations_merge(&row->durations, &more->durations, &t->groups.arena);
	row->unpaired += more->unpaired;
	row->counted += more->counted;
	for (size_t i = 0; i < COUNT(row->counters); i++)
		row->counters[i] += more->counters[i];
	row->running += more->running;
	row->waiting += more->waiting;
	row->open += more->open;
	row->open_weight += more->open_weight;
	row->oldest_open = MAX(row->oldest_open, more->oldest_open);
	into->weight = weight_of(t, row);
}

static void weigh_rows(struct timings *t)
{
	for (size_t i = 0; i < t->groups.rows.n; i++) {
		struct group *group = t->groups.rows.at[i];
		struct timings_function *f = group->series->data;

		group->weight = weight_of(t, row_of(t, group));
		f->total = saturate((unsigned __int128)f->total + group->weight);
		f->has_rows = true;
	}
}

static void add_uncalled(struct timings *t)
{
	t->n_uncalled = 0;
	for (size_t i = 0; i < t->functions.n; i++) {
		const struct series *series = t->functions.at[i];
		const struct timings_function *f = series->data;

		if (f->has_rows || groups_is_the_rest(series))
			continue;
		if (f->always_shown && !t->groups.top)
			row_of(t, groups_bare(&t->groups, series));
		else
			t->n_uncalled++;
	}
}

/* The series "(other)" has no total, and was made last, so it comes last. */
static void rank_functions(struct timings *t)
{
	size_t n = t->functions.n;
	struct timings_function **order = arena_array(&t->groups.arena, n, sizeof(void *));

	for (size_t i = 0; i < n; i++)
		order[i] = t->functions.at[i]->data;
	sort(order, n, sizeof(void *), by_total);
	for (size_t i = 0; i < n; i++)
		order[i]->rank = i;
	for (size_t i = 0; i < t->groups.rows.n; i++) {
		struct group *group = t->groups.rows.at[i];

		group->series_rank = ((const struct timings_function *)group->series->data)->rank;
	}
}

void timings_finish(struct timings *t)
{
	for (size_t i = 0; i < t->functions.n; i++) {
		struct timings_function *f = t->functions.at[i]->data;

		f->has_rows = false;
		f->total = 0;
	}
	weigh_rows(t);
	add_uncalled(t);
	groups_keep_top(&t->groups, &t->functions, merge_rows, t);
	rank_functions(t);
	groups_sort(&t->groups);
}

void timings_free(struct timings *t)
{
	groups_reset(&t->groups);
	series_free(&t->functions);
	hash_free(&t->by_func);
}
