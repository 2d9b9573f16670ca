/* pairs.c - pair hits by a value.
 *
 *     malloc returns 0x10     opens the span (pid, 0x10)
 *     malloc returns 0x20     opens (pid, 0x20)
 *     free(0x10)              closes the first, from any thread; the second stays open
 *
 * To call the second a leak is to say that no free(0x20) happened. So whenever a closing hit may
 * have gone unseen, all open spans are given up as unpaired: after a loss, in a gap of a closing
 * probe, and at a closing hit whose key could not be read.
 *
 * No probe sees every end. A function may be inlined without a trace, or not be named at all. That
 * shows once the key is handed out again, and what was opened at the same place is then in doubt.
 */
#include "stats/pairs.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/notice.h"
#include "demangle/clone_suffix.h"
#include "host/kallsyms.h"
#include "stack/stage.h"
#include "stats/stack_keys.h"
#include "value/print.h"

#define WHOLE_HOST UINT32_MAX /* in place of a pid */
#define HITS_LOST "hits were lost"
#define HAD_NO_KEY "had a hit whose key could not be read"
#define THREAD_BUCKETS 61

/* A table is at least a quarter full. */
#define INDEX_BYTES (3 * sizeof(struct hash_entry))

struct open_span {
	struct open_span *older, *newer;
	struct held *opening; /* NULL if there was no room for it */
	uint64_t time;
	double weight;
	uint32_t pid, tid, key_size;
	bool is_of_exited_process;
	uint8_t key[];
};

struct open_spans {
	struct open_span *oldest, *newest;
};

enum key_outcome {
	KEY_FOUND,
	KEY_NULL,
	KEY_MISSING,
};

struct pairs {
	struct source source, *beneath;
	struct pairs_options options;
	struct event_desc kind;
	bool *is_by_text; /* for each key */
	bool has_host_wide_keys;
	struct arena arena;
	struct hash roles, joined, stacks;

	struct open_spans open, given_up;
	struct hash by_key;
	struct hash counts; /* of the spans in `by_key`, by pid */
	struct held_pool pool;
	size_t span_bytes, stack_bytes;
	struct out key, scratch;
	struct hash doubted_places;
	const struct event_desc *doubted_opener; /* the first */
	uint64_t n_doubted_by_place;
	struct {
		uint64_t key_hash;
		bool is_in_part;
	} latest_ends[THREAD_BUCKETS];

	size_t next_gap;
	uint64_t now, n_closers_off, lost_seen, n_doubted, n_without_room, n_without_key;
	const char *why_doubted;                 /* the first reason */
	const struct event_desc *keyless_opener; /* the first */

	struct open_span *given; /* what the latest event points into */
	uint64_t closed_at;      /* if that event is a span; else 0 */
	struct event ahead;      /* comes after what was given up */
	bool has_ahead;
	struct out values;
	uint64_t counters[COUNT(((struct record *)NULL)->counters)];
};

static unsigned role_of(struct pairs *p, const struct event_desc *desc)
{
	void **slot = hash_put_u64(&p->roles, (uintptr_t)desc);

	if (!*slot) {
		unsigned role = p->options.role(p->options.context, desc);

		*slot = arena_copy(&p->arena, &role, sizeof(role));
	}
	return *(unsigned *)*slot;
}

/* Keys */

/* A `char *` is an address where some end has a plain pointer, and where a function returns it, as
 * an allocator does. Otherwise it is a name, of which each end may have its own copy. */
static bool goes_by_text(struct pairs *p, const struct event_key *key)
{
	const struct source_info *info = p->source.info;

	for (size_t i = 0; i < info->n_descs; i++) {
		const struct event_desc *desc = info->descs[i];
		size_t at = event_desc_find(desc, key->name);

		if (at == desc->n_fields || !role_of(p, desc))
			continue;

		const struct field *field = &desc->fields[at];
		if (value_type_is_number(field->type) ||
		    (desc->is_return && role_of(p, desc) & SPANS_OPENS && !field->is_typed &&
		     !field->is_on_entry))
			return false;
	}
	return true;
}

static enum key_outcome add_to_key(struct pairs *p, size_t index, const struct event *hit)
{
	const struct vtype *type;
	struct value value;
	struct value_number number;
	struct bytes text;

	if (!event_key_get(&p->options.keys[index], hit, &type, &value) || value.status != VALUE_OK)
		return KEY_MISSING;

	bool is_number = value_number(type, &value, &number) && !number.is_float;
	bool is_text = type->kind == VT_TEXT || (type->kind == VT_STRING && p->is_by_text[index]);
	if (is_number && !is_text) {
		out_bytes(&p->key, &number.integer,
			  type->size == 16 && value_type_is_number(type) ? 16 : 8);
		return !number.integer && (type->kind == VT_POINTER || type->kind == VT_STRING)
			       ? KEY_NULL
			       : KEY_FOUND;
	}
	if (value_shown_status(type, &value) == VALUE_NULL)
		return KEY_NULL;
	if (value_has_missing(type, &value) || value_is_cut(type, &value))
		return KEY_MISSING;
	if (value_text(type, &value, &text))
		print_json_string(&p->key, text);
	else
		print_value(&p->key, type, &value);
	out_char(&p->key, '\n');
	return KEY_FOUND;
}

/* Tracepoints tell of the kernel's own objects, such as a disk's requests, which one process may
 * begin and another, or an interrupt, may end. The numbers in a system call are the caller's. */
static bool has_host_wide_keys(struct pairs *p)
{
	const struct source_info *info = p->source.info;

	for (size_t i = 0; i < info->n_descs; i++) {
		const struct event_desc *desc = info->descs[i];

		if (role_of(p, desc) &&
		    (desc->class != EVENT_TRACEPOINT || strstr(desc->group, "syscalls") ||
		     strstr(desc->format ? desc->format : "", " __probe_")))
			return false;
	}
	return true;
}

static bool is_kernel_pointer(struct event_key *key, const struct event *hit)
{
	const struct vtype *type;
	struct value value;

	/* The last page holds error numbers. */
	return event_key_get(key, hit, &type, &value) && value.status == VALUE_OK &&
	       value_type_is_number(type) && !value_type_is_signed(type) && type->size == 8 &&
	       kallsyms_owns(load_le(value.bytes, 8)) && load_le(value.bytes, 8) < (uint64_t)-4096;
}

/* The process within which the hit's key names one thing. */
static uint32_t scope_of(struct pairs *p, const struct event *hit)
{
	bool is_in_kernel = hit->desc->class == EVENT_TRACEPOINT || kallsyms_owns(hit->ip);

	for (size_t i = 0; i < p->options.n_keys; i++)
		if (p->has_host_wide_keys ||
		    (is_in_kernel && is_kernel_pointer(&p->options.keys[i], hit)))
			return WHOLE_HOST;
	return hit->interrupt ? WHOLE_HOST : hit->pid;
}

static enum key_outcome make_key(struct pairs *p, const struct event *hit)
{
	enum key_outcome outcome = KEY_FOUND;
	uint32_t scope = scope_of(p, hit);
	uint64_t thread = event_thread(hit);

	/* Processes outside the pid namespace all have the number 0. */
	if (!hit->pid && hit->desc->class == EVENT_PROBE)
		return KEY_MISSING;
	p->key.len = 0;
	out_bytes(&p->key, &scope, sizeof(scope));
	for (size_t i = 0; i < p->options.n_keys && outcome == KEY_FOUND; i++)
		outcome = add_to_key(p, i, hit);
	if (p->options.n_keys)
		return outcome;
	if (hit->goroutine.address)
		out_bytes(&p->key, &hit->goroutine, sizeof(hit->goroutine));
	else
		out_bytes(&p->key, &thread, sizeof(thread));
	return hit->goroutine.address == EVENT_UNKNOWN_GOROUTINE ? KEY_MISSING : KEY_FOUND;
}

/* The spans that are held */

static void append(struct open_spans *list, struct open_span *span)
{
	span->older = list->newest;
	span->newer = NULL;
	*(list->newest ? &list->newest->newer : &list->oldest) = span;
	list->newest = span;
}

static struct open_span *unlink_span(struct open_spans *list, struct open_span *span)
{
	*(span->older ? &span->older->newer : &list->oldest) = span->newer;
	*(span->newer ? &span->newer->older : &list->newest) = span->older;
	return span;
}

static void count_in_process(struct pairs *p, uint32_t pid, int change)
{
	void **slot = hash_put_u64(&p->counts, pid);

	*slot = (void *)((uintptr_t)*slot + (uintptr_t)change);
	if (!*slot)
		hash_remove_u64(&p->counts, pid);
}

static void forget_key(struct pairs *p, const struct open_span *span)
{
	hash_remove(&p->by_key, span->key, span->key_size);
	count_in_process(p, span->pid, -1);
}

static struct open_span *take_out(struct pairs *p, struct open_span *span)
{
	forget_key(p, span);
	return unlink_span(&p->open, span);
}

static size_t bytes_of_span(size_t key_size)
{
	return sizeof(struct open_span) + key_size + INDEX_BYTES;
}

static void release(struct pairs *p, struct open_span *span)
{
	if (span->opening)
		held_give_back(&p->pool, span->opening);
	p->span_bytes -= bytes_of_span(span->key_size);
	free(span);
}

/* Many spans begin at one place, so they share one copy of its stack. */
static const struct event_frame *share_stack(struct pairs *p, const struct event *hit)
{
	size_t size = hit->n_stack * sizeof(*hit->stack);

	p->scratch.len = 0;
	for (size_t i = 0; i < hit->n_stack; i++) {
		out_bytes(&p->scratch, &hit->stack[i].address, sizeof(uint64_t));
		out_bytes(&p->scratch, &hit->stack[i].func, sizeof(char *));
	}

	void **slot = hash_put(&p->stacks, p->scratch.buffer, p->scratch.len);
	if (!*slot) {
		*slot = arena_copy(&p->arena, hit->stack, size);
		p->stack_bytes += size + p->scratch.len + INDEX_BYTES;
	}
	return *slot;
}

static struct held *hold(struct pairs *p, struct event *hit)
{
	stack_stage_fill(hit);

	struct event copy = *hit;
	size_t n_inlined = stack_keys_probed_frame(hit);
	copy.stack = NULL;
	copy.n_stack = 0;

	struct held *held = held_take(&p->pool, &copy);
	held->event.n_stack = hit->n_stack - n_inlined;
	if (hit->n_stack)
		held->event.stack = share_stack(p, hit) + n_inlined;
	return held;
}

static double weight_of(struct pairs *p, const struct event *hit)
{
	const struct vtype *type;
	struct value value;
	struct value_number number;

	return p->options.weight && event_key_get(p->options.weight, hit, &type, &value) &&
			       value_number(type, &value, &number)
		       ? number.real
		       : 0;
}

static struct open_span *new_span(struct pairs *p, struct event *hit)
{
	struct open_span *span = heap_alloc(sizeof(*span) + p->key.len);

	*span = (struct open_span){ .time = hit->time,
				    .weight = weight_of(p, hit),
				    .pid = scope_of(p, hit),
				    .tid = hit->tid,
				    .key_size = (uint32_t)p->key.len };
	if (p->key.len)
		memcpy(span->key, p->key.buffer, p->key.len);
	if (p->pool.bytes_in_use + p->stack_bytes < p->options.memory_limit)
		span->opening = hold(p, hit);
	p->span_bytes += bytes_of_span(span->key_size);
	return span;
}

static void count_doubt(struct pairs *p, const char *why, const struct event_desc *closer)
{
	if (!p->n_doubted++)
		p->why_doubted = closer ? arena_printf(&p->arena, "%s %s", closer->name, why) : why;
}

static void doubt_all(struct pairs *p, const char *why, const struct event_desc *closer)
{
	for (struct open_span *span = p->open.oldest, *next; span; span = next) {
		next = span->newer;
		if (!span->is_of_exited_process)
			forget_key(p, span);
		append(&p->given_up, unlink_span(&p->open, span));
		count_doubt(p, why, closer);
	}
}

/* Where in the program a span was opened. Equal stacks are one pointer. */
struct opening_place {
	const struct event_desc *desc;
	const struct event_frame *stack;
	uint64_t caller;
};

static struct opening_place place_of(const struct open_span *span)
{
	const struct event *hit = span->opening ? &span->opening->event : NULL;

	return hit ? (struct opening_place){ .desc = hit->desc,
					     .stack = hit->n_stack ? hit->stack : NULL,
					     .caller = hit->caller }
		   : (struct opening_place){ 0 };
}

static bool is_in_doubt(const struct pairs *p, const struct open_span *span)
{
	struct opening_place place = place_of(span);

	return p->doubted_places.n &&
	       (!span->opening || hash_get(&p->doubted_places, &place, sizeof(place)));
}

/* `hit` has opened the key of `earlier` again. */
static void give_up_reopened(struct pairs *p, struct open_span *earlier, const struct event *hit)
{
	struct opening_place place = place_of(earlier);

	take_out(p, earlier);
	/* One allocator passes on what another has returned to it, as realloc() does for NULL. */
	if (hit->has_duration && hit->tid == earlier->tid &&
	    hit->time - hit->duration <= earlier->time) {
		release(p, earlier);
		return;
	}
	append(&p->given_up, earlier);
	/* A thread or a job may well begin anew, but no function hands out what is still in use. */
	if (!p->options.n_keys || !hit->desc->is_return || !place.desc)
		return;
	*hash_put(&p->doubted_places, &place, sizeof(place)) = p;
	p->doubted_opener = p->doubted_opener ? p->doubted_opener : place.desc;
}

static void give_up_doubted_places(struct pairs *p)
{
	for (struct open_span *span = p->open.oldest, *next; span; span = next) {
		next = span->newer;
		if (!is_in_doubt(p, span))
			continue;
		append(&p->given_up, unlink_span(&p->open, span));
		p->n_doubted_by_place++;
	}
}

/* What an earlier process of this number left open stays so. An exec ends some things and not
 * others, so what was open then is unpaired. */
static void begin_process(struct pairs *p, uint32_t pid, bool is_exec)
{
	for (struct open_span *span = p->open.newest, *next; span && hash_get_u64(&p->counts, pid);
	     span = next) {
		next = span->older;
		if (span->pid != pid || span->is_of_exited_process)
			continue;
		forget_key(p, span);
		span->is_of_exited_process = true;
		if (is_exec)
			append(&p->given_up, unlink_span(&p->open, span));
	}
}

/* Events that come out */

/* `to` may be NULL. */
static const struct event_desc *joined_desc(struct pairs *p, const struct event_desc *from,
					    const struct event_desc *to)
{
	const struct event_desc *key[] = { from, to };
	void **slot = hash_put(&p->joined, key, sizeof(key));

	if (!*slot)
		*slot = spans_join_descs(&p->kind, from, to ? to : &p->kind, &p->arena);
	return *slot;
}

static struct event opening_of(struct pairs *p, const struct open_span *span)
{
	if (!span->opening)
		return (struct event){ .desc = &p->kind,
				       .time = span->time,
				       .pid = span->pid,
				       .tid = span->tid,
				       .is_other = true };

	struct event event = span->opening->event;
	event.desc = joined_desc(p, event.desc, NULL);
	event.has_duration = false;
	return event;
}

static void subtract_counters(struct pairs *p, const struct event *from, struct event *span)
{
	/* Counters are a thread's own, and those of a timed return are no totals. */
	bool has_totals = from->tid == span->tid && !from->has_duration && !span->has_duration &&
			  from->n_counters == span->n_counters &&
			  span->n_counters <= COUNT(p->counters);

	span->n_counters = has_totals ? span->n_counters : 0;
	for (size_t i = 0; i < span->n_counters; i++)
		p->counters[i] = span->counters[i] - from->counters[i];
	span->counters = p->counters;
}

static struct event closed_span(struct pairs *p, const struct open_span *open,
				const struct event *to)
{
	const struct event no_values = { .desc = &p->kind, .tid = open->tid };
	const struct event *from = open->opening ? &open->opening->event : &no_values;
	struct event span = *to;

	p->values.len = 0;
	if (from->values)
		out_bytes(&p->values, from->values, from->desc->n_fields * sizeof(*from->values));
	out_bytes(&p->values, to->values, to->desc->n_fields * sizeof(*to->values));
	subtract_counters(p, from, &span);
	span.desc = joined_desc(p, from->desc, to->desc);
	span.values = (const struct value *)p->values.buffer;
	span.symbols = NULL;
	span.callers = NULL;
	span.stack = from->stack;
	span.n_stack = from->n_stack;
	span.stack_is_cut = from->stack_is_cut;
	if (from->n_context) {
		span.context = from->context;
		span.n_context = from->n_context;
	}
	span.is_other = !open->opening;
	span.has_duration = true;
	span.duration = to->time - MIN(open->time, to->time);
	return span;
}

/* Events that come in */

static void put_ahead(struct pairs *p, struct event event)
{
	p->ahead = event;
	p->has_ahead = true;
}

static void open_span(struct pairs *p, struct event *hit, bool has_key, bool is_doubtful)
{
	bool has_room = p->span_bytes < p->options.memory_limit;
	struct open_span *span = new_span(p, hit);
	struct open_span *earlier =
		has_key ? hash_get(&p->by_key, span->key, span->key_size) : NULL;

	if (earlier)
		give_up_reopened(p, earlier, hit);
	if (!has_key || is_doubtful || !has_room) {
		if (is_doubtful)
			count_doubt(p, p->n_closers_off ? "a probe of --to was off" : HITS_LOST,
				    NULL);
		if (!has_key && !p->n_without_key++)
			p->keyless_opener = hit->desc;
		p->n_without_room += !has_room;
		append(&p->given_up, span);
		return;
	}
	append(&p->open, span);
	*hash_put(&p->by_key, span->key, span->key_size) = span;
	count_in_process(p, span->pid, 1);
}

/* A function that gcc has split may be hit in both halves: see plan/parts.h. */
static bool repeats_latest_end(struct pairs *p, const struct event *hit, bool closes)
{
	uint64_t key_hash = hash_bytes(p->key.buffer, p->key.len);
	bool is_in_part = hit->desc->func && clone_suffix_parse(hit->desc->func).is_part;
	size_t i = hit->tid % THREAD_BUCKETS;
	bool repeats = !closes && p->latest_ends[i].key_hash == key_hash &&
		       p->latest_ends[i].is_in_part != is_in_part;

	p->latest_ends[i].key_hash = repeats ? 0 : key_hash;
	p->latest_ends[i].is_in_part = is_in_part;
	return repeats;
}

/* True if `hit` has become a span. */
static bool take_hit(struct pairs *p, struct event *hit)
{
	unsigned role = role_of(p, hit->desc);
	enum key_outcome outcome = role ? make_key(p, hit) : KEY_NULL;
	bool is_doubtful = p->n_closers_off || (hit->record && hit->record->is_in_gap);
	struct open_span *closed = NULL;

	p->now = MAX(p->now, hit->time);
	if (is_doubtful)
		doubt_all(p, HITS_LOST, NULL);
	if (outcome == KEY_MISSING && role & SPANS_CLOSES && hit->pid)
		doubt_all(p, HAD_NO_KEY, hit->desc);
	if (outcome == KEY_NULL)
		return false;
	if (role & SPANS_CLOSES && outcome == KEY_FOUND) {
		closed = hash_get(&p->by_key, p->key.buffer, p->key.len);
		if (repeats_latest_end(p, hit, closed != NULL))
			return false;
	}
	if (closed)
		p->given = take_out(p, closed);
	if (role & SPANS_OPENS)
		open_span(p, hit, outcome == KEY_FOUND, is_doubtful);
	else if (!closed)
		put_ahead(p, (struct event){ .kind = EVENT_UNPAIRED, .desc = &p->kind });
	if (closed)
		*hit = closed_span(p, closed, hit);
	p->closed_at = closed ? hit->time : 0;
	return closed != NULL;
}

static void follow_gaps(struct pairs *p, uint64_t time)
{
	const struct gap_change *change;

	while ((change = gaps_next(&p->source.info->gaps, &p->next_gap, time))) {
		if (!(role_of(p, change->desc) & SPANS_CLOSES))
			continue;
		if (change->kind != GAP_ENDS)
			p->n_closers_off++;
		else if (p->n_closers_off)
			p->n_closers_off--;
		doubt_all(p, change->kind == GAP_FOREVER ? "was removed" : "was off", change->desc);
	}
}

/* It may have closed a span: a call that may have returned unseen, or else, with its record, a hit
 * whose condition lacked a value. */
static void take_possible_end(struct pairs *p, const struct event *entry)
{
	const char *why = entry->record ? "had a hit whose condition could not be tested"
					: "had a call whose return was not seen";

	/* Without a key, the span is the thread's own, and the call may simply not be over. */
	if (!p->options.n_keys && !entry->record)
		return;

	enum key_outcome outcome = entry->values ? make_key(p, entry) : KEY_MISSING;
	struct open_span *span =
		outcome == KEY_FOUND ? hash_get(&p->by_key, p->key.buffer, p->key.len) : NULL;

	if (outcome == KEY_MISSING)
		doubt_all(p, why, entry->desc);
	if (!span)
		return;
	append(&p->given_up, take_out(p, span));
	count_doubt(p, why, entry->desc);
}

static void take_other(struct pairs *p, const struct event *event)
{
	const struct record *record = event->record;
	uint64_t lost = p->source.info->lost;

	/* perf's own files may give the number of lost hits only at their end. */
	if (event->kind == EVENT_LOST || (event->kind == EVENT_END && lost > p->lost_seen)) {
		p->lost_seen = lost;
		doubt_all(p, HITS_LOST, NULL);
	}
	if (event->kind == EVENT_UNPAIRED && role_of(p, event->desc) & SPANS_CLOSES)
		take_possible_end(p, event);
	if (event->kind == EVENT_END && p->options.counts_open)
		give_up_doubted_places(p);
	if (event->kind == EVENT_TASK && record->type == PERF_RECORD_FORK &&
	    record->pid == record->tid)
		begin_process(p, record->pid, false);
	if (event->kind == EVENT_TASK && record->type == PERF_RECORD_COMM &&
	    record->misc & PERF_MISC_COMM_EXEC)
		begin_process(p, record->pid, true);
	if (event->kind != EVENT_UNPAIRED)
		put_ahead(p, *event);
}

static bool next(struct source *source, struct event *event, struct err *e)
{
	struct pairs *p = (struct pairs *)source;

	if (p->given)
		release(p, p->given);
	p->given = NULL;
	p->closed_at = 0;
	while (!p->given_up.oldest && !p->has_ahead) {
		if (!p->beneath->next(p->beneath, event, e))
			return false;
		follow_gaps(p, event->kind == EVENT_END ? UINT64_MAX : event->time);
		if (event->kind != EVENT_HIT)
			take_other(p, event);
		else if (take_hit(p, event))
			return true;
	}
	if (p->given_up.oldest) {
		p->given = unlink_span(&p->given_up, p->given_up.oldest);
		*event = opening_of(p, p->given);
		event->kind = EVENT_UNPAIRED;
	} else {
		*event = p->ahead;
		p->has_ahead = false;
	}
	return true;
}

uint64_t pairs_now(const struct source *stage)
{
	return ((const struct pairs *)stage)->now;
}

static void show_if_open(struct pairs *p, const struct open_span *span, uint64_t time,
			 pairs_visitor *visit, void *context)
{
	struct event opening = opening_of(p, span);

	if (span->time <= time && !is_in_doubt(p, span))
		visit(context, &opening, span->weight);
}

void pairs_each_open(struct source *stage, uint64_t time, pairs_visitor *visit, void *context)
{
	struct pairs *p = (struct pairs *)stage;

	for (const struct open_span *span = p->open.oldest; span; span = span->newer)
		show_if_open(p, span, time, visit, context);
	if (p->closed_at > time)
		show_if_open(p, p->given, time, visit, context);
}

static void release_all(struct pairs *p, const struct open_spans *list)
{
	for (struct open_span *span = list->oldest, *next; span; span = next) {
		next = span->newer;
		release(p, span);
	}
}

static void close_stage(struct source *source)
{
	struct pairs *p = (struct pairs *)source;

	if (p->n_doubted)
		notice_warning("%" PRIu64
			       " spans may have ended unseen, so they count as unpaired: %s",
			       p->n_doubted, p->why_doubted);
	if (p->doubted_opener && p->options.counts_open)
		notice_warning(
			"some spans of %s ended unseen, since their key was handed out again, so "
			"%" PRIu64 " more from the same callers count as unpaired; a --to may "
			"be missing",
			p->doubted_opener->name, p->n_doubted_by_place);
	if (p->n_without_key)
		notice_warning("%" PRIu64
			       " opening hits count as unpaired, since their key could not "
			       "be read, first at %s; 'vartap trace' shows why",
			       p->n_without_key, p->keyless_opener->name);
	if (p->n_without_room)
		notice_warning("too many spans were open, so %" PRIu64 " later ones count as "
			       "unpaired; a condition on --from keeps fewer",
			       p->n_without_room);
	if (p->given)
		release(p, p->given);
	release_all(p, &p->open);
	release_all(p, &p->given_up);
	held_pool_free(&p->pool);

	struct hash *tables[] = { &p->roles,  &p->joined, &p->stacks,
				  &p->by_key, &p->counts, &p->doubted_places };
	for (size_t i = 0; i < COUNT(tables); i++)
		hash_free(tables[i]);
	free(p->key.buffer);
	free(p->scratch.buffer);
	free(p->values.buffer);
	arena_free(&p->arena);
	p->beneath->close(p->beneath);
	free(p);
}

struct source *pairs_stage(struct source *beneath, const struct pairs_options *options)
{
	struct pairs *p = heap_alloc(sizeof(*p));

	*p = (struct pairs){
		.source = { .info = beneath->info, .next = next, .close = close_stage },
		.beneath = beneath,
		.options = *options,
		.kind = { .group = "",
			  .name = options->name,
			  .func = options->name,
			  .is_return = true },
	};
	p->has_host_wide_keys = has_host_wide_keys(p);
	p->is_by_text = arena_array(&p->arena, options->n_keys, sizeof(bool));
	for (size_t i = 0; i < options->n_keys; i++)
		p->is_by_text[i] = goes_by_text(p, &options->keys[i]);
	return &p->source;
}
