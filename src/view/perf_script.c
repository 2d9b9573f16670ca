#include "view/perf_script.h"

#include <ctype.h>

#include "event/kernel_format.h"
#include "perfdata/reader.h"
#include "perfdata/sample.h"
#include "value/print.h"

#define HEADING_FIELDS                                                             \
	(PERF_SCRIPT_COMM | PERF_SCRIPT_TID | PERF_SCRIPT_CPU | PERF_SCRIPT_TIME | \
	 PERF_SCRIPT_EVENT)
#define PLACE_FIELDS (PERF_SCRIPT_IP | PERF_SCRIPT_SYM | PERF_SCRIPT_SYMOFF | PERF_SCRIPT_DSO)
#define LABEL_STEP 48
#define COMM_WIDTH 16
#define ADDRESS_WIDTH 16

/* The text that is the same for every hit of an event. */
struct perf_script_label {
	struct bytes name;    /* padded, with its colon */
	struct bytes *fields; /* each with its = */
	bool has_address;
};

static unsigned field_named(const char *name, size_t length)
{
	static const char *const names[] = { "comm",  "pid",   "tid", "cpu", "time",   "period",
					     "event", "trace", "ip",  "sym", "symoff", "dso" };

	for (unsigned i = 0; i < COUNT(names); i++)
		if (strlen(names[i]) == length && strncmp(names[i], name, length) == 0)
			return 1u << i;
	return 0;
}

static bool change_fields(struct perf_script_fields *fields, const char *list, struct err *e)
{
	if (*list != '+' && *list != '-')
		*fields = (struct perf_script_fields){ .removed = ~0u };
	for (size_t length; *list; list += length + (list[length] == ',')) {
		bool removes = *list == '-';

		list += removes || *list == '+';
		length = strcspn(list, ",");

		unsigned field = field_named(list, length);
		if (!field) {
			err_set(e, ERR_USAGE, "-F cannot show the field '%.*s'", (int)length, list);
			return err_remedy(e, "the fields are comm, pid, tid, cpu, time, period, "
					     "event, trace, ip, sym, symoff and dso");
		}
		fields->added = removes ? fields->added & ~field : fields->added | field;
		fields->removed |= removes ? field : 0;
	}
	return true;
}

bool perf_script_choose_fields(struct perf_script *p, const char *list, struct err *e)
{
	if (str_starts(list, "trace:"))
		return change_fields(&p->traced, list + strlen("trace:"), e);
	if (str_starts(list, "sw:") || str_starts(list, "hw:"))
		return change_fields(&p->counted, list + strlen("sw:"), e);
	return change_fields(&p->traced, list, e) && change_fields(&p->counted, list, e);
}

unsigned perf_script_fields_of(const struct perf_script *p, const struct event_desc *desc)
{
	bool is_counter = desc && desc->class == EVENT_COUNTER;
	const struct perf_script_fields *changes = is_counter ? &p->counted : &p->traced;
	unsigned fields = HEADING_FIELDS | (is_counter ? PERF_SCRIPT_PERIOD : PERF_SCRIPT_TRACE) |
			  (is_counter || p->shows_stacks ? PLACE_FIELDS : 0);

	return (fields & ~changes->removed) | changes->added;
}

void perf_script_event_name(struct out *o, const struct event_desc *desc)
{
	void (*put)(struct out *, const char *) = desc->format ? out_safe : sample_print_identifier;

	if (desc->class == EVENT_COUNTER) {
		out_safe(o, desc->name);
		return;
	}
	put(o, desc->group);
	out_char(o, ':');
	put(o, desc->name);
}

/* With room after it for put_label(). */
static struct bytes take_text(struct out *o, struct arena *a)
{
	size_t length = o->len;

	out_repeat(o, 0, LABEL_STEP);
	return (struct bytes){ (const uint8_t *)out_take(o, a), length };
}

/* Copies a fixed size, because musl's memcpy is slow to start. */
static void put_label(struct out *o, struct bytes label)
{
	char *to = out_reserve(o, label.n + LABEL_STEP);

	memcpy(to, label.at, LABEL_STEP);
	if (label.n > LABEL_STEP)
		memcpy(to, label.at, label.n);
	o->len += label.n;
}

static struct bytes *label_fields(const struct event_desc *desc, bool has_address, struct arena *a)
{
	struct bytes *labels = arena_array(a, desc->n_fields, sizeof(*labels));
	struct out text = { 0 };

	for (size_t i = 0; i < desc->n_fields; i++) {
		if (i || has_address)
			out_char(&text, ' ');
		sample_print_identifier(&text, desc->fields[i].name);
		out_char(&text, '=');
		labels[i] = take_text(&text, a);
	}
	return labels;
}

/* perf pads every event's name to the longest in the file, as known at the first hit. */
static void make_labels(struct perf_script *p)
{
	size_t n = p->info->n_descs, done = p->n_labels;
	size_t width = done ? p->labels[0].name.n : 0;
	struct out text = { 0 };

	struct perf_script_label *labels = arena_array(p->arena, n, sizeof(*labels));
	for (size_t i = 0; i < n; i++) {
		const struct event_desc *desc = p->info->descs[i];

		if (i < done) {
			labels[i] = p->labels[i];
			continue;
		}
		perf_script_event_name(&text, desc);
		out_str(&text, ": ");
		labels[i].name = take_text(&text, p->arena);
		labels[i].has_address = kernel_format_is_probe(desc);
		labels[i].fields = label_fields(desc, labels[i].has_address, p->arena);
		width = done ? width : MAX(width, MIN(labels[i].name.n, 256));
	}
	for (size_t i = done; i < n; i++) {
		out_repeat(&text, ' ', width - MIN(width, labels[i].name.n));
		out_bytes(&text, labels[i].name.at, labels[i].name.n);
		labels[i].name = take_text(&text, p->arena);
	}
	p->labels = labels;
	p->n_labels = n;
}

static void put_comm(struct out *o, const char *comm, size_t width)
{
	size_t plain = 0;

	while (comm[plain] >= ' ' && comm[plain] <= '~')
		plain++;

	size_t length = comm[plain] ? strlen(comm) : plain;
	if (length == plain && length <= COMM_WIDTH && width) {
		char *to = memset(out_reserve(o, COMM_WIDTH + 1), ' ', COMM_WIDTH + 1);

		for (size_t i = 0; i < length; i++)
			to[COMM_WIDTH - length + i] = comm[i];
		o->len += COMM_WIDTH + 1;
		return;
	}
	out_repeat(o, ' ', width - MIN(width, length));
	sample_print_escaped(o, (struct bytes){ (const uint8_t *)comm, length });
	out_char(o, ' ');
}

/* The kernel gives -1 for a task that is gone. */
static void put_id(struct out *o, uint32_t id, unsigned width)
{
	if ((int32_t)id < 0)
		out_printf(o, "%*d", (int)width, (int32_t)id);
	else
		out_padded(o, id, width, ' ');
}

static void put_ids(struct out *o, unsigned fields, const struct event *event)
{
	put_id(o, fields & PERF_SCRIPT_PID ? event->pid : event->tid, 5);
	if (fields & PERF_SCRIPT_PID && fields & PERF_SCRIPT_TID) {
		uint64_t end = out_position(o) + 6;

		out_char(o, '/');
		put_id(o, event->tid, 0);
		out_repeat(o, ' ', end - MIN(end, out_position(o)));
	}
	out_char(o, ' ');
}

static void put_heading(const struct perf_script *p, struct out *o, unsigned fields,
			const struct event *event)
{
	if (fields & PERF_SCRIPT_COMM)
		put_comm(o, event->comm,
			 p->shows_stacks && fields & PERF_SCRIPT_IP ? 0 : COMM_WIDTH);
	if (fields & (PERF_SCRIPT_PID | PERF_SCRIPT_TID))
		put_ids(o, fields, event);
	if (fields & PERF_SCRIPT_CPU && event->cpu != READER_NO_CPU) {
		out_char(o, '[');
		out_padded(o, event->cpu, 3, '0');
		out_bytes(o, "] ", 2);
	}
	if (fields & PERF_SCRIPT_TIME && event->time_of_day) {
		out_printf(o, "%s: ", event->time_of_day);
	} else if (fields & PERF_SCRIPT_TIME) {
		uint64_t fraction = event->time % NS_PER_SECOND;

		out_padded(o, event->time / NS_PER_SECOND, 5, ' ');
		out_char(o, '.');
		out_padded(o, p->nanoseconds ? fraction : fraction / 1000, p->nanoseconds ? 9 : 6,
			   '0');
		out_bytes(o, ": ", 2);
	}
}

static void put_trace(struct out *o, const struct perf_script_label *label,
		      const struct event *event)
{
	const struct event_desc *desc = event->desc;

	if (label->has_address) {
		out_char(o, '(');
		out_hex(o, event->ip);
		if (desc->is_return) {
			out_bytes(o, " <- ", 4);
			out_hex(o, event->caller);
		}
		out_char(o, ')');
	}
	for (size_t i = 0; i < desc->n_fields; i++) {
		put_label(o, label->fields[i]);
		sample_print_value(o, &desc->fields[i], &event->values[i]);
	}
	sample_print_shared(o, desc);
	sample_print_context(o, event);
}

static void put_frame(struct out *o, unsigned fields, const struct event_frame *frame)
{
	out_repeat(o, ' ', ADDRESS_WIDTH - (67 - __builtin_clzll(frame->address | 1)) / 4);
	out_hex(o, frame->address);
	if (fields & PERF_SCRIPT_SYM) {
		out_char(o, ' ');
		out_safe(o, frame->func ? frame->func : "[unknown]");
	}
	if (fields & PERF_SCRIPT_SYM && fields & PERF_SCRIPT_SYMOFF && frame->func) {
		out_str(o, "+0x");
		out_hex(o, frame->func_offset);
	}
	if (fields & PERF_SCRIPT_DSO) {
		out_str(o, " (");
		out_safe(o, frame->is_inlined ? "inlined" : frame->dso ? frame->dso : "[unknown]");
		out_char(o, ')');
	}
}

/* perf shows where a program's address lies in its file. In a stack that it unwinds itself, that of
 * a caller is the last byte of the call. */
static void put_stack(const struct perf_script *p, struct out *o, unsigned fields,
		      const struct event *event)
{
	bool steps_back = false;

	out_char(o, '\n');
	for (size_t i = 0; i < event->n_stack; i++) {
		struct event_frame frame = event->stack[i];
		bool is_user = !(frame.address >> 63);
		const struct mapping *mapping =
			is_user ? tasks_mapping(p->info->tasks, event->pid, frame.address) : NULL;

		if (mapping)
			frame.address += mapping->offset - mapping->start;
		if (steps_back && frame.func_offset) {
			frame.address--;
			frame.func_offset--;
		}
		steps_back |= is_user && !frame.is_inlined && event->record->regs.n;
		out_char(o, '\t');
		put_frame(o, fields, &frame);
		out_char(o, '\n');
	}
}

static void put_place(const struct perf_script *p, struct out *o, unsigned fields,
		      const struct event *event)
{
	if (!p->shows_stacks) {
		out_char(o, ' ');
		put_frame(o, fields,
			  event->n_stack ? event->stack
					 : &(struct event_frame){ .address = event->ip });
		return;
	}
	put_stack(p, o, fields, event);
}

void perf_script_event(struct perf_script *p, struct out *o, const struct event *event)
{
	unsigned fields = perf_script_fields_of(p, event->desc);

	if (event->desc->index >= p->n_labels)
		make_labels(p);

	const struct perf_script_label *label = &p->labels[event->desc->index];
	put_heading(p, o, fields, event);
	if (fields & PERF_SCRIPT_PERIOD) {
		out_padded(o, event->period, 10, ' ');
		out_char(o, ' ');
	}
	if (fields & PERF_SCRIPT_EVENT)
		put_label(o, label->name);
	if (fields & PERF_SCRIPT_TRACE && event->desc->class != EVENT_COUNTER)
		put_trace(o, label, event);
	if (fields & PERF_SCRIPT_IP)
		put_place(p, o, fields, event);
	out_char(o, '\n');
}

void perf_script_lost(const struct perf_script *p, struct out *o, const struct event *event)
{
	put_heading(p, o, perf_script_fields_of(p, NULL), event);
	out_str(o, "PERF_RECORD_LOST lost ");
	out_u64(o, event->record->lost);
	out_char(o, '\n');
}
