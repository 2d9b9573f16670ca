#include "stream/lasting.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/notice.h"
#include "probe/planfile.h"
#include "stream/state.h"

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

/* A probe stays on its inode when the file is replaced; only a process still has a way to it. */
static const char *find_probed_file(const struct state *state, struct arena *a)
{
	struct id_list pids = { 0 };
	const char *found = NULL;

	if (is_probed_file(state, state->path))
		return state->path;
	process_all(a, &pids);
	for (size_t i = 0; !found && i < pids.n; i++) {
		struct mapping_list mappings = { 0 };
		struct arena scratch = { 0 };
		struct err ignored;

		process_mappings(pids.at[i], &scratch, &mappings, &ignored);
		for (size_t j = 0; !found && j < mappings.n; j++) {
			if (!record_maps_inode(&mappings.at[j], state->inode))
				continue;

			const char *path = process_mapped_file(pids.at[i], &mappings.at[j], a);
			if (is_probed_file(state, path))
				found = path;
		}
		arena_free(&scratch);
	}
	return found;
}

static bool is_probed_module(const struct state *state, const struct module *m)
{
	return m && m->elf->device == state->device && m->elf->inode == state->inode;
}

static struct module *open_probed_module(const struct state *state, struct files *files,
					 struct arena *a)
{
	const char *path = find_probed_file(state, a);
	struct err ignored;

	if (!path)
		return NULL;

	/* The target's own module knows its path and root, which a link under /proc does not. */
	struct module_list running = files_of_target(files, path != state->path);
	for (size_t i = 0; i < running.n; i++)
		if (is_probed_module(state, running.at[i]))
			return running.at[i];

	struct module *m = files_named(files, path, &ignored);
	return is_probed_module(state, m) ? m : NULL;
}

static struct module *give_module(void *module, const char *path, const char *build_id,
				  struct err *e)
{
	(void)path, (void)build_id, (void)e;
	return module;
}

bool lasting_load(struct tracefs *t, const struct tracefs_probe_list *listed, struct files *files,
		  const char *group, const char *name, struct arena *a, struct plan_list *out)
{
	struct arena scratch = { 0 };
	size_t first = out->n;
	struct state state;
	struct err e;
	bool ok = state_read(group, name, &scratch, &state) &&
		  describes_event(&state, t, listed, group, name, &scratch);
	struct module *m = ok ? open_probed_module(&state, files, a) : NULL;

	if (ok && !m)
		notice_warning("%s:%s is on an older %s, which no process runs; add it again",
			       group, name, state.path);
	ok = m && planfile_read(state.plan, arena_printf(a, "of %s:%s", group, name), give_module,
				m, a, out, &e);
	if (m && !ok)
		notice_warning("%s", e.cause);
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

	if (read_state_of_line(probe, a, &state))
		return find_probed_file(&state, a);
	/* These meant something only to the process that wrote the line. */
	if (probe->path[0] != '/' || str_starts(probe->path, "/proc/self/"))
		return NULL;
	return probe->path;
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
		.inode = plan->module->elf->inode,
	};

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
