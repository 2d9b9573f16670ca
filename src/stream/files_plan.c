/* files_plan.c - picks the files that a spec means, and plans it in each. */
#include <stdlib.h>
#include <sys/utsname.h>

#include "base/notice.h"
#include "probe/exits.h"
#include "stream/files_private.h"

static bool is_c_runtime(const struct module *m)
{
	const char *name = m->elf->soname ? m->elf->soname : path_base(m->path);

	return str_starts(name, "libc.so") || str_starts(name, "ld-") ||
	       str_starts(name, "libpthread.so") || str_starts(name, "libdl.so");
}

/* These kernels return from a probed function through a system call, which a seccomp filter may
 * answer by killing. A program can install one at any time, so looking for one is not enough. */
static bool return_can_trip_seccomp(void)
{
	struct utsname host;
	char *next;

	if (uname(&host) != 0 || arch_host() != &arch_x86_64 ||
	    strtoul(host.release, &next, 10) != 6 || *next != '.')
		return false;

	unsigned long minor = strtoul(next + 1, &next, 10),
		      patch = *next == '.' ? strtoul(next + 1, NULL, 10) : 0;
	return minor == 11 || (minor == 12 && patch < 14) || (minor == 13 && patch < 3);
}

const char *files_return_hazard(struct files *f, const struct module *m, struct arena *a)
{
	struct module_list libraries = { 0 };
	bool has_target = files_has_running_target(f) || f->target->command;

	if (m->elf->is_library)
		return NULL;
	if (return_can_trip_seccomp())
		return "this kernel's return probe can trip a seccomp filter";
	if (has_target && tap_needs_machine_wide(f->target))
		return "other processes will trap on the probe too";
	if (files_has_running_target(f)) {
		files_list_target(f, false);
		libraries = f->libraries;
	} else {
		files_list_needed(f, m, &libraries);
	}
	for (size_t i = 0; i < libraries.n; i++) {
		const char *hazard = is_c_runtime(libraries.at[i])
					     ? NULL
					     : exits_file_hazard(libraries.at[i], true, a);

		if (hazard)
			return arena_printf(a, "the program loads %s, and %s",
					    path_base(libraries.at[i]->path), hazard);
	}
	return NULL;
}

struct search {
	struct files *files;
	const struct spec *spec;
	const struct plan_options *options;
	struct arena *arena;
	struct plan_list *out;
	size_t n_planned;
	struct err failure; /* the most telling so far */
	int failure_rank;
};

static bool plan_in(struct search *s, struct module *m)
{
	struct plan_options options = *s->options;
	struct err e;

	if (s->spec->place == SPEC_RETURN && options.returns != PLAN_RETURNS_EXITS &&
	    !options.process_hazard)
		options.process_hazard = files_return_hazard(s->files, m, s->arena);
	if (plan_make(m, s->spec, &options, s->arena, s->out, &e)) {
		s->n_planned++;
		return true;
	}

	int rank = e.kind != ERR_NOT_FOUND ? 3 : str_starts(e.remedy, "did you mean") ? 2 : 1;
	if (rank > s->failure_rank) {
		s->failure = e;
		s->failure_rank = rank;
	}
	return false;
}

static bool is_settled(const struct search *s)
{
	return s->n_planned || s->failure_rank == 3;
}

static bool is_loader(const struct module *m)
{
	return str_starts(path_base(m->path), "ld-");
}

/* Nobody named the library, and a common name or a glob can match in one that nobody expects. */
static void plan_in_library(struct search *s, struct module *m)
{
	if (s->spec->place == SPEC_MARKER)
		plan_in(s, m);
	else if (!is_loader(m) && plan_in(s, m))
		notice("found %s in the library %s", s->spec->point, m->path);
}

/* A short name means every file of the target that goes by it. */
static void search_named(struct search *s, struct module *m, const char *name)
{
	struct module_list known = files_is_short_name(name) ? files_of_target(s->files, false)
							     : (struct module_list){ 0 };

	plan_in(s, m);
	for (size_t i = 0; i < known.n && s->spec->place != SPEC_ADDRESS; i++)
		if (known.at[i]->elf->inode != m->elf->inode && m->elf->is_library &&
		    files_has_short_name(known.at[i], name))
			plan_in_library(s, known.at[i]);
}

/* Symbols are cheap to ask, so debug info is searched only in the programs, or as a last resort. */
static void search_target(struct search *s)
{
	const struct module_list *programs = &s->files->programs, *libraries = &s->files->libraries;
	bool is_marker = s->spec->place == SPEC_MARKER;

	for (size_t i = 0; i < programs->n; i++)
		if (!is_marker || site_in_symbols(programs->at[i], s->spec))
			plan_in(s, programs->at[i]);
	if (is_settled(s) && !is_marker)
		return;
	for (size_t i = 0; i < libraries->n; i++)
		if (site_in_symbols(libraries->at[i], s->spec))
			plan_in_library(s, libraries->at[i]);
	for (size_t i = 0;
	     i < libraries->n && !is_settled(s) && !is_marker && s->spec->place != SPEC_ADDRESS;
	     i++)
		plan_in_library(s, libraries->at[i]);
}

static bool report_not_found(struct search *s, struct err *e)
{
	struct files *f = s->files;

	if (s->failure_rank == 3 || (s->failure_rank && !f->libraries.n)) {
		*e = s->failure;
	} else if (s->failure_rank) {
		err_set(e, ERR_NOT_FOUND, "%s, nor in the target's other %zu files",
			s->failure.cause, f->programs.n + f->libraries.n - 1);
		err_remedy(e, "%s%sname a library that is loaded later with -x FILE",
			   s->failure.remedy, *s->failure.remedy ? "\n  " : "");
	} else if (f->trouble.kind && !f->programs.n) {
		*e = f->trouble;
	} else if (f->programs.n) {
		err_set(e, ERR_NOT_FOUND, "no file of %s has the marker %s",
			f->has_listed_everywhere ? "a running process" : "the target",
			s->spec->point);
		err_remedy(
			e,
			"name its file with -x FILE; 'vartap list -x FILE' shows a file's markers");
	} else {
		err_set(e, ERR_USAGE, "there is no file to look for %s in", s->spec->point);
		err_remedy(e, "name one with -x FILE, or a program with -p PID or -- COMMAND");
	}
	return false;
}

bool files_plan(struct files *f, const char *name, const struct spec *spec,
		const struct plan_options *options, struct arena *a, struct plan_list *out,
		struct err *e)
{
	struct search s = { f, spec, options, a, out };

	if (name) {
		struct module *m = files_named(f, name, e);

		if (!m)
			return false;
		search_named(&s, m, name);
		if (!s.n_planned)
			*e = s.failure;
		return s.n_planned > 0;
	}

	files_list_target(f, spec->place == SPEC_MARKER);
	if (!files_check_debug_file_used(f, e))
		return false;
	search_target(&s);
	if (s.n_planned && s.failure_rank == 3)
		notice_warning("%s is left out in one file: %s", spec->point, s.failure.cause);
	return s.n_planned || report_not_found(&s, e);
}
