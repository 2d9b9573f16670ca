/* list.c - the events at hand, in perf list's layout: counters, tracepoints, probes and markers. */
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/glob.h"
#include "base/hash.h"
#include "base/notice.h"
#include "base/number.h"
#include "base/sort.h"
#include "cmd/cmd.h"
#include "elf/loader.h"
#include "elf/sdt.h"
#include "live/lasting.h"
#include "perf/tap.h"
#include "tracefs/janitor.h"
#include "value/print.h"

#define NAME_WIDTH 50
#define DETAIL_MARGIN "       "

enum kind {
	KIND_HARDWARE,
	KIND_SOFTWARE,
	KIND_TRACEPOINT,
	KIND_PROBE,
	KIND_MARKER,
	KIND_COUNT,
};

#define BIT(kind) (1u << (kind))

static const struct {
	const char *json, *label;
} kinds[KIND_COUNT] = {
	[KIND_HARDWARE] = { "hardware", "Hardware event" },
	[KIND_SOFTWARE] = { "software", "Software event" },
	[KIND_TRACEPOINT] = { "tracepoint", "Tracepoint event" },
	[KIND_PROBE] = { "probe", "Tracepoint event" }, /* as perf has it */
	[KIND_MARKER] = { "marker", "SDT event" },
};

/* The words that choose kinds; with no bits, a kind of perf's that vartap lacks. */
static const struct {
	const char *word;
	unsigned bits;
} kind_words[] = {
	{ "hw", BIT(KIND_HARDWARE) },
	{ "hardware", BIT(KIND_HARDWARE) },
	{ "sw", BIT(KIND_SOFTWARE) },
	{ "software", BIT(KIND_SOFTWARE) },
	{ "tracepoint", BIT(KIND_TRACEPOINT) | BIT(KIND_PROBE) },
	{ "probe", BIT(KIND_PROBE) },
	{ "sdt", BIT(KIND_MARKER) },
	{ "cache" },
	{ "hwcache" },
	{ "pmu" },
	{ "metric" },
	{ "metrics" },
	{ "metricgroup" },
	{ "metricgroups" },
};

struct list_args {
	unsigned kind_bits;
	struct strings patterns, files;
	struct id_list pids;
	const char *output;
	bool json, names_only, details;
};

struct marker_place {
	const char *path;
	uint64_t position;                 /* a probe's file offset, or a marker's address */
	const struct tracefs_probe *probe; /* one of these two */
	const struct sdt_marker *marker;
};

struct listed_event {
	const char *name;
	enum kind kind;
	struct {
		struct marker_place *at;
		size_t n, cap;
	} places;
};

struct event_listing {
	const struct list_args *args;
	struct arena *arena;
	struct {
		struct listed_event **at;
		size_t n, cap;
	} entries;
	struct hash by_name[KIND_COUNT];
	struct hash files; /* those that were read, by device and inode */
};

static bool add_word(void *field, const char *word, struct arena *a, struct err *e)
{
	struct list_args *args = field;

	for (size_t i = 0; i < COUNT(kind_words); i++) {
		if (!str_equal(word, kind_words[i].word))
			continue;
		args->kind_bits |= kind_words[i].bits;
		if (kind_words[i].bits)
			return true;
		err_set(e, ERR_USAGE, "perf's '%s' events are not supported", word);
		return err_remedy(e, "the kinds are hw, sw, tracepoint, probe and sdt");
	}
	/* %PROVIDER:NAME and %sdt_PROVIDER:NAME are other ways to write sdt_PROVIDER:NAME. */
	if (word[0] == '%')
		word = str_starts(word, "%sdt_") ? word + 1 : arena_printf(a, "sdt_%s", word + 1);
	*ARENA_PUSH(a, &args->patterns) = word;
	return true;
}

static bool add_pids(void *field, const char *arg, struct arena *a, struct err *e)
{
	struct strings words = { 0 };
	uint64_t pid;

	opt_split_list(arg, a, &words);
	for (size_t i = 0; i < words.n; i++) {
		if (!number_parse(words.at[i], &pid) || !pid || pid > INT32_MAX)
			return err_set(e, ERR_USAGE, "-p takes process ids, not '%s'", words.at[i]);
		*ARENA_PUSH(a, (struct id_list *)field) = (uint32_t)pid;
	}
	return true;
}

#define ARG(field) offsetof(struct list_args, field)

static const struct opt list_opts[] = {
	{ 'x', "exec", "FILE", OPT_LIST, ARG(files), "the markers and probes of this file" },
	{ 'p', "pid", "PID[,PID]", OPT_CALL, ARG(pids),
	  "the markers and probes of the files that these processes map", add_pids },
	{ 0, "json", NULL, OPT_FLAG, ARG(json), "print one JSON object a line" },
	{ 0, "raw-dump", NULL, OPT_FLAG, ARG(names_only), "print only the names, on one line" },
	{ 'd', "desc", NULL, OPT_FLAG, ARG(details),
	  "show each site with its arguments (the default; --no-desc does not)" },
	{ 'o', "output", "FILE", OPT_TEXT, ARG(output), "write the list to FILE" },
	OPT_IGNORE("-v/--long-desc --details --deprecated --debug"),
	OPT_REFUSE("--cputype", NULL),
	OPT_TABLE(cmd_notice_opts, 0),
	{ 0 },
};

static void list_init(void *args)
{
	((struct list_args *)args)->details = true;
}

/* As in perf, a pattern with no colon may match any part of a name. */
static bool name_matches(struct event_listing *l, const char *pattern, const char *name,
			 enum kind kind)
{
	if (!strchr(pattern, ':'))
		return glob_match(arena_printf(l->arena, "*%s*", pattern), name);
	return glob_match(pattern, name) ||
	       (kind == KIND_MARKER && glob_match(pattern, name + strlen("sdt_")));
}

/* NULL if it was not asked for. */
static struct listed_event *add_entry(struct event_listing *l, enum kind kind, const char *name)
{
	const struct list_args *args = l->args;
	bool is_wanted = !args->patterns.n;

	if (args->kind_bits && !(args->kind_bits & BIT(kind)))
		return NULL;
	for (size_t i = 0; i < args->patterns.n && !is_wanted; i++)
		is_wanted = name_matches(l, args->patterns.at[i], name, kind);
	if (!is_wanted)
		return NULL;

	void **slot = hash_put_str(&l->by_name[kind], name);
	if (!*slot) {
		*slot = arena_copy(l->arena, &(struct listed_event){ name, kind },
				   sizeof(struct listed_event));
		*ARENA_PUSH(l->arena, &l->entries) = *slot;
	}
	return *slot;
}

static void add_counters(struct event_listing *l)
{
	struct tap_event counter;
	const char *name;

	for (size_t i = 0; (name = tap_counter_name(i)); i++) {
		if (!tap_counter_named(name, &counter))
			continue;
		if (counter.type == PERF_TYPE_SOFTWARE)
			add_entry(l, KIND_SOFTWARE, name);
		else if (tap_counter_works(&counter))
			add_entry(l, KIND_HARDWARE, name);
	}
}

/* `shown` is the name under which the user knows the file. */
static bool add_markers(struct event_listing *l, const char *path, const char *shown, struct err *e)
{
	struct sdt_list markers = { 0 };
	struct stat status;

	if (stat(path, &status) == 0) {
		uint64_t key[] = { status.st_dev, status.st_ino };
		void **seen = hash_put(&l->files, key, sizeof(key));

		if (*seen)
			return true;
		*seen = l;
	}
	struct elf *elf = elf_open(path, e);
	bool ok = elf && sdt_read(elf, l->arena, &markers, e);
	for (size_t i = 0; i < markers.n; i++) {
		struct sdt_marker *m = &markers.at[i];
		struct listed_event *entry = add_entry(
			l, KIND_MARKER, arena_printf(l->arena, "sdt_%s:%s", m->provider, m->name));

		for (size_t k = 0; entry && k < m->n_args; k++)
			m->args[k].text = arena_strdup(l->arena, m->args[k].text);
		if (entry)
			*ARENA_PUSH(l->arena, &entry->places) = (struct marker_place){
				.path = shown, .position = m->vaddr, .marker = m
			};
	}
	if (elf)
		elf_close(elf);
	return ok;
}

/* Whether -x leaves this file of a process in the list. */
static bool is_chosen_file(const struct event_listing *l, const char *path)
{
	for (size_t i = 0; i < l->args->files.n; i++) {
		const char *name = l->args->files.at[i];

		if (str_equal(path_base(name), path_base(path)) || loader_name_matches(name, path))
			return true;
	}
	return !l->args->files.n;
}

static bool add_process(struct event_listing *l, uint32_t pid, struct err *e)
{
	struct mapping_list mappings = { 0 };
	struct arena a = { 0 };
	bool ok = proc_mappings(pid, &a, &mappings, e);

	for (size_t i = 0; i < mappings.n; i++) {
		const struct mapping *m = &mappings.at[i];
		struct err why;

		if (!(m->prot & PROT_EXEC) || !m->inode || !is_chosen_file(l, m->path))
			continue;
		const char *path = proc_mapped_file(pid, m, &a);
		if (!path)
			notice_verbose("cannot open %s of process %" PRIu32, m->path, pid);
		else if (!add_markers(l, path, arena_strdup(l->arena, m->path), &why))
			notice_verbose("%s", why.cause);
	}
	arena_free(&a);
	return ok;
}

static const char *find_file(const char *name, struct arena *a)
{
	struct stat status;

	if (strchr(name, '/') || stat(name, &status) == 0)
		return name;
	const char *path = loader_find_command(name, a);
	if (!path)
		path = loader_find_installed(name, a);
	return path ? path : name;
}

static bool add_target(struct event_listing *l, struct err *e)
{
	const struct list_args *args = l->args;

	for (size_t i = 0; i < args->pids.n; i++)
		if (!add_process(l, args->pids.at[i], e))
			return false;
	for (size_t i = 0; i < args->files.n && !args->pids.n; i++) {
		const char *path = find_file(args->files.at[i], l->arena);

		if (!add_markers(l, path, path, e))
			return false;
	}
	if (l->files.n)
		return true;
	err_set(e, ERR_NOT_FOUND, "%s",
		args->files.n ? "no such file is mapped by the processes"
			      : "the processes map no file that can be read");
	return err_remedy(e, "name the file with -x alone");
}

static bool has_target(const struct list_args *args)
{
	return args->pids.n || args->files.n;
}

/* With no -x or -p, markers take a search of the whole machine, so they must be asked for. */
static bool wants_all_markers(const struct list_args *args)
{
	bool is_asked = args->kind_bits & BIT(KIND_MARKER);

	for (size_t i = 0; i < args->patterns.n && !args->kind_bits; i++)
		is_asked |= str_starts(args->patterns.at[i], "sdt_");
	return is_asked && !has_target(args);
}

static void add_every_process(struct event_listing *l)
{
	struct id_list pids = { 0 };
	struct err ignored; /* processes end, and those of other users may be closed to us */

	proc_all(l->arena, &pids);
	for (size_t i = 0; i < pids.n; i++)
		add_process(l, pids.at[i], &ignored);
}

static bool is_target_file(const struct event_listing *l, const char *path)
{
	struct stat status;

	if (!path || stat(path, &status) != 0)
		return false;
	uint64_t key[] = { status.st_dev, status.st_ino };
	return hash_get(&l->files, key, sizeof(key));
}

static void add_probe(struct event_listing *l, const struct tracefs_probe *probe, const char *name)
{
	const char *path = lasting_path(probe, l->arena);
	struct err ignored;

	if (has_target(l->args) && !is_target_file(l, path))
		return;
	if (path && wants_all_markers(l->args))
		add_markers(l, path, path, &ignored);

	struct listed_event *entry = add_entry(l, KIND_PROBE, name);
	if (entry)
		*ARENA_PUSH(l->arena, &entry->places) = (struct marker_place){
			.path = path ? path : probe->path, .position = probe->offset, .probe = probe
		};
}

static bool add_kernel_events(struct event_listing *l, struct err *e)
{
	struct tracefs tracefs;
	struct tracefs_probe_list probes = { 0 };
	struct strings events = { 0 };
	struct hash uprobes = { 0 };

	if (!tracefs_open(&tracefs, e))
		return false;
	bool ok =
		(has_target(l->args) || tracefs_events(&tracefs, "*", "*", l->arena, &events, e)) &&
		tracefs_list(&tracefs, l->arena, &probes, e);
	tracefs_close(&tracefs);
	for (size_t i = 0; i < probes.n; i++) {
		const struct tracefs_probe *probe = &probes.at[i];
		const char *name = arena_printf(l->arena, "%s:%s", probe->group, probe->name);

		if (probe->is_kprobe)
			continue;
		*hash_put_str(&uprobes, name) = l;
		if (!janitor_is_group(probe->group))
			add_probe(l, probe, name);
	}
	for (size_t i = 0; i < events.n; i++) {
		const char *name = events.at[i];

		if (!hash_get_str(&uprobes, name) &&
		    !janitor_is_group(arena_strndup(l->arena, name, strcspn(name, ":"))))
			add_entry(l, KIND_TRACEPOINT, name);
	}
	hash_free(&uprobes);
	return ok;
}

static bool gather(struct event_listing *l, struct err *e)
{
	const struct list_args *args = l->args;
	unsigned kernel_bits = BIT(KIND_TRACEPOINT) | BIT(KIND_PROBE);

	if (has_target(args) && !add_target(l, e))
		return false;
	if (!has_target(args))
		add_counters(l);
	if (wants_all_markers(args))
		add_every_process(l);
	if (add_kernel_events(l, e))
		return true;
	if (args->kind_bits & kernel_bits)
		return false;
	if (!args->kind_bits && !has_target(args))
		notice_warning("probes and tracepoints are left out: %s", e->cause);
	return true;
}

static void print_place(struct out *o, const struct marker_place *place)
{
	out_str(o, DETAIL_MARGIN "[");
	out_safe(o, place->path);
	out_printf(o, ":0x%" PRIx64, place->position);
	if (place->probe) {
		out_str(o, place->probe->is_return ? "%return" : "");
		out_str(o, *place->probe->args ? " " : "");
		out_safe(o, place->probe->args);
	}
	for (size_t i = 0; place->marker && i < place->marker->n_args; i++) {
		out_printf(o, " $arg%zu=", i + 1);
		out_safe(o, place->marker->args[i].text);
	}
	out_str(o,
		place->marker && place->marker->semaphore_vaddr ? ", with a semaphore]\n" : "]\n");
}

static void print_text(struct out *o, const struct listed_event *entry, bool details)
{
	out_str(o, "  ");
	out_safe(o, entry->name);
	out_repeat(o, ' ', NAME_WIDTH - MIN(strlen(entry->name), NAME_WIDTH));
	out_printf(o, " [%s]\n", kinds[entry->kind].label);
	for (size_t i = 0; details && i < entry->places.n; i++)
		print_place(o, &entry->places.at[i]);
}

static void print_json_marker(struct out *o, const struct sdt_marker *marker)
{
	out_printf(o, ",\"address\":\"0x%" PRIx64 "\",\"semaphore\":%s,\"args\":[", marker->vaddr,
		   marker->semaphore_vaddr ? "true" : "false");
	for (size_t i = 0; i < marker->n_args; i++) {
		const struct sdt_arg *arg = &marker->args[i];

		out_printf(o,
			   "%s{\"name\":\"$arg%zu\",\"type\":\"%c%u\",\"operand\":", i ? "," : "",
			   i + 1,
			   arg->is_float    ? 'f'
			   : arg->is_signed ? 's'
					    : 'u',
			   arg->size * 8u);
		print_json_text(o, arg->text);
		out_char(o, '}');
	}
	out_char(o, ']');
}

static void print_json(struct out *o, const struct listed_event *entry)
{
	out_str(o, "{\"event\":");
	print_json_text(o, entry->name);
	out_printf(o, ",\"kind\":\"%s\"", kinds[entry->kind].json);
	for (size_t i = 0; i < entry->places.n; i++) {
		const struct marker_place *place = &entry->places.at[i];

		out_str(o, i ? ",{\"file\":" : ",\"sites\":[{\"file\":");
		print_json_text(o, place->path);
		if (place->probe) {
			out_printf(o, ",\"offset\":\"0x%" PRIx64 "\",\"return\":%s,\"fetch\":",
				   place->position, place->probe->is_return ? "true" : "false");
			print_json_text(o, place->probe->args);
		} else {
			print_json_marker(o, place->marker);
		}
		out_char(o, '}');
	}
	out_str(o, entry->places.n ? "]}\n" : "}\n");
}

static int by_kind_and_name(const void *a, const void *b)
{
	const struct listed_event *x = *(struct listed_event *const *)a,
				  *y = *(struct listed_event *const *)b;

	return x->kind != y->kind ? COMPARE(x->kind, y->kind) : strcmp(x->name, y->name);
}

static bool print_listing(struct event_listing *l, struct err *e)
{
	const struct list_args *args = l->args;
	struct out o;

	if (!out_open(&o, args->output, e))
		return false;
	SORT_LIST(&l->entries, by_kind_and_name);
	for (size_t i = 0; i < l->entries.n; i++) {
		if (args->json) {
			print_json(&o, l->entries.at[i]);
		} else if (args->names_only) {
			out_safe(&o, l->entries.at[i]->name);
			out_char(&o, i + 1 < l->entries.n ? ' ' : '\n');
		} else {
			print_text(&o, l->entries.at[i], args->details);
		}
	}
	if (!l->entries.n)
		notice("%s",
		       args->patterns.n ? "no event matches"
		       : has_target(args)
			       ? "no markers or probes there; 'vartap probe -F' lists functions"
			       : "there are no such events");
	return out_close(&o, e);
}

static bool list_run(struct cmd_call *call, struct err *e)
{
	struct event_listing l = { .args = call->args, .arena = call->arena };

	for (char **word = call->rest; *word; word++)
		if (!add_word(call->args, *word, call->arena, e))
			return false;

	bool ok = gather(&l, e) && print_listing(&l, e);
	for (size_t i = 0; i < KIND_COUNT; i++)
		hash_free(&l.by_name[i]);
	hash_free(&l.files);
	return ok;
}

const struct cmd cmd_list = {
	.name = "list",
	.summary = "list the probes, markers, tracepoints and counters at hand",
	.usage = "vartap list [OPTION...] [hw | sw | tracepoint | probe | sdt]... [PATTERN...]\n",
	.examples = "vartap list probe\n"
		    "vartap list 'block:*'\n"
		    "vartap list -x /usr/lib/postgresql/15/bin/postgres 'query*'\n"
		    "vartap list -p 4242 --json\n",
	.opts = list_opts,
	.args_size = sizeof(struct list_args),
	.init = list_init,
	.word = add_word,
	.run = list_run,
};
