#include "event/spans.h"

#include <stdlib.h>

#include "base/arena.h"
#include "base/hash.h"
#include "base/notice.h"
#include "event/event.h"
#include "host/kallsyms.h"

/* Two probes on one instruction stamp a hit at most about this far apart. */
#define SAME_HIT_NS 50000

/* What the hits of one desc are to the stage. */
struct part {
	unsigned role;
	const struct event_desc *kind; /* stands for its spans; NULL if it has no role */
};

struct queue {
	struct held *first, *last;
};

/* The unfinished spans of one kind in one thread. A held hit's owner is its kind. */
struct track {
	const struct event_desc *kind;
	uint64_t thread, goroutine_id;
	struct held *open;   /* innermost first */
	struct queue closed; /* opening hits with their partners, while an outer one is open */
	uint64_t untracked;  /* open calls that memory did not allow to hold */
	struct track *next;
};

struct spans {
	struct source source, *beneath;
	spans_role *role; /* NULL for calls */
	void *context;
	struct event_desc only_kind;

	struct arena arena;
	struct hash parts;        /* by desc */
	struct hash joined;       /* descs, by the two that they join */
	struct hash threads;      /* lists of tracks */
	struct hash go_processes; /* the pids that have had goroutines among those */
	struct track *spare_tracks;
	struct held_pool pool;
	size_t next_gap;

	struct queue ready;
	struct held *given;
	struct event passing; /* goes out after what is ready */
	bool has_passing, has_told_of_old_go;
	struct value *values;
	size_t values_cap;
	uint64_t counters[COUNT(((struct record *)NULL)->counters)];
};

static void queue_add(struct queue *q, struct held *held)
{
	held->next = NULL;
	*(q->first ? &q->last->next : &q->first) = held;
	q->last = held;
}

static struct held *queue_take(struct queue *q)
{
	struct held *held = q->first;

	if (held)
		q->first = held->next;
	return held;
}

static void release(struct spans *s, struct held *held)
{
	if (held->partner)
		held_give_back(&s->pool, held->partner);
	held_give_back(&s->pool, held);
}

/* The first return that has this desc's name, or for an entry its name and the suffix. */
static const struct event_desc *return_of(const struct spans *s, const struct event_desc *desc)
{
	const struct source_info *info = s->source.info;
	size_t length = strlen(desc->name);

	for (size_t i = 0; i < info->n_descs; i++) {
		const struct event_desc *other = info->descs[i];

		if (other->is_return && str_equal(other->group, desc->group) &&
		    str_starts(other->name, desc->name) &&
		    str_equal(other->name + length, desc->is_return ? "" : SPANS_RETURN_SUFFIX) &&
		    (!other->func || !desc->func || str_equal(other->func, desc->func)))
			return other;
	}
	return NULL;
}

static const struct part *part_of(struct spans *s, const struct event_desc *desc)
{
	struct part *part = hash_get_u64(&s->parts, (uintptr_t)desc);

	if (part)
		return part;
	part = ARENA_NEW(&s->arena, struct part);
	if (s->role) {
		part->role = s->role(s->context, desc);
		part->kind = part->role ? &s->only_kind : NULL;
	} else {
		part->role = desc->is_return ? SPANS_CLOSES : SPANS_OPENS;
		part->kind = return_of(s, desc);
	}
	*hash_put_u64(&s->parts, (uintptr_t)desc) = part;
	return part;
}

/* A goroutine's key is a flag, its pid, and the address of its `g`, which is over 256 bytes long.
 */
#define GOROUTINE_FLAG (UINT64_C(1) << 63)
#define GOROUTINE_ADDRESS_BITS 40

static uint64_t first_goroutine_key(uint32_t pid)
{
	return GOROUTINE_FLAG | (uint64_t)pid << GOROUTINE_ADDRESS_BITS;
}

static uint64_t thread_key(const struct event *event)
{
	if (event->goroutine.address)
		return first_goroutine_key(event->pid) |
		       bits_low(event->goroutine.address >> 8, GOROUTINE_ADDRESS_BITS);
	return event_thread(event);
}

static struct track *track_of(struct spans *s, uint64_t thread, const struct event_desc *kind)
{
	void **first = hash_put_u64(&s->threads, thread);
	struct track *track;

	for (track = *first; track; track = track->next)
		if (track->kind == kind)
			return track;
	track = s->spare_tracks;
	if (track)
		s->spare_tracks = track->next;
	else
		track = ARENA_NEW(&s->arena, struct track);
	*track = (struct track){ .kind = kind, .thread = thread, .next = *first };
	*first = track;
	return track;
}

/* Only tracks with something open are kept, so memory follows the open spans. */
static void drop_idle_tracks(struct spans *s, uint64_t thread)
{
	struct track *track = hash_remove_u64(&s->threads, thread), *busy = NULL;

	while (track) {
		struct track *next = track->next;
		struct track **list = track->open || track->untracked ? &busy : &s->spare_tracks;

		track->next = *list;
		*list = track;
		track = next;
	}
	if (busy)
		*hash_put_u64(&s->threads, thread) = busy;
}

static struct held *hold(struct spans *s, const struct track *track, const struct event *event)
{
	struct event copy = *event;

	/* The counters of a timed return are their change in its call. A span needs the totals. */
	if (s->role && event->has_duration) {
		copy.counters = event->record ? event->record->counters : NULL;
		copy.n_counters = event->record ? event->record->n_counters : 0;
	}

	struct held *held = held_take(&s->pool, &copy);
	held->owner = (void *)track->kind;
	return held;
}

static struct held *pop_open(struct track *track)
{
	struct held *held = track->open;

	track->open = held->next;
	return held;
}

/* Counts all that the track holds as unpaired, and gives the number that were open. */
static uint64_t give_up(struct spans *s, struct track *track)
{
	uint64_t n_open = 0;

	for (struct held *held; (held = queue_take(&track->closed));) {
		held_give_back(&s->pool, held->partner);
		held->partner = NULL;
		queue_add(&s->ready, held);
	}
	for (; track->open; n_open++)
		queue_add(&s->ready, pop_open(track));
	return n_open;
}

static void forget_tracks(struct spans *s, struct track *track)
{
	while (track) {
		struct track *next = track->next;

		give_up(s, track);
		track->next = s->spare_tracks;
		s->spare_tracks = track;
		track = next;
	}
}

static void forget_all(struct spans *s)
{
	size_t position = 0;

	for (struct hash_entry *entry; (entry = hash_next(&s->threads, &position));)
		forget_tracks(s, entry->value);
	hash_free(&s->threads);
	hash_free(&s->go_processes);
}

static void forget_goroutines(struct spans *s, uint32_t pid)
{
	struct hash others = { 0 };
	size_t position = 0;

	if (!hash_remove_u64(&s->go_processes, pid))
		return;
	for (struct hash_entry *entry; (entry = hash_next(&s->threads, &position));) {
		const struct track *track = entry->value;

		if ((track->thread ^ first_goroutine_key(pid)) >> GOROUTINE_ADDRESS_BITS)
			*hash_put_u64(&others, track->thread) = entry->value;
		else
			forget_tracks(s, entry->value);
	}
	hash_free(&s->threads);
	s->threads = others;
}

static void open_span(struct spans *s, struct track *track, const struct event *event)
{
	bool is_full = s->pool.bytes_in_use > SPANS_MEMORY_LIMIT, nests = !s->role;
	struct held *held = hold(s, track, event);

	if (!nests)
		give_up(s, track);
	if (is_full || track->untracked) {
		track->untracked += nests ? give_up(s, track) + 1 : 0;
		queue_add(&s->ready, held);
	} else {
		held->next = track->open;
		track->open = held;
	}
}

static void pass(struct spans *s, const struct event *event)
{
	s->passing = *event;
	s->has_passing = true;
}

static uint64_t distance(uint64_t a, uint64_t b)
{
	return a > b ? a - b : b - a;
}

/* The return knows when its call began, which says whose values are its arguments. */
static void close_timed_call(struct spans *s, struct track *track, const struct event *event)
{
	uint64_t start = event->time - event->duration, nearest = SAME_HIT_NS;
	struct held *entry = NULL;

	for (struct held *held = track->open; held; held = held->next) {
		if (distance(held->event.time, start) < nearest) {
			nearest = distance(held->event.time, start);
			entry = held;
		} else if (held->event.time < start) {
			break;
		}
	}
	/* A probe after the prologue fires later, by any time. No outer call's can be that late. */
	if (!entry && track->open && track->open->event.time >= start &&
	    !(track->open->next && track->open->next->event.time >= start))
		entry = track->open;
	if (!entry) {
		/* The thread may have been preempted between the two probes. The open entry is then
		 * too doubtful to lend its values, but it is not unpaired either. */
		if (track->open)
			track->open->is_marked = true;
		pass(s, event);
		return;
	}
	while (track->open != entry)
		queue_add(&s->ready, pop_open(track));
	entry->partner = hold(s, track, event);
	queue_add(&s->ready, pop_open(track));
}

static void close_span(struct spans *s, struct track *track, const struct event *event)
{
	if (track->untracked) {
		track->untracked--;
	} else if (!track->open || track->open->event.time > event->time) {
		give_up(s, track);
		queue_add(&s->ready, hold(s, track, event));
	} else {
		track->open->partner = hold(s, track, event);
		queue_add(&track->closed, pop_open(track));
		for (struct held *held; !track->open && (held = queue_take(&track->closed));)
			queue_add(&s->ready, held);
	}
}

static void take_hit(struct spans *s, const struct event *event)
{
	const struct part *part = part_of(s, event->desc);
	uint64_t thread = thread_key(event);

	if (!part->kind)
		return;
	if (event->goroutine.address == EVENT_UNKNOWN_GOROUTINE) {
		if (!s->has_told_of_old_go)
			notice_warning("no span is paired in Go before 1.17, whose goroutines "
				       "cannot be told apart");
		s->has_told_of_old_go = true;
		queue_add(&s->ready, hold(s, &(struct track){ .kind = part->kind }, event));
		return;
	}

	struct track *track = track_of(s, thread, part->kind);
	if (event->goroutine.address)
		*hash_put_u64(&s->go_processes, event->pid) = s;
	/* The goroutine that had this `g` before has ended with its spans open. */
	if (track->goroutine_id != event->goroutine.id) {
		give_up(s, track);
		track->untracked = 0;
		track->goroutine_id = event->goroutine.id;
	}
	if (!s->role && event->has_duration)
		close_timed_call(s, track, event);
	else if (part->role & SPANS_CLOSES && (track->open || !(part->role & SPANS_OPENS)))
		close_span(s, track, event);
	if (part->role & SPANS_OPENS)
		open_span(s, track, event);
	drop_idle_tracks(s, thread);
}

static bool is_exec(const struct record *record)
{
	return record->type == PERF_RECORD_COMM && record->misc & PERF_MISC_COMM_EXEC;
}

static bool ends_spans(const struct spans *s, const struct record *record)
{
	return record->type == PERF_RECORD_EXIT || (is_exec(record) && !s->role);
}

static bool ends_goroutines(const struct record *record)
{
	return is_exec(record) || (record->type == PERF_RECORD_EXIT && record->pid == record->tid);
}

/* While a ring is full, a hit's partner may be lost with no word of that yet. Processes outside the
 * pid namespace all have tid 0, so a hit's partner may be another's. */
static void take_hit_or_doubt(struct spans *s, const struct event *event)
{
	if (event->record && event->record->is_in_gap) {
		forget_all(s);
		take_hit(s, event);
		forget_all(s);
		return;
	}
	take_hit(s, event);
	if (!event->tid && event->desc->class == EVENT_PROBE && !kallsyms_owns(event->ip))
		forget_tracks(s, hash_remove_u64(&s->threads,
						 thread_key(&(struct event){ .cpu = event->cpu })));
}

static void take(struct spans *s, const struct event *event)
{
	/* A hit in a gap may have been anyone's partner. */
	while (gaps_next(&s->source.info->gaps, &s->next_gap, event->time))
		if (s->role)
			forget_all(s);
	/* The call instructions of a tree have no entries to wait for. */
	if (event->kind == EVENT_HIT && (s->role || !event->desc->call.caller)) {
		take_hit_or_doubt(s, event);
		return;
	}
	if (event->kind == EVENT_LOST || event->kind == EVENT_END)
		forget_all(s);
	if (event->kind == EVENT_TASK && ends_spans(s, event->record))
		forget_tracks(s, hash_remove_u64(&s->threads, event->record->tid));
	if (event->kind == EVENT_TASK && ends_goroutines(event->record))
		forget_goroutines(s, event->record->pid);
	if (event->kind != EVENT_UNPAIRED || !s->role)
		pass(s, event);
}

struct event_desc *spans_join_descs(const struct event_desc *kind, const struct event_desc *from,
				    const struct event_desc *to, struct arena *a)
{
	struct event_desc *desc = arena_copy(a, kind, sizeof(*desc));
	struct field *fields = arena_array(a, from->n_fields + to->n_fields, sizeof(*fields));

	desc->fields = fields;
	desc->n_fields = from->n_fields + to->n_fields;
	desc->format = NULL;
	for (size_t i = 0; i < from->n_fields; i++)
		*fields++ = from->fields[i];
	for (size_t i = 0; i < to->n_fields; i++, fields++) {
		*fields = to->fields[i];
		if (event_desc_find(from, fields->key) < from->n_fields) {
			fields->key = arena_printf(a, "to.%s", fields->key);
			fields->name = arena_printf(a, "to_%s", fields->name);
		}
	}
	return desc;
}

static const struct event_desc *join_descs(struct spans *s, const struct held *opening)
{
	const struct event_desc *from = opening->event.desc, *to = opening->partner->event.desc;
	const struct event_desc *key[] = { from, to };
	void **slot = hash_put(&s->joined, key, sizeof(key));

	if (*slot)
		return *slot;

	const struct event_desc *desc = *slot =
		spans_join_descs(opening->owner, from, to, &s->arena);
	if (s->values_cap < desc->n_fields) {
		s->values_cap = desc->n_fields;
		s->values = arena_array(&s->arena, s->values_cap, sizeof(*s->values));
	}
	return desc;
}

static void join_events(struct spans *s, const struct held *opening, struct event *span)
{
	const struct event *from = &opening->event, *to = &opening->partner->event;

	*span = *to;
	span->desc = join_descs(s, opening);
	span->symbols = NULL;
	span->values = s->values;
	for (size_t i = 0, n = from->desc->n_fields; i < span->desc->n_fields; i++)
		s->values[i] = i < n ? from->values[i] : to->values[i - n];
	if (s->role) {
		span->stack = from->stack;
		span->n_stack = from->n_stack;
		span->stack_is_cut = from->stack_is_cut;
	}
	if (to->has_duration && !s->role)
		return;
	span->has_duration = true;
	span->duration = to->time - from->time;

	/* Counters are a thread's own, and say nothing of a goroutine that changed thread. */
	bool has_totals = from->tid == to->tid && from->n_counters == to->n_counters &&
			  to->n_counters <= COUNT(s->counters);
	span->counters = s->counters;
	span->n_counters = has_totals ? to->n_counters : 0;
	for (size_t i = 0; i < span->n_counters; i++)
		s->counters[i] = to->counters[i] - from->counters[i];
}

/* A span that never ended keeps its values and context, so that it is counted in its own group. */
static void give_unpaired(struct spans *s, const struct held *lone, struct event *event)
{
	const struct event_desc *own = lone->event.desc, *key[] = { own, NULL };
	static const struct value no_values[1];

	if (!s->role || !(part_of(s, own)->role & SPANS_OPENS)) {
		*event = (struct event){ .kind = EVENT_UNPAIRED, .desc = lone->owner };
		return;
	}

	void **slot = hash_put(&s->joined, key, sizeof(key));
	if (!*slot) {
		struct event_desc *desc = arena_copy(&s->arena, lone->owner, sizeof(*desc));

		desc->fields = own->fields;
		desc->n_fields = own->n_fields;
		*slot = desc;
	}
	*event = lone->event;
	event->kind = EVENT_UNPAIRED;
	event->desc = *slot;
	event->values = own->n_fields ? event->values : no_values;
	event->has_duration = false;
}

static struct held *take_ready(struct spans *s)
{
	struct held *held;

	while ((held = queue_take(&s->ready)) && held->is_marked && !held->partner)
		release(s, held);
	return held;
}

static bool next(struct source *source, struct event *event, struct err *e)
{
	struct spans *s = (struct spans *)source;

	if (s->given)
		release(s, s->given);
	while (!(s->given = take_ready(s)) && !s->has_passing) {
		if (!s->beneath->next(s->beneath, event, e))
			return false;
		take(s, event);
	}
	if (!s->given) {
		*event = s->passing;
		s->has_passing = false;
	} else if (s->given->partner) {
		join_events(s, s->given, event);
	} else {
		give_unpaired(s, s->given, event);
	}
	return true;
}

static void close_stage(struct source *source)
{
	struct spans *s = (struct spans *)source;

	forget_all(s);
	if (s->given)
		release(s, s->given);
	for (struct held *held; (held = queue_take(&s->ready));)
		release(s, held);
	held_pool_free(&s->pool);
	hash_free(&s->parts);
	hash_free(&s->joined);
	arena_free(&s->arena);
	s->beneath->close(s->beneath);
	free(s);
}

struct source *spans_of_calls(struct source *beneath)
{
	struct spans *s = heap_alloc(sizeof(*s));

	s->source = (struct source){ beneath->info, next, close_stage };
	s->beneath = beneath;
	return &s->source;
}

struct source *spans_between(struct source *beneath, const char *name, spans_role *role,
			     void *context)
{
	struct spans *s = (struct spans *)spans_of_calls(beneath);

	s->role = role;
	s->context = context;
	s->only_kind =
		(struct event_desc){ .group = "", .name = name, .func = name, .is_return = true };
	return &s->source;
}
