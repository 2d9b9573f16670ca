#include "view/python_handlers.h"

#include <ctype.h>

#include "stream/format.h"
#include "view/perftext.h"

static const char *identifier(const char *first, const char *second, struct arena *a)
{
	struct out text = { 0 };

	if (isdigit((unsigned char)*first))
		out_char(&text, '_');
	perftext_identifier(&text, first);
	if (second) {
		out_str(&text, "__");
		perftext_identifier(&text, second);
	}
	return out_take(&text, a);
}

static struct python_handler *new_handler(const struct event_desc *desc, const char *name,
					  struct arena *a)
{
	struct python_handler *handler = ARENA_NEW(a, struct python_handler);
	struct out text = { 0 };

	perftext_event_name(&text, desc);
	handler->desc = desc;
	handler->event_name = out_take(&text, a);
	handler->name = name;
	if (format_is_probe(desc))
		columns_place(&handler->fields, desc->is_return ? "__probe_func" : "__probe_ip", a);
	if (format_is_probe(desc) && desc->is_return)
		columns_place(&handler->fields, "__probe_ret_ip", a);
	handler->n_addresses = handler->fields.names.n;
	return handler;
}

void python_handlers_init(struct python_handlers *h, const struct source_info *info,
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

void python_handlers_put_starter(const struct python_handlers *h, struct out *o, struct arena *a)
{
	out_str(o, "# Handlers for a recording's events. Run them with: vartap script -s FILE\n"
		   "# A value that could not be read is None; perf_sample_dict[\"missing\"] says "
		   "why.\n\n\n"
		   "def trace_begin():\n    print(\"in trace_begin\")\n\n\n"
		   "def trace_end():\n    print(\"in trace_end\")\n\n\n");
	for (size_t i = 0; i < h->list.n; i++)
		if (h->list.at[i]->desc->class != EVENT_COUNTER)
			put_handler(h->list.at[i], o, a);
	out_str(o,
		"def trace_unhandled(event_name, context, event_fields_dict, perf_sample_dict):\n"
		"    print(event_name, event_fields_dict)\n\n\n"
		"def show_hit(event_name, cpu, secs, nsecs, pid, comm, values):\n"
		"    text = \", \".join(\"%s=%s\" % pair for pair in values.items())\n"
		"    print(\"%-20s %5d %05d.%09d %8d %-20s %s\"\n"
		"          % (event_name, cpu, secs, nsecs, pid, comm, text))\n");
}
