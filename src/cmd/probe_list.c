/* probe_list.c - lists and deletes the kernel's uprobes, whichever tool added them. */
#include "cmd/probe.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/sort.h"
#include "dwarf/lines.h"
#include "kernel/scratch.h"
#include "stream/state.h"

#define RETURN_SUFFIX "__return"
#define SHOWN_PATH_LENGTH 30

/* An event also goes by the names FUNC%return and GROUP:FUNC%return, on each of its sites. */
static const char *return_spelling(const char *name, struct arena *a)
{
	const char *suffix = strstr(name, RETURN_SUFFIX);
	const char *rest = suffix ? suffix + strlen(RETURN_SUFFIX) : "";

	if (!suffix || rest[strspn(rest, "_0123456789")])
		return name;
	return arena_printf(a, "%.*s%%return", (int)(suffix - name), name);
}

/* A run's temporary probes are its own, whatever the filter says. */
static bool is_chosen(const struct tracefs_probe *probe, const char *filter, struct arena *a)
{
	const char *as_return = return_spelling(probe->name, a);
	const char *const names[] = {
		probe->name,
		as_return,
		arena_printf(a, "%s:%s", probe->group, probe->name),
		arena_printf(a, "%s:%s", probe->group, as_return),
		NULL,
	};

	return !scratch_is_group(probe->group) &&
	       probe_filter_matches(filter + str_starts(filter, "%sdt_"), names);
}

static int by_name(const void *a, const void *b)
{
	const struct tracefs_probe *x = a, *y = b;
	int order = strcmp(x->group, y->group);

	return order ? order : strcmp(x->name, y->name);
}

/* perf's order, which is that of the lines' text. */
static int by_line(const void *a, const void *b)
{
	const struct tracefs_probe *x = a, *y = b;
	int order = x->is_return != y->is_return ? x->is_return - y->is_return : by_name(a, b);

	return order ? order : COMPARE(x->offset, y->offset);
}

bool probe_is_to_be_deleted(const struct probe_context *c, const struct tracefs_probe *probe)
{
	for (size_t i = 0; i < c->args->deletes.n; i++)
		if (is_chosen(probe, c->args->deletes.at[i], c->arena))
			return true;
	return false;
}

static bool check_deletes(const struct strings *deletes, struct err *e)
{
	for (size_t i = 0; i < deletes->n; i++) {
		if (!*deletes->at[i])
			return err_set(e, ERR_USAGE, "--del needs the name of an event");
		if (!probe_filter_check(deletes->at[i], e))
			return false;
	}
	return true;
}

bool probe_delete(struct probe_context *c, struct tracefs *t, struct out *report, struct err *e)
{
	struct tracefs_probe_list listed = { 0 };
	size_t n_matched = 0;
	bool ok = true;

	if (!check_deletes(&c->args->deletes, e) || !tracefs_list(t, c->arena, &listed, e))
		return false;
	SORT_LIST(&listed, by_name);
	for (size_t i = 0; i < listed.n; i++) {
		const struct tracefs_probe *probe = &listed.at[i];
		struct err failure;

		if ((i && !by_name(probe, probe - 1)) || !probe_is_to_be_deleted(c, probe))
			continue;
		n_matched++;
		if (c->args->dry_run || tracefs_delete(t, probe->group, probe->name, &failure)) {
			if (!c->args->dry_run)
				state_remove(probe->group, probe->name);
			out_printf(report, "Removed event: %s:%s\n", probe->group, probe->name);
		} else if (ok && failure.kind != ERR_NOT_FOUND) {
			*e = failure;
			ok = false;
		}
	}
	if (n_matched)
		return ok;
	err_set(e, ERR_NOT_FOUND, "\"%s\" does not hit any event", c->args->deletes.at[0]);
	return err_remedy(e, "'vartap probe --list' shows the probes");
}

static const char *short_path(const char *path)
{
	size_t length = strlen(path);

	if (length <= SHOWN_PATH_LENGTH)
		return path;

	const char *slash = strchr(path + length - SHOWN_PATH_LENGTH, '/');
	return slash ? slash + 1 : path_base(path);
}

/* FUNC[:LINE][%return]@SRC, with the line counted from the function's first. */
static bool print_source_place(struct out *o, struct site *site, const char *kind, struct arena *a)
{
	if (site->vaddr == site->func_vaddr)
		site->scopes.n = MIN(site->scopes.n, 1);

	const struct die *function = probe_site_function(site);
	const char *name = function ? die_qualified_name(function, a) : NULL;
	const char *file = function ? lines_file_of(function, DW_AT_decl_file) : NULL;
	uint64_t first_line;

	if (!name || !file || !die_number(function, DW_AT_decl_line, &first_line))
		return false;
	if (site->vaddr == site->func_vaddr)
		site->line = (uint32_t)first_line;
	else if (!site->file || !str_equal(site->file, file) || site->line < first_line)
		return false;
	out_str(o, name);
	if (site->line > first_line)
		out_printf(o, ":%" PRIu64, site->line - first_line);
	out_printf(o, "%s@%s", kind, short_path(file));
	return true;
}

static const char *marker_at(struct module *m, uint64_t vaddr, struct arena *a)
{
	struct sdt_list markers = { 0 };
	struct err ignored;

	sdt_read(m->elf, a, &markers, &ignored);
	for (size_t i = 0; i < markers.n; i++)
		if (markers.at[i].vaddr == vaddr)
			return markers.at[i].name;
	return NULL;
}

static void print_place(struct probe_context *c, struct out *o, const struct tracefs_probe *probe)
{
	const char *kind = probe->is_return ? "%return" : "";
	const char *path = lasting_path(probe, c->arena), *marker = NULL;
	struct err ignored;
	struct module *m = path ? files_named(c->files, path, &ignored) : NULL;
	struct site site = { 0 };
	uint64_t vaddr = 0;

	if (m && elf_offset_to_vaddr(m->elf, probe->offset, &vaddr)) {
		site_at(m, vaddr, c->arena, &site);
		if (print_source_place(o, &site, kind, c->arena))
			return;
		marker = site.func ? NULL : marker_at(m, vaddr, c->arena);
	}

	const struct symbol *symbol = site.func ? symbols_covering(module_symbols(m), vaddr) : NULL;
	if (marker)
		out_printf(o, "%%%s", marker);
	else if (symbol && symbol->vaddr == vaddr)
		out_printf(o, "%s%s", site.func, kind);
	else if (symbol)
		out_printf(o, "%s+%" PRIu64 "%s", site.scopes.n > 1 ? symbol->name : site.func,
			   vaddr - symbol->vaddr, kind);
	else
		out_printf(o, "0x%" PRIx64 "%s", probe->offset, kind);
}

/* "a b" from "a=%di:s32 b=%si". */
static const char *field_names(const char *args, struct arena *a)
{
	struct out o = { 0 };

	while (*args) {
		out_printf(&o, "%s%.*s", o.len ? " " : "", (int)strcspn(args, "= "), args);
		args += strcspn(args, " ");
		args += strspn(args, " ");
	}
	return out_take(&o, a);
}

static void print_probe(struct probe_context *c, const struct tracefs_probe *probe)
{
	const char *path = probe->path, *values = field_names(probe->args, c->arena);
	struct out o = { 0 };

	lasting_describe(probe, c->arena, &path, &values);
	out_printf(&o, "  %-20s (on ", arena_printf(c->arena, "%s:%s", probe->group, probe->name));
	print_place(c, &o, probe);
	out_printf(&o, " in %s", path);
	if (*values)
		out_printf(&o, " %s%s", str_starts(values, "if ") ? "" : "with ", values);
	out_safe(&c->out, out_take(&o, c->arena));
	out_str(&c->out, ")\n");
}

bool probe_list(struct probe_context *c, struct err *e)
{
	struct tracefs_probe_list listed = { 0 };
	struct tracefs tracefs;

	if (!probe_filter_check(c->args->list, e) || !tracefs_open(&tracefs, e))
		return false;

	int lock = lasting_lock(&tracefs);
	bool ok = tracefs_list(&tracefs, c->arena, &listed, e);
	if (lock >= 0) {
		lasting_tidy(&tracefs);
		close(lock);
	}
	tracefs_close(&tracefs);
	SORT_LIST(&listed, by_line);
	for (size_t i = 0; i < listed.n; i++)
		if (is_chosen(&listed.at[i], c->args->list, c->arena))
			print_probe(c, &listed.at[i]);
	return ok;
}
