/* event.h - the one event type, and copies of events. */
#pragma once

#include "base/arena.h"
#include "perf/record.h"
#include "value/value.h"

/* The one event type. Live runs and recordings give it, and every view takes it. */

enum event_class {
	EVENT_PROBE,      /* a uprobe or a marker */
	EVENT_TRACEPOINT, /* in a live run, other tools' kprobes too */
	EVENT_COUNTER,    /* cycles, cpu-clock...: counted or sampled */
	EVENT_WATCH,      /* a watchpoint */
};

/* A watchpoint's last fields say where the access was made: func, file and line. */
#define EVENT_WATCH_PLACE_FIELDS 3

/* One kind of hit. Several may share a group and name: a glob's functions, or sites that differ in
 * their values. It lives as long as its source. */
struct event_desc {
	size_t index; /* in its source's list */
	enum event_class class;
	const char *group, *name; /* a counter's group is "" */
	const char *func;         /* or NULL */
	bool is_return;
	const struct field *fields;
	size_t n_fields;
	/* The text of the kernel's format file, for an event that vartap did not plan: the record's
	 * `raw` is then laid out by it. Otherwise NULL. */
	const char *format;
	uint32_t counter_type; /* perf's, for a counter */
	uint64_t counter_config;
	/* Functions that the linker folded into the same code: a hit may be a call of any. */
	struct strings shared_with;
	/* For a call instruction of --tree. `func` is then the callee, or NULL for a pointer, whose
	 * target is the one field, if it can be read. A tail call's hit is at its start. */
	struct {
		const char *caller; /* NULL for any other event */
		bool is_tail;
	} call;
	/* What its probes add to a call, within its duration and in all; 0 if not measured. */
	struct {
		uint32_t inside, whole;
	} probe_ns;
};

/* The number of fields before those of a watchpoint's place. */
static inline size_t event_desc_n_values(const struct event_desc *desc)
{
	bool has_place = desc->class == EVENT_WATCH && desc->n_fields >= EVENT_WATCH_PLACE_FIELDS;

	return desc->n_fields - (has_place ? EVENT_WATCH_PLACE_FIELDS : 0);
}

struct event_frame {
	uint64_t address;
	const char *func, *file, *dso; /* each may be NULL */
	uint64_t func_offset;
	uint32_t line;
	bool is_inlined;
};

struct event_context {
	const struct field *field;
	struct value value;
};

/* Go moves goroutines between threads, so there a goroutine takes the place of the thread. */
struct event_goroutine {
	uint64_t address; /* of its `g`, which a later goroutine reuses; 0 outside Go's code */
	uint64_t id;
};

/* The address in Go before 1.17, which keeps the goroutine where no probe can read it. */
#define EVENT_UNKNOWN_GOROUTINE 1

/* An interrupt borrows whichever thread was running, and does no work for it. */
enum event_interrupt {
	EVENT_IN_THREAD,
	EVENT_IN_SOFTIRQ,
	EVENT_IN_HARDIRQ,
};

enum event_kind {
	EVENT_HIT,
	/* An entry of `desc`'s function whose return never came. If `values` is set, so is the
	 * thread. */
	EVENT_UNPAIRED,
	EVENT_LOST, /* record->lost hits were lost about now */
	EVENT_TASK, /* `record` is a COMM, FORK, EXIT or MMAP2, already in the source's tasks */
	EVENT_TICK, /* live only: all up to `time` has been given, so output should be flushed */
	EVENT_END,
};

/* All that it points to holds until the source's next event. */
struct event {
	enum event_kind kind;
	const struct event_desc *desc;
	uint64_t time;
	uint32_t pid, tid, cpu;
	enum event_interrupt interrupt;
	struct event_goroutine goroutine;
	const char *comm;
	uint64_t ip;     /* the probe's run-time address; for a return, the function's */
	uint64_t caller; /* for a return, the address it returns to */
	uint64_t period;
	const struct value *values; /* one for each field */

	bool has_duration; /* a return whose entry was seen */
	uint64_t duration;
	uint64_t stray_ns; /* with --tree: what traps that timed no call took of it */
	/* By the source's counter_names: the change inside the call if `has_duration`, and
	 * otherwise the thread's running total. */
	const uint64_t *counters;
	size_t n_counters;
	const char *const *counter_names;

	const struct event_context *context;
	size_t n_context;

	const struct event_frame *stack; /* innermost first */
	size_t n_stack;
	bool stack_is_cut;
	struct callers *callers; /* set if the stack is left for stack_stage_fill() to work out */

	const struct record
		*record; /* what the kernel gave: raw data, callchain, registers, stack */
	const struct perf_event_attr *attr; /* of a recording's event, or NULL */
	/* The globals that its values point into, where a recording or a view has named them. */
	const struct address_names *symbols;
	bool is_other; /* a span whose opening values were not kept, which no key can group */
	const char *time_of_day; /* for a view to show in place of `time`, or NULL */
};

/* From the common fields of a tracepoint's or kprobe's record. */
enum event_interrupt event_interrupt_of(struct bytes raw, bool is_kprobe);

/* What a hit shares with the earlier ones of the same work. That is its tid, but the idle thread of
 * each CPU, and each CPU's interrupts of one kind, count as threads of their own. */
uint64_t event_thread(const struct event *event);

/* Whether `pattern`, a glob with or without "GROUP:", names the event. */
bool event_desc_matches(const struct event_desc *desc, const char *pattern);

enum event_key_origin {
	EVENT_KEY_OF_VALUES,
	/* Only --by takes these: see stats/stack_keys.h. */
	EVENT_KEY_OF_CALLER,
	EVENT_KEY_OF_STACK,
};

/* A value by the name that a user would give: a field's key or name, a context value's, or comm,
 * pid, tid, cpu, common_pid (the tid), event, func or duration_ns. Made once, used on any event. */
struct event_key {
	const char *name;
	int builtin;
	enum event_key_origin origin;
	const struct event_desc *last_desc; /* the latest lookup, kept for the next */
	size_t last_field;
	struct condition
		*formula;   /* computes it for an event that has no value of this name; or NULL */
	uint8_t bytes[272]; /* holds a built-in's value */
};

void event_key_init(struct event_key *key, const char *name);

/* False if the event has no such value. */
bool event_key_get(struct event_key *key, const struct event *event, const struct vtype **type,
		   struct value *value);
bool event_key_is_builtin(const char *name);

/* The built-ins, which a field or context value of the same name hides. NULL past the last. */
const char *event_builtin_name(size_t i);
const struct vtype *event_builtin_type(const char *name); /* NULL if it is none */

/* The index of the field with this key, or else with this name; n_fields if there is none. */
size_t event_desc_find(const struct event_desc *desc, const char *name);

/* Copies of events that must outlive their source's next one. Copies that were given
 * back are used again, so a steady stream allocates nothing. */

struct held {
	struct event event;          /* with no record, and a stack only if it was filled */
	struct held *next, *partner; /* the holder's, and NULL at first */
	void *owner;
	bool is_marked;
	size_t size;
	uint64_t room[];
};

/* Ready when zeroed. */
struct held_pool {
	struct held *spare;
	size_t bytes_in_use;
};

struct held *held_take(struct held_pool *pool, const struct event *event);
void held_give_back(struct held_pool *pool, struct held *held);

/* Every copy must have been given back. */
void held_pool_free(struct held_pool *pool);
