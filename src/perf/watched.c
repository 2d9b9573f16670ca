#include "perf/watched.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/notice.h"
#include "base/number.h"
#include "perf/private.h"

/* Made-up COMM and MMAP2 records for processes that ran before their events were open. */

/* A thread's name, or with `mapping` one of a process's mappings. */
struct census_entry {
	uint32_t pid, tid;
	const struct mapping *mapping;
	char comm[16];
};

static void add_mapping(struct census *c, uint32_t pid, struct mapping m)
{
	/* Memory with no name has this one in the kernel's records. */
	m.path = m.path[0] ? arena_strdup(&c->arena, m.path) : "//anon";

	const struct mapping *kept = arena_copy(&c->arena, &m, sizeof(m));
	*ARENA_PUSH(&c->arena, &c->entries) =
		(struct census_entry){ .pid = pid, .tid = pid, .mapping = kept };
}

/* Reads /proc at once, since the process may be gone by the time its hits are read. Without
 * `data_mappings`, only executable ones are kept. */
static void census_add(struct census *c, uint32_t pid, bool data_mappings)
{
	struct arena a = { 0 };
	struct id_list threads = { 0 };
	struct mapping_list mappings = { 0 };
	struct err ignored; /* the process may be gone, or not ours to read */

	proc_threads(pid, &a, &threads);
	for (size_t i = 0; i < threads.n; i++) {
		struct census_entry named = { .pid = pid, .tid = threads.at[i] };

		if (proc_comm(named.tid, named.comm))
			*ARENA_PUSH(&c->arena, &c->entries) = named;
	}
	proc_mappings(pid, &a, &mappings, &ignored);
	for (size_t i = 0; i < mappings.n; i++)
		if (data_mappings || mappings.at[i].prot & PROT_EXEC)
			add_mapping(c, pid, mappings.at[i]);
	arena_free(&a);
}

bool census_next(struct census *c, struct record *out)
{
	if (c->next == c->entries.n) {
		census_free(c);
		return false;
	}

	const struct census_entry *entry = &c->entries.at[c->next++];
	*out = (struct record){ .pid = entry->pid, .tid = entry->tid };
	if (entry->mapping) {
		out->type = PERF_RECORD_MMAP2;
		out->mapping = *entry->mapping;
		out->misc =
			PERF_MISC_USER | (out->mapping.prot & PROT_EXEC ? 0 : PERF_MISC_MMAP_DATA);
	} else {
		out->type = PERF_RECORD_COMM;
		out->comm = entry->comm;
	}
	return true;
}

void census_free(struct census *c)
{
	arena_free(&c->arena);
	*c = (struct census){ 0 };
}

/* Whom a tap watches. */

static bool is_whole_process(const struct tap *t, uint32_t pid)
{
	return hash_get_u64(&t->watched.processes, pid) != NULL;
}

static void count_thread(struct tap *t, const struct tap_task *task, int step)
{
	if (!task->inherits)
		return;

	void **slot = hash_put_u64(&t->watched.processes, task->pid);
	if (!*slot)
		*slot = heap_alloc(sizeof(int));
	if (!(*(int *)*slot += step))
		free(hash_remove_u64(&t->watched.processes, task->pid));
}

static void forget_thread(struct tap *t, uint32_t tid)
{
	struct tap_task *task = hash_remove_u64(&t->watched.family, tid);

	if (task)
		count_thread(t, task, -1);
	free(task);
}

static void forget_process(struct tap *t, uint32_t pid)
{
	struct arena a = { 0 };
	struct id_list tids = { 0 };
	const struct hash_entry *entry;

	if (!is_whole_process(t, pid))
		return;
	for (size_t position = 0; (entry = hash_next(&t->watched.family, &position));) {
		const struct tap_task *task = entry->value;

		if (task->pid == pid)
			*ARENA_PUSH(&a, &tids) = (uint32_t)task->tid;
	}
	for (size_t i = 0; i < tids.n; i++)
		forget_thread(t, tids.at[i]);
	arena_free(&a);
}

static bool names_tasks(const struct target *target)
{
	return target->pids.n || target->tids.n || target->user;
}

static bool means_all(const struct target *target)
{
	return target->cgroup || (!names_tasks(target) && (target->all || !target->command));
}

bool watched_inherits(const struct target *target)
{
	return !means_all(target) && (target->pids.n || target->user || !target->tids.n);
}

static bool list_has(const struct id_list *list, uint32_t id)
{
	for (size_t i = 0; i < list->n; i++)
		if (list->at[i] == id)
			return true;
	return false;
}

/* An event on a task can be opened for a CPU that is offline, and works once that comes online. */
static bool find_cpus(struct tap *t, struct err *e)
{
	struct id_list cpus = proc_cpus(t->watched.is_all ? "online" : "present", &t->arena);

	for (size_t i = 0; i < cpus.n; i++)
		*ARENA_PUSH(&t->arena, &t->watched.cpus) = (struct tap_cpu){
			.number = (int)cpus.at[i],
			.watched = !t->target.cpus.n || list_has(&t->target.cpus, cpus.at[i]),
		};
	for (size_t i = 0; i < t->target.cpus.n; i++) {
		bool found = false;

		for (size_t j = 0; j < t->watched.cpus.n; j++)
			found |= (uint32_t)t->watched.cpus.at[j].number == t->target.cpus.at[i];
		if (!found) {
			err_set(e, ERR_USAGE, "CPU %u is not online", t->target.cpus.at[i]);
			return err_remedy(e, "/sys/devices/system/cpu/online lists the CPUs");
		}
	}
	return true;
}

static bool open_cgroup(struct tap *t, struct err *e)
{
	static const char *const places[] = { "/sys/fs/cgroup/perf_event/", "/sys/fs/cgroup/",
					      "/sys/fs/cgroup/unified/", "" };

	if (names_tasks(&t->target))
		return err_set(e, ERR_USAGE, "a cgroup cannot be combined with -p, -t or -u");
	for (size_t i = 0; i < COUNT(places) && t->watched.cgroup < 0; i++) {
		const char *path = arena_printf(&t->arena, "%s%s", places[i], t->target.cgroup);

		if (access(arena_printf(&t->arena, "%s/cgroup.procs", path), F_OK) == 0)
			t->watched.cgroup = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	}
	if (t->watched.cgroup >= 0)
		return true;
	err_errno(e, errno, "cannot open the cgroup %s", t->target.cgroup);
	return err_remedy(e, "give its path below /sys/fs/cgroup, as in /proc/PID/cgroup");
}

/* A static glibc's getpwnam() would load the host's NSS libraries. */
static const struct passwd *user_named(const char *name)
{
	FILE *users = fopen("/etc/passwd", "re");
	const struct passwd *entry;

	if (!users)
		return NULL;
	while ((entry = fgetpwent(users)) && !str_equal(entry->pw_name, name))
		continue;
	fclose(users);
	return entry;
}

static bool add_processes_of_user(struct tap *t, struct err *e)
{
	const struct passwd *entry = user_named(t->target.user);
	uint64_t uid = entry ? entry->pw_uid : 0;
	struct id_list all = { 0 };
	uint32_t owner;

	if (!entry && !number_parse(t->target.user, &uid)) {
		err_set(e, ERR_NOT_FOUND, "there is no user '%s' in /etc/passwd", t->target.user);
		return err_remedy(e, "give the user's number, which 'id -u NAME' prints");
	}
	proc_all(&t->arena, &all);
	for (size_t i = 0; i < all.n; i++)
		if (proc_owner(all.at[i], &owner) && owner == uid &&
		    all.at[i] != (uint32_t)getpid())
			*ARENA_PUSH(&t->arena, &t->watched.roots) = all.at[i];
	if (t->watched.roots.n)
		return true;
	err_set(e, ERR_NOT_FOUND, "user %s has no processes", t->target.user);
	return err_remedy(e, "start the program first, or watch every process with -a");
}

bool watched_resolve(struct tap *t, struct err *e)
{
	const struct target *target = &t->target;
	uint32_t pid;

	t->watched.cgroup = -1;
	t->watched.is_all = means_all(target);
	t->watched.is_command = !t->watched.is_all && !names_tasks(target);
	for (size_t i = 0; i < target->pids.n; i++) {
		if (!proc_of_thread(target->pids.at[i], &pid, e))
			return false;
		*ARENA_PUSH(&t->arena, &t->watched.roots) = pid;
	}
	for (size_t i = 0; i < target->tids.n; i++)
		if (!proc_of_thread(target->tids.at[i], &pid, e))
			return false;
	return find_cpus(t, e) && (!target->cgroup || open_cgroup(t, e)) &&
	       (!target->user || add_processes_of_user(t, e));
}

/* The family has the orphans that a walk down from the roots would miss. */
static struct id_list family_processes(struct tap *t, struct arena *a, bool only_inheriting)
{
	struct id_list pids = { 0 };
	struct hash seen = { 0 };
	const struct hash_entry *entry;

	for (size_t position = 0; (entry = hash_next(&t->watched.family, &position));) {
		const struct tap_task *task = entry->value;

		if ((only_inheriting && !task->inherits) || hash_get_u64(&seen, task->pid))
			continue;
		*hash_put_u64(&seen, task->pid) = t;
		*ARENA_PUSH(a, &pids) = task->pid;
	}
	hash_free(&seen);
	return pids;
}

static void add_threads(const struct tap *t, const struct id_list *pids, struct arena *a,
			struct tap_task_list *out)
{
	uint32_t supervisor = (uint32_t)supervisor_pid(t->supervisor);

	for (size_t i = 0; i < pids->n; i++) {
		struct id_list tids = { 0 };

		/* vartap is itself a descendant of the shell that it may be told to watch. */
		if (pids->at[i] != (uint32_t)getpid() && pids->at[i] != supervisor)
			proc_threads(pids->at[i], a, &tids);
		for (size_t j = 0; j < tids.n; j++)
			*ARENA_PUSH(a, out) = (struct tap_task){ .tid = (int)tids.at[j],
								 .pid = pids->at[i],
								 .inherits = true };
	}
}

void watched_scan(struct tap *t, struct arena *a, struct tap_task_list *out)
{
	struct id_list descendants = { 0 };
	struct err gone;
	uint32_t pid;

	if (t->watched.is_all) {
		*ARENA_PUSH(a, out) = (struct tap_task){ .tid = TAP_EVERY_TASK };
		return;
	}
	if (t->watched.is_command && t->command.held) {
		*ARENA_PUSH(a, out) = (struct tap_task){ .tid = t->command.pid,
							 .pid = (uint32_t)t->command.pid,
							 .inherits = true };
		return;
	}

	struct id_list roots = t->schedule.start ? family_processes(t, a, true) : t->watched.roots;
	if (roots.n && !t->target.no_inherit)
		proc_descendants_of_all(roots, a, &descendants);
	add_threads(t, &roots, a, out);
	add_threads(t, &descendants, a, out);
	for (size_t i = 0; i < t->target.tids.n; i++)
		if (proc_of_thread(t->target.tids.at[i], &pid, &gone))
			*ARENA_PUSH(a, out) =
				(struct tap_task){ .tid = (int)t->target.tids.at[i], .pid = pid };
}

void watched_adopt(struct tap *t, const struct tap_task *task)
{
	if (task->tid == TAP_EVERY_TASK)
		return;

	void **slot = hash_put_u64(&t->watched.family, (uint32_t)task->tid);
	if (*slot)
		count_thread(t, *slot, -1);
	else
		*slot = heap_alloc(sizeof(*task));
	*(struct tap_task *)*slot = *task;
	count_thread(t, task, 1);
}

void watched_adopt_all(struct tap *t)
{
	struct arena a = { 0 };
	struct tap_task_list tasks = { 0 };

	watched_scan(t, &a, &tasks);
	for (size_t i = 0; i < tasks.n; i++)
		watched_adopt(t, &tasks.at[i]);
	arena_free(&a);
}

/* A thread takes another id when it execs, and the record of its start may be lost. */
bool watched_owns(const struct tap *t, const struct record *r)
{
	return hash_get_u64(&t->watched.family, r->tid) || is_whole_process(t, r->pid);
}

/* The record of a last fork may still be in a ring, so the reading must first catch up. */
bool watched_are_gone(struct tap *t, uint64_t time)
{
	const struct hash_entry *entry;

	for (size_t position = 0; (entry = hash_next(&t->watched.family, &position));) {
		const struct tap_task *task = entry->value;

		if (proc_is_running((uint32_t)task->tid) || proc_is_running(task->pid)) {
			t->watched.gone_since = 0;
			return false;
		}
	}
	if (!t->watched.gone_since)
		t->watched.gone_since = time;
	return t->schedule.reached > t->watched.gone_since;
}

static void follow_fork(struct tap *t, const struct record *r)
{
	const struct tap_task *parent = hash_get_u64(&t->watched.family, r->parent_tid);

	/* If the record of a task's exit was lost, its id must not bring a stranger in. */
	if (t->attached.channels.at[0]->is_sifted && !parent &&
	    !is_whole_process(t, r->parent_pid)) {
		forget_thread(t, r->tid);
		forget_process(t, r->tid);
	}
	if (parent && parent->inherits && (r->pid == parent->pid || !t->target.no_inherit))
		watched_adopt(t, &(struct tap_task){
					 .tid = (int)r->tid, .pid = r->pid, .inherits = true });
}

/* A thread other than the first takes the first one's id when it execs. Its own has no exit. */
static void follow_exec(struct tap *t, uint32_t pid)
{
	bool is_root = list_has(&t->watched.roots, pid) || pid == (uint32_t)t->command.pid;

	if (hash_get_u64(&t->watched.family, pid))
		return;
	forget_process(t, pid);
	if (is_root || !t->target.no_inherit)
		watched_adopt(t, &(struct tap_task){ .tid = (int)pid,
						     .pid = pid,
						     .inherits = watched_inherits(&t->target) });
}

/* An exec that gains privilege ends the task's events there, which reads as an exit. */
static void follow_exit(struct tap *t, uint32_t tid)
{
	const struct tap_task *task = hash_get_u64(&t->watched.family, tid);

	if (task && task->in_exec && !t->watched.told_of_privilege &&
	    !t->reader.told_of_side_loss) {
		NOTICE_FEW(notice_warning,
			   "process %u was not watched after its exec of a setuid, setgid or "
			   "capability program; attach to it with -p, or use -a",
			   tid);
		t->watched.told_of_privilege = true;
	}
	forget_thread(t, tid);
}

void watched_follow(struct tap *t, const struct record *r)
{
	bool is_exec = r->type == PERF_RECORD_COMM && r->misc & PERF_MISC_COMM_EXEC;

	if (t->watched.is_all)
		return;
	if (r->type == PERF_RECORD_FORK)
		follow_fork(t, r);
	else if (r->type == PERF_RECORD_EXIT)
		follow_exit(t, r->tid);
	else if (is_exec)
		follow_exec(t, r->pid);

	struct tap_task *task = hash_get_u64(&t->watched.family, r->tid);
	if (r->type == PERF_RECORD_MMAP2)
		started_note_mapping(t, r);
	if (task)
		task->in_exec = is_exec;
}

void watched_take_census(struct tap *t)
{
	struct arena a = { 0 };
	struct id_list pids = { 0 };

	if (t->watched.is_all)
		proc_all(&a, &pids);
	else if (!t->watched.is_command)
		pids = family_processes(t, &a, false);
	for (size_t i = 0; i < pids.n; i++)
		census_add(&t->watched.census, pids.at[i], t->options.data_mappings);
	arena_free(&a);
}

void watched_free(struct tap *t)
{
	if (t->watched.cgroup >= 0)
		close(t->watched.cgroup);
	hash_free_values(&t->watched.family);
	hash_free_values(&t->watched.processes);
}
