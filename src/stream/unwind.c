#include "stream/unwind.h"

#include <stdlib.h>

#include "stream/kallsyms.h"
#include "stream/snapshot.h"
#include "stream/unwind_rules.h"

#define MAX_PENDING 64       /* the kernel's own limit on return probes in one thread */
#define KERNEL_CHAIN_MAX 127 /* the default of kernel.perf_event_max_stack */
#define ARM64_ADDRESS_BITS 48

/* A call whose return address may since have been replaced. */
struct pending {
	uint64_t cfa, function, registers, return_address;
};

struct thread {
	struct pending calls[MAX_PENDING]; /* outermost first */
	size_t n;
};

struct unwinder {
	struct images *images;
	struct hash threads;
	struct hash mended; /* the probes at which the kernel leaves out the direct caller */
	struct arena arena;
};

/* One frame, and the way to the next. */
struct walk {
	struct unwinder *u;
	const struct event *hit;
	struct snapshot s;
	bool is_after_call;
	bool came_by_frame_pointer;
	struct image_address place;
	const struct unwind_rules *rules;
	enum unwind_end end;
};

struct unwinder *unwind_new(struct images *images)
{
	struct unwinder *u = heap_alloc(sizeof(*u));

	u->images = images;
	return u;
}

void unwind_free(struct unwinder *u)
{
	struct hash_entry *entry;

	if (!u)
		return;
	for (size_t i = 0; (entry = hash_next(&u->threads, &i));)
		free(entry->value);
	hash_free(&u->threads);
	hash_free(&u->mended);
	arena_free(&u->arena);
	free(u);
}

bool unwind_is_after_return(const struct event *hit, uint64_t pc)
{
	return hit->desc && hit->desc->is_return && hit->caller && pc == hit->caller;
}

static uint64_t pc_of(const struct walk *w)
{
	return w->s.regs[w->s.arch->pc];
}

static bool stop(struct walk *w, enum unwind_end end)
{
	w->end = end;
	return false;
}

static bool give_up(struct walk *w)
{
	return stop(w, w->s.ran_out ? UNWIND_SHORT_COPY : UNWIND_LOST);
}

/* Finds the code that the program counter is in. */
static bool locate(struct walk *w)
{
	if (!images_find(w->u->images, w->hit->pid, pc_of(w) - w->is_after_call, &w->place)) {
		/* The trampoline is the first byte of its page. */
		bool is_trampoline = images_find(w->u->images, w->hit->pid, pc_of(w), &w->place) &&
				     w->place.image->is_trampoline;

		return stop(w, is_trampoline ? UNWIND_TRAMPOLINE : UNWIND_LOST);
	}
	if (w->place.image->is_trampoline)
		return stop(w, UNWIND_TRAMPOLINE);
	w->rules = unwind_rules_at(w->place, w->is_after_call, w->s.arch, &w->u->arena);
	return true;
}

static bool begin(struct walk *w, struct unwinder *u, const struct event *hit)
{
	w->u = u;
	w->hit = hit;
	w->came_by_frame_pointer = false;
	w->rules = NULL;
	w->end = UNWIND_WHOLE;
	if (!snapshot_load(&w->s, hit->record))
		return false;
	w->is_after_call = unwind_is_after_return(hit, pc_of(w));
	return true;
}

static bool find_cfa(struct walk *w, uint64_t *cfa)
{
	const struct unwind_rules *rules = w->rules;
	struct snapshot *s = &w->s;

	if (rules->cfa.kind == FRAME_IS_EXPRESSION)
		return snapshot_evaluate(s, rules->cfa.expression, NULL, cfa);

	/* On arm64 a frame pointer may point anywhere in the frame, so it does not give sp. */
	bool is_sp_exact = !w->came_by_frame_pointer || s->arch->link == ARCH_NO_REG;
	if (is_sp_exact || rules->cfa.reg != s->arch->sp || rules->is_signal_frame) {
		*cfa = s->regs[rules->cfa.reg] + (uint64_t)rules->cfa.offset;
		return snapshot_knows(s, rules->cfa.reg);
	}
	/* The frame pointer points at the place where its old value was saved. */
	for (size_t i = 0; i < rules->n; i++) {
		if (rules->at[i].reg == s->arch->fp && rules->at[i].rule.kind == FRAME_AT_OFFSET) {
			*cfa = s->regs[s->arch->fp] - (uint64_t)rules->at[i].rule.offset;
			return snapshot_knows(s, s->arch->fp);
		}
	}
	return false;
}

static bool recover(struct snapshot *s, const struct unwind_rule *r, uint64_t cfa, uint64_t *value)
{
	uint64_t address = cfa + (uint64_t)r->rule.offset;

	switch (r->rule.kind) {
	case FRAME_IS_OFFSET:
		*value = address;
		return true;
	case FRAME_IN_REGISTER:
		*value = s->regs[r->rule.reg] + (uint64_t)r->rule.offset;
		return snapshot_knows(s, r->rule.reg);
	case FRAME_IS_EXPRESSION:
		return snapshot_evaluate(s, r->rule.expression, &cfa, value);
	case FRAME_AT_EXPRESSION:
		if (!snapshot_evaluate(s, r->rule.expression, &cfa, &address))
			return false;
		break;
	case FRAME_AT_OFFSET:
		break;
	default:
		return false;
	}
	/* Compilers leave a rule in force after the epilogue has popped its register. */
	if (address < s->stack_address && r->reg != s->arch->pc) {
		*value = s->regs[r->reg];
		return snapshot_knows(s, r->reg);
	}
	return snapshot_read(s, address, 8, value);
}

static bool step_by_rules(struct walk *w)
{
	const struct unwind_rules *rules = w->rules;
	struct snapshot *s = &w->s;
	uint64_t cfa, values[ARCH_MAX_REGS], found = 0;

	if (!find_cfa(w, &cfa))
		return give_up(w);
	for (size_t i = 0; i < rules->n; i++)
		found |= (uint64_t)recover(s, &rules->at[i], cfa, &values[i]) << i;
	/* A call has overwritten the link register, and no rule means no return address. */
	if (w->is_after_call || rules->return_reg != s->arch->link)
		s->known &= ~(UINT64_C(1) << rules->return_reg);
	snapshot_set(s, s->arch->sp, cfa);
	for (size_t i = 0; i < rules->n; i++) {
		if (found >> i & 1)
			snapshot_set(s, rules->at[i].reg, values[i]);
		else
			s->known &= ~(UINT64_C(1) << rules->at[i].reg);
	}
	if (!snapshot_knows(s, rules->return_reg) || !snapshot_knows(s, s->arch->sp))
		return give_up(w);
	snapshot_set(s, s->arch->pc, s->regs[rules->return_reg]);
	w->came_by_frame_pointer = false;
	return true;
}

static bool step_by_frame_pointer(struct walk *w)
{
	struct snapshot *s = &w->s;
	const struct arch *arch = s->arch;
	uint64_t fp = s->regs[arch->fp], next_fp, pc;

	if (!snapshot_knows(s, arch->fp) || fp % 8 || fp < s->regs[arch->sp])
		return give_up(w);
	if (!snapshot_read(s, fp, 8, &next_fp) || !snapshot_read(s, fp + 8, 8, &pc))
		return give_up(w);
	s->known = 0;
	snapshot_set(s, arch->fp, next_fp);
	snapshot_set(s, arch->sp, fp + 16);
	snapshot_set(s, arch->pc, pc);
	w->came_by_frame_pointer = true;
	return true;
}

/* Tells one call from another that was made at the same depth. */
static uint64_t saved_registers(const struct snapshot *s)
{
	uint64_t sum = 0;

	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++)
		if (s->arch->callee_saved >> reg & 1)
			sum = sum * 0x9e3779b97f4a7c15 + s->regs[reg];
	return sum;
}

static bool pass_trampoline(struct walk *w, uint64_t function)
{
	const struct thread *thread = hash_get_u64(&w->u->threads, w->hit->tid);
	struct snapshot *s = &w->s;

	for (size_t i = thread ? thread->n : 0; i--;) {
		const struct pending *call = &thread->calls[i];

		if (call->cfa == s->regs[s->arch->sp] && call->function == function &&
		    call->registers == saved_registers(s)) {
			snapshot_set(s, s->arch->pc, call->return_address);
			w->end = UNWIND_WHOLE;
			return locate(w);
		}
	}
	return false;
}

static bool is_outermost(const struct walk *w)
{
	const struct snapshot *s = &w->s;

	if (w->rules->is_known)
		return w->rules->is_outermost;
	return w->came_by_frame_pointer && !s->regs[s->arch->fp];
}

/* Moves to the caller. False, with the reason in `end`, if there is none. */
static bool step(struct walk *w)
{
	struct snapshot *s = &w->s;
	const struct unwind_rules *rules = w->rules;
	uint64_t sp = s->regs[s->arch->sp];

	s->ran_out = false;
	if (is_outermost(w))
		return stop(w, UNWIND_WHOLE);
	if (!(rules->is_known ? step_by_rules(w) : step_by_frame_pointer(w)))
		return false;
	/* Only a leaf has no frame, and only a signal changes stacks. */
	if (!rules->is_signal_frame && s->regs[s->arch->sp] < sp + w->is_after_call)
		return stop(w, UNWIND_LOST);
	/* Pointer authentication keeps a signature in the bits above the address. */
	if (s->arch == &arch_arm64)
		s->regs[s->arch->pc] = bits_low(pc_of(w), ARM64_ADDRESS_BITS);
	if (!pc_of(w))
		return stop(w, UNWIND_WHOLE);
	w->is_after_call = !rules->is_signal_frame;
	if (!locate(w))
		return w->end == UNWIND_TRAMPOLINE && pass_trampoline(w, rules->function_start);
	if (rules->is_read_from_code && !w->rules->is_signal_frame &&
	    !unwind_rules_ends_call(w->place))
		return stop(w, UNWIND_LOST);
	return true;
}

static void forget_calls(struct thread *thread, uint64_t sp)
{
	while (thread && thread->n && thread->calls[thread->n - 1].cfa <= sp)
		thread->n--;
}

void unwind_observe(struct unwinder *u, const struct event *event)
{
	struct walk w;

	if (event->kind == EVENT_TASK && event->record->type == PERF_RECORD_EXIT)
		free(hash_remove_u64(&u->threads, event->record->tid));
	if (event->kind != EVENT_HIT || event->desc->class != EVENT_PROBE || !event->record ||
	    !begin(&w, u, event))
		return;

	struct thread *thread = hash_get_u64(&u->threads, event->tid);
	if (w.is_after_call) {
		forget_calls(thread, w.s.stack_address);
		return;
	}
	if (!locate(&w) || w.place.vaddr != w.rules->function_start)
		return;

	uint64_t function = w.place.vaddr;
	if (!step(&w))
		return;
	if (!thread)
		thread = *hash_put_u64(&u->threads, event->tid) = heap_alloc(sizeof(*thread));

	uint64_t cfa = w.s.regs[w.s.arch->sp];
	forget_calls(thread, cfa);
	if (thread->n < MAX_PENDING)
		thread->calls[thread->n++] =
			(struct pending){ cfa, function, saved_registers(&w.s), pc_of(&w) };
}

static bool add(struct unwind_trail *trail, struct unwind_frame frame)
{
	if (trail->n == trail->room) {
		trail->end = UNWIND_FULL;
		return false;
	}
	trail->at[trail->n++] = frame;
	return true;
}

static bool add_first(struct unwind_trail *trail, const struct event *hit, uint64_t pc)
{
	bool has_returned = unwind_is_after_return(hit, pc);

	return (!has_returned ||
		add(trail, (struct unwind_frame){ hit->ip, .has_returned = true })) &&
	       add(trail, (struct unwind_frame){ pc, has_returned });
}

/* Adds the callers of the frame that `w` has located. */
static void add_callers(struct walk *w, struct unwind_trail *trail)
{
	while (step(w))
		if (!add(trail, (struct unwind_frame){ pc_of(w), w->is_after_call,
						       w->rules->is_signal_frame }))
			return;
	trail->end = w->end;
}

/* Starts the trail with the kernel's frames, and gives the program's part of the callchain. */
static struct cursor add_kernel(const struct event *hit, struct unwind_trail *trail)
{
	struct cursor c = cursor_at(hit->record->callchain, 0);

	trail->n = 0;
	trail->end = UNWIND_WHOLE;
	while (cursor_left(&c) >= 8) {
		uint64_t address = load_le(c.base + c.pos, 8);

		if (!kallsyms_owns(address))
			break;
		c.pos += 8;
		if (address < PERF_CONTEXT_LEAST)
			add(trail, (struct unwind_frame){ address, trail->n > 0 });
	}
	if (!trail->n && kallsyms_owns(hit->ip))
		add(trail, (struct unwind_frame){ hit->ip });
	return c;
}

static void add_chain(struct unwinder *u, const struct event *hit, struct cursor *chain,
		      struct unwind_trail *trail)
{
	struct image_address at;

	for (uint64_t address; (address = cursor_u64(chain));) {
		/* A chain ends in whatever the first function without a frame pointer kept there.
		 */
		if (!images_find(u->images, hit->pid, address, &at))
			return;
		if (at.image->is_trampoline)
			trail->end = UNWIND_TRAMPOLINE;
		else if (!add(trail, (struct unwind_frame){ address, true }))
			return;
	}
	if (hit->record->callchain.n / 8 > KERNEL_CHAIN_MAX)
		trail->end = UNWIND_FULL;
}

/* Since Linux 6.12 the kernel adds the direct caller itself, at a probe on push %rbp or endbr64. */
static bool kernel_may_add_caller(const struct walk *w)
{
	static const uint8_t push = 0x55, endbr64[] = { 0xf3, 0x0f, 0x1e, 0xfa };
	struct bytes code = elf_bytes_at(w->place.image->module->elf, w->place.vaddr);

	return w->hit->desc->class == EVENT_PROBE && w->s.arch == &arch_x86_64 &&
	       code.n >= sizeof(endbr64) &&
	       (code.at[0] == push || memcmp(code.at, endbr64, sizeof(endbr64)) == 0);
}

/* In a recursion the caller's caller looks the same, and only an earlier hit can tell. */
static bool kernel_added_caller(struct unwinder *u, uint64_t pc, bool comes_next)
{
	if (!comes_next)
		*hash_put_u64(&u->mended, pc) = u;
	return !hash_get_u64(&u->mended, pc);
}

/* Frame pointers skip the caller of a function that has not set up its frame.
 * False if the chain is of no use, because the innermost function keeps no frame pointer. */
static bool mend_chain(struct walk *w, struct cursor chain, struct unwind_trail *trail)
{
	unsigned fp = w->s.arch->fp;
	uint64_t pc = pc_of(w), frame = w->s.regs[fp], next = cursor_u64(&chain);

	if (!locate(w) || !w->rules->is_known)
		return true;

	bool may_be_added = kernel_may_add_caller(w);
	if (!step(w))
		return true;

	bool has_own_frame = w->s.regs[fp] != frame, comes_next = next == pc_of(w);
	if (has_own_frame ? comes_next : may_be_added && kernel_added_caller(w->u, pc, comes_next))
		return true;
	if (add(trail, (struct unwind_frame){ pc_of(w), true }) && has_own_frame)
		add_callers(w, trail);
	return !has_own_frame;
}

void unwind_callchain(struct unwinder *u, const struct event *hit, struct unwind_trail *trail)
{
	struct cursor chain = add_kernel(hit, trail);
	uint64_t pc = cursor_u64(&chain);
	struct walk w;

	if (pc && add_first(trail, hit, pc) && (!begin(&w, u, hit) || mend_chain(&w, chain, trail)))
		add_chain(u, hit, &chain, trail);
}

void unwind_hit(struct unwinder *u, const struct event *hit, struct unwind_trail *trail)
{
	struct walk w;

	if (!begin(&w, u, hit)) {
		unwind_callchain(u, hit, trail);
		return;
	}
	add_kernel(hit, trail);
	if (!add_first(trail, hit, pc_of(&w)))
		return;
	if (locate(&w))
		add_callers(&w, trail);
	else
		trail->end = w.end;
}
