#include "host/tracee.h"

#include <elf.h>
#include <errno.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <unistd.h>

#define REQUEST_SYSCALL_INFO 0x420e
#define SYSCALL_ENTRY 1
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
	*out = (struct tracee_call){ .is_entry = info.op == SYSCALL_ENTRY,
				     .number = info.number_or_result,
				     .result = (int64_t)info.number_or_result };
	memcpy(out->arguments, info.arguments, sizeof(out->arguments));
	return true;
}

#ifdef __x86_64__

#define FIRST_XMM 17
#define FIRST_X87 33
#define X87_BYTES 10
#define RESTART_UNLESS_HANDLED 514 /* the kernel's ERESTARTNOHAND */
#define SYSCALL_URING_ENTER 426
#define SYSCALL_EPOLL_PWAIT2 441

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

/* Those that the kernel never resumes by itself, and that have done nothing when they fail so. */
static bool is_resumable(uint64_t number)
{
	static const long waits[] = {
		SYS_epoll_wait, SYS_epoll_pwait, SYSCALL_EPOLL_PWAIT2, SYS_rt_sigtimedwait,
		SYS_semop,      SYS_semtimedop,  SYS_io_getevents,     SYSCALL_URING_ENTER,
		SYS_read,       SYS_readv,       SYS_recvfrom,         SYS_recvmsg,
		SYS_recvmmsg,   SYS_write,       SYS_writev,           SYS_sendto,
		SYS_sendmsg,    SYS_sendmmsg,    SYS_accept,           SYS_accept4,
		SYS_connect,
	};

	for (size_t i = 0; i < COUNT(waits); i++)
		if (number == (uint64_t)waits[i])
			return true;
	return false;
}

bool tracee_resume_wait(uint32_t tid, uint64_t waited_ns)
{
	struct user_regs_struct r;

	if (!read_set(tid, NT_PRSTATUS, &r, sizeof(r)) || (int64_t)r.rax != -EINTR ||
	    !is_resumable(r.orig_rax))
		return false;

	/* The timeout starts anew, so a steady stream of signals would keep an event loop waiting.
	 */
	bool has_timed_out = (r.orig_rax == SYS_epoll_wait || r.orig_rax == SYS_epoll_pwait) &&
			     (int)r.r10 > 0 && waited_ns / NS_PER_MS >= (uint64_t)(int)r.r10;
	tracee_request(PTRACE_POKEUSER, tid, offsetof(struct user_regs_struct, rax),
		       has_timed_out ? 0 : (uintptr_t)-RESTART_UNLESS_HANDLED);
	return !has_timed_out;
}

#else

#define FIRST_VECTOR 64
#define VECTOR_SET_BYTES 528

bool tracee_read(uint32_t tid, struct tracee_registers *out)
{
	uint64_t set[ARCH_MAX_REGS + 1]; /* x0 to x30, sp, pc and the flags */

	if (!read_set(tid, NT_PRSTATUS, set, sizeof(set)))
		return false;
	*out = (struct tracee_registers){ .tid = tid };
	memcpy(out->general, set, sizeof(out->general));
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

/* By the time of the stop, the result has replaced the first argument. */
bool tracee_resume_wait(uint32_t tid, uint64_t waited_ns)
{
	(void)tid;
	(void)waited_ns;
	return false;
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
