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
};

/* At a system-call stop. */
bool tracee_call(uint32_t tid, struct tracee_call *out);

/* A traced thread is woken even by a signal that it ignores, and some waits then fail with EINTR.
 * This has the kernel resume such a wait, unless a handler runs after all. `waited_ns` is how long
 * the same wait has been resumed already. True if there was one; x86-64 only. */
bool tracee_resume_wait(uint32_t tid, uint64_t waited_ns);
