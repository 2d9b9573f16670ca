#include "live/lasting.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/notice.h"
#include "host/features.h"
#include "plan/planfile.h"
#include "tracefs/named.h"

/* Version 1, as lines of words:
 *
 *   vartap-state 1
 *   event ID
 *   line LINE                   one for each site
 *   values TEXT
 *   file PATH DEVICE INODE      the plan's text follows
 */

#define MAGIC "vartap-state"
#define VERSION 1

void state_print(struct out *o, const struct state *state)
{
	out_printf(o, MAGIC " %d\nevent", VERSION);
	wordfile_put_number(o, state->event_id);
	for (size_t i = 0; i < state->lines.n; i++) {
		out_str(o, "\nline");
		wordfile_put(o, state->lines.at[i]);
	}
	out_str(o, "\nvalues");
	wordfile_put(o, state->values);
	out_str(o, "\nfile");
	wordfile_put(o, state->path);
	wordfile_put_number(o, state->device);
	wordfile_put_number(o, state->inode);
	out_char(o, '\n');
	out_bytes(o, state->plan.at, state->plan.n);
}

static bool is_keyword(const char *word, const char *keyword)
{
	return word && str_equal(word, keyword);
}

bool state_parse(struct bytes text, struct arena *a, struct state *out)
{
	struct words w = { .rest = text, .arena = a };
	const char *word;

	if (!is_keyword(wordfile_next_line(&w), MAGIC) ||
	    wordfile_get_number(&w, UINT32_MAX) != VERSION ||
	    !is_keyword(wordfile_next_line(&w), "event"))
		return false;
	*out = (struct state){ .event_id = wordfile_get_number(&w, UINT64_MAX) };
	while (is_keyword(word = wordfile_next_line(&w), "line"))
		*ARENA_PUSH(a, &out->lines) = wordfile_get(&w);
	if (!is_keyword(word, "values"))
		return false;
	out->values = wordfile_get(&w);
	if (!is_keyword(wordfile_next_line(&w), "file"))
		return false;
	out->path = wordfile_get(&w);
	out->device = wordfile_get_number(&w, UINT64_MAX);
	out->inode = wordfile_get_number(&w, UINT64_MAX);
	out->plan = w.rest;
	return !wordfile_line_has_more(&w) && !w.bad && out->lines.n;
}

static bool has_trusted_owner(const struct stat *st)
{
	return st->st_uid == 0 || st->st_uid == geteuid();
}

/* A tracing group may share a sticky folder: nobody can replace another's file in it, and a file
 * that one of them plants has the wrong owner. */
static bool is_trusted_folder(const struct stat *st)
{
	return has_trusted_owner(st) && !(st->st_mode & S_IWOTH) &&
	       (!(st->st_mode & S_IWGRP) || (st->st_mode & S_ISVTX));
}

static bool is_trusted_file(const struct stat *st)
{
	return S_ISREG(st->st_mode) && has_trusted_owner(st) && st->st_nlink == 1 &&
	       !(st->st_mode & (S_IWGRP | S_IWOTH));
}

/* -1 on failure. */
static int open_folder(struct err *e)
{
	int dir = open(STATE_FOLDER, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	struct stat st;

	if (dir < 0) {
		err_format_errno(e, errno, "cannot open the folder " STATE_FOLDER);
		return -1;
	}
	if (fstat(dir, &st) == 0 && is_trusted_folder(&st))
		return dir;
	close(dir);
	err_format(e, ERR_UNSAFE, "another user can change " STATE_FOLDER);
	return -1;
}

static int create_folder(struct err *e)
{
	if (mkdir(STATE_FOLDER, 0755) == 0 || errno == EEXIST)
		return open_folder(e);
	err_format_errno(e, errno, "cannot create " STATE_FOLDER);
	return -1;
}

static bool file_name(char file[NAME_MAX + 1], const char *group, const char *name)
{
	return snprintf(file, NAME_MAX + 1, "%s:%s", group, name) <= NAME_MAX && !strchr(file, '/');
}

static int open_file(const char *group, const char *name)
{
	char file[NAME_MAX + 1];
	struct err ignored;
	struct stat st;
	int dir = file_name(file, group, name) ? open_folder(&ignored) : -1;

	if (dir < 0)
		return -1;

	int fd = openat(dir, file, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	close(dir);
	if (fd < 0 || (fstat(fd, &st) == 0 && is_trusted_file(&st)))
		return fd;
	notice_verbose(STATE_FOLDER "/%s is ignored: another user can change it", file);
	close(fd);
	return -1;
}

/* False if there is none that can be trusted. */
static bool state_read(const char *group, const char *name, struct arena *a, struct state *out)
{
	int fd = open_file(group, name);
	size_t size;

	if (fd < 0)
		return false;

	const char *text = file_read_fd(a, fd, PLANFILE_MAX_BYTES, &size);
	close(fd);
	return text && state_parse((struct bytes){ (const uint8_t *)text, size }, a, out);
}

bool state_check_writable(struct err *e)
{
	int dir = create_folder(e);

	if (dir < 0)
		return false;

	int code = faccessat(dir, ".", W_OK, AT_EACCESS) == 0 ? 0 : errno;
	close(dir);
	return !code || err_errno(e, code, "cannot write in " STATE_FOLDER);
}

/* 0, or the errno. */
static int write_new(int dir, const char *file, const struct state *state, gid_t readers)
{
	int fd = openat(dir, file, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	struct out o;

	if (fd < 0)
		return errno;
	if (fchown(fd, (uid_t)-1, readers) == 0)
		fchmod(fd, 0640);
	out_to_fd(&o, fd, file);
	state_print(&o, state);
	out_flush(&o);

	int code = o.error;
	struct err ignored;
	out_close(&o, &ignored);
	close(fd);
	return code;
}

/* Atomic. The members of `readers` may read the file, if the caller can give it to that group. */
static bool state_write(const char *group, const char *name, const struct state *state,
			gid_t readers, struct err *e)
{
	char file[NAME_MAX + 1], draft[32];

	if (!file_name(file, group, name))
		return err_set(e, ERR_USAGE, "'%s:%s' cannot name an event", group, name);

	int dir = create_folder(e);
	if (dir < 0)
		return false;
	snprintf(draft, sizeof(draft), ".draft:%d", getpid());
	unlinkat(dir, draft, 0);

	int code = write_new(dir, draft, state, readers);
	if (!code && renameat(dir, draft, dir, file) != 0)
		code = errno;
	if (code)
		unlinkat(dir, draft, 0);
	close(dir);
	return !code || err_errno(e, code, "cannot write " STATE_FOLDER "/%s", file);
}

void state_remove(const char *group, const char *name)
{
	char file[NAME_MAX + 1];
	struct err ignored;
	int dir = file_name(file, group, name) ? open_folder(&ignored) : -1;

	if (dir < 0)
		return;
	unlinkat(dir, file, 0);
	close(dir);
}

/* Removes every file whose "GROUP:EVENT" `keep` refuses. Nobody may be writing meanwhile. */
static void state_sweep(bool (*keep)(void *context, const char *event), void *context)
{
	struct err ignored;
	int fd = open_folder(&ignored);
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);

	if (!dir)
		return;
	for (const struct dirent *entry; (entry = readdir(dir));)
		if (strchr(entry->d_name, ':') && !keep(context, entry->d_name))
			unlinkat(fd, entry->d_name, 0);
	closedir(dir);
}

/* Probes that outlive the command that added them. */

#define PROBES "uprobe_events"

static struct strings lines_of_event(const struct tracefs_probe_list *listed, const char *group,
				     const char *name, struct arena *a)
{
	struct strings lines = { 0 };

	for (size_t i = 0; i < listed->n; i++)
		if (str_equal(listed->at[i].name, name) && str_equal(listed->at[i].group, group))
			*ARENA_PUSH(a, &lines) = tracefs_line(&listed->at[i], a);
	return lines;
}

static bool describes_event(const struct state *state, struct tracefs *t,
			    const struct tracefs_probe_list *listed, const char *group,
			    const char *name, struct arena *a)
{
	struct err ignored;
	uint64_t id;

	if (!tracefs_event_id(t, group, name, &id, &ignored) || id != state->event_id)
		return false;

	struct strings lines = lines_of_event(listed, group, name, a);
	bool same = lines.n == state->lines.n;
	for (size_t i = 0; same && i < lines.n; i++)
		same = str_equal(lines.at[i], state->lines.at[i]);
	return same;
}

static bool is_probed_file(const struct state *state, const char *path)
{
	struct stat st;

	return path && stat(path, &st) == 0 && st.st_dev == state->device &&
	       st.st_ino == state->inode;
}

struct probed_file_search {
	const struct state *state;
	struct arena *arena;
	const char *path;
};

static bool maps_probed_file(void *search, uint32_t pid, const struct mapping *m)
{
	struct probed_file_search *s = search;

	if (!mapping_has_inode(m, s->state->inode))
		return false;
	s->path = proc_mapped_file(pid, m, s->arena);
	return is_probed_file(s->state, s->path);
}

/* A probe stays on its inode when the file is replaced; only a process still has a way to it. */
static const char *find_probed_file(const struct state *state, struct arena *a)
{
	struct probed_file_search search = { .state = state, .arena = a };

	if (is_probed_file(state, state->path))
		return state->path;
	return proc_find_mapping(maps_probed_file, &search) ? search.path : NULL;
}

static bool is_probed_module(const struct state *state, const struct module *m)
{
	return m && m->elf->device == state->device && m->elf->inode == state->inode;
}

static struct module *open_probed_module(const struct state *state, struct binaries *files,
					 struct arena *a)
{
	const char *path = find_probed_file(state, a);
	struct err ignored;

	if (!path)
		return NULL;

	/* The target's own module knows its path and root, which a link under /proc does not. */
	struct module_list running = binaries_of_target(files, path != state->path);
	for (size_t i = 0; i < running.n; i++)
		if (is_probed_module(state, running.at[i]))
			return running.at[i];

	struct module *m = binaries_named(files, path, &ignored);
	return is_probed_module(state, m) ? m : NULL;
}

static struct module *give_module(void *module, const char *path, const char *build_id,
				  struct err *e)
{
	(void)path, (void)build_id, (void)e;
	return module;
}

/* A kprobe lasts only as long as its kernel, which can always describe itself. So its state holds
 * the spec in place of a plan, and its address in place of an inode. */
static bool plan_kprobe_again(const struct state *state, struct binaries *files, struct arena *a,
			      struct plan_list *out, struct err *e)
{
	const char *text = arena_strndup(a, (const char *)state->plan.at, state->plan.n);
	struct module *m = binaries_kernel(files, *state->path == '/' ? state->path : NULL, e);
	struct kernel_limits limits = features_limits();
	struct plan_options options = { .max_sites = SIZE_MAX, .limits = &limits };
	struct spec *spec = ARENA_NEW(a, struct spec);
	struct plan_list all = { 0 };
	struct named_event event;

	if (!m || !spec_parse(text, a, spec, e) || !plan_make(m, spec, &options, a, &all, e))
		return false;
	for (size_t i = 0; i < all.n; i++) {
		if (all.at[i].vaddr != state->inode ||
		    !named_make(&all.at[i], all.at[i].name, &limits, a, &event, e))
			continue;
		*ARENA_PUSH(a, out) = event.plan;
		return true;
	}
	return err_set(e, ERR_NOT_FOUND, "%s is no longer where it was probed", spec->point);
}

static bool is_kprobe(const struct tracefs_probe_list *listed, const char *group, const char *name)
{
	for (size_t i = 0; i < listed->n; i++)
		if (str_equal(listed->at[i].name, name) && str_equal(listed->at[i].group, group))
			return listed->at[i].is_kprobe;
	return false;
}

bool lasting_load(struct tracefs *t, const struct tracefs_probe_list *listed,
		  struct binaries *files, const char *group, const char *name, struct arena *a,
		  struct plan_list *out)
{
	struct arena scratch = { 0 };
	size_t first = out->n;
	struct state state;
	struct err e;
	bool ok = state_read(group, name, &scratch, &state) &&
		  describes_event(&state, t, listed, group, name, &scratch);
	bool is_in_kernel = ok && is_kprobe(listed, group, name);
	struct module *m = ok && !is_in_kernel ? open_probed_module(&state, files, a) : NULL;

	if (ok && !m && !is_in_kernel)
		NOTICE_FEW(notice_warning,
			   "%s:%s is on an older %s, which no process runs; add it again", group,
			   name, state.path);
	ok = is_in_kernel ? plan_kprobe_again(&state, files, a, out, &e)
			  : m && planfile_read(state.plan, arena_printf(a, "of %s:%s", group, name),
					       give_module, m, a, out, &e);
	if ((m || is_in_kernel) && !ok)
		NOTICE_FEW(notice_warning, "%s", e.cause);
	for (size_t i = first; i < out->n; i++) {
		out->at[i].group = arena_strdup(a, group);
		out->at[i].name = arena_strdup(a, name);
	}
	arena_free(&scratch);
	return ok;
}

static bool read_state_of_line(const struct tracefs_probe *probe, struct arena *a,
			       struct state *state)
{
	if (!state_read(probe->group, probe->name, a, state))
		return false;

	const char *line = tracefs_line(probe, a);
	for (size_t i = 0; i < state->lines.n; i++)
		if (str_equal(line, state->lines.at[i]))
			return true;
	return false;
}

const char *lasting_path(const struct tracefs_probe *probe, struct arena *a)
{
	struct state state;

	if (probe->is_kprobe)
		return NULL;
	if (read_state_of_line(probe, a, &state))
		return find_probed_file(&state, a);
	/* These meant something only to the process that wrote the line. */
	if (probe->path[0] != '/' || str_starts(probe->path, "/proc/self/"))
		return NULL;
	return probe->path;
}

bool lasting_is_ours(const struct tracefs_probe *probe, struct arena *a)
{
	struct state state;

	return read_state_of_line(probe, a, &state);
}

void lasting_describe(const struct tracefs_probe *probe, struct arena *a, const char **path,
		      const char **values)
{
	struct state state;

	if (!read_state_of_line(probe, a, &state))
		return;
	*path = state.path;
	*values = state.values;
}

static const char *list_values(const struct plan *plan, struct arena *a)
{
	struct out o = { 0 };

	for (size_t i = 0; i < plan->n_shown; i++)
		out_printf(&o, "%s%s", i ? " " : "", plan->program.fields[i].name);
	if (plan->condition)
		out_printf(&o, "%sif %s", plan->n_shown ? " " : "", plan->condition);
	return out_take(&o, a);
}

/* Only those who may trace can open this file, so nobody else can hold the lock against us. */
int lasting_lock(struct tracefs *t)
{
	int fd = openat(t->dir, PROBES, O_RDONLY | O_CLOEXEC);

	if (fd >= 0)
		flock(fd, LOCK_EX);
	return fd;
}

bool lasting_save(struct tracefs *t, const struct tracefs_probe_list *listed,
		  const struct plan *plan, struct err *e)
{
	struct arena a = { 0 };
	struct plan copy = *plan;
	struct out text = { 0 };
	struct stat probes;
	struct state state = {
		.lines = lines_of_event(listed, plan->group, plan->name, &a),
		.values = list_values(plan, &a),
		.path = plan->module->path,
		.device = plan->module->elf->device,
		.inode = plan->module->kernel ? plan->vaddr : plan->module->elf->inode,
	};

	if (plan->module->kernel)
		out_str(&text, plan->spec);
	else
		planfile_write(&text, &(struct plan_list){ .at = &copy, .n = 1 });
	state.plan.n = text.len;
	state.plan.at = (const uint8_t *)out_take(&text, &a);

	gid_t tracers = fstatat(t->dir, PROBES, &probes, 0) == 0 ? probes.st_gid : 0;
	bool ok = tracefs_event_id(t, plan->group, plan->name, &state.event_id, e) &&
		  state_write(plan->group, plan->name, &state, tracers, e);
	arena_free(&a);
	return ok;
}

/* The list of probes can skip a line while others are deleted; an event's folder cannot. */
static bool event_exists(void *tracefs, const char *event)
{
	const struct tracefs *t = tracefs;
	struct arena a = { 0 };
	int group_length = (int)strcspn(event, ":");
	const char *folder =
		arena_printf(&a, "events/%.*s/%s", group_length, event, event + group_length + 1);
	struct stat st;
	bool exists = fstatat(t->dir, folder, &st, 0) == 0 || errno != ENOENT;

	arena_free(&a);
	return exists;
}

void lasting_tidy(struct tracefs *t)
{
	state_sweep(event_exists, t);
}
