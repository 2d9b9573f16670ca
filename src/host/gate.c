#include "host/gate.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/fanotify.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "host/features.h"

#define PATIENCE_NS (1000 * NS_PER_MS)
#define DISARMING_MS 500 /* what the supervisor needs at most, with room to spare */
#define POLL_MS 100
#define MAX_WAITING 256

struct gate {
	int socket;
	pid_t pid;
};

struct gatekeeper {
	const struct gate_file *files;
	size_t n_files;
	gate_judge *must_wait;
	void *context;
	int events, socket;
	pid_t parent;
	int waiting[MAX_WAITING]; /* the events' descriptors, oldest first */
	size_t n_waiting;
	uint64_t waiting_since;
};

static void allow(const struct gatekeeper *k, int fd)
{
	struct fanotify_response response = { .fd = fd, .response = FAN_ALLOW };

	if (write(k->events, &response, sizeof(response)) < 0)
		_exit(1);
	close(fd);
}

static size_t file_of(const struct gatekeeper *k, int fd)
{
	struct stat opened, own;
	size_t i = 0;

	fstat(fd, &opened);
	while (i + 1 < k->n_files && !(fstat(k->files[i].fd, &own) == 0 &&
				       own.st_ino == opened.st_ino && own.st_dev == opened.st_dev))
		i++;
	return i;
}

static void take_event(struct gatekeeper *k)
{
	struct fanotify_event_metadata event;

	if (read(k->events, &event, sizeof(event)) != sizeof(event) || event.fd < 0)
		return;

	struct gate_arrival arrival = { .file = file_of(k, event.fd), .tid = (uint32_t)event.pid };
	if (!k->must_wait(k->context, arrival.file, arrival.tid)) {
		allow(k, event.fd);
		return;
	}
	if (!k->n_waiting)
		k->waiting_since = clock_now_ns();
	k->waiting[k->n_waiting++] = event.fd;
	send(k->socket, &arrival, sizeof(arrival), MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* False once vartap has closed its end, or died. */
static bool take_admission(struct gatekeeper *k)
{
	char admission;

	if (read(k->socket, &admission, 1) != 1)
		return false;
	allow(k, k->waiting[0]);
	memmove(k->waiting, k->waiting + 1, --k->n_waiting * sizeof(*k->waiting));
	k->waiting_since = clock_now_ns();
	return true;
}

/* Holding a pipe of the user's, or an event of the run, would keep it open. */
static void close_others(const struct gatekeeper *k)
{
	DIR *fds = opendir("/proc/self/fd");

	for (const struct dirent *entry; fds && (entry = readdir(fds));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);
		bool is_needed = fd == k->events || fd == k->socket || fd == dirfd(fds);

		for (size_t j = 0; j < k->n_files; j++)
			is_needed |= fd == k->files[j].fd;
		if (!is_needed)
			close(fd);
	}
	if (fds)
		closedir(fds);
}

static _Noreturn void keep_gate(struct gatekeeper *k)
{
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	setsid();
	close_others(k);
	for (;;) {
		struct pollfd watched[] = {
			{ .fd = k->n_waiting < MAX_WAITING ? k->events : -1, .events = POLLIN },
			{ .fd = k->socket, .events = POLLIN },
		};

		poll(watched, COUNT(watched), k->n_waiting ? POLL_MS : -1);
		if (watched[0].revents)
			take_event(k);
		if (watched[1].revents && !take_admission(k))
			break;
		if (k->n_waiting && clock_now_ns() - k->waiting_since > PATIENCE_NS) {
			if (getppid() == k->parent)
				kill(k->parent, SIGTERM);
			break;
		}
	}
	poll(NULL, 0, DISARMING_MS);
	_exit(0);
}

static bool mark(int events, const struct gate_file *file)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", file->fd);
	return fanotify_mark(events, FAN_MARK_ADD,
			     file->is_program ? FAN_OPEN_EXEC_PERM : FAN_OPEN_PERM, AT_FDCWD,
			     path) == 0;
}

struct gate *gate_open(const struct gate_file *files, size_t n, gate_judge *must_wait,
		       void *context)
{
	/* Before Linux 5.7, reading /proc of a thread that waits in exec would wait for that exec.
	 */
	if (features_linux_is_before(5, 7) || features_is_disabled("fanotify"))
		return NULL;

	struct gatekeeper k = {
		.files = files,
		.n_files = n,
		.must_wait = must_wait,
		.context = context,
		.parent = getpid(),
		.events = fanotify_init(
			FAN_CLASS_CONTENT | FAN_REPORT_TID | FAN_CLOEXEC | FAN_NONBLOCK, O_RDONLY),
	};
	struct gate gate = { .pid = -1 };
	int ends[2];
	bool ok = k.events >= 0;

	for (size_t i = 0; ok && i < n; i++)
		ok = mark(k.events, &files[i]);
	if (ok && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0) {
		k.socket = ends[1];
		gate = (struct gate){ .socket = ends[0], .pid = fork() };
		if (!gate.pid)
			keep_gate(&k);
		close(ends[1]);
		if (gate.pid < 0)
			close(ends[0]);
	}
	if (k.events >= 0)
		close(k.events);
	return gate.pid < 0 ? NULL : memcpy(heap_alloc(sizeof(gate)), &gate, sizeof(gate));
}

void gate_close(struct gate *g)
{
	if (!g)
		return;
	kill(g->pid, SIGKILL);
	waitpid(g->pid, NULL, 0);
	close(g->socket);
	free(g);
}

bool gate_next(struct gate *g, struct gate_arrival *out)
{
	return recv(g->socket, out, sizeof(*out), MSG_DONTWAIT) == sizeof(*out);
}

void gate_admit(struct gate *g)
{
	send(g->socket, "", 1, MSG_NOSIGNAL);
}
