#include "stream/files_private.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/notice.h"
#include "binary/libraries.h"
#include "binary/rooted.h"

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
	hash_free(&f->by_name);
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

void files_list_needed(struct files *f, const struct module *program, struct module_list *list)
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
		files_list_needed(f, program, &f->libraries);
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

bool files_has_running_target(const struct files *f)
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

void files_list_target(struct files *f, bool everywhere)
{
	struct id_list pids = { 0 };

	if (!f->has_listed && files_has_running_target(f))
		pids = running_targets(f);
	else if (!f->has_listed && f->target->command)
		list_command(f, f->target->command[0]);
	f->has_listed = true;

	if (everywhere && !f->has_listed_everywhere && !files_has_running_target(f) &&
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

	files_list_target(f, everywhere);
	for (size_t i = 0; i < f->programs.n + f->libraries.n; i++)
		*ARENA_PUSH(&f->arena, &both) =
			i < f->programs.n ? f->programs.at[i] : f->libraries.at[i - f->programs.n];
	return both;
}

bool files_is_running(const struct module *m)
{
	struct arena a = { 0 };
	struct id_list pids = { 0 };
	struct err ignored;
	bool found = false;

	process_all(&a, &pids);
	for (size_t i = 0; i < pids.n && !found; i++) {
		struct arena scratch = { 0 };
		struct mapping_list mappings = { 0 };

		process_mappings(pids.at[i], &scratch, &mappings, &ignored);
		for (size_t j = 0; j < mappings.n; j++)
			found |= record_maps_inode(&mappings.at[j], m->elf->inode) &&
				 mappings.at[j].prot & PROT_EXEC;
		arena_free(&scratch);
	}
	arena_free(&a);
	return found;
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
			is_older |= !record_maps_inode(&mappings.at[j], m->elf->inode) &&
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

static struct module *find_known(struct files *f, const char *path)
{
	struct module_list known = files_of_target(f, false);

	for (size_t i = 0; path && i < known.n; i++)
		if (str_equal(known.at[i]->path, path))
			return known.at[i];
	return NULL;
}

/* Where the links led, in the terms of /proc/PID/maps; NULL if that is not known. */
static const char *real_path_of(struct files *f, int fd)
{
	char path[PATH_MAX];
	ssize_t n = readlink(arena_printf(&f->arena, "/proc/self/fd/%d", fd), path, sizeof(path));

	return n > 0 ? arena_strndup(&f->arena, path, (size_t)n) : NULL;
}

/* The running target's root if that is not ours, or NULL. */
static const char *target_root(struct files *f)
{
	if (f->namespace_pid)
		return process_root(f->namespace_pid, &f->arena);

	struct id_list pids =
		files_has_running_target(f) ? running_targets(f) : (struct id_list){ 0 };
	return pids.n ? process_root(pids.at[0], &f->arena) : NULL;
}

/* Takes /proc/PID/root off the path of a file in a container, and gives that root. */
static const char *take_root(struct files *f, const char **path)
{
	char *rest = NULL;
	unsigned long pid = str_starts(*path, "/proc/") ? strtoul(*path + 6, &rest, 10) : 0;
	const char *root =
		pid && str_starts(rest, "/root/") ? process_root((uint32_t)pid, &f->arena) : NULL;

	if (root)
		*path = rest + strlen("/root");
	return root;
}

/* A file that the target runs comes before the one that has its name now. Takes over `fd`. */
static struct module *open_in_root(struct files *f, const char *root, const char *path, int fd,
				   struct err *e)
{
	const char *real = real_path_of(f, fd);
	struct module *running = files_has_running_target(f) ? find_known(f, real) : NULL;

	if (!running)
		return adopt(f, elf_open_fd(fd, path, e), real ? real : path, root, true, e);
	close(fd);
	return named_again(f, running, e);
}

static bool is_in_target(struct files *f, const struct module *m)
{
	struct module_list known = files_of_target(f, false);

	for (size_t i = 0; i < known.n; i++)
		if (known.at[i]->elf->inode == m->elf->inode)
			return true;
	return false;
}

static struct module *find_by_path(struct files *f, const char *name, struct err *e)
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
	struct module *m = files_has_running_target(f) ? find_known(f, realpath(name, real)) : NULL;
	if (m)
		return named_again(f, m, e);
	m = open_path(f, name, true, e);
	if (m && root && !is_in_target(f, m))
		notice_warning("%s is a file of the host, but the target has a root of its own; to "
			       "probe a file in there, give its whole path as the target sees it",
			       name);
	if (!m && root && e->kind == ERR_NOT_FOUND)
		err_remedy(e,
			   "it is not under %s either; give its whole path as the target sees it",
			   root);
	return m;
}

bool files_has_short_name(const struct module *m, const char *name)
{
	return libraries_name_matches(name, m->path) ||
	       (m->elf->soname && libraries_name_matches(name, m->elf->soname));
}

static struct module *find_installed(struct files *f, const char *name, struct err *e)
{
	const char *path = str_starts(name, "lib") ? NULL : libraries_find_command(name, &f->arena);

	if (!path)
		path = libraries_find_installed(name, &f->arena);
	if (!path)
		path = libraries_find_command(name, &f->arena);
	if (!path) {
		err_set(e, ERR_NOT_FOUND, "there is no file, command or library named '%s'", name);
		err_remedy(e, "give -x the file's path");
		return NULL;
	}
	if (files_has_running_target(f) || f->target->command)
		notice("the target has not loaded %s; taking it for %s", name, path);
	return open_path(f, path, true, e);
}

static struct module *find_by_short_name(struct files *f, const char *name, struct err *e)
{
	struct module_list known = files_of_target(f, false);

	for (size_t i = 0; i < known.n; i++)
		if (files_has_short_name(known.at[i], name))
			return named_again(f, known.at[i], e);
	if (!target_root(f))
		return find_installed(f, name, e);
	err_set(e, ERR_NOT_FOUND, "the target has loaded no file named '%s'", name);
	err_remedy(e, "it has a root of its own, so give -x the file's whole path in there");
	return NULL;
}

bool files_is_short_name(const char *name)
{
	struct stat st;

	return !strchr(name, '/') && (stat(name, &st) != 0 || S_ISDIR(st.st_mode));
}

/* Probes in one copy of a library see nothing of a program that loads another. */
static void warn_of_other_copies(struct files *f, const struct module *m, const char *name)
{
	struct module_list known = files_of_target(f, false);
	const char *soname = m->elf->soname ? m->elf->soname : path_base(m->path);
	struct strings others = { 0 };

	for (size_t i = 0; i < known.n && !files_is_short_name(name); i++)
		if (known.at[i]->elf->inode != m->elf->inode &&
		    files_has_short_name(known.at[i], soname))
			*ARENA_PUSH(&f->arena, &others) = known.at[i]->path;
	if (!known.n)
		libraries_processor_builds(
			arena_strndup(&f->arena, m->path,
				      (size_t)(path_base(m->path) - m->path - 1)),
			soname, &f->arena, &others);
	if (others.n)
		notice_warning(
			"%s may be loaded in place of %s, and these probes miss it; to probe "
			"it, name it with -x",
			others.at[0], m->path);
}

struct module *files_named(struct files *f, const char *name, struct err *e)
{
	struct module *m = hash_get_str(&f->by_name, name);

	if (m)
		return m;
	if (f->namespace_pid && !process_check_root(f->namespace_pid, e))
		return NULL;
	m = files_has_running_target(f) ? find_known(f, name) : NULL;
	if (m)
		m = named_again(f, m, e);
	else
		m = files_is_short_name(name) ? find_by_short_name(f, name, e)
					      : find_by_path(f, name, e);
	if (!m)
		return NULL;
	if (f->target->all)
		warn_of_older_copies(m);
	if (m->elf->is_library && *m->path == '/')
		warn_of_other_copies(f, m, name);
	return *hash_put_str(&f->by_name, name) = m;
}

struct module *files_types(struct files *f, const char *path, struct err *e)
{
	struct module *m = open_path(f, path, false, e);

	return m && module_dwarf(m, e) ? m : NULL;
}

/* The last resort. A plan names the build machine's path, which says little on another host. */
static struct module *open_where_planned(struct files *f, const char *path, const char *build_id,
					 struct err *e)
{
	const char *other = f->all.n ? f->all.at[0]->path : NULL;
	struct module *m = open_path(f, path, false, e);

	if (m && files_has_running_target(f))
		notice_warning("the target has not loaded the plan's build of %s, so it is probed "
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

struct module *files_of_build(void *files, const char *path, const char *build_id, struct err *e)
{
	struct files *f = files;

	files_list_target(f, false);
	for (size_t i = 0; *build_id && i < f->all.n; i++) {
		const char *own = f->all.at[i]->elf->build_id;

		if (own && str_equal(own, build_id))
			return f->all.at[i];
	}
	/* A file of that name but another build lets the reader say which two builds differ. */
	for (size_t i = 0; i < f->all.n; i++)
		if (str_equal(path_base(f->all.at[i]->path), path_base(path)))
			return f->all.at[i];
	return open_where_planned(f, path, build_id, e);
}

bool files_check_debug_file_used(struct files *f, struct err *e)
{
	if (!f->search.debug_file || !f->programs.n || debug_file_is_taken(f))
		return true;

	struct module *program = named_again(f, f->programs.at[0], e);
	if (program)
		f->programs.at[0] = program;
	return program != NULL;
}
