#include "host/tracee.h"

#include <elf.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <unistd.h>

#include "base/file.h"

#define REQUEST_SYSCALL_INFO 0x420e
#define SYSCALL_ENTRY 1
#define SYSCALL_SECCOMP 3
#define VECTOR_BYTES 16

bool tracee_request(long request, uint32_t tid, uintptr_t address, uintptr_t data)
{
	return syscall(SYS_ptrace, request, (long)tid, address, data) >= 0;
}

static bool read_set(uint32_t tid, unsigned set, void *to, size_t size)
{
	struct iovec room = { .iov_base = to, .iov_len = size };

	return tracee_request(PTRACE_GETREGSET, tid, set, (uintptr_t)&room) && room.iov_len == size;
}

bool tracee_call(uint32_t tid, struct tracee_call *out)
{
	struct {
		uint8_t op, padding[3];
		uint32_t arch;
		uint64_t ip, sp, number_or_result, arguments[6];
	} info = { 0 };

	if (!tracee_request(REQUEST_SYSCALL_INFO, tid, sizeof(info), (uintptr_t)&info))
		return false;
	*out = (struct tracee_call){ .is_entry =
					     info.op == SYSCALL_ENTRY || info.op == SYSCALL_SECCOMP,
				     .number = info.number_or_result,
				     .result = (int64_t)info.number_or_result,
				     .pc = info.ip };
	memcpy(out->arguments, info.arguments, sizeof(out->arguments));
	return true;
}

bool tracee_peek(uint32_t tid, uint64_t address, uint64_t *word)
{
	return tracee_request(PTRACE_PEEKDATA, tid, address, (uintptr_t)word);
}

char *tracee_proc_file(uint32_t tid, const char *name, struct arena *a, size_t *size)
{
	return file_read(a, arena_printf(a, "/proc/%u/task/%u/%s", tid, tid, name), 1 << 20, size);
}

bool tracee_sleeping_call(uint32_t tid, struct tracee_call *out)
{
	struct arena a = { 0 };
	char *text = tracee_proc_file(tid, "syscall", &a, NULL);
	bool is_asleep = text && *text && !str_starts(text, "running");

	*out = (struct tracee_call){ .number = UINT64_MAX };
	if (is_asleep) {
		out->number = (uint64_t)strtoll(text, &text, 10);
		for (size_t i = 0; out->number != UINT64_MAX && i < COUNT(out->arguments); i++)
			out->arguments[i] = strtoull(text, &text, 16);
	}
	arena_free(&a);
	return is_asleep;
}

static const char *field(const char *status, const char *key)
{
	const char *at = status ? strstr(status, key) : NULL;

	return at ? at + strlen(key) : "";
}

struct tracee_status tracee_status(uint32_t tid)
{
	struct arena a = { 0 };
	const char *text = tracee_proc_file(tid, "status", &a, NULL);
	char *slash;
	uint64_t queued = strtoull(field(text, "\nSigQ:"), &slash, 10);
	uint64_t most = *slash ? strtoull(slash + 1, NULL, 10) : 0;
	struct tracee_status status = {
		.state = *field(text, "\nState:\t"),
		.parent = (uint32_t)strtoul(field(text, "\nPPid:"), NULL, 10),
		.n_sleeps = strtoull(field(text, "\nvoluntary_ctxt_switches:"), NULL, 10),
		.blocked = strtoull(field(text, "\nSigBlk:"), NULL, 16),
		.ignored = strtoull(field(text, "\nSigIgn:"), NULL, 16),
		.caught = strtoull(field(text, "\nSigCgt:"), NULL, 16),
		.queue_room = most - MIN(queued, most),
	};

	arena_free(&a);
	return status;
}

#ifdef __x86_64__

#define FIRST_XMM 17
#define FIRST_X87 33
#define X87_BYTES 10
#define RESTART_UNLESS_HANDLED 514 /* the kernel's ERESTARTNOHAND */

bool tracee_read(uint32_t tid, struct tracee_registers *out)
{
	struct user_regs_struct r;

	if (!read_set(tid, NT_PRSTATUS, &r, sizeof(r)))
		return false;

	const uint64_t general[] = { r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8,
				     r.r9,  r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, r.rip };
	*out = (struct tracee_registers){ .tid = tid, .thread_pointer = r.fs_base };
	memcpy(out->general, general, sizeof(general));
	return true;
}

uint64_t tracee_thread_pointer(const struct tracee_registers *r)
{
	return r->thread_pointer;
}

static enum value_status x87_word(const struct user_fpregs_struct *set, unsigned n, uint32_t offset,
				  uint64_t *word)
{
	uint8_t bytes[VECTOR_BYTES] = { 0 };
	unsigned top = set->swd >> 11 & 7;
	long double real;

	if (!(set->ftw >> (top + n) % 8 & 1)) /* the register is empty */
		return VALUE_OPTIMIZED_OUT;
	memcpy(bytes, &set->st_space[n * 4], X87_BYTES);
	memcpy(&real, bytes, sizeof(real));

	double rounded = (double)real;
	if (offset == PROGRAM_X87_AS_DOUBLE)
		*word = load_le(&rounded, 8);
	else if (offset <= VECTOR_BYTES - 8)
		*word = load_le(bytes + offset, 8);
	else
		return VALUE_UNSUPPORTED;
	return VALUE_OK;
}

static enum value_status vector_word(const void *vectors, const struct op *op, uint64_t *word)
{
	const struct user_fpregs_struct *set = vectors;

	if (op->number - FIRST_X87 < 8)
		return x87_word(set, (unsigned)op->number - FIRST_X87, op->size, word);
	if (op->number - FIRST_XMM >= 16 || op->size > VECTOR_BYTES - 8)
		return VALUE_UNSUPPORTED;
	*word = load_le((const uint8_t *)&set->xmm_space[(op->number - FIRST_XMM) * 4] + op->size,
			8);
	return VALUE_OK;
}

#define VECTOR_SET_BYTES sizeof(struct user_fpregs_struct)

bool tracee_last_call(uint32_t tid, struct tracee_call *out)
{
	struct user_regs_struct r;

	if (!read_set(tid, NT_PRSTATUS, &r, sizeof(r)) || (int64_t)r.orig_rax < 0)
		return false;
	*out = (struct tracee_call){ .number = r.orig_rax,
				     .arguments = { r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9 },
				     .result = (int64_t)r.rax };
	return true;
}

void tracee_set_result(uint32_t tid, int64_t result)
{
	tracee_request(PTRACE_POKEUSER, tid, offsetof(struct user_regs_struct, rax),
		       (uintptr_t)result);
}

bool tracee_repeat_call(uint32_t tid)
{
	tracee_set_result(tid, -RESTART_UNLESS_HANDLED);
	return true;
}

/* The kernel does so by itself when it runs a handler. */
void tracee_cancel_repeat(uint32_t tid)
{
	(void)tid;
}

#else

#define FIRST_VECTOR 64
#define VECTOR_SET_BYTES 528
#define SVC 0xd4000001
#define SVC_BYTES 4

bool tracee_read(uint32_t tid, struct tracee_registers *out)
{
	struct user_regs_struct r;

	if (!read_set(tid, NT_PRSTATUS, &r, sizeof(r)))
		return false;
	*out = (struct tracee_registers){ .tid = tid };
	memcpy(out->general, &r, sizeof(out->general)); /* x0 to x30, sp and pc */
	return true;
}

uint64_t tracee_thread_pointer(const struct tracee_registers *r)
{
	uint64_t pointer = 0;

	read_set(r->tid, NT_ARM_TLS, &pointer, sizeof(pointer));
	return pointer;
}

static enum value_status vector_word(const void *vectors, const struct op *op, uint64_t *word)
{
	if (op->number - FIRST_VECTOR >= 32 || op->size > VECTOR_BYTES - 8)
		return VALUE_UNSUPPORTED;
	*word = load_le((const uint8_t *)vectors + (op->number - FIRST_VECTOR) * VECTOR_BYTES +
				op->size,
			8);
	return VALUE_OK;
}

static bool write_set(uint32_t tid, unsigned set, void *from, size_t size)
{
	struct iovec content = { .iov_base = from, .iov_len = size };

	return tracee_request(PTRACE_SETREGSET, tid, set, (uintptr_t)&content);
}

/* The kernel has forgotten the call by now, but x8 has its number still. Where the kernel means to
 * restart it, pc is back at the svc, and there is no result. */
bool tracee_last_call(uint32_t tid, struct tracee_call *out)
{
	struct user_regs_struct r;
	uint64_t code;

	if (!read_set(tid, NT_PRSTATUS, &r, sizeof(r)) ||
	    !tracee_peek(tid, r.pc - SVC_BYTES, &code))
		return false;

	bool is_after = (uint32_t)code == SVC;
	*out = (struct tracee_call){ .number = r.regs[8],
				     .result = is_after ? (int64_t)r.regs[0] : 0 };
	memcpy(out->arguments + 1, r.regs + 1, sizeof(out->arguments) - sizeof(*out->arguments));
	return is_after || code >> 32 == SVC;
}

void tracee_set_result(uint32_t tid, int64_t result)
{
	write_set(tid, NT_PRSTATUS, &result, sizeof(result));
}

/* The result has replaced the first argument. The kernel has a copy, but shows it only for a stop
 * whose siginfo is that of a call's start. So it is given such a one for a moment, which does not
 * matter to a signal that has no handler. (Setting the call's number would overwrite the copy.) */
static bool read_first_argument(uint32_t tid, uint64_t *argument)
{
	struct tracee_call call;
	siginfo_t real;

	if (!tracee_request(PTRACE_GETSIGINFO, tid, 0, (uintptr_t)&real))
		return false;

	siginfo_t shown = { .si_signo = real.si_signo,
			    .si_code = SIGTRAP | PTRACE_EVENT_SECCOMP << 8 };
	bool is_known = tracee_request(PTRACE_SETSIGINFO, tid, 0, (uintptr_t)&shown) &&
			tracee_call(tid, &call) && call.is_entry;
	tracee_request(PTRACE_SETSIGINFO, tid, 0, (uintptr_t)&real);
	*argument = is_known ? call.arguments[0] : (uint64_t)-EINTR;
	return *argument != (uint64_t)-EINTR;
}

bool tracee_repeat_call(uint32_t tid)
{
	struct user_regs_struct r;
	uint64_t first;

	if (!read_set(tid, NT_PRSTATUS, &r, sizeof(r)) || !read_first_argument(tid, &first))
		return false;
	r.regs[0] = first;
	r.pc -= SVC_BYTES;
	return write_set(tid, NT_PRSTATUS, &r, sizeof(r));
}

void tracee_cancel_repeat(uint32_t tid)
{
	struct user_regs_struct r;
	uint64_t code;

	if (!read_set(tid, NT_PRSTATUS, &r, sizeof(r)) || !tracee_peek(tid, r.pc, &code) ||
	    (uint32_t)code != SVC)
		return;
	r.regs[0] = (uint64_t)-EINTR;
	r.pc += SVC_BYTES;
	write_set(tid, NT_PRSTATUS, &r, sizeof(r));
}

#endif

enum value_status tracee_register(struct tracee_registers *r, const struct op *op, uint64_t *word)
{
	if (op->number < ARCH_MAX_REGS && arch_host()->reg_name((unsigned)op->number)) {
		*word = r->general[op->number];
		return VALUE_OK;
	}
	r->has_vectors =
		r->has_vectors || read_set(r->tid, NT_PRFPREG, r->vectors, VECTOR_SET_BYTES);
	return r->has_vectors ? vector_word(r->vectors, op, word) : VALUE_NOT_PAUSED;
}
