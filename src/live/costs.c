/* costs.c - measures what probes cost on this host, by probing the calling process.
 *
 * One event has a site in each of a few tiny functions. Each cost is the difference between two
 * timings that differ in that one thing. */
#include "live/costs.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "arch/arch.h"
#include "base/clock.h"
#include "base/out.h"
#include "base/sort.h"
#include "host/proc.h"
#include "perf/ring.h"
#include "perf/syscall.h"

#define OWN_FILE "/proc/self/exe"
#define N_WORDS 16
#define STACK_BYTES 8192
#define N_OTHER_EVENTS 128
#define N_RENAMES 16
#define N_SYSTEM_CALLS 8
#define N_TIMINGS 9
#define N_ROUNDS 3
#define N_COLD_TIMINGS 3
/* A position-independent file is mapped whole before its code is, and both get the breakpoints. */
#define SETTINGS_A_LOAD 2
#define RING_BYTES (64 * 1024)

#if defined(__x86_64__)
#define EMULATED "jmp 1f\n1:"
#define STEPPED "mov %rdi, %rax"
#define SYSTEM_CALL "__x64_sys_"
#else
#define EMULATED "b 1f\n1:"
#define STEPPED "add x0, x0, #0"
#define SYSTEM_CALL "__arm64_sys_"
#endif
#define FUNCTION(name, instruction) ".balign 16\n" #name ": " instruction "\nret\n"

/* clang-format off */
__asm__(".pushsection .text\n.balign 64\n"
	FUNCTION(probed_plain, EMULATED)
	FUNCTION(probed_stepped, STEPPED)
	FUNCTION(probed_reading, EMULATED)
	".popsection");
/* clang-format on */

__attribute__((visibility("hidden"))) void probed_plain(const void *), probed_stepped(const void *),
	probed_reading(const void *);

static void (*const functions[])(const void *) = { probed_plain, probed_stepped, probed_reading };

static const struct guard_costs slow_host = {
	.trap = 2700,
	.step = 7200,
	.word = 100,
	.fault = 2000,
	.stack_byte = 0.4,
	.walk = 40,
	.insertion = SETTINGS_A_LOAD * 4000,
	.inherit = 10000,
	.rename = 200,
	.map = 1000,
	.kprobe = { .pass = 1000, .return_pass = 2000, .record = 500, .word = 50, .fault = 2000 },
};

struct trial {
	struct perf_event_attr attr;
	int file;
	uint64_t page_offset; /* of the functions, in the file */
};

static int shortest_first(const void *a, const void *b)
{
	return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

/* An interrupt, a cold cache or a wait for another tracer's lock does not move it. */
static double median(uint64_t *times, size_t n)
{
	sort(times, n, sizeof(*times), shortest_first);

	uint64_t middle = times[n / 2];
	return (double)middle;
}

static double time_of(void (*work)(const void *), const void *argument)
{
	uint64_t times[N_TIMINGS];

	for (size_t i = 0; i < N_TIMINGS; i++) {
		uint64_t start = clock_now_ns();

		work(argument);
		times[i] = clock_now_ns() - start;
	}
	return median(times, N_TIMINGS);
}

static double excess(double time, double base, size_t n)
{
	return MAX(time - base, 0) / (double)n;
}

static void load_functions(const void *trial)
{
	const struct trial *t = trial;
	size_t size = (size_t)sysconf(_SC_PAGESIZE);
	void *at = mmap(NULL, size, PROT_READ | PROT_EXEC, MAP_PRIVATE, t->file,
			(off_t)t->page_offset);

	if (at != MAP_FAILED)
		munmap(at, size);
}

static bool define_sites(struct janitor *scratch, const char *name, struct trial *t,
			 struct arena *a)
{
	const char *pointer = arch_host()->reg_name(arch_host()->arg_regs[0]);
	struct err ignored;

	for (size_t i = 0; i < COUNT(functions); i++) {
		struct out args = { 0 };

		for (unsigned word = 0; word < N_WORDS; word++)
			out_printf(&args, functions[i] == probed_reading ? " +0(%%%s)" : " %%%s",
				   pointer);

		struct tracefs_probe line = {
			.group = scratch->group,
			.name = name,
			.path = OWN_FILE,
			.offset = proc_own_file_offset((uintptr_t)functions[i]),
			.args = out_take(&args, a) + 1,
		};
		t->page_offset = line.offset & -(uint64_t)sysconf(_SC_PAGESIZE);
		if (!tracefs_add(scratch->tracefs, &line, t->file, &ignored))
			return false;
	}
	return tracefs_event_id(scratch->tracefs, scratch->group, name, &t->attr.config, &ignored);
}

/* Samples go to a ring that never fills. Unmapped, it leaves an event that only counts. */
static struct ring open_sampling(struct perf_event_attr attr)
{
	struct ring ring = { 0 };

	attr.flags &= ~(uint64_t)PERF_ATTR_DISABLED;
	attr.sample_period = 1;
	attr.sample_type |= MERGE_SAMPLE_TYPE;

	int fd = perf_open(&attr, 0, -1, -1, false);
	if (fd >= 0 && !ring_map_read_only(&ring, fd, RING_BYTES))
		close(fd);
	return ring;
}

/* A run samples the faults of its fetches, which adds to their cost. */
static double time_of_faults(void)
{
	struct perf_event_attr attr = perf_dummy_attr();

	attr.config = PERF_SOFTWARE_PAGE_FAULTS;
	attr.flags = 0;

	struct ring ring = open_sampling(attr);
	double time = time_of(probed_reading, NULL);
	ring_close(&ring);
	return time;
}

static double time_with_stack(struct perf_event_attr attr)
{
	volatile uint8_t stack[STACK_BYTES];

	for (size_t i = 0; i < sizeof(stack); i += 64)
		stack[i] = 0;
	attr.sample_type = PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_STACK_USER;
	attr.sample_stack_user = STACK_BYTES;

	struct ring ring = open_sampling(attr);
	double time = time_of(probed_plain, NULL);
	ring_close(&ring);
	return time;
}

/* Events that wait for an exec put no breakpoint into the parent. */
static void measure_other_events(struct perf_event_attr attr, struct guard_costs *out)
{
	int fds[N_OTHER_EVENTS];
	uint64_t times[N_OTHER_EVENTS];
	pid_t parent = getppid();
	size_t n = 0;

	attr.flags |= PERF_ATTR_ENABLE_ON_EXEC;
	for (; n < N_OTHER_EVENTS; n++) {
		uint64_t start = clock_now_ns();

		fds[n] = perf_open(&attr, parent, 0, -1, false);
		if (fds[n] < 0)
			break;
		times[n] = clock_now_ns() - start;
	}
	if (!n)
		return;
	out->inherit = median(times, n);
	out->walk = excess(time_of(probed_plain, NULL), out->trap, n);
	while (n)
		close(fds[--n]);
}

static void rename_thread(const void *name)
{
	for (size_t i = 0; i < N_RENAMES; i++)
		prctl(PR_SET_NAME, name);
}

/* Gives the time to map the functions while they have no probe. */
static double measure_side_band(const struct trial *t, struct guard_costs *out)
{
	struct perf_event_attr attr = perf_dummy_attr();
	double bare_load = time_of(load_functions, t);
	char name[16] = "";

	prctl(PR_GET_NAME, name);
	attr.flags |= PERF_ATTR_COMM | PERF_ATTR_MMAP | PERF_ATTR_MMAP2 | PERF_ATTR_SAMPLE_ID_ALL;

	double bare_renames = time_of(rename_thread, name);
	struct ring ring = open_sampling(attr);
	out->rename = excess(time_of(rename_thread, name), bare_renames, N_RENAMES);
	out->map = excess(time_of(load_functions, t), bare_load, 1);
	ring_close(&ring);
	return bare_load;
}

static void measure_hits(const struct trial *t, double bare_load, struct guard_costs *out)
{
	double reading = time_of(probed_reading, t);

	out->trap = time_of(probed_plain, NULL);
	out->step = excess(time_of(probed_stepped, NULL), out->trap, 1);
	out->word = excess(reading, out->trap, N_WORDS);
	out->fault = excess(time_of_faults(), reading, N_WORDS);
	out->stack_byte = excess(time_with_stack(t->attr), out->trap, STACK_BYTES);
	out->insertion =
		SETTINGS_A_LOAD * excess(time_of(load_functions, t), bare_load, COUNT(functions));
}

/* On a busy host a disturbance can outlast a timing, and make a cost ten times too high, or 0. */
static struct guard_costs middle_of(const struct guard_costs rounds[N_ROUNDS])
{
	double each[N_ROUNDS][sizeof(*rounds) / sizeof(double)], middle[COUNT(each[0])];
	struct guard_costs costs;

	memcpy(each, rounds, sizeof(each));
	for (size_t i = 0; i < COUNT(middle); i++)
		middle[i] = MAX(MIN(each[0][i], each[1][i]),
				MIN(MAX(each[0][i], each[1][i]), each[2][i]));
	memcpy(&costs, middle, sizeof(costs));
	return costs;
}

static bool measure(struct trial *t, struct costs_probe *probe, struct guard_costs *out)
{
	struct guard_costs rounds[N_ROUNDS] = { *out, *out, *out };
	double bare_loads[N_ROUNDS];

	for (size_t i = 0; i < N_ROUNDS; i++)
		bare_loads[i] = measure_side_band(t, &rounds[i]);

	struct ring ring = open_sampling(t->attr);
	if (!ring.control)
		return false;
	probe->fd = perf_open(&t->attr, 0, -1, -1, false);
	probe->is_open = probe->fd >= 0;
	for (size_t i = 0; i < N_ROUNDS; i++)
		measure_hits(t, bare_loads[i], &rounds[i]);
	*out = middle_of(rounds);
	measure_other_events(t->attr, out);
	ring_close(&ring);
	return true;
}

bool costs_measure(struct janitor *scratch, struct costs_probe *probe, struct arena *a,
		   struct guard_costs *out)
{
	struct trial t = { .attr = perf_dummy_attr(),
			   .file = open(OWN_FILE, O_RDONLY | O_CLOEXEC) };
	struct guard_costs unmeasured = slow_host;

	t.attr.type = PERF_TYPE_TRACEPOINT;
	t.attr.sample_type = PERF_SAMPLE_RAW;
	*probe = (struct costs_probe){ .name = "vartap_costs" };
	unmeasured.kprobe = out->kprobe;
	*out = unmeasured;
	if (t.file < 0)
		return false;

	bool ok = scratch->tracefs && define_sites(scratch, probe->name, &t, a) &&
		  measure(&t, probe, out);
	close(t.file);
	return ok;
}

static void hit_each_kind(const void *readable)
{
	probed_stepped(NULL);
	probed_reading(readable);
}

/* The first hit is not timed, since most of a call's first trap lies before its timestamp. */
double costs_of_cold_start(void)
{
	uint64_t times[N_COLD_TIMINGS];

	for (size_t i = 0; i < COUNT(times); i++) {
		usleep(COSTS_COLD_AFTER_NS / 1000);
		probed_plain(NULL);

		uint64_t start = clock_now_ns();
		hit_each_kind(times);
		times[i] = clock_now_ns() - start;
	}
	return excess(median(times, COUNT(times)), time_of(hit_each_kind, times), 1);
}

enum kernel_site {
	KERNEL_PLAIN,
	KERNEL_READING,
	KERNEL_FAULTING,
	KERNEL_RETURN,
};

static const struct {
	long number;
	const char *function, *word;
} kernel_sites[] = {
	[KERNEL_PLAIN] = { SYS_sched_get_priority_max, SYSTEM_CALL "sched_get_priority_max",
			   " %sp" },
	[KERNEL_READING] = { SYS_sched_get_priority_min, SYSTEM_CALL "sched_get_priority_min",
			     " +0(%sp)" },
	[KERNEL_FAULTING] = { SYS_getsid, SYSTEM_CALL "getsid", " @8" },
	[KERNEL_RETURN] = { SYS_getpgid, SYSTEM_CALL "getpgid", " %sp" },
};

static void make_system_calls(const void *number)
{
	for (size_t i = 0; i < N_SYSTEM_CALLS; i++)
		syscall(*(const long *)number, 0);
}

static double time_at(enum kernel_site site)
{
	return time_of(make_system_calls, &kernel_sites[site].number) / N_SYSTEM_CALLS;
}

static bool define_kprobe(struct janitor *scratch, const char *name, enum kernel_site site,
			  struct arena *a)
{
	struct out args = { 0 };
	struct err ignored;

	for (unsigned word = 0; word < N_WORDS; word++)
		out_str(&args, kernel_sites[site].word);

	struct tracefs_probe line = { .group = scratch->group,
				      .name = name,
				      .path = kernel_sites[site].function,
				      .args = out_take(&args, a) + 1,
				      .is_return = site == KERNEL_RETURN,
				      .is_kprobe = true };
	return tracefs_add(scratch->tracefs, &line, -1, &ignored);
}

/* A disabled event arms its kprobes, which then treat us as they do a process that is not watched.
 */
static bool arm_kprobes(struct janitor *scratch, struct costs_probe *probe,
			struct perf_event_attr *attr)
{
	struct err ignored;

	if (!tracefs_event_id(scratch->tracefs, scratch->group, probe->name, &attr->config,
			      &ignored))
		return false;
	probe->fd = perf_open(attr, 0, -1, -1, false);
	probe->is_open = probe->fd >= 0;
	return probe->is_open;
}

void costs_measure_kprobes(struct janitor *scratch, struct costs_probe probes[2], struct arena *a,
			   struct guard_costs *out)
{
	struct perf_event_attr attr = perf_dummy_attr();
	double bare = time_at(KERNEL_PLAIN), bare_return = time_at(KERNEL_RETURN);
	bool ok = scratch->tracefs != NULL;

	attr.type = PERF_TYPE_TRACEPOINT;
	attr.sample_type = PERF_SAMPLE_RAW;
	out->kprobe = slow_host.kprobe;
	probes[0] = (struct costs_probe){ .name = "vartap_kprobe_costs" };
	probes[1] = (struct costs_probe){ .name = "vartap_kretprobe_costs" };
	for (enum kernel_site site = 0; ok && site < COUNT(kernel_sites); site++)
		ok = define_kprobe(scratch, probes[site == KERNEL_RETURN].name, site, a);
	if (!ok || !arm_kprobes(scratch, &probes[1], &attr) ||
	    !arm_kprobes(scratch, &probes[0], &attr))
		return;

	double passing = time_at(KERNEL_PLAIN);
	struct ring ring = open_sampling(attr);
	double recording = time_at(KERNEL_PLAIN), reading = time_at(KERNEL_READING);

	if (!ring.control)
		return;
	out->kprobe.pass = excess(passing, bare, 1);
	out->kprobe.return_pass = excess(time_at(KERNEL_RETURN), bare_return, 1);
	out->kprobe.record = excess(recording, passing, 1);
	out->kprobe.word = excess(reading, recording, N_WORDS);
	out->kprobe.fault = excess(time_at(KERNEL_FAULTING), reading, N_WORDS);
	ring_close(&ring);
}

void costs_remove_probe(struct janitor *scratch, struct costs_probe *probe)
{
	if (!probe->is_open)
		return;
	close(probe->fd);
	probe->is_open = false;
	tracefs_try_delete(scratch->tracefs, scratch->group, probe->name);
}
