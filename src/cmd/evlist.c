/* evlist.c - lists the events of a recording. */
#include "base/hash.h"
#include "cmd/cmd.h"
#include "event/kernel_format.h"
#include "perfdata/reader.h"
#include "perfdata/sample.h"
#include "view/perf_script.h"

struct evlist_args {
	const char *input;
	bool verbose, trace_fields;
};

static const struct opt evlist_opts[] = {
	{ 'i', "input", "FILE", OPT_TEXT, offsetof(struct evlist_args, input),
	  "read FILE, not perf.data; - is standard input" },
	{ 0, "trace-fields", NULL, OPT_FLAG, offsetof(struct evlist_args, trace_fields),
	  "add the names of each event's fields" },
	{ 'v', "verbose", NULL, OPT_FLAG, offsetof(struct evlist_args, verbose),
	  "add each event's kind, function and values" },
	OPT_IGNORE("-f/--force"),
	OPT_REFUSE("-F/--freq", "'vartap script -F period' shows each sample's period"),
	OPT_REFUSE("-g/--group", "perf evlist reads the same file"),
	{ 0 },
};

static void put_trace_fields(struct out *o, const struct event_desc *desc)
{
	bool has_address = kernel_format_is_probe(desc);

	if (desc->class == EVENT_COUNTER) {
		out_str(o, ": (not a tracepoint)");
		return;
	}
	out_str(o, ": trace_fields: ");
	if (has_address)
		out_str(o, desc->is_return ? "__probe_func,__probe_ret_ip" : "__probe_ip");
	for (size_t i = 0; i < desc->n_fields; i++) {
		if (i || has_address)
			out_char(o, ',');
		sample_print_identifier(o, desc->fields[i].name);
	}
}

static void put_details(struct out *o, const struct event_desc *desc)
{
	static const char *const classes[] = {
		[EVENT_PROBE] = "probe",
		[EVENT_TRACEPOINT] = "tracepoint",
		[EVENT_COUNTER] = "counter",
	};

	out_printf(o, ": %s%s", desc->is_return ? "return " : "", classes[desc->class]);
	if (desc->func) {
		out_str(o, " in ");
		out_safe(o, desc->func);
	}
	for (size_t i = 0; i < desc->n_fields; i++) {
		out_str(o, i ? ", " : " with ");
		out_safe(o, desc->fields[i].key);
	}
}

/* Sites of one event that would give the same line are listed once. */
static void put_events(struct out *o, const struct evlist_args *args,
		       const struct source_info *info, struct arena *a)
{
	struct hash seen = { 0 };

	for (size_t i = 0; i < info->n_descs; i++) {
		struct out text = { 0 };

		perf_script_event_name(&text, info->descs[i]);
		if (args->verbose)
			put_details(&text, info->descs[i]);
		else if (args->trace_fields)
			put_trace_fields(&text, info->descs[i]);

		char *line = out_take(&text, a);
		void **known = hash_put_str(&seen, line);
		if (!*known)
			out_printf(o, "%s\n", line);
		*known = line;
	}
	hash_free(&seen);
}

static bool evlist_run(struct cmd_call *call, struct err *e)
{
	const struct evlist_args *args = call->args;
	struct out o;

	if (*call->rest) {
		err_set(e, ERR_USAGE, "unexpected word '%s'", *call->rest);
		return err_remedy(e, "name a recording with -i");
	}

	struct source *source = reader_open(args->input ? args->input : reader_default_path(), e);
	if (!source)
		return false;
	out_open(&o, NULL, e);
	put_events(&o, args, source->info, call->arena);
	source->close(source);
	return out_close(&o, e);
}

const struct cmd cmd_evlist = {
	.name = "evlist",
	.summary = "list the events of a recording",
	.usage = "vartap evlist [-i FILE] [--trace-fields | -v]\n",
	.examples = "vartap evlist\n"
		    "vartap evlist -i perf.data.old --trace-fields\n",
	.opts = evlist_opts,
	.args_size = sizeof(struct evlist_args),
	.run = evlist_run,
};
