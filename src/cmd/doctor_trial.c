/* doctor_trial.c - a real probe on vartap itself. It needs no symbols and writes no file, so it
 * works in a stripped binary and an empty, read-only root. */
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include "arch/arch.h"
#include "cmd/doctor.h"
#include "kernel/perf.h"
#include "kernel/permission.h"
#include "kernel/scratch.h"
#include "kernel/tap.h"

#define OWN_FILE "/proc/self/exe"
#define EVENT "doctor"
#define CALLS 8
#define PATIENCE_NS (20 * NS_PER_SECOND)
#define VALUES_AT 16 /* in the raw data: after the common fields and the address */

static volatile uint64_t sink;

static void probed(uint64_t number, const uint64_t *complement)
{
	sink = number ^ *complement;
}

/* A call through this cannot be inlined or given another calling convention. */
static void (*volatile const call_probed)(uint64_t, const uint64_t *) = probed;

static uint64_t number_of_call(size_t call)
{
	return UINT64_C(0x0123456789abcdef) * (call + 1);
}

struct child {
	pid_t pid;
	int gate; /* it makes its calls, and exits, once this is closed */
};

static bool start_child(struct child *child, struct err *e)
{
	int ends[2];
	char byte;

	if (pipe2(ends, O_CLOEXEC) != 0)
		return err_errno(e, errno, "cannot start a process to probe");
	*child = (struct child){ fork(), ends[1] };
	if (child->pid == 0) {
		close(ends[1]);
		while (read(ends[0], &byte, 1) < 0 && errno == EINTR)
			continue;
		for (size_t i = 0; i < CALLS; i++)
			call_probed(number_of_call(i), &(uint64_t){ ~number_of_call(i) });
		_exit(0);
	}

	int code = errno;
	close(ends[0]);
	if (child->pid > 0)
		return true;
	close(ends[1]);
	return err_errno(e, code, "cannot start a process to probe");
}

static void release_child(struct child *child)
{
	if (child->gate >= 0)
		close(child->gate);
	child->gate = -1;
}

/* The program itself is the first object that is offered. */
static int find_file_offset(struct dl_phdr_info *program, size_t size, void *offset)
{
	uint64_t address = (uintptr_t)call_probed - program->dlpi_addr;

	(void)size;
	for (size_t i = 0; i < program->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &program->dlpi_phdr[i];

		if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_filesz)
			*(uint64_t *)offset = address - segment->p_vaddr + segment->p_offset;
	}
	return 1;
}

static bool define(struct scratch *scratch, struct arena *a, uint64_t *id, struct err *e)
{
	const struct arch *arch = arch_host();
	struct tracefs_probe probe = { scratch->group, EVENT, OWN_FILE };
	int fd = open(OWN_FILE, O_PATH | O_CLOEXEC);

	if (fd < 0) {
		err_errno(e, errno, "cannot open " OWN_FILE);
		return err_remedy(e, "mount -t proc proc /proc");
	}
	dl_iterate_phdr(find_file_offset, &probe.offset);
	probe.args =
		arena_printf(a, "number=%%%s:u64 complement=+0(%%%s):u64",
			     arch->reg_name(arch->arg_regs[0]), arch->reg_name(arch->arg_regs[1]));

	bool added = tracefs_add(scratch->tracefs, &probe, fd, e);
	close(fd);
	return added && tracefs_event_id(scratch->tracefs, probe.group, EVENT, id, e);
}

static bool is_call(const struct record *r, size_t call)
{
	return r->raw.n >= VALUES_AT + 16 &&
	       load_le(r->raw.at + VALUES_AT, 8) == number_of_call(call) &&
	       load_le(r->raw.at + VALUES_AT + 8, 8) == ~number_of_call(call);
}

static bool read_hits(struct tap *tap, struct err *e)
{
	size_t hits = 0, right = 0, event;
	struct record r;

	for (enum tap_step step; (step = tap_next(tap, &r, &event, e)) != TAP_END;) {
		if (step == TAP_FAILED)
			return false;
		if (step != TAP_RECORD || r.type != PERF_RECORD_SAMPLE)
			continue;
		right += is_call(&r, hits);
		if (++hits == CALLS)
			tap_stop(tap);
	}
	if (hits == CALLS && right == CALLS)
		return true;
	err_set(e, ERR_UNSUPPORTED, "%d calls gave %zu hits, %zu of them with the right values",
		CALLS, hits, right);
	return err_remedy(e, "a sandbox that only imitates Linux cannot be traced from inside; "
			     "otherwise see the kernel's log");
}

static void try_every_process(uint64_t id, struct doctor_trial *out)
{
	struct perf_event_attr attr = perf_dummy_attr();

	attr.type = PERF_TYPE_TRACEPOINT;
	attr.config = id;
	attr.sample_type = PERF_SAMPLE_RAW;

	int fd = perf_open(&attr, -1, MAX(sched_getcpu(), 0), -1, false);
	out->watches_all = fd >= 0;
	if (fd >= 0)
		close(fd);
	else
		permission_explain_event(errno, "a probe on every process", -1, &out->why_not_all);
}

static bool watch(struct child *child, uint64_t id, struct doctor_trial *out, struct err *e)
{
	uint32_t tid = (uint32_t)child->pid;
	struct target target = { .tids = { &tid, 1, 1 } };
	struct tap_event event = { "the trial probe", PERF_TYPE_TRACEPOINT, id, .is_uprobe = true };
	struct tap *tap = tap_open(&target, &event, 1,
				   &(struct tap_options){ .duration_ns = PATIENCE_NS }, e);

	if (!tap)
		return false;
	release_child(child);

	bool ok = read_hits(tap, e);
	if (ok)
		try_every_process(id, out);
	tap_close(tap);
	return ok;
}

bool doctor_try_probe(struct tracefs *t, struct doctor_trial *out, struct err *e)
{
	struct scratch scratch = { 0 };
	struct arena a = { 0 };
	struct child child;
	uint64_t id;

	if (!start_child(&child, e))
		return false;

	bool ok = scratch_open(&scratch, t, e) && define(&scratch, &a, &id, e) &&
		  watch(&child, id, out, e);
	release_child(&child);
	while (waitpid(child.pid, NULL, 0) < 0 && errno == EINTR)
		continue;
	scratch_close(&scratch);
	arena_free(&a);
	return ok;
}
