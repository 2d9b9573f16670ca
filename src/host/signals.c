#include "host/signals.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"

/* timeout(1) and sudo deliver one request twice, to the process and to its group. */
#define SAME_REQUEST_NS (250 * NS_PER_MS)
#define STALLED_SECONDS 2

static volatile sig_atomic_t requested, progressed;
static volatile sig_atomic_t *volatile shared_request;

static bool output_is_blocked(void)
{
	struct pollfd fds[] = { { STDOUT_FILENO, POLLOUT }, { STDERR_FILENO, POLLOUT } };

	return poll(fds, COUNT(fds), 0) >= 0 && (!fds[0].revents || !fds[1].revents);
}

static void on_request(int number)
{
	static uint64_t first_ns;
	int code = errno;

	if (!requested) {
		requested = number;
		if (shared_request)
			*shared_request = number;
		progressed = false;
		first_ns = clock_now_ns();
		alarm(1);
	} else if (clock_now_ns() - first_ns > SAME_REQUEST_NS) {
		_exit(128 + number);
	}
	errno = code;
}

static void on_alarm(int number)
{
	static int stalled;
	int code = errno;

	if (!requested) {
		on_request(number);
		return;
	}
	stalled = !progressed && output_is_blocked() ? stalled + 1 : 0;
	if (stalled == STALLED_SECONDS)
		_exit(128 + requested);
	progressed = false;
	alarm(1);
	errno = code;
}

static const struct {
	int number;
	void (*handler)(int);
} handled[] = {
	{ SIGINT, on_request }, { SIGTERM, on_request }, { SIGHUP, on_request },
	{ SIGALRM, on_alarm },  { SIGCHLD, SIG_DFL }, /* if it were ignored, a command's status
							 would be thrown away */
};

static struct {
	bool saved;
	struct sigaction actions[COUNT(handled)];
	sigset_t mask;
} original;

void signals_catch(void)
{
	struct sigaction action = { .sa_flags = SA_RESTART };

	if (original.saved)
		return;
	original.saved = true;
	sigemptyset(&action.sa_mask);
	for (size_t i = 0; i < COUNT(handled); i++)
		sigaddset(&action.sa_mask, handled[i].number);
	for (size_t i = 0; i < COUNT(handled); i++) {
		sigaction(handled[i].number, NULL, &original.actions[i]);
		action.sa_handler = handled[i].handler;
		bool under_nohup =
			handled[i].number == SIGHUP && original.actions[i].sa_handler == SIG_IGN;
		if (!under_nohup)
			sigaction(handled[i].number, &action, NULL);
	}
	sigprocmask(SIG_UNBLOCK, &action.sa_mask, &original.mask);
}

int signals_received(void)
{
	return requested;
}

void signals_share(volatile sig_atomic_t *copy)
{
	shared_request = copy;
}

void signals_note_progress(void)
{
	progressed = true;
}

static struct {
	bool is_caught;
	volatile sig_atomic_t has_come;
	struct sigaction original;
} nudge;

static void on_nudge(int number)
{
	(void)number;
	nudge.has_come = true;
}

void signals_catch_nudges(void)
{
	struct sigaction action = { .sa_handler = on_nudge, .sa_flags = SA_RESTART };

	if (!nudge.is_caught)
		nudge.is_caught = sigaction(SIGUSR2, &action, &nudge.original) == 0;
}

bool signals_take_nudge(void)
{
	if (!nudge.has_come)
		return false;
	nudge.has_come = false;
	return true;
}

void signals_restore(void)
{
	if (nudge.is_caught)
		sigaction(SIGUSR2, &nudge.original, NULL);
	if (!original.saved)
		return;
	for (size_t i = 0; i < COUNT(handled); i++)
		sigaction(handled[i].number, &original.actions[i], NULL);
	sigprocmask(SIG_SETMASK, &original.mask, NULL);
}
