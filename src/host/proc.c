#include "host/proc.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "elf/open_in_root.h"

#define MAX_STATUS_BYTES (1 << 20)
#define MAX_CPUS 8192
#define MAX_MAPS_BYTES (1 << 28)
#define KERNEL_THREAD_FLAG 0x00200000
#define LINEAGE_LIFE_NS NS_PER_SECOND
#define INITIAL_PID_NAMESPACE 0xeffffffcu

struct proc_path {
	char text[64];
};

static struct proc_path proc_path(uint32_t pid, const char *name)
{
	struct proc_path path;

	if (pid)
		snprintf(path.text, sizeof(path.text), "/proc/%u/%s", pid, name);
	else
		snprintf(path.text, sizeof(path.text), "/proc/self/%s", name);
	return path;
}

static bool read_short(uint32_t pid, const char *name, char *text, size_t room)
{
	int fd = file_open(proc_path(pid, name).text);

	if (fd < 0)
		return false;

	ssize_t got = read(fd, text, room - 1);
	close(fd);
	text[got > 0 ? got : 0] = '\0';
	return got > 0;
}

struct task_state {
	bool is_zombie;
	uint32_t parent;
	uint64_t flags, start_ticks;
};

static bool read_state(uint32_t pid, struct task_state *out)
{
	enum {
		PARENT = 4,
		FLAGS = 9,
		START = 22
	}; /* proc(5) numbers them */
	uint64_t fields[START + 1];
	char text[1024];

	/* The name before the state may hold anything, brackets too. */
	char *at = read_short(pid, "stat", text, sizeof(text)) ? strrchr(text, ')') : NULL;
	if (!at || strlen(at) < 4)
		return false;
	out->is_zombie = at[2] == 'Z' || at[2] == 'X';
	at += 3;
	for (size_t i = PARENT; i <= START; i++)
		fields[i] = strtoull(at, &at, 10);
	out->parent = (uint32_t)fields[PARENT];
	out->flags = fields[FLAGS];
	out->start_ticks = fields[START];
	return true;
}

bool proc_is_running(uint32_t tid)
{
	struct task_state state;

	return read_state(tid, &state) && !state.is_zombie;
}

static void list_numbers(const char *path, struct arena *a, struct id_list *ids)
{
	DIR *dir = opendir(path);

	if (!dir)
		return;
	for (const struct dirent *entry; (entry = readdir(dir));)
		if (entry->d_name[0] >= '0' && entry->d_name[0] <= '9')
			*ARENA_PUSH(a, ids) = (uint32_t)strtoul(entry->d_name, NULL, 10);
	closedir(dir);
}

void proc_all_unchecked(struct arena *a, struct id_list *pids)
{
	list_numbers("/proc", a, pids);
}

void proc_all(struct arena *a, struct id_list *pids)
{
	size_t kept = pids->n;
	struct task_state state;

	list_numbers("/proc", a, pids);
	for (size_t i = kept; i < pids->n; i++)
		if (read_state(pids->at[i], &state) && !(state.flags & KERNEL_THREAD_FLAG))
			pids->at[kept++] = pids->at[i];
	pids->n = kept;
}

void proc_threads(uint32_t pid, struct arena *a, struct id_list *tids)
{
	list_numbers(proc_path(pid, "task").text, a, tids);
}

/* Takes the children of `parent` out of the table, so that no pid is walked twice. */
static void take_children(struct hash *children, uint32_t parent, struct arena *a,
			  struct id_list *pids)
{
	const struct id_list *list = hash_remove_u64(children, parent);

	for (size_t i = 0; list && i < list->n; i++)
		*ARENA_PUSH(a, pids) = list->at[i];
}

struct lineage {
	uint64_t inode; /* of its folder in /proc, which a new process with its pid does not get */
	uint32_t parent;
	bool was_known;
};

/* Each stage of a start asks for the target's descendants, and reading every process's parent is
 * most of that work. So the answers are kept for a moment. */
static struct lineages {
	struct arena arena;
	struct hash by_pid;
	uint64_t read_at; /* the oldest of them */
} known_lineages;

/* A process keeps its parent for as long as that lives. */
static bool find_parent(const struct lineages *fresh, uint32_t pid, struct lineage *out)
{
	const struct lineage *old = hash_get_u64(&known_lineages.by_pid, pid);
	const struct lineage *parent = old ? hash_get_u64(&fresh->by_pid, old->parent) : NULL;
	struct task_state state;

	out->was_known = old && old->inode == out->inode;
	if (out->was_known && parent && parent->was_known)
		state.parent = old->parent;
	else if (!read_state(pid, &state))
		return false;
	out->parent = state.parent;
	return true;
}

static void forget_lineages(void)
{
	hash_free(&known_lineages.by_pid);
	arena_free(&known_lineages.arena);
	known_lineages = (struct lineages){ .read_at = clock_now_ns() };
}

/* Fills `children` with a list of pids for each parent. */
static void list_children(struct hash *children, struct arena *a)
{
	if (clock_now_ns() > known_lineages.read_at + LINEAGE_LIFE_NS)
		forget_lineages();

	struct lineages fresh = { .read_at = known_lineages.read_at };
	DIR *dir = opendir("/proc");
	for (const struct dirent *entry; dir && (entry = readdir(dir));) {
		uint32_t pid = (uint32_t)strtoul(entry->d_name, NULL, 10);
		struct lineage found = { .inode = entry->d_ino };

		if (!pid || !find_parent(&fresh, pid, &found))
			continue;
		*hash_put_u64(&fresh.by_pid, pid) = arena_copy(&fresh.arena, &found, sizeof(found));

		void **slot = hash_put_u64(children, found.parent);
		struct id_list *list = *slot ? *slot : ARENA_NEW(a, struct id_list);
		*slot = list;
		*ARENA_PUSH(a, list) = pid;
	}
	if (dir)
		closedir(dir);
	forget_lineages();
	known_lineages = fresh;
}

void proc_descendants_of_all(struct id_list roots, struct arena *a, struct id_list *pids)
{
	struct arena scratch = { 0 };
	struct hash children = { 0 };
	size_t next = pids->n;

	if (roots.n)
		list_children(&children, &scratch);
	for (size_t i = 0; i < roots.n; i++)
		take_children(&children, roots.at[i], a, pids);
	while (next < pids->n)
		take_children(&children, pids->at[next++], a, pids);
	hash_free(&children);
	arena_free(&scratch);
}

void proc_own_descendants(struct arena *a, struct id_list *pids)
{
	uint32_t self = (uint32_t)getpid();
	siginfo_t ignored;
	bool has_child = waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;

	if (has_child)
		proc_descendants_of_all((struct id_list){ .at = &self, .n = 1 }, a, pids);
}

bool proc_status(uint32_t pid, const char *key, int base, uint64_t *value)
{
	struct arena a = { 0 };
	char *text = file_read(&a, proc_path(pid, "status").text, MAX_STATUS_BYTES, NULL);
	char *at = text ? strstr(text, arena_printf(&a, "\n%s", key)) : NULL;
	bool found = false;

	for (at = at ? at + 1 + strlen(key) : NULL; at && *at == '\t'; found = true)
		*value = strtoull(at + 1, &at, base);
	arena_free(&a);
	return found;
}

bool proc_owner(uint32_t pid, uint32_t *uid)
{
	struct stat st;

	if (stat(proc_path(pid, "").text, &st) != 0)
		return false;
	*uid = st.st_uid;
	return true;
}

static bool is_gone(uint32_t pid)
{
	return !pid || pid > INT32_MAX || (kill((pid_t)pid, 0) != 0 && errno == ESRCH);
}

bool proc_of_thread(uint32_t tid, uint32_t *pid, struct err *e)
{
	uint64_t group;

	if (tid && proc_status(tid, "Tgid:", 10, &group)) {
		*pid = (uint32_t)group;
		return true;
	}
	if (is_gone(tid)) {
		err_set(e, ERR_NOT_FOUND, "there is no process or thread %u", tid);
		return err_remedy(e, "find its id with 'ps' or 'pgrep', in the same pid namespace");
	}
	err_set(e, ERR_PERMISSION, "process %u is hidden in /proc", tid);
	return err_remedy(e, "run vartap as root, with /proc mounted");
}

void proc_of_threads(struct id_list tids, struct arena *a, struct id_list *pids)
{
	struct hash listed = { 0 };
	struct err gone;
	uint32_t pid;

	for (size_t i = 0; i < pids->n; i++)
		*hash_put_u64(&listed, pids->at[i]) = pids;
	for (size_t i = 0; i < tids.n; i++) {
		if (!proc_of_thread(tids.at[i], &pid, &gone) || hash_get_u64(&listed, pid))
			continue;
		*hash_put_u64(&listed, pid) = pids;
		*ARENA_PUSH(a, pids) = pid;
	}
	hash_free(&listed);
}

bool proc_comm(uint32_t tid, char comm[16])
{
	char text[80];

	if (!read_short(tid, "comm", text, sizeof(text)))
		return false;

	size_t length = strlen(text);
	memset(comm, 0, 16);
	memcpy(comm, text, length ? MIN(length - 1, 15) : 0);
	return true;
}

/* /proc/PID shows no memory and no root once the main thread has exited; /proc/TID still does. */
static uint32_t live_thread(uint32_t pid)
{
	struct arena a = { 0 };
	struct id_list tids = { 0 };
	struct task_state state;
	uint32_t live = pid;

	if (read_state(pid, &state) && state.is_zombie)
		proc_threads(pid, &a, &tids);
	for (size_t i = 0; i < tids.n && live == pid; i++)
		if (read_state(tids.at[i], &state) && !state.is_zombie)
			live = tids.at[i];
	arena_free(&a);
	return live;
}

/* Skips spaces first. strtoull() would take a third of the time of reading a process's mappings. */
static uint64_t take_number(char **at, unsigned base)
{
	uint64_t number = 0;
	char *next = *at;

	while (*next == ' ')
		next++;
	for (; (*next >= '0' && *next <= '9') || (*next >= 'a' && *next <= 'f'); next++)
		number = number * base + (unsigned)(*next <= '9' ? *next - '0' : *next - 'a' + 10);
	*at = next;
	return number;
}

/* START-END PERMS OFFSET MAJOR:MINOR INODE PATH */
static bool parse_mapping(char *line, struct mapping *m)
{
	static const char deleted[] = " (deleted)";
	char *at = line;

	*m = (struct mapping){ .start = take_number(&at, 16) };
	if (*at++ != '-')
		return false;
	m->length = take_number(&at, 16) - m->start;
	if (strnlen(at, 6) < 6)
		return false;
	m->prot = (at[1] == 'r' ? PROT_READ : 0) | (at[2] == 'w' ? PROT_WRITE : 0) |
		  (at[3] == 'x' ? PROT_EXEC : 0);
	m->flags = at[4] == 's' ? MAP_SHARED : MAP_PRIVATE;
	at += 5;
	m->offset = take_number(&at, 16);
	m->major = (uint32_t)take_number(&at, 16);
	if (*at++ != ':')
		return false;
	m->minor = (uint32_t)take_number(&at, 16);
	m->inode = take_number(&at, 10);
	at += strspn(at, " ");
	if (str_ends(at, deleted))
		at[strlen(at) - strlen(deleted)] = '\0';
	m->path = at;
	return true;
}

bool proc_mappings(uint32_t pid, struct arena *a, struct mapping_list *out, struct err *e)
{
	char *text = file_read(a, proc_path(pid, "maps").text, MAX_MAPS_BYTES, NULL);
	struct mapping m;
	char *rest;

	if (!text || !*text)
		text = file_read(a, proc_path(live_thread(pid), "maps").text, MAX_MAPS_BYTES, NULL);
	if (!text) {
		int code = errno;

		if (!proc_of_thread(pid, &pid, e))
			return false;
		err_errno(e, code, "cannot read the mappings of process %u", pid);
		if (e->kind == ERR_PERMISSION)
			err_format_remedy(e, "run vartap as root, or as the process's own user");
		return false;
	}
	for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
		if (parse_mapping(line, &m))
			*ARENA_PUSH(a, out) = m;
	return true;
}

static bool same_file(const char *one, const char *other)
{
	struct stat x, y;

	return stat(one, &x) == 0 && stat(other, &y) == 0 && x.st_dev == y.st_dev &&
	       x.st_ino == y.st_ino;
}

/* The device is not compared: on btrfs and overlayfs, a mapping's is not the one that stat gives.
 */
static bool has_inode(const char *path, const struct mapping *m)
{
	struct stat st;

	return stat(path, &st) == 0 && S_ISREG(st.st_mode) && mapping_has_inode(m, st.st_ino);
}

static const char *map_files_link(uint32_t tid, const struct mapping *m, struct arena *a)
{
	const char *link = arena_printf(a, "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, tid, m->start,
					m->start + m->length);
	struct stat st;

	return stat(link, &st) == 0 && S_ISREG(st.st_mode) ? link : NULL;
}

/* A mapping from a ring may have been split since; any piece of the same file will do. */
static const char *link_to_any_piece(uint32_t tid, const struct mapping *m, struct arena *a)
{
	struct arena scratch = { 0 };
	struct mapping_list now = { 0 };
	const char *link = NULL;
	struct err ignored;

	proc_mappings(tid, &scratch, &now, &ignored);
	for (size_t i = 0; i < now.n && !link; i++)
		if (now.at[i].inode == m->inode && now.at[i].major == m->major &&
		    now.at[i].minor == m->minor)
			link = map_files_link(tid, &now.at[i], a);
	arena_free(&scratch);
	return link;
}

const char *proc_mapped_file(uint32_t pid, const struct mapping *m, struct arena *a)
{
	if (!m->inode || !m->path || m->path[0] != '/')
		return NULL;

	uint32_t tid = live_thread(pid);
	const char *link = map_files_link(tid, m, a);
	if (!link || !has_inode(link, m))
		link = link_to_any_piece(tid, m, a);
	/* The plain name is better, since it outlives the process. */
	if (link)
		return same_file(link, m->path) ? arena_strdup(a, m->path) : link;

	const char *root = proc_root(pid, a);
	const char *named = arena_printf(a, "%s%s", root ? root : "", m->path);
	if (has_inode(named, m))
		return named;
	link = arena_strdup(a, proc_path(tid, "exe").text);
	return has_inode(link, m) ? link : NULL;
}

static uint64_t namespace_of(uint32_t pid, const char *name)
{
	struct stat st;

	return stat(proc_path(pid, name).text, &st) == 0 ? st.st_ino : 0;
}

const char *proc_root(uint32_t pid, struct arena *a)
{
	uint32_t tid = live_thread(pid);
	uint64_t mounts = namespace_of(tid, "ns/mnt");
	struct proc_path root = proc_path(tid, "root");

	if (!mounts || (mounts == namespace_of(0, "ns/mnt") && same_file(root.text, "/")))
		return NULL;
	return arena_strdup(a, root.text);
}

bool proc_check_root(uint32_t pid, struct err *e)
{
	uint32_t group;

	if (!proc_of_thread(pid, &group, e))
		return false;
	if (namespace_of(live_thread(pid), "ns/mnt"))
		return true;
	err_errno(e, errno, "cannot see the mount namespace of process %u", pid);
	return err_remedy(e, "run vartap as root, or as the process's own user");
}

bool proc_hold_root(uint32_t pid, struct arena *a, struct held_root *out)
{
	const char *root = proc_root(pid, a);
	int folder = root ? open(root, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
	char outside[PATH_MAX];

	if (folder < 0)
		return false;

	ssize_t length = readlink(root, outside, sizeof(outside));
	*out = (struct held_root){
		.pid = pid,
		.folder = folder,
		.mounts = open(proc_path(live_thread(pid), "ns/mnt").text, O_RDONLY | O_CLOEXEC),
		.path = arena_printf(a, "/proc/self/fd/%d", folder),
		.outside = length > 1 ? arena_strndup(a, outside, (size_t)length) : "",
	};
	return true;
}

void proc_release_root(const struct held_root *root)
{
	close(root->folder);
	if (root->mounts >= 0)
		close(root->mounts);
}

int proc_open_in_root(const struct held_root *root, const struct mapping *m)
{
	size_t n = strlen(root->outside);
	bool is_prefixed = str_starts(m->path, root->outside) && m->path[n] == '/';
	int fd = rooted_open(root->path, is_prefixed ? m->path + n : m->path);
	struct stat st;

	if (fd < 0 || (fstat(fd, &st) == 0 && mapping_has_inode(m, st.st_ino)))
		return fd;
	close(fd);
	return -1;
}

int64_t proc_clock_shift_ns(const char *clock)
{
	char text[256], *at = NULL;

	if (read_short(0, "timens_offsets", text, sizeof(text)))
		at = strstr(text, clock);
	if (!at)
		return 0;

	int64_t seconds = strtoll(at + strlen(clock), &at, 10);
	return seconds * (int64_t)NS_PER_SECOND + strtoll(at, NULL, 10);
}

/* /proc shifts start times by the reader's time namespace; this undoes that. */
static uint64_t true_start(const struct task_state *state)
{
	int64_t tick_ns = (int64_t)NS_PER_SECOND / sysconf(_SC_CLK_TCK);

	return state->start_ticks - (uint64_t)(proc_clock_shift_ns("boottime") / tick_ns);
}

struct process_identity proc_self(void)
{
	struct task_state state;

	return (struct process_identity){
		.pid_namespace = namespace_of(0, "ns/pid"),
		.start_ticks = read_state(0, &state) ? true_start(&state) : 0,
		.pid = (uint32_t)getpid(),
	};
}

static bool is_alive_as(const struct task_state *state, const struct process_identity *who)
{
	/* Undoing a time namespace's shift may round by a tick. */
	return !state->is_zombie && true_start(state) - who->start_ticks + 1 <= 2;
}

/* After `unshare --pid`, /proc may still be that of the outer namespace. */
static bool proc_is_ours(void)
{
	char text[32] = "";

	return readlink("/proc/self", text, sizeof(text) - 1) > 0 &&
	       strtol(text, NULL, 10) == getpid();
}

/* If one process of a namespace is in our /proc, all are. If none is, it may just lie outside
 * ours, unless ours is the outermost. */
static bool is_dead_elsewhere(const struct process_identity *who, uint64_t own_namespace)
{
	bool in_sight = own_namespace == INITIAL_PID_NAMESPACE, possible = false;
	struct arena a = { 0 };
	struct id_list all = { 0 };
	struct task_state state;

	list_numbers("/proc", &a, &all);
	for (size_t i = 0; i < all.n && !possible; i++) {
		uint64_t space = namespace_of(all.at[i], "ns/pid"), inner_pid = who->pid;

		in_sight |= space == who->pid_namespace;
		if ((space && space != who->pid_namespace) || !read_state(all.at[i], &state))
			continue;
		proc_status(all.at[i], "NSpid:", 10, &inner_pid);
		possible = inner_pid == who->pid && is_alive_as(&state, who);
	}
	arena_free(&a);
	return in_sight && !possible;
}

bool proc_is_dead(const struct process_identity *who)
{
	uint64_t own_namespace = namespace_of(0, "ns/pid");
	struct task_state state;

	if (!own_namespace || !who->pid_namespace)
		return false;
	/* With hidepid, only root sees every process. */
	if (who->pid_namespace != own_namespace)
		return geteuid() == 0 && proc_is_ours() && is_dead_elsewhere(who, own_namespace);
	if (is_gone(who->pid))
		return true;
	return proc_is_ours() && read_state(who->pid, &state) && !is_alive_as(&state, who);
}

bool proc_sees_every_process(void)
{
	return geteuid() == 0 && namespace_of(0, "ns/pid") == INITIAL_PID_NAMESPACE;
}

/* The program itself is the first object that is offered. */
static int turn_into_offset(struct dl_phdr_info *program, size_t size, void *address)
{
	uint64_t vaddr = *(uint64_t *)address - program->dlpi_addr;

	(void)size;
	for (size_t i = 0; i < program->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &program->dlpi_phdr[i];

		if (segment->p_type == PT_LOAD && vaddr - segment->p_vaddr < segment->p_filesz)
			*(uint64_t *)address = vaddr - segment->p_vaddr + segment->p_offset;
	}
	return 1;
}

uint64_t proc_own_file_offset(uintptr_t function)
{
	uint64_t place = function;

	dl_iterate_phdr(turn_into_offset, &place);
	return place;
}

uint64_t proc_waited_ns(uint32_t tid)
{
	char text[96];
	const char *second =
		read_short(tid, "schedstat", text, sizeof(text)) ? strchr(text, ' ') : NULL;

	return second ? strtoull(second, NULL, 10) : 0;
}

uint64_t proc_forks(void)
{
	static const char key[] = "\nprocesses ";
	struct arena a = { 0 };
	const char *text = file_read(&a, "/proc/stat", MAX_STATUS_BYTES, NULL);
	const char *line = text ? strstr(text, key) : NULL;
	uint64_t n = line ? strtoull(line + strlen(key), NULL, 10) : 0;

	arena_free(&a);
	return n;
}

struct id_list proc_cpus(const char *state, struct arena *a)
{
	char *at = file_read(a, arena_printf(a, "/sys/devices/system/cpu/%s", state),
			     MAX_STATUS_BYTES, NULL);
	struct id_list cpus = { 0 };

	if (!at || !*at)
		at = arena_printf(a, "0-%ld", sysconf(_SC_NPROCESSORS_CONF) - 1);
	for (; *at >= '0' && *at <= '9'; at += *at == ',') {
		unsigned long cpu = strtoul(at, &at, 10),
			      last = *at == '-' ? strtoul(at + 1, &at, 10) : cpu;

		for (; cpu <= last && cpu < MAX_CPUS; cpu++)
			*ARENA_PUSH(a, &cpus) = (uint32_t)cpu;
	}
	return cpus;
}

bool proc_find_mapping(proc_mapping_test *test, void *context)
{
	struct arena a = { 0 };
	struct id_list pids = { 0 };
	bool is_found = false;

	proc_all(&a, &pids);
	for (size_t i = 0; i < pids.n && !is_found; i++) {
		struct arena scratch = { 0 };
		struct mapping_list mappings = { 0 };
		struct err ignored;

		proc_mappings(pids.at[i], &scratch, &mappings, &ignored);
		for (size_t j = 0; j < mappings.n && !is_found; j++)
			is_found = test(context, pids.at[i], &mappings.at[j]);
		arena_free(&scratch);
	}
	arena_free(&a);
	return is_found;
}

bool proc_is_device_mapping(uint32_t pid, const struct mapping *m)
{
	char path[PATH_MAX + 32];
	struct stat st;

	if (!(m->prot & (PROT_READ | PROT_WRITE)))
		return false;
	if (str_starts(m->path, "/sys/devices/") || str_starts(m->path, "/proc/bus/pci/") ||
	    strstr(m->path, "[vfio-device]"))
		return true;
	if (!str_starts(m->path, "/dev/") || str_starts(m->path, "/dev/zero"))
		return false;
	snprintf(path, sizeof(path), "/proc/%u/root%s", pid, m->path);
	return stat(path, &st) == 0 && S_ISCHR(st.st_mode);
}

/* `pattern` is for fnmatch(). */
static bool has_descriptor(uint32_t pid, const char *pattern)
{
	DIR *dir = opendir(proc_path(pid, "fd").text);
	bool is_found = false;

	for (const struct dirent *entry; dir && !is_found && (entry = readdir(dir));) {
		char link[64] = "";

		is_found = readlinkat(dirfd(dir), entry->d_name, link, sizeof(link) - 1) > 0 &&
			   fnmatch(pattern, link, 0) == 0;
	}
	if (dir)
		closedir(dir);
	return is_found;
}

bool proc_has_userfaultfd(uint32_t pid)
{
	return has_descriptor(pid, "anon_inode:?userfaultfd?");
}

bool proc_has_memory_open(uint32_t pid, uint32_t other)
{
	return has_descriptor(pid, proc_path(other, "*mem").text);
}

bool proc_is_younger(uint32_t pid, uint32_t other)
{
	struct task_state one, two;

	return read_state(pid, &one) && read_state(other, &two) &&
	       one.start_ticks > two.start_ticks;
}

static bool starts_task(long system_call)
{
#ifdef SYS_fork
	if (system_call == SYS_fork || system_call == SYS_vfork)
		return true;
#endif
	return system_call == SYS_clone || system_call == SYS_clone3;
}

bool proc_waits_in_fork(uint32_t pid)
{
	const size_t most_threads = 16;
	struct arena a = { 0 };
	struct id_list tids = { 0 };
	bool waits = false;
	char text[16];

	proc_threads(pid, &a, &tids);
	for (size_t i = 0; i < MIN(tids.n, most_threads) && !waits; i++)
		waits = read_short(tids.at[i], "syscall", text, sizeof(text)) &&
			starts_task(strtol(text, NULL, 10));
	arena_free(&a);
	return waits;
}
