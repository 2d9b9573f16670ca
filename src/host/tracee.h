/* tracee.h - a thread in a ptrace stop: its registers, and the system call that it was in. */
#pragma once

#include "fetch/program.h"

/* False with errno set. */
bool tracee_request(long request, uint32_t tid, uintptr_t address, uintptr_t data);

struct tracee_registers {
	uint32_t tid;
	uint64_t general[ARCH_MAX_REGS]; /* by DWARF number */
	uint64_t thread_pointer;         /* on x86-64 */
	bool has_vectors;
	_Alignas(16) uint8_t vectors[528]; /* as the kernel gives them, on first use */
};

/* False if the thread is gone, or runs 32-bit code. */
bool tracee_read(uint32_t tid, struct tracee_registers *out);

/* For an OP_REGISTER. */
enum value_status tracee_register(struct tracee_registers *r, const struct op *op, uint64_t *word);
uint64_t tracee_thread_pointer(const struct tracee_registers *r);

struct tracee_call {
	bool is_entry;
	uint64_t number, arguments[6]; /* at an entry */
	int64_t result;                /* at an exit */
	uint64_t pc;                   /* at a system-call stop */
};

/* At a system-call stop. */
bool tracee_call(uint32_t tid, struct tracee_call *out);

/* At a signal's stop: the call that the thread is returning from, with its result. On arm64 this
 * lacks the first argument, and a return from a signal handler to the same place looks alike. */
bool tracee_last_call(uint32_t tid, struct tracee_call *out);

/* At such a stop, has the thread make that call again. Either that is done or nothing is, whenever
 * the caller dies. */
bool tracee_repeat_call(uint32_t tid);
/* Takes that back, at a later stop before the call has begun. */
void tracee_cancel_repeat(uint32_t tid);

/* At the system-call stop of an exit. */
void tracee_set_result(uint32_t tid, int64_t result);

bool tracee_peek(uint32_t tid, uint64_t address, uint64_t *word);

/* As file_read(), in the thread's folder of /proc. */
char *tracee_proc_file(uint32_t tid, const char *name, struct arena *a, size_t *size);

/* Of any thread, without disturbing it. False if it is running. Outside a call, the number is -1.
 */
bool tracee_sleeping_call(uint32_t tid, struct tracee_call *out);

struct tracee_status {
	char state; /* as ps shows it; 0 if the thread is gone */
	uint32_t parent;
	uint64_t n_sleeps;
	uint64_t blocked, ignored, caught; /* sets of signals */
	uint64_t queue_room;               /* for the user's real-time signals */
};

struct tracee_status tracee_status(uint32_t tid);

static inline bool tracee_set_has(uint64_t set, int signal)
{
	return signal > 0 && set >> (signal - 1) & 1;
}
