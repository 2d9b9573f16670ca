/* harmless_signal.h - picks the signal that stops a traced thread. The tracer takes it back, but if
 * the tracer dies first the thread gets it, and so it must mean nothing to the program. */
#pragma once

#include "base/util.h"

#define HARMLESS_SIGNAL_OF_LIBC 33

/* 0 if there is none now. A runtime blocks even its own signal for a moment, as when it starts a
 * thread; `is_passing` takes any such block to be one of those. */
int harmless_signal_for(uint32_t tid, bool is_go, bool is_passing);

bool harmless_signal_is_candidate(int signal);

/* A signal that is sent just after a thread has blocked it stays pending. If the program has a way
 * to see that, this gives the address of its C library's function for blocking signals; else 0. */
uint64_t harmless_signal_mask_setter(uint32_t pid);
