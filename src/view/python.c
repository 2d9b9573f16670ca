#include "view/python.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "event/kernel_format.h"
#include "perfdata/sample.h"
#include "value/print.h"
#include "view/columns.h"
#include "view/perf_script.h"

/* The handlers of a Python script, named and ordered as perf has them. */

/* Events of one name share a handler, which takes the fields of them all. */
struct python_handler {
	size_t index;
	const struct event_desc *desc; /* the first of its name */
	const char *event_name;        /* GROUP:NAME */
	const char *name;              /* GROUP__NAME */
	size_t n_addresses;            /* the leading `fields`: __probe_ip and its kin */
	struct columns fields;
};

struct python_handlers {
	struct {
		struct python_handler **at;
		size_t n, cap;
	} list;
	/* By a desc's index: its handler, and the places of its fields. */
	struct python_route {
		struct python_handler *handler;
		size_t *places;
	} * routes;
	size_t n_routes;
};

static const char *identifier(const char *first, const char *second, struct arena *a)
{
	struct out text = { 0 };

	if (isdigit((unsigned char)*first))
		out_char(&text, '_');
	sample_print_identifier(&text, first);
	if (second) {
		out_str(&text, "__");
		sample_print_identifier(&text, second);
	}
	return out_take(&text, a);
}

static struct python_handler *new_handler(const struct event_desc *desc, const char *name,
					  struct arena *a)
{
	struct python_handler *handler = ARENA_NEW(a, struct python_handler);
	struct out text = { 0 };

	perf_script_event_name(&text, desc);
	handler->desc = desc;
	handler->event_name = out_take(&text, a);
	handler->name = name;
	if (kernel_format_is_probe(desc))
		columns_place(&handler->fields, desc->is_return ? "__probe_func" : "__probe_ip", a);
	if (kernel_format_is_probe(desc) && desc->is_return)
		columns_place(&handler->fields, "__probe_ret_ip", a);
	handler->n_addresses = handler->fields.names.n;
	return handler;
}

static void python_handlers_init(struct python_handlers *h, const struct source_info *info,
				 struct arena *a)
{
	struct hash by_name = { 0 };

	*h = (struct python_handlers){ .n_routes = info->n_descs };
	h->routes = arena_array(a, info->n_descs, sizeof(*h->routes));
	for (size_t i = 0; i < info->n_descs; i++) {
		const struct event_desc *desc = info->descs[i];
		const char *name = identifier(desc->group, desc->name, a);
		struct python_handler *handler = hash_get_str(&by_name, name);
		size_t *places = arena_array(a, desc->n_fields, sizeof(*places));

		if (!handler) {
			*hash_put_str(&by_name, name) = handler = new_handler(desc, name, a);
			handler->index = h->list.n;
			*ARENA_PUSH(a, &h->list) = handler;
		}
		for (size_t j = 0; j < desc->n_fields; j++)
			places[j] = columns_place(&handler->fields, desc->fields[j].name, a);
		h->routes[i] = (struct python_route){ handler, places };
	}
	for (size_t i = 0; i < h->list.n; i++)
		hash_free(&h->list.at[i]->fields.places);
	hash_free(&by_name);
}

/* Python's keywords, and the names that a handler of the starter needs. */
static bool is_reserved(const char *name, struct arena *a)
{
	static const char reserved[] =
		" False None True and as assert async await break class continue def del elif else"
		" except finally for from global if import in is lambda nonlocal not or pass raise"
		" return try while with yield __debug__ event_name context common_cpu common_secs"
		" common_nsecs common_pid common_comm common_callchain perf_sample_dict show_hit ";

	return strstr(reserved, arena_printf(a, " %s ", name)) != NULL;
}

static struct strings parameters(const struct python_handler *handler, struct arena *a)
{
	struct columns taken = { 0 };

	for (size_t i = 0; i < handler->fields.names.n; i++) {
		const char *name = identifier(handler->fields.names.at[i], NULL, a);

		while (is_reserved(name, a) || columns_place(&taken, name, a) != i)
			name = arena_printf(a, "%s_", name);
	}
	hash_free(&taken.places);
	return taken.names;
}

static void put_handler(const struct python_handler *handler, struct out *o, struct arena *a)
{
	struct strings names = parameters(handler, a);
	int indent = (int)strlen(handler->name) + 5;

	out_printf(o, "def %s(event_name, context, common_cpu,\n", handler->name);
	out_printf(o, "%*scommon_secs, common_nsecs, common_pid, common_comm,\n", indent, "");
	out_printf(o, "%*scommon_callchain, ", indent, "");
	for (size_t i = 0; i < names.n; i++)
		out_printf(o, "%s, ", names.at[i]);
	out_str(o, "perf_sample_dict):\n"
		   "    show_hit(event_name, common_cpu, common_secs, common_nsecs, common_pid, "
		   "common_comm, {\n");
	for (size_t i = 0; i < names.n; i++)
		out_printf(o, "        \"%s\": %s,\n", names.at[i], names.at[i]);
	out_str(o, "    })\n\n\n");
}

void python_put_starter(const struct source_info *info, struct out *o, struct arena *a)
{
	struct python_handlers h;

	python_handlers_init(&h, info, a);
	out_str(o, "# Handlers for a recording's events. Run them with: vartap script -s FILE\n"
		   "# A value that could not be read is None; perf_sample_dict[\"missing\"] says "
		   "why.\n\n\n"
		   "def trace_begin():\n    print(\"in trace_begin\")\n\n\n"
		   "def trace_end():\n    print(\"in trace_end\")\n\n\n");
	for (size_t i = 0; i < h.list.n; i++)
		if (h.list.at[i]->desc->class != EVENT_COUNTER)
			put_handler(h.list.at[i], o, a);
	out_str(o,
		"def trace_unhandled(event_name, context, event_fields_dict, perf_sample_dict):\n"
		"    print(event_name, event_fields_dict)\n\n\n"
		"def show_hit(event_name, cpu, secs, nsecs, pid, comm, values):\n"
		"    text = \", \".join(\"%s=%s\" % pair for pair in values.items())\n"
		"    print(\"%-20s %5d %05d.%09d %8d %-20s %s\"\n"
		"          % (event_name, cpu, secs, nsecs, pid, comm, text))\n");
}

/* Hands hits to a script in the host's python3. */

/* python_driver.py describes what crosses the pipe. */
static const unsigned char driver[] = {
#include "python_driver.inc"
	0
};

struct python {
	const struct source_info *info;
	struct arena *arena;
	struct python_handlers handlers;
	size_t first_type, n_types; /* in the driver's list */
	size_t *sources;            /* for each argument of a handler, 1 + its field's index */
	struct out pipe, scratch;
	const struct perf_event_attr *attr; /* the latest that was sent */
	pid_t pid;
};

static bool spawn_driver(struct python *p, int fd, const char *script, char **arguments,
			 struct err *e)
{
	const char *first[] = { "python3", "-c", (const char *)driver,
				arena_printf(p->arena, "%d", fd), script };
	struct strings words = { 0 };

	for (size_t i = 0; i < COUNT(first); i++)
		*ARENA_PUSH(p->arena, &words) = first[i];
	do
		*ARENA_PUSH(p->arena, &words) = *arguments;
	while (*arguments++);

	int code = posix_spawnp(&p->pid, first[0], NULL, NULL, (char **)words.at, environ);
	if (code == ENOENT)
		err_set(e, ERR_NOT_FOUND, "a Python script needs python3, which is not in PATH");
	else if (code)
		err_errno(e, code, "cannot run python3");
	return !code || err_remedy(e, "install it, or read the hits with 'vartap script --json'");
}

struct python *python_start(const char *script, char **arguments, const struct source_info *info,
			    struct arena *a, struct err *e)
{
	struct python *p = ARENA_NEW(a, struct python);
	int ends[2];

	if (access(script, R_OK) != 0) {
		err_errno(e, errno, "cannot read the script %s", script);
		err_remedy(e, "'vartap script -g python' writes one to start from");
		return NULL;
	}
	if (pipe(ends) != 0 || fcntl(ends[1], F_SETFD, FD_CLOEXEC) != 0) {
		err_errno(e, errno, "cannot make a pipe");
		return NULL;
	}
	p->info = info;
	p->arena = a;

	bool ok = spawn_driver(p, ends[0], script, arguments, e);
	close(ends[0]);
	if (!ok) {
		close(ends[1]);
		return NULL;
	}
	out_to_fd(&p->pipe, ends[1], "python3");
	p->pipe.owns_fd = true;
	return p;
}

static void declare(struct out *o, const struct python_handler *handler)
{
	out_str(o, "{\"name\":");
	print_json_text(o, handler->event_name);
	out_str(o, ",\"handler\":");
	print_json_text(o, handler->name);
	out_str(o,
		handler->desc->class == EVENT_COUNTER ? ",\"traced\":false" : ",\"traced\":true");
	out_str(o, ",\"fields\":[");
	for (size_t i = 0; i < handler->fields.names.n; i++) {
		if (i)
			out_char(o, ',');
		print_json_text(o, handler->fields.names.at[i]);
	}
	out_str(o, "]}\n");
}

/* Runs at the first hit, and again if perf's pipe form brings more events. */
static void declare_all(struct python *p)
{
	size_t most = 0;

	python_handlers_init(&p->handlers, p->info, p->arena);
	p->first_type = p->n_types;
	p->n_types += p->handlers.list.n;
	for (size_t i = 0; i < p->handlers.list.n; i++) {
		declare(&p->pipe, p->handlers.list.at[i]);
		most = MAX(most, p->handlers.list.at[i]->fields.names.n);
	}
	p->sources = arena_array(p->arena, most, sizeof(*p->sources));
}

static bool is_printable(struct bytes text)
{
	for (size_t i = 0; i < text.n; i++) {
		i += sample_plain_length((struct bytes){ text.at + i, text.n - i });
		if (i < text.n && text.at[i] != '\n' && text.at[i] != '\r')
			return false;
	}
	return true;
}

static void put_hex_string(struct out *o, struct bytes bytes)
{
	out_char(o, '"');
	for (size_t i = 0; i < bytes.n; i++) {
		out_char(o, "0123456789abcdef"[bytes.at[i] >> 4]);
		out_char(o, "0123456789abcdef"[bytes.at[i] & 15]);
	}
	out_char(o, '"');
}

/* As with perf, what is not printable is a bytearray, which Python prints with escapes. */
static void put_text(struct out *o, struct bytes text)
{
	if (is_printable(text)) {
		print_json_string(o, text);
		return;
	}
	out_str(o, "{\"\\u0000\":");
	put_hex_string(o, text);
	out_char(o, '}');
}

/* A name is always a str, so it is escaped here. */
static void put_name(struct python *p, const char *name)
{
	p->scratch.len = 0;
	out_safe(&p->scratch, name);
	out_char(&p->scratch, 0);
	print_json_text(&p->pipe, p->scratch.buffer);
}

static void put_real(struct out *o, double real)
{
	if (isnan(real))
		out_str(o, "NaN");
	else if (isinf(real))
		out_str(o, real < 0 ? "-Infinity" : "Infinity");
	else
		out_printf(o, "%.16e", real);
}

static void put_value(struct out *o, const struct field *field, const struct value *v)
{
	enum sample_shape shape = sample_shape(field);
	struct value_number number;
	struct bytes text;

	if (sample_status(field, shape, v) != VALUE_OK)
		out_str(o, "null");
	else if (shape == SAMPLE_SIGNED)
		out_i64(o, (int64_t)sample_number(field, shape, v));
	else if (sample_is_number(shape))
		out_u64(o, sample_number(field, shape, v));
	else if (shape == SAMPLE_QUOTED && value_text(field->type, v, &text))
		put_text(o, text);
	else if (field->type->kind == VT_FLOAT && value_number(field->type, v, &number))
		put_real(o, number.real);
	else
		print_json_value(o, field->type, v);
}

/* Lists are written with a comma after each item. */
static void end_list(struct out *o, const char *closing)
{
	o->len -= o->len && o->buffer[o->len - 1] == ',';
	out_str(o, closing);
}

static void put_callchain(struct python *p, const struct event *event)
{
	struct out *o = &p->pipe;

	out_char(o, '[');
	for (size_t i = 0; i < event->n_stack; i++) {
		const struct event_frame *frame = &event->stack[i];

		out_str(o, "{\"ip\":");
		out_u64(o, frame->address);
		if (frame->func) {
			out_str(o, ",\"sym\":{\"name\":");
			put_name(p, frame->func);
			out_str(o, "},\"sym_off\":");
			out_u64(o, frame->func_offset);
		}
		if (frame->dso) {
			out_str(o, ",\"dso\":");
			put_name(p, frame->dso);
		}
		out_str(o, "},");
	}
	end_list(o, "],");
}

static void put_arguments(struct python *p, const struct python_route *route,
			  const struct event *event)
{
	const struct python_handler *handler = route->handler;
	struct out *o = &p->pipe;

	for (size_t i = 0; i < event->desc->n_fields; i++)
		p->sources[route->places[i]] = i + 1;
	out_char(o, '[');
	for (size_t i = 0; i < handler->fields.names.n; i++) {
		size_t source = p->sources[i];

		if (source)
			put_value(o, &event->desc->fields[source - 1], &event->values[source - 1]);
		else if (i < handler->n_addresses)
			out_u64(o, i ? event->caller : event->ip);
		else
			out_str(o, "null");
		out_char(o, ',');
		p->sources[i] = 0;
	}
	end_list(o, "],");
}

static void put_key(struct out *o, const char *key)
{
	print_json_text(o, key);
	out_char(o, ':');
}

/* As in perf, a name that is not known has no key. */
static void put_place(struct python *p, const char *key, const char *name)
{
	if (!name)
		return;
	put_key(&p->pipe, key);
	put_name(p, name);
	out_char(&p->pipe, ',');
}

static void put_extras(struct python *p, const struct event *event, const struct event_frame *place)
{
	struct out *o = &p->pipe;

	out_char(o, '{');
	put_place(p, "symbol", place->func);
	put_place(p, "dso", place->dso);
	out_str(o, "\"missing\":{");
	for (size_t i = 0; i < event->desc->n_fields; i++) {
		const struct field *field = &event->desc->fields[i];
		enum value_status status =
			sample_status(field, sample_shape(field), &event->values[i]);

		if (status == VALUE_OK)
			continue;
		put_key(o, field->name);
		print_json_text(o, value_reason(status));
		out_char(o, ',');
	}
	end_list(o, "},\"context\":{");
	for (size_t i = 0; i < event->n_context; i++) {
		put_key(o, event->context[i].field->name);
		put_value(o, event->context[i].field, &event->context[i].value);
		out_char(o, ',');
	}
	end_list(o, "},\"counters\":{");
	for (size_t i = 0; i < event->n_counters; i++) {
		put_key(o, event->counter_names[i]);
		out_u64(o, event->counters[i]);
		out_char(o, ',');
	}
	end_list(o, "},\"raw_buf\":");
	put_hex_string(o, event->record->raw);
	print_json_shared(o, &event->desc->shared_with);
	if (event->has_duration) {
		out_str(o, ",\"duration_ns\":");
		out_u64(o, event->duration);
	}
	out_char(o, '}');
}

static void put_numbers(struct out *o, const int64_t *numbers, size_t n)
{
	for (size_t i = 0; i < n; i++) {
		out_i64(o, numbers[i]);
		out_char(o, ',');
	}
}

bool python_event(struct python *p, const struct event *event, const struct event_frame *place)
{
	struct out *o = &p->pipe;
	struct bytes raw = event->record->raw;

	if (event->desc->index >= p->handlers.n_routes)
		declare_all(p);
	if (event->attr != p->attr) {
		p->attr = event->attr;
		put_hex_string(o, (struct bytes){ (const uint8_t *)p->attr, sizeof(*p->attr) });
		out_char(o, '\n');
	}

	const struct python_route *route = &p->handlers.routes[event->desc->index];
	const int64_t before[] = { (int64_t)(p->first_type + route->handler->index),
				   (int32_t)event->cpu, (int64_t)event->time, (int32_t)event->pid,
				   (int32_t)event->tid };
	const int64_t after[] = { (int64_t)event->period, raw.n > 3 ? raw.at[2] : 0,
				  raw.n > 3 ? raw.at[3] : 0,
				  event->record->misc & PERF_MISC_MODE_MASK };
	out_char(o, '[');
	put_numbers(o, before, COUNT(before));
	put_name(p, event->comm);
	out_char(o, ',');
	out_u64(o, event->record->ip);
	out_char(o, ',');
	put_numbers(o, after, COUNT(after));
	put_callchain(p, event);
	put_arguments(p, route, event);
	put_extras(p, event, place);
	out_str(o, "]\n");
	return !o->error;
}

void python_flush(struct python *p)
{
	out_flush(&p->pipe);
}

int python_finish(struct python *p)
{
	struct err ignored; /* a script may end before its input does */
	int status = 0;

	out_close(&p->pipe, &ignored);
	free(p->scratch.buffer);
	while (waitpid(p->pid, &status, 0) < 0 && errno == EINTR)
		;
	if (WIFSIGNALED(status))
		return WTERMSIG(status) == SIGPIPE ? 0 : 128 + WTERMSIG(status);
	return WEXITSTATUS(status);
}
