#include "host/harmless_signal.h"

#include <signal.h>

#include "host/tracee.h"

/* When the user's queue of real-time signals is full, the kernel sends SIGIO, which is fatal. */
#define LEAST_QUEUE_ROOM 2048

int harmless_signal_for(uint32_t tid, bool is_go, bool is_passing)
{
	struct tracee_status s = tracee_status(tid);

	if (!s.state)
		return 0;
	/* The C library keeps this one for itself, lets nobody block it, and checks who sent it.
	 * It has a handler from the first new thread on. */
	if (tracee_set_has(s.caught, HARMLESS_SIGNAL_OF_LIBC) && s.queue_room >= LEAST_QUEUE_ROOM &&
	    (is_passing || !tracee_set_has(s.blocked, HARMLESS_SIGNAL_OF_LIBC)))
		return HARMLESS_SIGNAL_OF_LIBC;
	/* Go preempts goroutines with SIGURG, and expects stray ones. */
	if (is_go ? is_passing || !tracee_set_has(s.blocked, SIGURG)
		  : !tracee_set_has(s.blocked | s.caught, SIGURG))
		return SIGURG;
	return tracee_set_has(s.blocked | s.caught, SIGWINCH) ? 0 : SIGWINCH;
}

bool harmless_signal_is_candidate(int signal)
{
	return signal == HARMLESS_SIGNAL_OF_LIBC || signal == SIGURG || signal == SIGWINCH;
}
