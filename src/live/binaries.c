#include "live/binaries.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/notice.h"
#include "elf/loader.h"
#include "elf/open_in_root.h"
#include "host/features.h"
#include "host/kernel_image.h"

struct binaries {
	struct arena arena;
	const struct target *target;
	uint32_t namespace_pid;
	struct module_table table;
	struct hash by_mapping, by_name;
	bool has_listed, has_listed_everywhere;
	struct module_list programs, libraries;
	struct module *kernel, *vmlinux; /* each may be NULL */
	struct err trouble; /* the first reason why a file of the target could not be read */
};

/* The binaries of a run: those named with -x, and those of the watched programs. */

struct binaries *binaries_open(const struct target *target, const struct debug_search *search,
			       uint32_t namespace_pid)
{
	struct binaries *f = heap_alloc(sizeof(*f));

	*f = (struct binaries){ .target = target,
				.table.search = *search,
				.namespace_pid = namespace_pid };
	if (features_calls_are_unsafe())
		body_forbid_calls();
	return f;
}

void binaries_close(struct binaries *f)
{
	if (!f)
		return;
	module_close(f->kernel);
	module_close(f->vmlinux);
	module_table_free(&f->table);
	hash_free(&f->by_mapping);
	hash_free(&f->by_name);
	arena_free(&f->arena);
	free(f);
}

struct module_table *binaries_table(struct binaries *f)
{
	return &f->table;
}

static struct module *open_path(struct binaries *f, const char *path, enum module_use use,
				struct err *e)
{
	struct elf *elf = elf_open(path, e);
	char *real = elf ? realpath(path, NULL) : NULL;
	const char *kept = real ? arena_strdup(&f->arena, real) : path;

	free(real);
	return module_table_adopt(&f->table, elf, kept, NULL, use, e);
}

static void add_once(struct binaries *f, struct module_list *list, struct module *m,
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

static void binaries_list_needed(struct binaries *f, const struct module *program,
				 struct module_list *list)
{
	struct strings paths = { 0 };
	struct err e;

	loader_needed(program->elf, &f->arena, &paths);
	for (size_t i = 0; i < paths.n; i++)
		add_once(f, list, open_path(f, paths.at[i], MODULE_FOUND, &e), &e);
}

static void list_command(struct binaries *f, const char *name)
{
	const char *path = loader_find_command(name, &f->arena);
	struct module *program = NULL;
	struct err e;

	if (path) {
		program = open_path(f, loader_program_of(path, &f->arena), MODULE_FOUND, &e);
	} else {
		err_set(&e, ERR_NOT_FOUND, "there is no command '%s'", name);
		err_remedy(&e, "give its path, as in ./%s", name);
	}
	add_once(f, &f->programs, program, &e);
	if (program)
		binaries_list_needed(f, program, &f->libraries);
}

static struct module *open_mapped(struct binaries *f, uint32_t pid, const struct mapping *mapping,
				  struct err *e)
{
	const char *link = proc_mapped_file(pid, mapping, &f->arena);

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
	return module_table_adopt(&f->table, elf, path, proc_root(pid, &f->arena), MODULE_FOUND, e);
}

/* Where a program has moved all its code to other memory, that lies right after its header. */
static bool holds_code(const struct mapping_list *mappings, size_t i)
{
	const struct mapping *m = &mappings->at[i];

	return m->prot & PROT_EXEC ||
	       (!m->offset && m->flags == MAP_PRIVATE && !(m->prot & PROT_WRITE) &&
		i + 2 < mappings->n && m[1].prot & PROT_EXEC &&
		m[1].start == m->start + m->length && m[2].inode == m->inode);
}

static void list_process(struct binaries *f, uint32_t pid)
{
	struct arena scratch = { 0 };
	struct mapping_list mappings = { 0 };
	struct err e;

	if (!proc_mappings(pid, &scratch, &mappings, &e))
		add_once(f, &f->programs, NULL, &e);
	for (size_t i = 0; i < mappings.n; i++) {
		const struct mapping *mapping = &mappings.at[i];
		uint64_t key[] = { (uint64_t)mapping->major << 32 | mapping->minor,
				   mapping->inode };

		if (!holds_code(&mappings, i) || !mapping->inode ||
		    hash_get(&f->by_mapping, key, sizeof(key)))
			continue;
		*hash_put(&f->by_mapping, key, sizeof(key)) = f;

		struct module *m = open_mapped(f, pid, mapping, &e);
		if (m || e.kind != ERR_BAD_FILE)
			add_once(f, m && m->elf->is_library ? &f->libraries : &f->programs, m, &e);
	}
	arena_free(&scratch);
}

static bool binaries_has_running_target(const struct binaries *f)
{
	return f->target->pids.n || f->target->tids.n || f->namespace_pid;
}

static struct id_list running_targets(struct binaries *f)
{
	const struct target *target = f->target;
	struct id_list pids = { 0 };
	struct err e;
	uint32_t pid;

	for (size_t i = 0; i < target->pids.n + target->tids.n; i++)
		if (!proc_of_thread(i < target->pids.n ? target->pids.at[i]
						       : target->tids.at[i - target->pids.n],
				    &pid, &e))
			add_once(f, &f->programs, NULL, &e);
	proc_of_threads(target->pids, &f->arena, &pids);
	proc_of_threads(target->tids, &f->arena, &pids);
	if (!target->no_inherit)
		proc_descendants_of_all(target->pids, &f->arena, &pids);
	if (f->namespace_pid)
		*ARENA_PUSH(&f->arena, &pids) = f->namespace_pid;
	return pids;
}

/* Fills `programs` and `libraries`, once. `everywhere` is as for binaries_of_target(). */
static void binaries_list_target(struct binaries *f, bool everywhere)
{
	struct id_list pids = { 0 };

	if (!f->has_listed && binaries_has_running_target(f))
		pids = running_targets(f);
	else if (!f->has_listed && f->target->command)
		list_command(f, f->target->command[0]);
	f->has_listed = true;

	if (everywhere && !f->has_listed_everywhere && !binaries_has_running_target(f) &&
	    (f->target->all || !f->target->command)) {
		f->has_listed_everywhere = true;
		proc_all(&f->arena, &pids);
	}
	for (size_t i = 0; i < pids.n; i++)
		if (pids.at[i] != (uint32_t)getpid())
			list_process(f, pids.at[i]);
}

struct module_list binaries_of_target(struct binaries *f, bool everywhere)
{
	struct module_list both = { 0 };

	binaries_list_target(f, everywhere);
	for (size_t i = 0; i < f->programs.n + f->libraries.n; i++)
		*ARENA_PUSH(&f->arena, &both) =
			i < f->programs.n ? f->programs.at[i] : f->libraries.at[i - f->programs.n];
	return both;
}

static bool maps_code_of(void *inode, uint32_t pid, const struct mapping *mapping)
{
	(void)pid;
	return mapping_has_inode(mapping, *(uint64_t *)inode) && mapping->prot & PROT_EXEC;
}

bool binaries_is_running(const struct module *m)
{
	return proc_find_mapping(maps_code_of, &(uint64_t){ m->elf->inode });
}

struct older_copies {
	const struct module *module;
	uint32_t first, latest; /* processes */
	size_t n;
};

static bool note_older_copy(void *copies, uint32_t pid, const struct mapping *mapping)
{
	struct older_copies *c = copies;
	struct arena a = { 0 };

	if (pid == c->latest || mapping_has_inode(mapping, c->module->elf->inode) ||
	    !str_equal(mapping->path, c->module->path))
		return false;
	c->latest = pid;
	if (!proc_root(pid, &a) && !c->n++)
		c->first = pid;
	arena_free(&a);
	return false;
}

/* A probe binds to the file on disk, which an upgrade may have put in place of the running one. */
static void warn_of_older_copies(const struct module *m)
{
	struct older_copies c = { .module = m };

	proc_find_mapping(note_older_copy, &c);
	if (c.n)
		NOTICE_FEW(notice_warning,
			   "%zu running %s an older file named %s, which these probes miss; to "
			   "probe that one, use -p %u",
			   c.n, c.n == 1 ? "process has" : "processes have", m->path, c.first);
}

static struct module *named_again(struct binaries *f, struct module *m, struct err *e)
{
	if (!f->table.search.debug_file || module_table_has_debug_files_build(&f->table))
		return m;
	return module_table_adopt(&f->table, elf_open_fd(dup(m->elf->fd), m->path, e), m->path,
				  NULL, MODULE_NAMED, e);
}

static struct module *find_known(struct binaries *f, const char *path)
{
	struct module_list known = binaries_of_target(f, false);

	for (size_t i = 0; path && i < known.n; i++)
		if (str_equal(known.at[i]->path, path))
			return known.at[i];
	return NULL;
}

/* Where the links led, in the terms of /proc/PID/maps; NULL if that is not known. */
static const char *real_path_of(struct binaries *f, int fd)
{
	char path[PATH_MAX];
	ssize_t n = readlink(arena_printf(&f->arena, "/proc/self/fd/%d", fd), path, sizeof(path));

	return n > 0 ? arena_strndup(&f->arena, path, (size_t)n) : NULL;
}

/* The running target's root if that is not ours, or NULL. */
static const char *target_root(struct binaries *f)
{
	if (f->namespace_pid)
		return proc_root(f->namespace_pid, &f->arena);

	struct id_list pids =
		binaries_has_running_target(f) ? running_targets(f) : (struct id_list){ 0 };
	return pids.n ? proc_root(pids.at[0], &f->arena) : NULL;
}

/* Takes /proc/PID/root off the path of a file in a container, and gives that root. */
static const char *take_root(struct binaries *f, const char **path)
{
	char *rest = NULL;
	unsigned long pid = str_starts(*path, "/proc/") ? strtoul(*path + 6, &rest, 10) : 0;
	const char *root =
		pid && str_starts(rest, "/root/") ? proc_root((uint32_t)pid, &f->arena) : NULL;

	if (root)
		*path = rest + strlen("/root");
	return root;
}

/* A file that the target runs comes before the one that has its name now. Takes over `fd`. */
static struct module *open_in_root(struct binaries *f, const char *root, const char *path, int fd,
				   struct err *e)
{
	const char *real = real_path_of(f, fd);
	struct module *running = binaries_has_running_target(f) ? find_known(f, real) : NULL;

	if (!running)
		return module_table_adopt(&f->table, elf_open_fd(fd, path, e), real ? real : path,
					  root, MODULE_NAMED, e);
	close(fd);
	return named_again(f, running, e);
}

/* overlayfs shows a layer's file with the same inode number, but on a device of its own. */
static bool may_be_same_through_overlay(const struct elf *a, const struct elf *b)
{
	return a->inode == b->inode && a->file.n == b->file.n;
}

static bool target_has(struct binaries *f, const struct module *m,
		       bool (*is_same)(const struct elf *, const struct elf *))
{
	struct module_list known = binaries_of_target(f, false);

	for (size_t i = 0; i < known.n; i++)
		if (is_same(known.at[i]->elf, m->elf))
			return true;
	return false;
}

bool binaries_is_in_target(struct binaries *f, const struct module *m)
{
	return target_has(f, m, elf_is_same_file);
}

static struct module *find_by_path(struct binaries *f, const char *name, struct err *e)
{
	const char *path = name, *named_root = take_root(f, &path);
	const char *root = named_root ? named_root : target_root(f);
	int fd = root && *path == '/' ? rooted_open(root, path) : -1;

	if (fd >= 0)
		return open_in_root(f, root, path, fd, e);
	if (named_root) {
		err_errno(e, errno, "cannot open %s", name);
		err_remedy(e, "name a file that lies inside %s", root);
		return NULL;
	}

	char real[PATH_MAX];
	struct module *m =
		binaries_has_running_target(f) ? find_known(f, realpath(name, real)) : NULL;
	if (m)
		return named_again(f, m, e);
	m = open_path(f, name, MODULE_NAMED, e);
	if (m && root && !target_has(f, m, may_be_same_through_overlay))
		notice_warning("%s is a file of the host, but the target has a root of its own; to "
			       "probe a file in there, give its whole path as the target sees it",
			       name);
	if (!m && root && e->kind == ERR_NOT_FOUND)
		err_remedy(e,
			   "it is not under %s either; give its whole path as the target sees it",
			   root);
	return m;
}

static bool binaries_has_short_name(const struct module *m, const char *name)
{
	return loader_name_matches(name, m->path) ||
	       (m->elf->soname && loader_name_matches(name, m->elf->soname));
}

static struct module *find_installed(struct binaries *f, const char *name, struct err *e)
{
	const char *path = str_starts(name, "lib") ? NULL : loader_find_command(name, &f->arena);

	if (!path)
		path = loader_find_installed(name, &f->arena);
	if (!path)
		path = loader_find_command(name, &f->arena);
	if (!path) {
		err_set(e, ERR_NOT_FOUND, "there is no file, command or library named '%s'", name);
		err_remedy(e, "give -x the file's path");
		return NULL;
	}
	if (binaries_has_running_target(f) || f->target->command)
		NOTICE_FEW(notice, "the target has not loaded %s; taking it for %s", name, path);
	return open_path(f, path, MODULE_NAMED, e);
}

static struct module *find_by_short_name(struct binaries *f, const char *name, struct err *e)
{
	struct module_list known = binaries_of_target(f, false);

	for (size_t i = 0; i < known.n; i++)
		if (binaries_has_short_name(known.at[i], name))
			return named_again(f, known.at[i], e);
	if (!target_root(f))
		return find_installed(f, name, e);
	err_set(e, ERR_NOT_FOUND, "the target has loaded no file named '%s'", name);
	err_remedy(e, "it has a root of its own, so give -x the file's whole path in there");
	return NULL;
}

/* Whether -x NAME is looked up, rather than opened. */
static bool binaries_is_short_name(const char *name)
{
	struct stat st;

	return !strchr(name, '/') && (stat(name, &st) != 0 || S_ISDIR(st.st_mode));
}

/* Probes in one copy of a library see nothing of a program that loads another. */
static void warn_of_other_copies(struct binaries *f, const struct module *m, const char *name)
{
	struct module_list known = binaries_of_target(f, false);
	const char *soname = m->elf->soname ? m->elf->soname : path_base(m->path);
	struct strings others = { 0 };

	for (size_t i = 0; i < known.n && !binaries_is_short_name(name); i++)
		if (!elf_is_same_file(known.at[i]->elf, m->elf) &&
		    binaries_has_short_name(known.at[i], soname))
			*ARENA_PUSH(&f->arena, &others) = known.at[i]->path;
	if (!known.n)
		loader_processor_builds(arena_strndup(&f->arena, m->path,
						      (size_t)(path_base(m->path) - m->path - 1)),
					soname, &f->arena, &others);
	if (others.n)
		NOTICE_FEW(notice_warning,
			   "%s may be loaded in place of %s, and these probes miss it; to probe "
			   "it, name it with -x",
			   others.at[0], m->path);
}

struct module *binaries_kernel(struct binaries *f, const char *vmlinux, struct err *e)
{
	if (vmlinux && !f->vmlinux)
		f->vmlinux = kernel_image_open_vmlinux(vmlinux, &f->arena, e);
	if (!vmlinux && !f->kernel)
		f->kernel = kernel_image_open(&f->arena, e);
	return vmlinux ? f->vmlinux : f->kernel;
}

/* A file, a command or a file of the target that is called "kernel" comes first. */
static bool means_kernel(struct binaries *f, const char *name)
{
	if (!str_equal(name, "kernel"))
		return str_equal(name, KERNEL_IMAGE_NAME);

	struct module_list known = binaries_of_target(f, false);
	for (size_t i = 0; i < known.n; i++)
		if (binaries_has_short_name(known.at[i], name))
			return false;
	return binaries_is_short_name(name) && !loader_find_command(name, &f->arena) &&
	       !loader_find_installed(name, &f->arena);
}

struct module *binaries_named(struct binaries *f, const char *name, struct err *e)
{
	struct module *m = hash_get_str(&f->by_name, name);

	if (m)
		return m;
	if (means_kernel(f, name))
		return binaries_kernel(f, f->table.search.vmlinux, e);
	if (f->namespace_pid && !proc_check_root(f->namespace_pid, e))
		return NULL;
	m = binaries_has_running_target(f) ? find_known(f, name) : NULL;
	if (m)
		m = named_again(f, m, e);
	else
		m = binaries_is_short_name(name) ? find_by_short_name(f, name, e)
						 : find_by_path(f, name, e);
	if (!m)
		return NULL;
	if (f->target->all)
		warn_of_older_copies(m);
	if (m->elf->is_library && *m->path == '/')
		warn_of_other_copies(f, m, name);
	return *hash_put_str(&f->by_name, name) = m;
}

struct module *binaries_types(struct binaries *f, const char *path, struct err *e)
{
	struct module *m = open_path(f, path, MODULE_FOUND, e);

	return m && module_dwarf(m, e) ? m : NULL;
}

/* The last resort. A plan names the build machine's path, which says little on another host. */
static struct module *open_where_planned(struct binaries *f, const char *path, const char *build_id,
					 struct err *e)
{
	const char *other = f->table.all.n ? f->table.all.at[0]->path : NULL;
	struct module *m = open_path(f, path, MODULE_FOUND, e);

	if (m && binaries_has_running_target(f))
		NOTICE_FEW(notice_warning,
			   "the target has not loaded the plan's build of %s, so it is probed "
			   "only if it is loaded later",
			   path);
	if (m || e->kind != ERR_NOT_FOUND)
		return m;
	if (f->trouble.kind && !f->programs.n) {
		*e = f->trouble;
	} else if (other) {
		err_set(e, ERR_NOT_FOUND, "the plan is for another build than %s: for %s%s%s",
			other, path, *build_id ? ", with build-id " : "", build_id);
		err_remedy(e, "export it again from the build that runs here, or name the file of "
			      "that build with -x");
	} else {
		err_remedy(e, "name this host's copy of it with -x FILE");
	}
	return NULL;
}

struct module *binaries_of_build(void *files, const char *path, const char *build_id, struct err *e)
{
	struct binaries *f = files;

	binaries_list_target(f, false);
	for (size_t i = 0; *build_id && i < f->table.all.n; i++) {
		const char *own = f->table.all.at[i]->elf->build_id;

		if (own && str_equal(own, build_id))
			return f->table.all.at[i];
	}
	/* A file of that name but another build lets the reader say which two builds differ. */
	for (size_t i = 0; i < f->table.all.n; i++)
		if (str_equal(path_base(f->table.all.at[i]->path), path_base(path)))
			return f->table.all.at[i];
	return open_where_planned(f, path, build_id, e);
}

/* A --debug-file that fits none of the target's files is held against its program. */
static bool binaries_check_debug_file_used(struct binaries *f, struct err *e)
{
	if (!f->table.search.debug_file || !f->programs.n ||
	    module_table_has_debug_files_build(&f->table))
		return true;

	struct module *program = named_again(f, f->programs.at[0], e);
	if (program)
		f->programs.at[0] = program;
	return program != NULL;
}

struct module_list binaries_to_search(struct binaries *f, struct err *e)
{
	binaries_list_target(f, false);
	if (!binaries_check_debug_file_used(f, e))
		return (struct module_list){ 0 };
	if (f->trouble.kind)
		*e = f->trouble;
	else
		err_format(e, ERR_NOT_FOUND, "the target runs no program that can be read");
	return f->programs.n || !f->trouble.kind ? binaries_of_target(f, false)
						 : (struct module_list){ 0 };
}

/* Picks the files that a spec means, and plans it in each. */

struct file_search {
	struct binaries *files;
	const struct spec *spec;
	const struct plan_options *options;
	struct arena *arena;
	struct plan_list *out;
	size_t n_planned;
	struct err failure; /* the most telling so far */
	int failure_rank;
};

static bool plan_in(struct file_search *s, struct module *m)
{
	struct err e;

	if (plan_make(m, s->spec, s->options, s->arena, s->out, &e)) {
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

static bool is_settled(const struct file_search *s)
{
	return s->n_planned || s->failure_rank == 3;
}

static bool is_loader(const struct module *m)
{
	return str_starts(path_base(m->path), "ld-");
}

/* Nobody named the library, and a common name or a glob can match in one that nobody expects. */
static void plan_in_library(struct file_search *s, struct module *m)
{
	if (s->spec->place == SPEC_MARKER)
		plan_in(s, m);
	else if (!is_loader(m) && plan_in(s, m))
		NOTICE_FEW(notice, "found %s in the library %s", s->spec->point, m->path);
}

/* A short name means every file of the target that goes by it. */
static void search_named(struct file_search *s, struct module *m, const char *name)
{
	struct module_list known = binaries_is_short_name(name)
					   ? binaries_of_target(s->files, false)
					   : (struct module_list){ 0 };

	struct err ignored;

	plan_in(s, m);
	/* The kernel's file lacks the functions of its modules. */
	if (m == s->files->vmlinux && !is_settled(s) && binaries_kernel(s->files, NULL, &ignored) &&
	    site_in_symbols(s->files->kernel, s->spec))
		plan_in(s, s->files->kernel);
	for (size_t i = 0; i < known.n && s->spec->place != SPEC_ADDRESS; i++)
		if (!elf_is_same_file(known.at[i]->elf, m->elf) && m->elf->is_library &&
		    binaries_has_short_name(known.at[i], name))
			plan_in_library(s, known.at[i]);
}

/* Symbols are cheap to ask, so debug info is searched only in the programs, or as a last resort. */
static void search_target(struct file_search *s)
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

static bool report_not_found(struct file_search *s, struct err *e)
{
	struct binaries *f = s->files;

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

bool binaries_plan(struct binaries *f, const char *name, const struct spec *spec,
		   const struct plan_options *options, struct arena *a, struct plan_list *out,
		   struct err *e)
{
	struct file_search s = {
		.files = f, .spec = spec, .options = options, .arena = a, .out = out
	};

	if (name && !(spec->place == SPEC_MARKER && means_kernel(f, name))) {
		struct module *m = binaries_named(f, name, e);

		if (!m)
			return false;
		search_named(&s, m, name);
		if (!s.n_planned)
			*e = s.failure;
		return s.n_planned > 0;
	}

	binaries_list_target(f, spec->place == SPEC_MARKER);
	if (!binaries_check_debug_file_used(f, e))
		return false;
	search_target(&s);
	if (s.n_planned && s.failure_rank == 3)
		NOTICE_FEW(notice_warning, "%s is left out in one file: %s", spec->point,
			   s.failure.cause);
	return s.n_planned || report_not_found(&s, e);
}
