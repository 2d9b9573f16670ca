/* nesting.c - put timed calls inside one another.
 *
 * A call is heard of when it ends, with its duration, so callees come before their caller. Each
 * thread has a stack of ended calls. A new one takes from it all that began after it did:
 *
 *     parse [2, 3]     parse
 *     query [4, 8]     parse, query
 *     handle [1, 9]    handle(parse, query)
 *
 * A function's calls are probed wherever it is called from, also from code that is not timed. So a
 * call is kept only under the function that makes it, unless the guard has removed that. A tail
 * call has only a start, and lasts until the end of the call around it.
 *
 * Nothing says whether an outer call is open, so calls stay until memory is short. */
#include "stats/nesting.h"

#include <stdlib.h>

/* Two probes on one instruction stamp a hit at most about this far apart. */
#define SAME_PLACE_NS 50000
#define TRACK_BYTES (sizeof(struct call_track) + 3 * sizeof(struct hash_entry))

struct track_key {
	uint64_t pid, tid;
	struct event_goroutine goroutine;
};

struct call_track {
	struct track_key key;
	struct nested_call *latest;
	uint64_t whole_from; /* calls that began earlier may lack callees */
	uint64_t weight;     /* about its number of calls */
};

static const char *intern(struct nesting *n, const char *name, size_t length)
{
	void **slot = hash_put(&n->names, name, length);

	if (!*slot)
		*slot = arena_strndup(&n->arena, name, length);
	return *slot;
}

/* Memory */

static void free_one(struct nesting *n, struct nested_call *call)
{
	if (call->hit)
		held_give_back(&n->pool, call->hit);
	call->earlier = n->spare;
	n->spare = call;
	n->n_calls--;
}

/* Takes the first call off a list, and leaves its callees in its place. */
static void dissolve(struct nesting *n, struct nested_call **list)
{
	struct nested_call *call = *list, **end = &call->last_callee;

	while (*end)
		end = &(*end)->earlier;
	*end = call->earlier;
	*list = call->last_callee;
	free_one(n, call);
}

static void free_all(struct nesting *n, struct nested_call **list)
{
	while (*list)
		dissolve(n, list);
}

static size_t bytes_in_use(const struct nesting *n)
{
	return n->n_calls * sizeof(struct nested_call) + n->pool.bytes_in_use +
	       n->tracks.n * TRACK_BYTES;
}

static void forget_older_half(struct nesting *n, struct call_track *track)
{
	struct nested_call **older = &track->latest;
	size_t length = 0;

	for (const struct nested_call *call = track->latest; call; call = call->earlier)
		length++;
	for (size_t i = 0; i < length / 2; i++)
		older = &(*older)->earlier;
	if (*older)
		track->whole_from = MAX(track->whole_from, (*older)->end);
	free_all(n, older);
	track->weight /= 2;
}

/* The busy tracks pay, so that a thread which waits in a slow call keeps what it has. Among many
 * short-lived goroutines all are alike, and a track that is left empty goes. */
static void make_room(struct nesting *n)
{
	while (bytes_in_use(n) > n->memory_limit / 4 * 3 && n->tracks.n) {
		struct hash kept = { 0 };
		struct hash_entry *entry;
		uint64_t sum = 0;

		for (size_t at = 0; (entry = hash_next(&n->tracks, &at));)
			sum += ((struct call_track *)entry->value)->weight;
		for (size_t at = 0; (entry = hash_next(&n->tracks, &at));) {
			struct call_track *track = entry->value;

			if (track->weight >= sum / n->tracks.n)
				forget_older_half(n, track);
			if (track->latest) {
				*hash_put(&kept, &track->key, sizeof(track->key)) = track;
			} else {
				n->forgotten_until = MAX(n->forgotten_until, track->whole_from);
				free(track);
			}
		}
		hash_free(&n->tracks);
		n->tracks = kept;
	}
}

static struct call_track *track_of(struct nesting *n, const struct event *hit)
{
	struct track_key key = { .pid = hit->pid,
				 .tid = hit->goroutine.address ? 0 : event_thread(hit),
				 .goroutine = hit->goroutine };
	struct call_track **slot = (struct call_track **)hash_put(&n->tracks, &key, sizeof(key));

	if (!*slot) {
		*slot = heap_alloc(sizeof(**slot));
		**slot = (struct call_track){ .key = key, .whole_from = n->forgotten_until };
	}
	return *slot;
}

static const char *func_of(struct nesting *n, const struct event *hit)
{
	const struct event_desc *desc = hit->desc;
	struct bytes name;

	if (desc->func || !desc->call.caller) {
		const char *func = desc->func ? desc->func : desc->name;

		return intern(n, func, strlen(func));
	}
	return desc->n_fields && value_text(desc->fields->type, hit->values, &name) && name.n
		       ? intern(n, (const char *)name.at, name.n)
		       : NULL;
}

static struct nested_call *new_call(struct nesting *n, const struct event *hit, bool is_root)
{
	const struct event_desc *desc = hit->desc;
	struct nested_call *call = n->spare ? n->spare : ARENA_NEW(&n->arena, struct nested_call);

	n->spare = call->earlier;
	n->n_calls++;
	*call = (struct nested_call){
		.desc = desc,
		.func = func_of(n, hit),
		.hit = desc->call.caller ? NULL : held_take(&n->pool, hit),
		.start = hit->time - (hit->has_duration ? MIN(hit->duration, hit->time) : 0),
		.end = hit->time,
		.probe_ns = desc->probe_ns.inside + hit->stray_ns,
		.cost_ns = desc->probe_ns.whole + hit->stray_ns,
		.is_root = is_root,
		.is_by_pointer = desc->call.caller && !desc->func,
	};
	return call;
}

/* Building */

static bool is_made_by(const struct nested_call *callee, const struct nested_call *caller)
{
	return callee->hit || (caller->func && str_equal(callee->desc->call.caller, caller->func));
}

static bool is_unplaced_tail_call(const struct nested_call *call)
{
	return !call->hit && call->desc->call.is_tail && !call->has_caller;
}

/* A named function is timed at its call too, and only one of the two is shown. */
static void join_with_named(struct nesting *n, struct nested_call *site)
{
	struct nested_call *named = site->last_callee, was = *site;

	if (site->hit || !named || named->earlier || !named->hit || named->func != site->func)
		return;
	*site = *named;
	site->earlier = was.earlier;
	site->cost_ns = was.cost_ns;
	site->is_by_pointer = was.is_by_pointer;
	site->via = was.via;
	named->hit = NULL;
	free_one(n, named);
}

static void note_callee(struct nested_call *call, const struct nested_call *callee)
{
	call->holds_root |= callee->is_root || callee->holds_root;
	call->holds_further |= (callee->hit && !callee->is_root) || callee->holds_further;
}

/* Gives the function's tail call, which has taken over what follows it; or NULL. */
static struct nested_call *place_tail_call(struct nested_call *call)
{
	struct nested_call *tail = NULL, **link = NULL;

	for (struct nested_call **at = &call->last_callee; *at; at = &(*at)->earlier)
		if (is_unplaced_tail_call(*at) && is_made_by(*at, call))
			tail = *(link = at);
	if (!tail)
		return NULL;
	*link = NULL;
	tail->last_callee = call->last_callee;
	tail->end = call->end;
	tail->probe_ns =
		tail->cost_ns; /* from halfway through its trap to halfway through the next */
	tail->has_caller = true;
	call->last_callee = tail;
	return tail;
}

/* Sorts out the calls that ended within `call`, which are in its list. */
static void settle(struct nesting *n, struct nested_call *call, unsigned n_tail_calls)
{
	for (const struct nested_call *at = call->last_callee; at; at = at->earlier) {
		call->probe_ns += at->cost_ns;
		call->cost_ns += at->cost_ns;
		note_callee(call, at);
	}

	struct nested_call *tail = n_tail_calls < NESTING_MAX_LEVELS ? place_tail_call(call) : NULL;
	if (tail)
		settle(n, tail, n_tail_calls + 1);
	for (struct nested_call **at = &call->last_callee; *at;) {
		bool is_own = is_made_by(*at, call);

		(*at)->via = is_own || !n->untimed.n
				     ? NULL
				     : hash_get_str(&n->untimed, (*at)->desc->call.caller);
		if ((is_own || (*at)->via) && !is_unplaced_tail_call(*at))
			at = &(*at)->earlier;
		else
			dissolve(n, at);
	}
	join_with_named(n, call);
}

static bool overlaps(const struct nested_call *call, const struct nested_call *before)
{
	return before && before->start < call->start && call->start < before->end;
}

static bool are_siblings(const struct nested_call *a, const struct nested_call *b)
{
	return !a->hit && !b->hit && str_equal(a->desc->call.caller, b->desc->call.caller);
}

/* Where two calls end at one instruction, the outer one's probe may fire first. Most of the inner
 * call then lies before the outer one's end, which tells it from a call that follows. */
static bool ended_inside(const struct nested_call *call, const struct nested_call *before)
{
	if (!overlaps(call, before) || !is_made_by(call, before) || are_siblings(call, before))
		return false;

	uint64_t late_ns = call->end - MIN(before->end, call->end);
	return late_ns <= SAME_PLACE_NS && late_ns < before->end - call->start;
}

/* One call ends where the next begins, and their probes fired in the other order. A named
 * function's duration is left as it was measured, if that can be done. */
static void part(struct nested_call *before, struct nested_call *call)
{
	if (before->hit || before->holds_root)
		call->start = before->end;
	for (; before && before->end > call->start; before = before->last_callee)
		before->end = MAX(call->start, before->start);
}

/* Gives the call as it then stands in the tree. */
static struct nested_call *insert(struct nesting *n, struct call_track *track,
				  struct nested_call *call)
{
	struct nested_call **list = &track->latest, **end = &call->last_callee, *outer = NULL;

	for (; ended_inside(call, *list); list = &outer->last_callee) {
		outer = *list;
		call->end = MIN(call->end, outer->end);
		note_callee(outer, call);
	}
	for (; *list && (*list)->start >= call->start; end = &(*end)->earlier) {
		*end = *list;
		*list = (*list)->earlier;
	}
	*end = NULL;
	if (overlaps(call, *list) && (*list)->end - call->start <= SAME_PLACE_NS) {
		part(*list, call);
	} else if (overlaps(call, *list)) {
		/* Fibers take turns in this thread. */
		struct nested_call *other = *list;

		*list = other->earlier;
		other->earlier = NULL;
		free_all(n, &other);
		track->whole_from = call->end;
	}
	call->earlier = *list;
	*list = call;
	settle(n, call, 0);
	if (!outer)
		return call;

	const struct held *hit = call->hit;
	join_with_named(n, outer);
	return outer->hit == hit ? outer : call;
}

void nesting_flush(struct nesting *n)
{
	struct nested_call *root = n->waiting;

	n->waiting = NULL;
	if (root)
		n->take_root(n->context, root,
			     !n->n_off &&
				     root->start >= MAX(n->whole_from, n->waiting_in->whole_from));
}

void nesting_add(struct nesting *n, const struct event *hit, bool is_root)
{
	if (!hit->has_duration && !hit->desc->call.is_tail)
		return;
	if (bytes_in_use(n) > n->memory_limit) {
		nesting_flush(n);
		make_room(n);
	}

	struct call_track *track = track_of(n, hit);
	struct nested_call *call = new_call(n, hit, is_root);

	/* A root waits for the callees that end with it. */
	if (is_root || track != n->waiting_in || !ended_inside(call, n->waiting))
		nesting_flush(n);
	if (!n->waiting)
		nesting_follow_gaps(n, hit->time);
	track->weight += 1 + (call->hit ? call->hit->size / sizeof(*call) : 0);
	call = insert(n, track, call);
	if (is_root) {
		n->waiting = call;
		n->waiting_in = track;
	}
}

/* Gaps */

static void note_removed(struct nesting *n, const struct event_desc *desc)
{
	const char *func = desc->func ? intern(n, desc->func, strlen(desc->func)) : NULL;
	struct removed_call **at =
		(struct removed_call **)hash_put_str(&n->removed, desc->call.caller);

	if (func)
		*hash_put_str(&n->untimed, func) = (void *)func;
	while (*at && (*at)->func != func)
		at = &(*at)->next;
	if (!*at)
		*at = arena_copy(&n->arena, &(struct removed_call){ .func = func }, sizeof(**at));
}

void nesting_follow_gaps(struct nesting *n, uint64_t time)
{
	const struct gap_change *change;

	while ((change = gaps_next(&n->info->gaps, &n->next_gap, time))) {
		if (change->kind == GAP_FOREVER && change->desc->call.caller)
			note_removed(n, change->desc);
		n->n_off += change->kind == GAP_BEGINS;
		if (change->kind == GAP_ENDS && n->n_off) {
			n->n_off--;
			n->whole_from = change->time;
		}
	}
}

const struct removed_call *nesting_removed_from(const struct nesting *n, const char *caller)
{
	return caller && n->removed.n ? hash_get_str(&n->removed, caller) : NULL;
}

void nesting_free(struct nesting *n)
{
	struct hash_entry *entry;

	for (size_t at = 0; (entry = hash_next(&n->tracks, &at));) {
		free_all(n, &((struct call_track *)entry->value)->latest);
		free(entry->value);
	}
	held_pool_free(&n->pool);
	hash_free(&n->names);
	hash_free(&n->tracks);
	hash_free(&n->removed);
	hash_free(&n->untimed);
	arena_free(&n->arena);
}
