#include "host/harmless_signal.h"

#include <signal.h>
#include <stdlib.h>

#include "base/file.h"

/* When the user's queue of real-time signals is full, the kernel sends SIGIO, which is fatal. */
#define LEAST_QUEUE_ROOM 2048

static const char *field(const char *status, const char *key)
{
	const char *at = strstr(status, key);

	return at ? at + strlen(key) : "0";
}

static bool has(uint64_t set, int signal)
{
	return set >> (signal - 1) & 1;
}

static int choose(const char *status, bool is_go, bool is_passing)
{
	uint64_t blocked = strtoull(field(status, "\nSigBlk:"), NULL, 16);
	uint64_t caught = strtoull(field(status, "\nSigCgt:"), NULL, 16);
	char *limit;
	uint64_t queued = strtoull(field(status, "\nSigQ:"), &limit, 10);
	bool has_room = *limit && strtoull(limit + 1, NULL, 10) >= queued + LEAST_QUEUE_ROOM;

	/* The C library keeps this one for itself, lets nobody block it, and checks who sent it.
	 * It has a handler from the first new thread on. */
	if (has(caught, HARMLESS_SIGNAL_OF_LIBC) && has_room &&
	    (is_passing || !has(blocked, HARMLESS_SIGNAL_OF_LIBC)))
		return HARMLESS_SIGNAL_OF_LIBC;
	/* Go preempts goroutines with SIGURG, and expects stray ones. */
	if (is_go ? is_passing || !has(blocked, SIGURG) : !has(blocked | caught, SIGURG))
		return SIGURG;
	return has(blocked | caught, SIGWINCH) ? 0 : SIGWINCH;
}

int harmless_signal_for(uint32_t tid, bool is_go, bool is_passing)
{
	struct arena a = { 0 };
	const char *status =
		file_read(&a, arena_printf(&a, "/proc/%u/task/%u/status", tid, tid), 1 << 20, NULL);
	int signal = status ? choose(status, is_go, is_passing) : 0;

	arena_free(&a);
	return signal;
}

bool harmless_signal_is_candidate(int signal)
{
	return signal == HARMLESS_SIGNAL_OF_LIBC || signal == SIGURG || signal == SIGWINCH;
}
