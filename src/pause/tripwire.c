/* tripwire.c - the perf events that stop a thread. An event that was inherited would signal the
 * thread that it came from, so each thread has its own, beside those that record the hits. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/features.h"
#include "host/harmless_signal.h"
#include "pause/private.h"

#define RING_BYTES 16384
#define BREAK_ON_EXECUTION 4
#define SAMPLE_TYPE (PERF_SAMPLE_TIME | PERF_SAMPLE_RAW | PERF_SAMPLE_REGS_USER)

static size_t mask_wire(const struct pauser *p)
{
	return p->setup->packs.n + p->setup->n_early;
}

static size_t first_watch(const struct pauser *p)
{
	return mask_wire(p) + 1;
}

size_t tripwire_count(const struct pauser *p)
{
	return first_watch(p) + p->setup->n_watches;
}

static void aim(const struct held_thread *t, int fd)
{
	struct f_owner_ex owner = { .type = F_OWNER_TID, .pid = (pid_t)t->tid };
	int signal = t->sparing ? 0 : t->signal;

	if (t->sparing == SPARED_IN_CALL) {
		owner = (struct f_owner_ex){ .type = F_OWNER_PID, .pid = getpid() };
		signal = PAUSER_WAKE_SIGNAL;
	}
	/* No hit may meet the new owner with the old signal. */
	fcntl(fd, F_SETFL, 0);
	if (signal && !fcntl(fd, F_SETOWN_EX, &owner) && !fcntl(fd, F_SETSIG, signal))
		fcntl(fd, F_SETFL, O_ASYNC);
}

void tripwire_aim(const struct pauser *p, const struct held_thread *t)
{
	for (size_t i = 0; i < tripwire_count(p); i++)
		if (t->wires[i].what)
			aim(t, t->wires[i].fd);
}

void tripwire_choose_signal(struct pauser *p, struct held_thread *t, bool is_passing)
{
	int before = t->signal;

	t->signal = harmless_signal_for(t->tid, p->setup->is_go, is_passing);
	if (t->signal != before)
		tripwire_aim(p, t);
}

static uint64_t registers_mask(void)
{
	static uint64_t mask;

	if (mask)
		return mask;
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++)
		if (arch_host()->reg_perf_index(reg) >= 0)
			mask |= UINT64_C(1) << arch_host()->reg_perf_index(reg);
	return mask;
}

static struct perf_event_attr attr_of(const struct pauser *p)
{
	struct perf_event_attr attr = perf_dummy_attr();

	attr.flags |= PERF_ATTR_USE_CLOCKID;
	attr.clockid = p->setup->clock;
	return attr;
}

static bool open_ring(const struct pauser *p, struct held_thread *t)
{
	struct perf_event_attr attr = attr_of(p);
	int fd = perf_open(&attr, (int)t->tid, -1, -1, false);

	if (fd >= 0 && !ring_map(&t->ring, fd, MAX(RING_BYTES, (size_t)sysconf(_SC_PAGESIZE))))
		close(fd);
	return t->ring.control;
}

static struct opener_job *order_probe(const struct pauser *p, const struct held_thread *t,
				      size_t event, uint64_t config)
{
	struct perf_event_attr attr = attr_of(p);

	attr.type = PERF_TYPE_TRACEPOINT;
	attr.config = config;
	attr.sample_period = 1;
	attr.sample_type = SAMPLE_TYPE;
	attr.sample_regs_user = registers_mask();
	if (features_linux_is_before(5, 3))
		attr.flags &= ~(uint64_t)PERF_ATTR_EXCLUDE_KERNEL;
	return opener_open(&attr, t->tid, p->setup->events[event].filter);
}

static bool joins_ring(const struct pauser *p, struct held_thread *t, int fd)
{
	return (t->ring.control || open_ring(p, t)) && perf_set_output(fd, t->ring.fd);
}

static int open_breakpoint(const struct pauser *p, const struct held_thread *t, uint64_t address)
{
	struct perf_event_attr attr = attr_of(p);

	attr.type = PERF_TYPE_BREAKPOINT;
	attr.config = 0;
	attr.sample_period = 1;
	attr.breakpoint_type = BREAK_ON_EXECUTION;
	attr.config1 = address;
	attr.config2 = sizeof(long);
	return perf_open(&attr, (int)t->tid, -1, -1, false);
}

/* It leaves out the kernel's accesses: a signal would cut their system call short. */
static int open_watchpoint(const struct pauser *p, struct held_thread *t, size_t watch,
			   uint64_t address)
{
	struct perf_event_attr attr = attr_of(p);

	attr.type = PERF_TYPE_BREAKPOINT;
	attr.sample_period = 1;
	attr.config1 = address;
	watchpoint_describe(p->setup->watches[watch].point, &attr);
	attr.sample_type = SAMPLE_TYPE;
	attr.sample_regs_user = registers_mask();

	int fd = perf_open(&attr, (int)t->tid, -1, -1, false);
	if (fd < 0 || joins_ring(p, t, fd))
		return fd;
	close(fd);
	return -1;
}

bool tripwire_has_fired(const struct pauser *p, struct held_thread *t, size_t watch)
{
	struct tripwire *wire = &t->wires[first_watch(p) + watch];
	struct perf_reading reading;

	if (!wire->what || !perf_read(wire->fd, 0, 0, &reading) || reading.count == wire->count)
		return false;
	wire->count = reading.count;
	return true;
}

bool tripwire_may_have_fired(const struct pauser *p, const struct held_thread *t)
{
	struct perf_reading reading;
	bool may_have = false;

	for (const struct tripwire *wire = t->wires + first_watch(p);
	     wire < t->wires + tripwire_count(p); wire++)
		may_have |= wire->what &&
			    (!perf_read(wire->fd, 0, 0, &reading) || reading.count != wire->count);
	return may_have;
}

static bool has_probe(const struct pauser *p, const struct held_thread *t)
{
	for (size_t i = 0; i < p->setup->packs.n; i++)
		if (t->wires[i].what)
			return true;
	return false;
}

/* A thread that can block its signal is stopped before it does, if a breakpoint is to spare. On
 * arm64, ptrace would undo the kernel's step over the breakpoint. */
static uint64_t wanted_mask_setter(struct pauser *p, const struct held_thread *t)
{
	const struct pause_setup *setup = p->setup;
	struct held_process *process = t->process;

	if (arch_host() != &arch_x86_64 || setup->n_watches || setup->n_early == PAUSE_MOST_EARLY ||
	    setup->is_go || t->signal == HARMLESS_SIGNAL_OF_LIBC || process->is_bystander ||
	    !has_probe(p, t))
		return 0;
	/* Its libraries are loaded by the time that its calls are no longer followed. */
	if (!process->knows_mask_setter && !t->calls_to_watch) {
		if (p->last_mask_setter.layout != process->layout)
			p->last_mask_setter.address = harmless_signal_mask_setter(t->tid);
		p->last_mask_setter.layout = process->layout;
		process->mask_setter = p->last_mask_setter.address;
		process->knows_mask_setter = true;
	}
	return process->mask_setter;
}

uint64_t tripwire_mask_setter(const struct pauser *p, const struct held_thread *t)
{
	return t->wires[mask_wire(p)].what;
}

static uint64_t wanted_by(struct pauser *p, const struct held_thread *t, size_t wire)
{
	const struct pause_setup *setup = p->setup;
	size_t early = wire - setup->packs.n;

	if (!p->armed_from || pauser_now(setup) < p->armed_from)
		return 0;
	if (wire < setup->packs.n)
		return setup->events[wire].config;
	if (wire == mask_wire(p))
		return wanted_mask_setter(p, t);
	if (wire >= first_watch(p))
		return setup->board->is_watching[wire - first_watch(p)]
			       ? setup->board->watched[wire - first_watch(p)]
			       : 0;
	return setup->board->wants_early[early] && setup->events[setup->early[early]->event].config
		       ? t->process->early_addresses[early]
		       : 0;
}

/* A thread that forks or exits holds a lock on all its events, while it waits for the lock that the
 * opener waits for. Only a breakpoint whose register is needed again is closed at once. */
static void close_wire(struct pauser *p, struct tripwire *wire, bool frees_register)
{
	if (wire->what)
		fcntl(wire->fd, F_SETFL, 0);
	if (wire->job)
		opener_close(wire->job);
	else if (wire->what && frees_register)
		close(wire->fd);
	else if (wire->what)
		opener_close_file(wire->fd, NULL);
	p->n_opening -= wire->is_opening;
	*wire = (struct tripwire){ 0 };
}

/* One that has failed is not tried again. */
static void switch_on(struct pauser *p, struct held_thread *t, const struct tripwire *wire,
		      bool takes_samples)
{
	if (wire->fd < 0 && takes_samples && errno != ESRCH)
		pauser_note_obstacle(
			p, errno == ENOSPC && !wire->job ? PAUSE_NO_WATCHPOINT : PAUSE_NO_EVENT,
			t->tid);
	aim(t, wire->fd);
	t->since = takes_samples ? pauser_now(p->setup) : t->since;
	perf_enable(wire->fd, true);
}

static void finish_opening(struct pauser *p, struct held_thread *t, struct tripwire *wire)
{
	errno = wire->job->error;
	if (wire->job->fd >= 0 && joins_ring(p, t, wire->job->fd))
		wire->fd = wire->job->fd;
	wire->is_opening = false;
	p->n_opening--;
	switch_on(p, t, wire, true);
}

void tripwire_update(struct pauser *p, struct held_thread *t)
{
	if (!t->wires)
		t->wires = heap_alloc(tripwire_count(p) * sizeof(*t->wires));
	for (size_t i = 0; i < tripwire_count(p); i++) {
		struct tripwire *wire = &t->wires[i];
		uint64_t what = wanted_by(p, t, i);
		bool is_watch = i >= first_watch(p);

		if (wire->is_opening && wire->job->is_done)
			finish_opening(p, t, wire);
		if (what == wire->what)
			continue;
		close_wire(p, wire, what);
		if (!what)
			continue;
		*wire = (struct tripwire){ .fd = -1, .what = what };
		if (i < p->setup->packs.n) {
			wire->job = order_probe(p, t, i, what);
			wire->is_opening = true;
			p->n_opening++;
		} else {
			wire->fd = is_watch ? open_watchpoint(p, t, i - first_watch(p), what)
					    : open_breakpoint(p, t, what);
			switch_on(p, t, wire, is_watch);
		}
	}
}

bool tripwire_is_opening(const struct pauser *p, const struct held_thread *t)
{
	for (size_t i = 0; i < p->setup->packs.n; i++)
		if (t->wires[i].is_opening)
			return true;
	return false;
}

void tripwire_close_all(struct pauser *p, struct held_thread *t)
{
	for (size_t i = 0; i < tripwire_count(p); i++)
		close_wire(p, &t->wires[i], t->has_execed);
	if (t->ring.control)
		opener_close_file(t->ring.fd, &t->ring);
}

void tripwire_locate(struct pauser *p, struct held_process *process)
{
	struct mapping_list mappings = { 0 };
	struct arena a = { 0 };
	struct err gone;

	proc_mappings(process->pid, &a, &mappings, &gone);
	for (size_t i = 0; i < mappings.n; i++) {
		const struct mapping *m = &mappings.at[i];

		for (size_t j = 0; m->prot & PROT_EXEC && j < p->setup->n_traps; j++) {
			const struct pause_point *point = p->setup->points[j];

			if (!point ||
			    !mapping_has_inode(m, point->trap->probe->plan->module->elf->inode))
				continue;

			uint64_t within = point->trap->planned->file_offset - m->offset;
			process->maps_probes = true;
			if (point->early >= 0 && within < m->length)
				process->early_addresses[point->early] = m->start + within;
		}
	}
	arena_free(&a);
}

/* A record starts with the number of its tracefs event. */
static const struct pause_point *point_of(const struct pauser *p, const struct held_thread *t,
					  struct bytes raw)
{
	const struct pause_setup *setup = p->setup;

	for (size_t i = 0; i < setup->packs.n; i++) {
		const struct pack *pack = setup->packs.at[i];

		if (raw.n < pack->start + 4u * pack->is_numbered ||
		    load_le(raw.at, 2) != t->wires[i].what)
			continue;

		uint64_t number = pack->is_numbered ? load_le(raw.at + pack->start, 4)
						    : pack->traps.at[0]->number;
		return number < setup->n_traps ? setup->points[number] : NULL;
	}
	return NULL;
}

bool tripwire_next(struct pauser *p, struct held_thread *t, struct tripwire_sample *out)
{
	static uint8_t joined[RING_MAX_RECORD], kept[RING_MAX_RECORD];
	const struct perf_event_attr attr = { .sample_type = SAMPLE_TYPE,
					      .sample_regs_user = registers_mask() };
	struct bytes bytes;
	struct record r;

	if (!t->ring.control || !ring_peek(&t->ring, joined, &bytes))
		return false;
	/* The thread may be running, and write over what is released. */
	bytes.at = memcpy(kept, bytes.at, bytes.n);
	ring_consume(&t->ring, bytes.n);
	out->point = NULL;
	if (!record_parse(&attr, bytes, &r) || r.type != PERF_RECORD_SAMPLE || !r.regs.n)
		return true;
	*out = (struct tripwire_sample){ .time = r.time,
					 .point = point_of(p, t, r.raw),
					 .raw = r.raw };
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++) {
		int bit = arch_host()->reg_perf_index(reg);
		size_t rank = bit < 0 ? 0
				      : (size_t)__builtin_popcountll(
						bits_low(r.regs_mask, (unsigned)bit));

		out->general[reg] = bit < 0 ? 0 : load_le(r.regs.at + 8 * rank, 8);
	}
	return true;
}

void tripwire_drop_hits(struct pauser *p, struct held_thread *t)
{
	struct tripwire_sample dropped;

	for (int i = 0; i < 1024 && tripwire_next(p, t, &dropped); i++)
		continue;
	t->since = pauser_now(p->setup);
}

uint64_t tripwire_oldest_time(struct held_thread *t)
{
	static uint8_t joined[RING_MAX_RECORD];
	struct bytes bytes;

	while (t->ring.control && ring_peek(&t->ring, joined, &bytes)) {
		if (load_le(bytes.at, 4) == PERF_RECORD_SAMPLE)
			return load_le(bytes.at + sizeof(struct perf_record_header), 8);
		ring_consume(&t->ring, bytes.n);
	}
	return UINT64_MAX;
}
