/* capture.c - reads a stopped thread.
 *
 * The stop comes after the probed instruction has run. General registers are taken from the sample,
 * which has them from before. A vector register or memory that the instruction wrote is marked,
 * unless a hardware breakpoint has stopped the thread ahead of the instruction too. A trap that
 * is_ahead needs none of this: its thread stands at the point, and is read as it is. */
#include <stdlib.h>

#include "arch/vectors.h"
#include "host/snapshot.h"
#include "pause/private.h"

#define MOST_ENTRY_BYTES (32 << 20)
#define GO_STACK_TOP_OFFSET 8

struct capture {
	struct held_thread *thread;
	const struct pause_point *point;
	struct tracee_registers *registers;
	const uint64_t *general;
	uint64_t bias;
	uint32_t vectors_changed;
	uint64_t changed_from, changed_size; /* of memory */
};

struct entry_snapshot {
	size_t size;
	uint8_t bytes[];
};

static size_t read_memory(void *context, uint64_t address, uint8_t *to, size_t size,
			  enum value_status *why)
{
	const struct capture *c = context;
	uint64_t unchanged = address - c->changed_from < c->changed_size ? 0
			     : c->changed_size                           ? c->changed_from - address
									 : size;
	size_t n = memory_read(c->thread->process->memory, address, to, MIN(size, unchanged), why);

	if (n == unchanged)
		*why = VALUE_CHANGED_BY_STEP;
	return n;
}

static enum value_status read_register(void *context, const struct op *op, uint64_t *word)
{
	const struct capture *c = context;

	if (op->number < ARCH_MAX_REGS && arch_host()->reg_name((unsigned)op->number)) {
		*word = c->general[op->number];
		return VALUE_OK;
	}
	if (c->vectors_changed & vectors_bit(arch_host(), (unsigned)op->number))
		return VALUE_CHANGED_BY_STEP;
	return tracee_register(c->registers, op, word);
}

static enum value_status find_thread_local(void *context, const struct op *op, uint64_t offset,
					   uint64_t *address)
{
	const struct capture *c = context;
	const struct held_process *process = c->thread->process;
	bool is_errno = op->number == PROGRAM_ERRNO;
	enum value_status status =
		tls_find(is_errno ? &process->tls.errno_recipe : &c->point->tls,
			 is_errno ? process->tls.errno_bias : c->bias, process->tls.is_musl,
			 process->memory, tracee_thread_pointer(c->registers), address);

	*address += offset;
	return status;
}

static const char *no_function(void *context, uint64_t address)
{
	(void)context;
	(void)address;
	return NULL;
}

/* Only the main process pairs calls for certain. If this guess is wrong, the reads are not those
 * that it asks for, and the values are marked. */
static void key_of_call(const struct capture *c, uint64_t key[3])
{
	const struct trap *planned = c->point->trap->planned;
	struct memory *memory = c->thread->process->memory;
	uint64_t frame = planned->frame.reg < ARCH_MAX_REGS ? c->general[planned->frame.reg] : 0;
	uint64_t goroutine = 0, top = 0;

	for (size_t i = 0; i < planned->frame.depth; i++)
		memory_read_word(memory, frame + (uint64_t)planned->frame.offsets[i], &frame);
	if (c->point->probe->plan->is_go) {
		goroutine = c->general[arch_host()->goroutine_reg];
		memory_read_word(memory, goroutine + GO_STACK_TOP_OFFSET, &top);
	}
	key[0] = (uint64_t)c->thread->process->pid << 32 | c->point->probe->number;
	key[1] = frame + (uint64_t)planned->frame_addend - top;
	key[2] = goroutine;
}

static void forget_entries(struct pauser *p)
{
	hash_free_values(&p->entries);
	p->entry_bytes = 0;
}

static void keep_entry(struct pauser *p, const uint64_t key[3], const struct out *log)
{
	if (p->entry_bytes > MOST_ENTRY_BYTES)
		forget_entries(p);

	void **slot = hash_put(&p->entries, key, 3 * sizeof(*key));
	struct entry_snapshot *kept = *slot;
	p->entry_bytes += kept ? log->len - kept->size : log->len + 2 * sizeof(struct hash_entry);
	kept = *slot = heap_resize(kept, sizeof(*kept) + log->len);
	kept->size = log->len;
	bytes_copy(kept->bytes, log->buffer, log->len);
}

static void take_snapshot(struct pauser *p, struct capture *c, struct out *log)
{
	static const struct finish_reader live = { .read_memory = read_memory,
						   .read_register = read_register,
						   .find_thread_local = find_thread_local };
	const struct pause_point *point = c->point;
	struct thread_snapshot now = { .live = &live, .process = c, .log = log };
	struct thread_snapshot entry = { .if_absent = VALUE_NOT_PAUSED };
	uint64_t key[3] = { 0 };

	if (point->trap->planned->frame.size)
		key_of_call(c, key);

	const struct entry_snapshot *kept = hash_get(&p->entries, key, sizeof(key));
	if (kept)
		entry.taken = (struct bytes){ .at = kept->bytes, .n = kept->size };
	log->len = 0;
	finish_run(
		point->probe->finish,
		&(struct finish_input){ .bias = c->bias,
					.comm = "",
					.process = point->reads_at_hit ? &now : NULL,
					.process_at_entry = point->reads_at_entry ? &now : &entry,
					.function_at = no_function,
					.reader = &snapshot_reader });
	if (point->reads_at_entry)
		keep_entry(p, key, log);
}

void capture_publish(struct pauser *p, struct pause_note note, const struct out *log)
{
	struct pause_board *board = p->setup->board;
	uint64_t at = board->written, to_end = PAUSE_QUEUE_BYTES - at % PAUSE_QUEUE_BYTES;

	note.snapshot_size = (uint32_t)log->len;
	note.size = (uint32_t)round_up(sizeof(note) + log->len, 64);

	uint64_t filling = note.size > to_end ? to_end : 0;
	if (at + filling + note.size - board->released > PAUSE_QUEUE_BYTES) {
		pauser_note_obstacle(p, PAUSE_QUEUE_FULL, note.tid);
		return;
	}
	if (filling)
		memcpy(board->queue + at % PAUSE_QUEUE_BYTES,
		       &(struct pause_note){ .size = (uint32_t)filling }, sizeof(note));

	uint8_t *to = board->queue + (at + filling) % PAUSE_QUEUE_BYTES;
	memcpy(to, &note, sizeof(note));
	bytes_copy(to + sizeof(note), log->buffer, log->len);
	board->written = at + filling + note.size;
}

/* A blocked signal stops the thread only later, when nothing that it holds is the hit's. */
static bool is_just_after(const struct tripwire_sample *sample, const uint64_t *general)
{
	const struct arch *arch = arch_host();
	const struct insn *insn = &sample->point->insn;
	uint64_t from = sample->general[arch->pc], to = general[arch->pc];
	uint64_t target = from + insn->target - sample->point->trap->planned->vaddr;
	uint64_t may_differ = insn->regs_written | UINT64_C(1) << arch->pc;
	bool goes_anywhere = insn->kind == INSN_RETURN || insn->kind == INSN_INDIRECT_JUMP ||
			     insn->kind == INSN_INDIRECT_CALL;

	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++)
		if (!(may_differ >> reg & 1) && general[reg] != sample->general[reg])
			return false;
	if (sample->point->trap->planned->is_ahead)
		return to == from + insn->length;
	return goes_anywhere || to == from || to == from + insn->length ||
	       (insn->target && to == target);
}

static void note_changes(struct capture *c)
{
	const struct arch *arch = arch_host();
	const struct insn *insn = &c->point->insn;
	bool is_call = insn->kind == INSN_CALL || insn->kind == INSN_INDIRECT_CALL;

	c->vectors_changed = c->point->vectors_written;
	if (is_call) {
		c->changed_size = arch->entry_cfa_offset;
		c->changed_from = c->general[arch->sp] - c->changed_size;
	} else if (insn->writes_memory && insn->address.known && insn->store_size) {
		c->changed_size = insn->store_size;
		c->changed_from =
			(uint64_t)insn->address.offset + (insn->address.base == ARCH_NO_REG
								  ? c->bias
								  : c->general[insn->address.base]);
	} else if (insn->writes_memory) {
		c->changed_size = UINT64_MAX;
	}
}

bool capture_prepare(struct pauser *p, struct held_thread *t, uint64_t stopped_at)
{
	struct held_process *process = t->process;
	struct err ignored;

	if (!process->memory && !(process->memory = memory_open(t->tid, &ignored)))
		return false;
	if (p->setup->reads_thread_locals && !process->knows_tls) {
		process->tls = p->last_tls = tls_of_process(t->tid, &p->last_tls);
		process->knows_tls = true;
		stopped_at = pauser_now(p->setup);
	}
	memory_use_thread(process->memory, t->tid);
	memory_forget(process->memory,
		      clock_now_ns() - (pauser_now(p->setup) - stopped_at) + p->setup->limit_ns);
	return true;
}

static void capture_hit(struct pauser *p, struct held_thread *t, struct tracee_registers *registers,
			const struct tripwire_sample *sample, uint64_t stopped_at)
{
	const struct pause_point *point = sample->point;
	const struct live_trap *trap = point->trap;
	uint64_t address = load_le(sample->raw.at + trap->ip_at, 8);
	struct early_reading *early = point->early < 0 ? NULL : &t->early[point->early];
	struct capture c = { .thread = t,
			     .point = point,
			     .registers = registers,
			     .general = sample->general,
			     .bias = address - trap->planned->vaddr };
	bool was_read = point->early >= 0 && early->point &&
			bytes_equal(early->general, sample->general, sizeof(sample->general));

	if (!was_read) {
		if (!capture_prepare(p, t, stopped_at))
			return;
		if (trap->planned->is_ahead)
			c.general = registers->general;
		else
			note_changes(&c);
		take_snapshot(p, &c, &p->log);
	}
	if (early) {
		early->point = NULL;
		t->process->early_addresses[point->early] = address;
	}

	uint64_t resumed_at = pauser_now(p->setup);
	p->setup->costs[point->payer].held_ns += resumed_at + PAUSE_WAKING_NS - sample->time;
	capture_publish(p,
			(struct pause_note){ .tid = t->tid,
					     .trap = trap->number,
					     .since = t->since,
					     .stopped_at = stopped_at,
					     .resumed_at = resumed_at,
					     .record_hash = pause_record_hash(trap, sample->raw) },
			was_read ? &early->log : &p->log);
}

static void capture_early(struct pauser *p, struct held_thread *t,
			  struct tracee_registers *registers, size_t index, uint64_t stopped_at)
{
	const struct pause_point *point = p->setup->early[index];
	struct early_reading *early = &t->early[index];
	struct capture c = { .thread = t,
			     .point = point,
			     .registers = registers,
			     .general = registers->general,
			     .bias = t->process->early_addresses[index] -
				     point->trap->planned->vaddr };

	if (!capture_prepare(p, t, stopped_at))
		return;
	take_snapshot(p, &c, &early->log);
	early->point = point;
	memcpy(early->general, registers->general, sizeof(early->general));
	p->setup->costs[point->payer].held_ns +=
		pauser_now(p->setup) - stopped_at + 3 * PAUSE_WAKING_NS;
}

bool capture_stop(struct pauser *p, struct held_thread *t, uint64_t stopped_at)
{
	struct tracee_registers registers;
	struct tripwire_sample sample;
	bool has_registers = tracee_read(t->tid, &registers);
	uint64_t first_at = tripwire_oldest_time(t);

	bool is_in_time = true;
	while (tripwire_next(p, t, &sample)) {
		if (has_registers && sample.point && is_just_after(&sample, registers.general))
			capture_hit(p, t, &registers, &sample, stopped_at);
		else if (sample.point)
			is_in_time = false;
	}
	if (has_registers && p->setup->n_watches && first_at != UINT64_MAX)
		watching_capture(p, t, registers.general, first_at, stopped_at);
	t->since = stopped_at;
	for (size_t i = 0; has_registers && i < p->setup->n_early; i++)
		if (registers.general[arch_host()->pc] == t->process->early_addresses[i])
			capture_early(p, t, &registers, i, stopped_at);
	return is_in_time;
}
