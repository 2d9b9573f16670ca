#include "stream/files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/notice.h"
#include "binary/libraries.h"
#include "binary/rooted.h"
#include "probe/exits.h"

struct files {
	struct arena arena;
	const struct target *target;
	struct debug_search search;
	uint32_t namespace_pid;
	struct module_list all;
	struct hash by_inode, by_mapping;
	bool has_listed, has_listed_everywhere;
	struct module_list programs, libraries;
	struct err trouble; /* the first reason why a file of the target could not be read */
};

struct files *files_open(const struct target *target, const struct debug_search *search,
			 uint32_t namespace_pid)
{
	struct files *f = heap_alloc(sizeof(*f));

	*f = (struct files){ .target = target, .search = *search, .namespace_pid = namespace_pid };
	return f;
}

void files_close(struct files *f)
{
	if (!f)
		return;
	for (size_t i = 0; i < f->all.n; i++)
		module_close(f->all.at[i]);
	hash_free(&f->by_inode);
	hash_free(&f->by_mapping);
	arena_free(&f->arena);
	free(f);
}

static struct module *with_search(struct files *f, struct elf *elf, const char *path,
				  const struct debug_search *search, struct err *e)
{
	uint64_t key[] = { elf->device, elf->inode, search->debug_file != NULL };
	struct module *m = hash_get(&f->by_inode, key, sizeof(key));

	if (m) {
		elf_close(elf);
		return m;
	}
	m = module_adopt(elf, path, search, e);
	if (m)
		*hash_put(&f->by_inode, key, sizeof(key)) = *ARENA_PUSH(&f->arena, &f->all) = m;
	return m;
}

static bool debug_file_is_for(const char *debug_file, const struct elf *elf)
{
	struct err ignored;
	struct elf *debug = elf_open(debug_file, &ignored);
	bool is_same = debug && debug->build_id && elf->build_id &&
		       str_equal(debug->build_id, elf->build_id);

	if (debug)
		elf_close(debug);
	return is_same;
}

static bool debug_file_is_taken(const struct files *f)
{
	for (size_t i = 0; i < f->all.n; i++)
		if (debug_file_is_for(f->search.debug_file, f->all.at[i]->elf))
			return true;
	return false;
}

/* --debug-file serves the file of its build. A file that was named with -x must be that one,
 * unless an earlier one was. */
static struct module *adopt(struct files *f, struct elf *elf, const char *path, const char *root,
			    bool is_named, struct err *e)
{
	struct debug_search search = f->search;

	if (!elf)
		return NULL;
	search.root = root;
	if (search.debug_file && !debug_file_is_for(search.debug_file, elf) &&
	    (!is_named || debug_file_is_taken(f)))
		search.debug_file = NULL;
	return with_search(f, elf, path, &search, e);
}

static struct module *open_path(struct files *f, const char *path, bool is_named, struct err *e)
{
	struct elf *elf = elf_open(path, e);
	char *real = elf ? realpath(path, NULL) : NULL;
	const char *kept = real ? arena_strdup(&f->arena, real) : path;

	free(real);
	return adopt(f, elf, kept, NULL, is_named, e);
}

static void add_once(struct files *f, struct module_list *list, struct module *m,
		     const struct err *why_not)
{
	if (!m && !f->trouble.kind)
		f->trouble = *why_not;
	for (size_t i = 0; m && i < list->n; i++)
		if (list->at[i] == m)
			return;
	if (m)
		*ARENA_PUSH(&f->arena, list) = m;
}

static void list_needed(struct files *f, const struct module *program, struct module_list *list)
{
	struct strings paths = { 0 };
	struct err e;

	libraries_needed(program->elf, &f->arena, &paths);
	for (size_t i = 0; i < paths.n; i++)
		add_once(f, list, open_path(f, paths.at[i], false, &e), &e);
}

static void list_command(struct files *f, const char *name)
{
	const char *path = libraries_find_command(name, &f->arena);
	struct module *program = NULL;
	struct err e;

	if (path) {
		program = open_path(f, libraries_program_of(path, &f->arena), false, &e);
	} else {
		err_set(&e, ERR_NOT_FOUND, "there is no command '%s'", name);
		err_remedy(&e, "give its path, as in ./%s", name);
	}
	add_once(f, &f->programs, program, &e);
	if (program)
		list_needed(f, program, &f->libraries);
}

static struct module *open_mapped(struct files *f, uint32_t pid,
				  const struct record_mapping *mapping, struct err *e)
{
	const char *link = process_mapped_file(pid, mapping, &f->arena);

	if (!link) {
		err_set(e, ERR_PERMISSION, "cannot open %s as process %u has it mapped",
			mapping->path, pid);
		err_remedy(e, "run as root, or name the file with -x");
		return NULL;
	}
	const char *path = arena_strdup(&f->arena, mapping->path);
	struct elf *elf = elf_open(link, e);
	if (elf)
		elf->path = path;
	return adopt(f, elf, path, process_root(pid, &f->arena), false, e);
}

static void list_process(struct files *f, uint32_t pid)
{
	struct arena scratch = { 0 };
	struct mapping_list mappings = { 0 };
	struct err e;

	if (!process_mappings(pid, &scratch, &mappings, &e))
		add_once(f, &f->programs, NULL, &e);
	for (size_t i = 0; i < mappings.n; i++) {
		const struct record_mapping *mapping = &mappings.at[i];
		uint64_t key[] = { (uint64_t)mapping->major << 32 | mapping->minor,
				   mapping->inode };

		if (!(mapping->prot & PROT_EXEC) || !mapping->inode ||
		    hash_get(&f->by_mapping, key, sizeof(key)))
			continue;
		*hash_put(&f->by_mapping, key, sizeof(key)) = f;

		struct module *m = open_mapped(f, pid, mapping, &e);
		if (m || e.kind != ERR_BAD_FILE)
			add_once(f, m && m->elf->is_library ? &f->libraries : &f->programs, m, &e);
	}
	arena_free(&scratch);
}

static bool has_running_target(const struct files *f)
{
	return f->target->pids.n || f->target->tids.n || f->namespace_pid;
}

static struct id_list running_targets(struct files *f)
{
	const struct target *target = f->target;
	struct id_list pids = { 0 };
	struct err e;
	uint32_t pid;

	for (size_t i = 0; i < target->pids.n + target->tids.n; i++) {
		if (process_of_thread(i < target->pids.n ? target->pids.at[i]
							 : target->tids.at[i - target->pids.n],
				      &pid, &e))
			*ARENA_PUSH(&f->arena, &pids) = pid;
		else
			add_once(f, &f->programs, NULL, &e);
	}
	if (!target->no_inherit)
		process_descendants_of_all(target->pids, &f->arena, &pids);
	if (f->namespace_pid)
		*ARENA_PUSH(&f->arena, &pids) = f->namespace_pid;
	return pids;
}

static void list_target(struct files *f, bool everywhere)
{
	struct id_list pids = { 0 };

	if (!f->has_listed && has_running_target(f))
		pids = running_targets(f);
	else if (!f->has_listed && f->target->command)
		list_command(f, f->target->command[0]);
	f->has_listed = true;

	if (everywhere && !f->has_listed_everywhere && !has_running_target(f) &&
	    (f->target->all || !f->target->command)) {
		f->has_listed_everywhere = true;
		process_all(&f->arena, &pids);
	}
	for (size_t i = 0; i < pids.n; i++)
		if (pids.at[i] != (uint32_t)getpid())
			list_process(f, pids.at[i]);
}

struct module_list files_of_target(struct files *f, bool everywhere)
{
	struct module_list both = { 0 };

	list_target(f, everywhere);
	for (size_t i = 0; i < f->programs.n + f->libraries.n; i++)
		*ARENA_PUSH(&f->arena, &both) =
			i < f->programs.n ? f->programs.at[i] : f->libraries.at[i - f->programs.n];
	return both;
}

/* A probe binds to the file on disk, which an upgrade may have put in place of the running one. */
static void warn_of_older_copies(const struct module *m)
{
	struct arena a = { 0 };
	struct id_list pids = { 0 };
	struct err ignored;
	uint32_t first = 0;
	size_t n = 0;

	process_all(&a, &pids);
	for (size_t i = 0; i < pids.n; i++) {
		struct arena scratch = { 0 };
		struct mapping_list mappings = { 0 };
		bool is_older = false;

		process_mappings(pids.at[i], &scratch, &mappings, &ignored);
		for (size_t j = 0; j < mappings.n; j++)
			is_older |= mappings.at[j].inode != m->elf->inode &&
				    str_equal(mappings.at[j].path, m->path);
		if (is_older && !process_root(pids.at[i], &scratch) && !n++)
			first = pids.at[i];
		arena_free(&scratch);
	}
	if (n)
		notice_warning("%zu running %s an older file named %s, which these probes miss; to "
			       "probe that one, use -p %u",
			       n, n == 1 ? "process has" : "processes have", m->path, first);
	arena_free(&a);
}

static struct module *named_again(struct files *f, struct module *m, struct err *e)
{
	if (!f->search.debug_file || debug_file_is_taken(f))
		return m;
	return adopt(f, elf_open_fd(dup(m->elf->fd), m->path, e), m->path, NULL, true, e);
}

static struct module *find_running(struct files *f, const char *name)
{
	struct module_list known = files_of_target(f, false);
	char *real = realpath(name, NULL);
	struct module *found = NULL;

	for (size_t i = 0; i < known.n && !found; i++)
		if (str_equal(known.at[i]->path, name) ||
		    (real && str_equal(known.at[i]->path, real)))
			found = known.at[i];
	free(real);
	return found;
}

static struct module *find_by_short_name(struct files *f, const char *name, struct err *e)
{
	struct module_list known = files_of_target(f, false);

	for (size_t i = 0; i < known.n; i++) {
		const char *soname = known.at[i]->elf->soname;

		if (str_equal(path_base(known.at[i]->path), name) ||
		    libraries_name_matches(name, known.at[i]->path) ||
		    (soname && libraries_name_matches(name, soname)))
			return named_again(f, known.at[i], e);
	}

	const char *path = str_starts(name, "lib") ? NULL : libraries_find_command(name, &f->arena);
	if (!path)
		path = libraries_find_installed(name, &f->arena);
	if (!path)
		path = libraries_find_command(name, &f->arena);
	if (path)
		return open_path(f, path, true, e);
	err_set(e, ERR_NOT_FOUND, "there is no file, command or library named '%s'", name);
	err_remedy(e, "give -x the file's path");
	return NULL;
}

struct module *files_named(struct files *f, const char *name, struct err *e)
{
	struct module *m = has_running_target(f) ? find_running(f, name) : NULL;
	size_t n_before = f->all.n;
	struct stat st;

	if (m)
		return named_again(f, m, e);

	struct id_list pids =
		*name == '/' && has_running_target(f) ? running_targets(f) : (struct id_list){ 0 };
	const char *root =
		pids.n ? process_root(f->namespace_pid ? f->namespace_pid : pids.at[0], &f->arena)
		       : NULL;
	int fd = root ? rooted_open(root, name) : -1;
	if (fd >= 0)
		return adopt(f, elf_open_fd(fd, name, e), name, root, true, e);

	if (strchr(name, '/') || (stat(name, &st) == 0 && !S_ISDIR(st.st_mode)))
		m = open_path(f, name, true, e);
	else
		m = find_by_short_name(f, name, e);
	if (m && f->target->all && f->all.n > n_before)
		warn_of_older_copies(m);
	return m;
}

struct module *files_types(struct files *f, const char *path, struct err *e)
{
	struct module *m = open_path(f, path, false, e);

	return m && module_dwarf(m, e) ? m : NULL;
}

struct module *files_of_build(void *files, const char *path, const char *build_id, struct err *e)
{
	struct files *f = files;

	list_target(f, false);
	for (size_t i = 0; *build_id && i < f->all.n; i++) {
		const char *own = f->all.at[i]->elf->build_id;

		if (own && str_equal(own, build_id))
			return f->all.at[i];
	}
	/* A file of that name but another build lets the reader say which two builds differ. */
	for (size_t i = 0; i < f->all.n; i++)
		if (str_equal(path_base(f->all.at[i]->path), path_base(path)))
			return f->all.at[i];
	return open_path(f, path, false, e);
}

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

/* What makes the kernel's return probe unsafe in the program `m`, apart from its own code. */
static const char *process_hazard(struct files *f, const struct module *m, struct arena *a)
{
	struct module_list libraries = { 0 };
	bool has_target = has_running_target(f) || f->target->command;

	if (m->elf->is_library)
		return NULL;
	if (return_can_trip_seccomp())
		return "this kernel's return probe can trip a seccomp filter";
	if (has_target && tap_needs_machine_wide(f->target))
		return "other processes will trap on the probe too";
	if (has_running_target(f)) {
		list_target(f, false);
		libraries = f->libraries;
	} else {
		list_needed(f, m, &libraries);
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

static void plan_in(struct search *s, struct module *m)
{
	struct plan_options options = *s->options;
	struct err e;

	if (s->spec->place == SPEC_RETURN && options.returns != PLAN_RETURNS_EXITS &&
	    !options.process_hazard)
		options.process_hazard = process_hazard(s->files, m, s->arena);
	if (plan_make(m, s->spec, &options, s->arena, s->out, &e)) {
		s->n_planned++;
		return;
	}

	int rank = e.kind != ERR_NOT_FOUND ? 3 : str_starts(e.remedy, "did you mean") ? 2 : 1;
	if (rank > s->failure_rank) {
		s->failure = e;
		s->failure_rank = rank;
	}
}

static bool is_settled(const struct search *s)
{
	return s->n_planned || s->failure_rank == 3;
}

static bool is_loader(const struct module *m)
{
	return str_starts(path_base(m->path), "ld-");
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
		if ((is_marker || !is_loader(libraries->at[i])) &&
		    site_in_symbols(libraries->at[i], s->spec))
			plan_in(s, libraries->at[i]);
	for (size_t i = 0;
	     i < libraries->n && !is_settled(s) && !is_marker && s->spec->place != SPEC_ADDRESS;
	     i++)
		plan_in(s, libraries->at[i]);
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

static bool check_debug_file_used(struct files *f, struct err *e)
{
	if (!f->search.debug_file || !f->programs.n || debug_file_is_taken(f))
		return true;

	struct module *program = named_again(f, f->programs.at[0], e);
	if (program)
		f->programs.at[0] = program;
	return program != NULL;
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
		plan_in(&s, m);
		if (!s.n_planned)
			*e = s.failure;
		return s.n_planned > 0;
	}

	list_target(f, spec->place == SPEC_MARKER);
	if (!check_debug_file_used(f, e))
		return false;
	search_target(&s);
	if (s.n_planned && s.failure_rank == 3)
		notice_warning("%s is left out in one file: %s", spec->point, s.failure.cause);
	return s.n_planned || report_not_found(&s, e);
}
