#include "live/drift.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/notice.h"
#include "host/gate.h"
#include "live/moving_code.h"

#define OVERLAYFS_MAGIC 0x794c7630
#define LOOK_INTERVAL_NS (250 * NS_PER_MS)
#define SUSPICION_NS NS_PER_SECOND
#define MOST_SUSPECTS 64
#define SEARCH_INTERVAL_PER_COST 100

struct watched_file {
	struct stat seen;
	const char *path; /* leads to it from here; NULL if none did, or once that was said */
	bool is_on_overlay, told_of_copy_up;

	/* A process that has loaded it must not load it again: see perf/semaphore.c. */
	bool has_shared_semaphore;
	struct id_list holders;
	bool command_has_loaded;

	size_t n_armed, n_unarmed; /* processes */
	uint32_t unarmed_pid;
};

struct drift {
	const struct target *target;
	struct arena *arena;
	struct probed_files files;
	struct watched_file *watched;      /* by file */
	const struct huge_text **settings; /* by file; each may be NULL */
	struct gate *gate;                 /* or NULL */
	size_t *gated;                     /* the gate's numbers for files, to ours */
	size_t n_to_admit;
	uint64_t looked_at;
	struct id_list cpus; /* that the run's events cover */
	bool told_of_cpu;
	bool is_confirmed, has_run;

	bool code_stays, has_removed;
	struct hash harmless_libraries;
	struct hash examined_at_start; /* a set of libraries, each with a probed file */
	/* Processes that have lately made memory executable, which may be a copy of their code. */
	struct {
		uint32_t pids[MOST_SUSPECTS];
		size_t n;
		uint64_t until, next_search;
	} suspects;
};

static struct watched_file *watched_of(struct drift *d, const struct probed_file *file)
{
	return &d->watched[file - d->files.at];
}

static bool has_id(const struct id_list *list, uint32_t id)
{
	for (size_t i = 0; i < list->n; i++)
		if (list->at[i] == id)
			return true;
	return false;
}

static bool is_same_file(const char *path, const struct stat *st)
{
	struct stat named;

	return stat(path, &named) == 0 && named.st_ino == st->st_ino && named.st_dev == st->st_dev;
}

static void watch_file(struct drift *d, const struct probed_file *file)
{
	struct watched_file *w = watched_of(d, file);
	const struct module *m = file->module;
	const char *path =
		arena_printf(d->arena, "%s%s", module_root(m) ? module_root(m) : "", m->path);
	struct statfs fs;

	fstat(m->elf->fd, &w->seen);
	w->path = is_same_file(path, &w->seen) ? path : NULL;
	w->is_on_overlay = fstatfs(m->elf->fd, &fs) == 0 && fs.f_type == OVERLAYFS_MAGIC;
	for (size_t i = 0; i < file->sites.n; i++)
		w->has_shared_semaphore |= file->sites.at[i].probe->plan->semaphore_needs_started;
}

/* Processes that start later. */

static void note_holder(void *drift, struct loaded *l)
{
	struct drift *d = drift;

	*ARENA_PUSH(d->arena, &watched_of(d, l->file)->holders) = l->pid;
}

/* The kernel forgets a process that only inherited an event when it execs, so those are safe. */
static bool is_reload(struct drift *d, struct watched_file *w, uint32_t tid)
{
	uint64_t pid = 0, parent = 0;

	proc_status(tid, "Tgid:", 10, &pid);
	proc_status(tid, "PPid:", 10, &parent);
	if (has_id(&w->holders, (uint32_t)pid))
		return true;
	if (!d->target->command || parent != (uint64_t)getppid())
		return false;

	bool had_loaded = w->command_has_loaded;
	w->command_has_loaded = true;
	return had_loaded;
}

static bool would_move(const struct huge_text *setting, uint32_t tid)
{
	struct arena a = { 0 };
	struct invocation call;
	bool would = !invocation_pending(tid, &a, &call) || setting->is_on(&call, &a);

	arena_free(&a);
	return would;
}

static bool must_wait(void *drift, size_t gated, uint32_t tid)
{
	struct drift *d = drift;
	size_t i = d->gated[gated];

	return (d->watched[i].has_shared_semaphore && is_reload(d, &d->watched[i], tid)) ||
	       (d->settings[i] && would_move(d->settings[i], tid));
}

static bool open_gate(struct drift *d, struct err *e)
{
	struct gate_file *files = arena_array(d->arena, d->files.n, sizeof(*files));
	size_t n = 0, mover = SIZE_MAX;
	bool needs_holders = false;

	d->gated = arena_array(d->arena, d->files.n, sizeof(*d->gated));
	for (size_t i = 0; i < d->files.n; i++) {
		const struct elf *elf = d->files.at[i].module->elf;

		if (!d->settings[i] && !d->watched[i].has_shared_semaphore)
			continue;
		needs_holders |= d->watched[i].has_shared_semaphore;
		mover = d->settings[i] ? i : mover;
		d->gated[n] = i;
		files[n++] = (struct gate_file){ .fd = elf->fd, .is_program = !elf->is_library };
	}
	if (needs_holders)
		loaded_visit(d->target, &d->files, note_holder, d);
	d->gate = n ? gate_open(files, n, must_wait, d) : NULL;
	if (d->gate || mover == SIZE_MAX || !d->target->all)
		return true;
	err_set(e, ERR_UNSAFE,
		"a process that starts %s with %s would die of a copied breakpoint, and vartap "
		"cannot use fanotify here to notice one",
		d->files.at[mover].module->path, d->settings[mover]->setting);
	return err_remedy(e, "use -p, or say with --code-stays that none will");
}

static bool remove_probes(const struct probed_file *file, bool only_with_semaphore)
{
	bool has_removed = false;

	for (size_t i = 0; i < file->sites.n; i++) {
		struct live_probe *probe = file->sites.at[i].probe;

		if (probe->is_removed ||
		    (only_with_semaphore && !probe->plan->semaphore_needs_started))
			continue;
		has_removed = probe->is_removed = true;
	}
	return has_removed;
}

static bool make_way(struct drift *d, struct gate_arrival arrival)
{
	size_t i = d->gated[arrival.file];
	const struct probed_file *file = &d->files.at[i];

	d->n_to_admit++;
	if (!remove_probes(file, !d->settings[i]))
		return false;
	if (d->settings[i])
		NOTICE_FEW(notice_warning,
			   "process %u starts %s with %s, and would die of a copied "
			   "breakpoint; the probes in that file are removed",
			   arrival.tid, file->module->path, d->settings[i]->setting);
	else
		NOTICE_FEW(notice_warning,
			   "process %u loads %s anew, where the kernel would raise the wrong "
			   "word as a semaphore; its markers are "
			   "no longer traced. To keep them, link it with "
			   "-Wl,-z,separate-loadable-segments",
			   arrival.tid, file->module->path);
	return true;
}

static bool watches_cpus(const struct target *target)
{
	return target->all || target->cgroup ||
	       (!target->command && !target->pids.n && !target->tids.n && !target->user);
}

struct drift *drift_open(const struct requests *r, struct err *e)
{
	struct drift *d = ARENA_NEW(r->arena, struct drift);

	*d = (struct drift){ .target = &r->options->target,
			     .arena = r->arena,
			     .code_stays = r->options->code_stays,
			     .files = loaded_files(&r->probes, r->arena) };
	d->cpus = proc_cpus(watches_cpus(d->target) ? "online" : "present", d->arena);
	d->watched = arena_array(d->arena, d->files.n, sizeof(*d->watched));
	d->settings = arena_array(d->arena, d->files.n, sizeof(*d->settings));
	for (size_t i = 0; i < d->files.n; i++)
		watch_file(d, &d->files.at[i]);
	if (moving_code_check(d->target, &d->files, d->code_stays, d->settings,
			      &d->harmless_libraries, e) &&
	    open_gate(d, e))
		return d;
	drift_close(d);
	return NULL;
}

/* Code that moves during the run. */

static void suspect(struct drift *d, uint32_t pid)
{
	struct id_list known = { .at = d->suspects.pids, .n = d->suspects.n };

	if (!has_id(&known, pid))
		d->suspects.pids[known.n < MOST_SUSPECTS ? d->suspects.n++ : pid % MOST_SUSPECTS] =
			pid;
	d->suspects.until = clock_now_ns() + SUSPICION_NS;
}

/* The kernel makes no record of mremap, so a copy shows only as memory that became executable. */
static void search_suspects(struct drift *d, uint64_t now)
{
	struct target suspects = { .pids = { .at = d->suspects.pids, .n = d->suspects.n },
				   .no_inherit = true };

	if (!d->suspects.n || now < d->suspects.next_search)
		return;

	uint64_t cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
	bool has_found = moving_code_repair(&suspects, &d->files);
	cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
	d->suspects.next_search = now + cpu_ns * SEARCH_INTERVAL_PER_COST;
	if (has_found) /* it may have forked since */
		moving_code_repair(d->target, &d->files);
	if (now > d->suspects.until)
		d->suspects.n = 0;
}

static void examine_library(struct drift *d, const struct record *r)
{
	struct arena a = { 0 };
	const char *program = arena_printf(&a, "/proc/%u/exe", r->pid);

	for (size_t i = 0; i < d->files.n; i++) {
		const struct probed_file *file = &d->files.at[i];
		const uint64_t pair[] = { r->mapping.major, r->mapping.minor, r->mapping.inode, i };

		/* What was mapped before the run comes with no time, and once for each process. */
		if (mapping_has_inode(&r->mapping, file->module->elf->inode) ||
		    (!r->time && hash_get(&d->examined_at_start, pair, sizeof(pair))) ||
		    !is_same_file(program, &d->watched[i].seen))
			continue;

		const char *path = proc_mapped_file(r->pid, &r->mapping, &a);
		const char *place = path ? moving_code_in_library(path, r->mapping.path,
								  &d->harmless_libraries, &a)
					 : NULL;
		if (path && !r->time)
			*hash_put(&d->examined_at_start, pair, sizeof(pair)) = d;
		if (!place || !remove_probes(file, false))
			continue;
		d->has_removed = true;
		NOTICE_FEW(notice_warning,
			   "process %u has loaded a library that can move its code, at %s, and "
			   "would die of a copied breakpoint; the probes in %s are removed "
			   "(--code-stays keeps them)",
			   r->pid, place, file->module->path);
	}
	arena_free(&a);
}

void drift_follow(struct drift *d, const struct record *r)
{
	const char *path = r->mapping.path;

	if (!d->files.n || !(r->mapping.prot & PROT_EXEC) || *path == '[')
		return;
	if (!r->mapping.inode || str_starts(path, "/memfd:") || strstr(path, "huge"))
		suspect(d, r->pid);
	if (r->mapping.inode && !d->code_stays)
		examine_library(d, r);
}

/* Files that change. */

/* On overlayfs nothing else tells that a process runs the lower file, and the probe is on the
 * upper. */
static void count_armed(void *drift, struct loaded *l)
{
	struct watched_file *w = watched_of(drift, l->file);
	const struct probed_site *site = l->file->sites.at, *end = site + l->file->sites.n;

	while (site < end &&
	       (!(site->trap->roles & TRAP_HIT) || site->probe->plan->semaphore_needs_started ||
		loaded_is_copy(l, site->trap->vaddr)))
		site++;
	if (!w->is_on_overlay || site == end)
		return;
	if (loaded_code_at(l, site) != LOADED_AS_IN_FILE) {
		w->n_armed++;
		return;
	}
	w->n_unarmed++;
	w->unarmed_pid = l->pid;
}

bool drift_confirm(struct drift *d, struct err *e)
{
	const struct target *target = d->target;
	bool has_overlay = false;

	if (d->is_confirmed)
		return true;
	d->is_confirmed = true;
	for (size_t i = 0; i < d->files.n; i++)
		has_overlay |= d->watched[i].is_on_overlay;
	if (!has_overlay || target->user || (!target->all && !target->pids.n && !target->tids.n))
		return true;
	loaded_visit(target, &d->files, count_armed, d);
	for (size_t i = 0; i < d->files.n; i++) {
		if (!d->watched[i].n_unarmed)
			continue;
		err_set(e, ERR_UNSUPPORTED,
			"process %u runs %s from before overlayfs copied it up, so the probes miss "
			"that process",
			d->watched[i].unarmed_pid, d->files.at[i].module->path);
		err_remedy(e,
			   "name the file in the image's layer with -x; /proc/%u/mountinfo lists "
			   "the layers as lowerdir",
			   d->watched[i].unarmed_pid);
		if (!d->watched[i].n_armed && !target->all && d->files.n == 1)
			return false;
		notice_warning("%s; %s", e->cause, e->remedy);
	}
	return true;
}

/* Not through the module's mapping, which faults if the file has shrunk. */
static bool sites_are_unchanged(const struct probed_file *file)
{
	uint8_t code[LOADED_SITE_BYTES];

	for (const struct probed_site *site = file->sites.at; site < file->sites.at + file->sites.n;
	     site++)
		if (pread(file->module->elf->fd, code, site->n_code,
			  (off_t)site->trap->file_offset) != (ssize_t)site->n_code ||
		    memcmp(code, site->code, site->n_code) != 0)
			return false;
	return true;
}

static bool look_at_content(const struct probed_file *file, struct watched_file *w)
{
	struct stat now;

	if (fstat(file->module->elf->fd, &now) != 0 ||
	    memcmp(&now.st_ctim, &w->seen.st_ctim, sizeof(now.st_ctim)) == 0)
		return false;

	bool has_same_links = now.st_nlink == w->seen.st_nlink;
	w->seen = now;
	if (!sites_are_unchanged(file) && remove_probes(file, false)) {
		NOTICE_FEW(
			notice_warning,
			"%s was overwritten, so its probes no longer fit its code, and are removed",
			file->module->path);
		return true;
	}
	if (w->is_on_overlay && has_same_links && !w->told_of_copy_up)
		NOTICE_FEW(notice_warning,
			   "%s was changed on overlayfs; if that copied it up, the probes miss "
			   "processes that start from now on",
			   file->module->path);
	w->told_of_copy_up = true;
	return false;
}

static void look_at_paths(struct drift *d)
{
	for (size_t i = 0; i < d->files.n; i++) {
		struct watched_file *w = &d->watched[i];

		if (!w->path || access(w->path, F_OK) != 0 || is_same_file(w->path, &w->seen))
			continue;
		NOTICE_FEW(notice_warning,
			   "%s was replaced during the run, and the probes miss processes that "
			   "start the new file; run vartap again for those",
			   d->files.at[i].module->path);
		w->path = NULL;
		w->told_of_copy_up = true;
	}
}

/* An event on every task of a CPU ends when that goes offline, and cannot be opened until it is
 * back. */
static void look_at_cpus(struct drift *d)
{
	struct arena a = { 0 };
	struct id_list online = proc_cpus("online", &a);
	size_t n_kept = 0;

	for (size_t i = 0; i < online.n && !d->told_of_cpu; i++) {
		if (has_id(&d->cpus, online.at[i]) ||
		    (d->target->cpus.n && !has_id(&d->target->cpus, online.at[i])))
			continue;
		NOTICE_FEW(notice_warning,
			   "CPU %u came online during the run, and what happens on it is "
			   "missed; run vartap again to see it",
			   online.at[i]);
		d->told_of_cpu = true;
	}
	for (size_t i = 0; i < d->cpus.n; i++)
		if (!watches_cpus(d->target) || has_id(&online, d->cpus.at[i]))
			d->cpus.at[n_kept++] = d->cpus.at[i];
	d->cpus.n = n_kept;
	arena_free(&a);
}

static bool look_at_contents(struct drift *d)
{
	bool has_removed = false;

	for (size_t i = 0; i < d->files.n; i++)
		has_removed |= look_at_content(&d->files.at[i], &d->watched[i]);
	return has_removed;
}

bool drift_look(struct drift *d)
{
	struct gate_arrival arrival;
	uint64_t now = clock_now_ns();
	bool has_removed = d->has_removed;

	d->has_removed = false;
	d->has_run = true;
	search_suspects(d, now);
	for (; d->n_to_admit; d->n_to_admit--)
		gate_admit(d->gate);
	while (d->gate && gate_next(d->gate, &arrival))
		has_removed |= make_way(d, arrival);
	if (now - d->looked_at >= LOOK_INTERVAL_NS) {
		d->looked_at = now;
		look_at_paths(d);
		look_at_cpus(d);
	}
	return look_at_contents(d) || has_removed;
}

void drift_end(struct drift *d, int status)
{
	struct gate_arrival arrival;

	d->has_run = true;
	while (d->gate && gate_next(d->gate, &arrival))
		make_way(d, arrival);
	look_at_paths(d);
	look_at_cpus(d);
	look_at_contents(d);
	if (d->files.n)
		moving_code_explain_death(status);
}

void drift_repair(struct drift *d)
{
	if (d && d->has_run)
		moving_code_repair(d->target, &d->files);
}

void drift_close(struct drift *d)
{
	if (!d)
		return;
	gate_close(d->gate);
	hash_free(&d->harmless_libraries);
	hash_free(&d->examined_at_start);
}
