#include "stack/unwind.h"

#include <stdlib.h>

#include "base/cursor.h"
#include "dwarf/expr.h"
#include "host/kallsyms.h"
#include "stack/mapped_files.h"

/* How to get from one address to its caller: by call frame information, and where
 * there is none, by reading the code. */

struct unwind_rule {
	unsigned reg;
	struct frame_rule rule;
};

struct unwind_rules {
	bool is_known;          /* otherwise only the frame pointer can help */
	bool is_read_from_code; /* which a call that never returns can mislead */
	bool is_signal_frame, is_outermost;
	unsigned return_reg;
	uint64_t function_start;
	struct frame_rule cfa;
	size_t n;
	struct unwind_rule at[]; /* for the registers that do not stay the same */
};

/* A thread's registers and the copy of its stack, as a sample has them, and DWARF
 * expressions evaluated on those. */

#define LONGEST_INSTRUCTION 15
#define MAX_DEPTH 32
#define MAX_STEPS 512
#define X86_64_PERF_REGS 24

/* False if the sample has no program counter and stack pointer. Borrows its stack. */
static bool snapshot_load(struct snapshot *s, const struct record *sample)
{
	uint64_t mask = sample->regs_mask;

	/* A recording may come from the other architecture, and its mask tells which. */
	s->arch = mask >> X86_64_PERF_REGS ? &arch_arm64 : &arch_x86_64;
	s->known = 0;
	s->ran_out = false;
	s->stack = sample->stack;
	if (sample->regs.n < 8 * (size_t)__builtin_popcountll(mask))
		return false;
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++) {
		int bit = s->arch->reg_perf_index(reg);

		s->regs[reg] = 0;
		if (bit >= 0 && (mask >> bit & 1)) {
			size_t index = __builtin_popcountll(bits_low(mask, bit));

			snapshot_set(s, reg, load_le(sample->regs.at + 8 * index, 8));
		}
	}
	s->stack_address = s->regs[s->arch->sp];
	return snapshot_knows(s, s->arch->pc) && snapshot_knows(s, s->arch->sp);
}

/* Any fault is kept in the cursor's `bad`. */
struct evaluation {
	struct snapshot *snapshot;
	struct cursor c;
	uint64_t stack[MAX_DEPTH];
	size_t n;
};

static void push(struct evaluation *v, uint64_t value)
{
	if (v->n < MAX_DEPTH)
		v->stack[v->n++] = value;
	else
		v->c.bad = true;
}

static uint64_t peek(struct evaluation *v, size_t depth)
{
	if (depth < v->n)
		return v->stack[v->n - 1 - depth];
	v->c.bad = true;
	return 0;
}

static uint64_t pop(struct evaluation *v)
{
	uint64_t value = peek(v, 0);

	v->n -= v->n > 0;
	return value;
}

/* False for another operation, and for a division by zero. */
static bool combine(unsigned op, uint64_t a, uint64_t b, uint64_t *out)
{
	int64_t left = (int64_t)a, right = (int64_t)b;

	switch (op) {
	case DW_OP_and:
		*out = a & b;
		break;
	case DW_OP_or:
		*out = a | b;
		break;
	case DW_OP_xor:
		*out = a ^ b;
		break;
	case DW_OP_plus:
		*out = a + b;
		break;
	case DW_OP_minus:
		*out = a - b;
		break;
	case DW_OP_mul:
		*out = a * b;
		break;
	case DW_OP_div:
		*out = right == 0 || right == -1 ? 0 - a : (uint64_t)(left / right);
		return b != 0;
	case DW_OP_mod:
		*out = b ? a % b : 0;
		return b != 0;
	case DW_OP_shl:
		*out = b < 64 ? a << b : 0;
		break;
	case DW_OP_shr:
		*out = b < 64 ? a >> b : 0;
		break;
	case DW_OP_shra:
		*out = (uint64_t)(left >> MIN(b, 63));
		break;
	case DW_OP_eq:
		*out = left == right;
		break;
	case DW_OP_ne:
		*out = left != right;
		break;
	case DW_OP_lt:
		*out = left < right;
		break;
	case DW_OP_le:
		*out = left <= right;
		break;
	case DW_OP_gt:
		*out = left > right;
		break;
	case DW_OP_ge:
		*out = left >= right;
		break;
	default:
		return false;
	}
	return true;
}

static void dereference(struct evaluation *v, size_t size)
{
	uint64_t value;

	if (size <= 8 && snapshot_read(v->snapshot, pop(v), size, &value))
		push(v, value);
	else
		v->c.bad = true;
}

/* Moves the top entry down, below the next `n`. */
static void sink(struct evaluation *v, size_t n)
{
	uint64_t top = peek(v, 0);

	peek(v, n);
	if (v->c.bad)
		return;
	memmove(&v->stack[v->n - n], &v->stack[v->n - n - 1], n * sizeof(top));
	v->stack[v->n - n - 1] = top;
}

static void run_operation(struct evaluation *v, const struct expr_op *op)
{
	uint64_t top;

	switch (op->code) {
	case DW_OP_nop:
		break;
	case DW_OP_constu:
		push(v, op->number);
		break;
	case DW_OP_bregx:
		if (snapshot_knows(v->snapshot, op->reg))
			push(v, v->snapshot->regs[op->reg] + op->number);
		else
			v->c.bad = true;
		break;
	case DW_OP_dup:
		push(v, peek(v, 0));
		break;
	case DW_OP_over:
		push(v, peek(v, 1));
		break;
	case DW_OP_pick:
		push(v, peek(v, op->number));
		break;
	case DW_OP_drop:
		pop(v);
		break;
	case DW_OP_swap:
		sink(v, 1);
		break;
	case DW_OP_rot:
		sink(v, 2);
		break;
	case DW_OP_deref_size:
		dereference(v, op->number);
		break;
	case DW_OP_plus_uconst:
		push(v, pop(v) + op->number);
		break;
	case DW_OP_neg:
		push(v, 0 - pop(v));
		break;
	case DW_OP_not:
		push(v, ~pop(v));
		break;
	case DW_OP_abs:
		top = pop(v);
		push(v, (int64_t)top < 0 ? 0 - top : top);
		break;
	case DW_OP_skip:
	case DW_OP_bra:
		if (op->code == DW_OP_skip || pop(v))
			cursor_seek(&v->c, op->number);
		break;
	default:
		top = pop(v);
		if (!combine(op->code, pop(v), top, &top))
			v->c.bad = true;
		push(v, top);
	}
}

bool snapshot_evaluate(struct snapshot *s, struct bytes expression, const uint64_t *cfa,
		       uint64_t *result)
{
	struct evaluation v = { .snapshot = s, .c = cursor_at(expression, 0) };
	struct expr_op op;

	if (cfa)
		push(&v, *cfa);
	for (int steps = 0; expr_next(&v.c, NULL, &op); steps++) {
		if (steps == MAX_STEPS)
			return false;
		run_operation(&v, &op);
	}
	*result = pop(&v);
	return !v.c.bad;
}

#define MAX_PROLOGUE 64 /* bytes */
#define MAX_CALL_LENGTH 9
#define MAX_WAY_OUT 400 /* instructions */

/* The code that a signal handler returns to, and where the kernel left the interrupted registers.
 * musl and the arm64 vDSO give it no frame information. */
static const uint8_t x86_64_context[] = {
	8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16
};
static const struct sigreturn {
	const struct arch *arch;
	const char *code;
	size_t code_size;
	int64_t offset;      /* of the first register, from the stack pointer */
	const uint8_t *regs; /* NULL if they lie in their own order */
	size_t n_regs;
} sigreturns[] = {
	/* mov $15,%rax; syscall */
	{ &arch_x86_64, "\x48\xc7\xc0\x0f\0\0\0\x0f\x05", 9, 40, x86_64_context,
	  COUNT(x86_64_context) },
	/* mov x8,#139; svc #0 */
	{ &arch_arm64, "\x68\x11\x80\xd2\x01\0\0\xd4", 8, 312, NULL, 33 },
};

static bool row_of_sigreturn(const struct elf *elf, uint64_t vaddr, struct frame_row *row)
{
	struct bytes code = elf_bytes_at(elf, vaddr);

	for (const struct sigreturn *s = sigreturns; s < sigreturns + COUNT(sigreturns); s++) {
		if (s->arch != elf->arch || code.n < s->code_size ||
		    memcmp(code.at, s->code, s->code_size) != 0)
			continue;
		*row = (struct frame_row){ .cfa = { .kind = FRAME_IN_REGISTER, .reg = s->arch->sp },
					   .return_reg = s->arch->pc,
					   .is_signal_frame = true };
		for (size_t i = 0; i < s->n_regs; i++)
			row->regs[s->regs ? s->regs[i] : i] =
				(struct frame_rule){ .kind = FRAME_AT_OFFSET,
						     .offset = s->offset + 8 * (int64_t)i };
		return true;
	}
	return false;
}

/* Follows the stack pointer from a function's start, until the frame pointer takes over. */
static bool row_of_prologue(struct module *m, uint64_t vaddr, struct frame_row *row)
{
	const struct symbol *function = symbols_covering(module_symbols(m), vaddr);
	const struct arch *arch = m->elf->arch;
	bool has_link = arch->link != ARCH_NO_REG;
	struct insn insn;

	if (!function || vaddr - function->vaddr > MAX_PROLOGUE)
		return false;
	*row = (struct frame_row){ .function_start = function->vaddr,
				   .cfa = { .kind = FRAME_IN_REGISTER,
					    .reg = arch->sp,
					    .offset = arch->entry_cfa_offset },
				   .return_reg = has_link ? arch->link : arch->pc };
	if (!has_link)
		row->regs[arch->pc] = (struct frame_rule){ .kind = FRAME_AT_OFFSET, .offset = -8 };
	for (uint64_t at = function->vaddr; at != vaddr; at += insn.length) {
		if (at > vaddr || !arch->decode(elf_bytes_at(m->elf, at), at, &insn) ||
		    (insn.kind != INSN_PLAIN && insn.kind != INSN_NOP) ||
		    (insn.regs_written & arch->callee_saved & ~(UINT64_C(1) << arch->sp)))
			return false;
		if (insn.copy_to == arch->sp && insn.copy_from == arch->sp)
			row->cfa.offset -= insn.copy_addend;
		else if (insn.regs_written >> arch->sp & 1)
			return false;
	}
	return true;
}

/* On the way out of a function, the last write to a register that it must keep is what restores it.
 * `depth` is how far the stack pointer has risen since the start of the way. */
static void note_restores(const struct arch *arch, const struct insn *insn, int64_t depth,
			  struct frame_row *row)
{
	uint64_t kept = insn->regs_written & arch->callee_saved & ~(UINT64_C(1) << arch->sp);
	bool is_pop = insn->copy_to == arch->sp && insn->copy_addend == 8;
	bool is_load = insn->copy_to == ARCH_NO_REG && insn->address.known &&
		       insn->address.base == arch->sp;
	int64_t slot = depth + (is_pop ? 0 : insn->address.offset);

	for (; kept; kept &= kept - 1) {
		struct frame_rule *rule = &row->regs[__builtin_ctzll(kept)];

		if (!is_pop && !is_load)
			*rule = (struct frame_rule){ .kind = FRAME_UNDEFINED };
		else /* what lies below the stack pointer has yet to be saved */
			*rule = (struct frame_rule){ .kind = slot < 0 ? FRAME_SAME
								      : FRAME_AT_OFFSET,
						     .offset = slot };
	}
}

static void finish_way_out(const struct arch *arch, int64_t depth, struct frame_row *row)
{
	row->cfa = (struct frame_rule){ .kind = FRAME_IN_REGISTER,
					.reg = arch->sp,
					.offset = depth + 8 };
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++)
		row->regs[reg].offset -= row->cfa.offset;
	row->return_reg = arch->pc;
	row->regs[arch->pc] = (struct frame_rule){ .kind = FRAME_AT_OFFSET, .offset = -8 };
}

/* Follows the stack pointer from `next` to a return, taking no branch. This is for libraries such
 * as musl, which have neither frame information nor frame pointers. */
static bool row_of_way_out(struct module *m, uint64_t vaddr, uint64_t next, struct frame_row *row)
{
	const struct symbol *function = symbols_covering(module_symbols(m), vaddr);
	const struct arch *arch = m->elf->arch;
	int64_t depth = 0;
	struct insn insn;

	if (!function || arch->link != ARCH_NO_REG)
		return false;
	*row = (struct frame_row){ .function_start = function->vaddr };
	for (int i = 0; i < MAX_WAY_OUT && next - function->vaddr < function->size; i++) {
		if (!arch->decode(elf_bytes_at(m->elf, next), next, &insn) ||
		    insn.kind == INSN_TRAP || insn.kind == INSN_INDIRECT_JUMP)
			return false;
		if (insn.kind == INSN_RETURN) {
			finish_way_out(arch, depth, row);
			return depth >= 0;
		}
		next = insn.kind == INSN_JUMP ? insn.target : next + insn.length;
		/* Calls, and system calls, keep the registers that matter here. */
		if (insn.kind != INSN_PLAIN ||
		    (insn.regs_written & arch->callee_saved) == arch->callee_saved)
			continue;
		note_restores(arch, &insn, depth, row);
		if (insn.copy_to == arch->sp && insn.copy_from == arch->sp)
			depth += insn.copy_addend;
		else if (insn.regs_written >> arch->sp & 1)
			return false;
	}
	return false;
}

/* The loader's entry point has no frame information, nor has musl's. */
static bool row_of_entry_point(const struct elf *elf, uint64_t vaddr, struct frame_row *row)
{
	struct insn insn = { 0 };
	uint64_t at = elf->entry;

	while (at <= vaddr && at - elf->entry < MAX_PROLOGUE &&
	       (insn.kind == INSN_PLAIN || insn.kind == INSN_NOP) &&
	       elf->arch->decode(elf_bytes_at(elf, at), at, &insn))
		at += insn.length;
	*row = (struct frame_row){ .regs[0] = { FRAME_UNDEFINED } };
	return elf->entry && vaddr >= elf->entry && vaddr < at;
}

static struct unwind_rules *condense(const struct frame_row *row, struct arena *a)
{
	size_t n = 0;

	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++)
		n += row->regs[reg].kind != FRAME_SAME;

	struct unwind_rules *rules = arena_alloc(a, sizeof(*rules) + n * sizeof(rules->at[0]));
	rules->is_known = true;
	rules->is_signal_frame = row->is_signal_frame;
	rules->is_outermost = row->regs[row->return_reg].kind == FRAME_UNDEFINED;
	rules->return_reg = row->return_reg;
	rules->function_start = row->function_start;
	rules->cfa = row->cfa;
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++)
		if (row->regs[reg].kind != FRAME_SAME)
			rules->at[rules->n++] = (struct unwind_rule){ reg, row->regs[reg] };
	return rules;
}

/* Older clang describes no epilogue on arm64, so its last row would lead through the frame pointer
 * that has just been restored, and skip the caller. */
static bool row_of_return(struct module *m, uint64_t vaddr, struct frame_row *row)
{
	const struct arch *arch = m->elf->arch;
	struct insn insn;

	if (arch->link == ARCH_NO_REG || !arch->decode(elf_bytes_at(m->elf, vaddr), vaddr, &insn) ||
	    insn.kind != INSN_RETURN || !cfi_find(module_frames(m), vaddr, row) ||
	    row->cfa.kind != FRAME_IN_REGISTER || row->return_reg != arch->link)
		return false;
	row->cfa = (struct frame_rule){ .kind = FRAME_IN_REGISTER, .reg = arch->sp };
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++)
		if (row->regs[reg].kind == FRAME_AT_OFFSET)
			row->regs[reg].kind = FRAME_SAME;
	return true;
}

static struct unwind_rules *find_rules(struct module *m, uint64_t vaddr, bool is_after_call,
				       struct arena *a)
{
	uint64_t next = vaddr + is_after_call;
	struct frame_row row;

	/* A handler's return address is the very start of the code there, and follows no call. */
	if (row_of_sigreturn(m->elf, next, &row) ||
	    (!is_after_call && row_of_return(m, vaddr, &row)) ||
	    cfi_find(module_frames(m), vaddr, &row) || row_of_entry_point(m->elf, vaddr, &row) ||
	    row_of_prologue(m, vaddr, &row))
		return condense(&row, a);
	if (!row_of_way_out(m, vaddr, next, &row))
		return ARENA_NEW(a, struct unwind_rules);

	struct unwind_rules *rules = condense(&row, a);
	rules->is_read_from_code = true;
	return rules;
}

/* Never NULL; kept in the image and in `a`. `at` lies inside the instruction that is running, which
 * for a caller is the last byte of the call. */
static const struct unwind_rules *unwind_rules_at(struct image_address at, bool is_after_call,
						  const struct arch *arch, struct arena *a)
{
	static const struct unwind_rules unknown;
	struct module *m = at.image->module;

	if (!m || m->elf->arch != arch)
		return &unknown;

	void **slot = hash_put_u64(&at.image->rows, at.vaddr << 1 | is_after_call);
	if (!*slot)
		*slot = find_rules(m, at.vaddr, is_after_call, a);
	return *slot;
}

/* Whether `at` is the last byte of a call, as the byte before a return address must be. */
static bool unwind_rules_ends_call(struct image_address at)
{
	const struct elf *elf = at.image->module ? at.image->module->elf : NULL;
	struct insn insn;

	for (uint64_t length = 2; elf && length <= MAX_CALL_LENGTH; length++) {
		uint64_t start = at.vaddr + 1 - length;

		if (elf->arch->decode(elf_bytes_at(elf, start), start, &insn) &&
		    insn.length == length &&
		    (insn.kind == INSN_CALL || insn.kind == INSN_INDIRECT_CALL))
			return true;
	}
	return false;
}

/* The addresses on a thread's stack, from a sample's registers, copy of the stack and
 * callchain. */

#define MAX_PENDING 64       /* the kernel's own limit on return probes in one thread */
#define KERNEL_CHAIN_MAX 127 /* the default of kernel.perf_event_max_stack */
#define ARM64_ADDRESS_BITS 48

/* A call whose return address may since have been replaced. */
struct pending {
	uint64_t cfa, function, registers, return_address;
};

struct unwound_thread {
	struct pending calls[MAX_PENDING]; /* outermost first */
	size_t n;
};

struct unwinder {
	struct mapped_files *images;
	struct hash threads;
	struct hash mended; /* the probes at which the kernel leaves out the direct caller */
	struct arena arena;
};

/* One frame, and the way to the next. */
struct stack_walk {
	struct unwinder *u;
	const struct event *hit;
	struct snapshot s;
	bool is_after_call;
	bool came_by_frame_pointer;
	struct image_address place;
	const struct unwind_rules *rules;
	enum unwind_end end;
};

struct unwinder *unwind_new(struct mapped_files *images)
{
	struct unwinder *u = heap_alloc(sizeof(*u));

	u->images = images;
	return u;
}

void unwind_free(struct unwinder *u)
{
	if (!u)
		return;
	hash_free_values(&u->threads);
	hash_free(&u->mended);
	arena_free(&u->arena);
	free(u);
}

/* Whether the hit is the kernel's report of a return, made when the caller is running again. */
static bool unwind_is_after_return(const struct event *hit, uint64_t pc)
{
	return hit->desc && hit->desc->is_return && hit->caller && pc == hit->caller;
}

static uint64_t pc_of(const struct stack_walk *w)
{
	return w->s.regs[w->s.arch->pc];
}

static bool stop(struct stack_walk *w, enum unwind_end end)
{
	w->end = end;
	return false;
}

static bool give_up(struct stack_walk *w)
{
	return stop(w, w->s.ran_out ? UNWIND_SHORT_COPY : UNWIND_LOST);
}

/* Finds the code that the program counter is in. */
static bool locate(struct stack_walk *w)
{
	if (!mapped_files_find(w->u->images, w->hit->pid, pc_of(w) - w->is_after_call, &w->place)) {
		/* The trampoline is the first byte of its page. */
		bool is_trampoline =
			mapped_files_find(w->u->images, w->hit->pid, pc_of(w), &w->place) &&
			w->place.image->is_trampoline;

		return stop(w, is_trampoline ? UNWIND_TRAMPOLINE : UNWIND_LOST);
	}
	if (w->place.image->is_trampoline)
		return stop(w, UNWIND_TRAMPOLINE);
	w->rules = unwind_rules_at(w->place, w->is_after_call, w->s.arch, &w->u->arena);
	return true;
}

static bool begin(struct stack_walk *w, struct unwinder *u, const struct event *hit)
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

static bool find_cfa(struct stack_walk *w, uint64_t *cfa)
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

static bool step_by_rules(struct stack_walk *w)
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

static bool step_by_frame_pointer(struct stack_walk *w)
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

static bool pass_trampoline(struct stack_walk *w, uint64_t function)
{
	const struct unwound_thread *thread = hash_get_u64(&w->u->threads, w->hit->tid);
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

static bool is_outermost(const struct stack_walk *w)
{
	const struct snapshot *s = &w->s;

	if (w->rules->is_known)
		return w->rules->is_outermost;
	return w->came_by_frame_pointer && !s->regs[s->arch->fp];
}

/* Moves to the caller. False, with the reason in `end`, if there is none. */
static bool step(struct stack_walk *w)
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

static void forget_calls(struct unwound_thread *thread, uint64_t sp)
{
	while (thread && thread->n && thread->calls[thread->n - 1].cfa <= sp)
		thread->n--;
}

void unwind_observe(struct unwinder *u, const struct event *event)
{
	struct stack_walk w;

	if (event->kind == EVENT_TASK && event->record->type == PERF_RECORD_EXIT)
		free(hash_remove_u64(&u->threads, event->record->tid));
	if (event->kind != EVENT_HIT || event->desc->class != EVENT_PROBE ||
	    kallsyms_owns(event->ip) || !event->record || !begin(&w, u, event))
		return;

	struct unwound_thread *thread = hash_get_u64(&u->threads, event->tid);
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
		thread->calls[thread->n++] = (struct pending){ .cfa = cfa,
							       .function = function,
							       .registers = saved_registers(&w.s),
							       .return_address = pc_of(&w) };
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

	/* A trap may lie an instruction ahead of its point, and so on another line. */
	if (!hit->desc->is_return && hit->ip - pc <= LONGEST_INSTRUCTION)
		pc = hit->ip;
	return (!has_returned ||
		add(trail, (struct unwind_frame){ .address = hit->ip, .has_returned = true })) &&
	       add(trail, (struct unwind_frame){ .address = pc, .is_after_call = has_returned });
}

/* Adds the callers of the frame that `w` has located. */
static void add_callers(struct stack_walk *w, struct unwind_trail *trail)
{
	while (step(w))
		if (!add(trail, (struct unwind_frame){ .address = pc_of(w),
						       .is_after_call = w->is_after_call,
						       .is_signal = w->rules->is_signal_frame }))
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
			add(trail, (struct unwind_frame){ .address = address,
							  .is_after_call = trail->n > 0 });
		else if (address == PERF_CONTEXT_USER_DEFERRED) /* the rest never came */
			trail->end = UNWIND_LOST;
	}
	if (!trail->n && kallsyms_owns(hit->ip))
		add(trail, (struct unwind_frame){ .address = hit->ip });
	return c;
}

static void add_chain(struct unwinder *u, const struct event *hit, struct cursor *chain,
		      struct unwind_trail *trail)
{
	struct image_address at;

	for (uint64_t address; (address = cursor_u64(chain));) {
		/* A chain ends in whatever the first function without a frame pointer kept there.
		 */
		if (!mapped_files_find(u->images, hit->pid, address, &at))
			return;
		if (at.image->is_trampoline)
			trail->end = UNWIND_TRAMPOLINE;
		else if (!add(trail,
			      (struct unwind_frame){ .address = address, .is_after_call = true }))
			return;
	}
	if (hit->record->callchain.n / 8 > KERNEL_CHAIN_MAX)
		trail->end = UNWIND_FULL;
}

/* Since Linux 6.12 the kernel adds the direct caller itself, at a probe on push %rbp or endbr64. */
static bool kernel_may_add_caller(const struct stack_walk *w)
{
	static const uint8_t push = 0x55, endbr64[] = { 0xf3, 0x0f, 0x1e, 0xfa };
	struct bytes code = elf_bytes_at(w->place.image->module->elf, w->place.vaddr);

	return w->hit->desc->class == EVENT_PROBE && !kallsyms_owns(w->hit->ip) &&
	       w->s.arch == &arch_x86_64 && code.n >= sizeof(endbr64) &&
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
static bool mend_chain(struct stack_walk *w, struct cursor chain, struct unwind_trail *trail)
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
	if (add(trail, (struct unwind_frame){ .address = pc_of(w), .is_after_call = true }) &&
	    has_own_frame)
		add_callers(w, trail);
	return !has_own_frame;
}

void unwind_callchain(struct unwinder *u, const struct event *hit, struct unwind_trail *trail)
{
	struct cursor chain = add_kernel(hit, trail);
	uint64_t pc = cursor_u64(&chain);
	struct stack_walk w;

	if (pc && add_first(trail, hit, pc) && (!begin(&w, u, hit) || mend_chain(&w, chain, trail)))
		add_chain(u, hit, &chain, trail);
}

void unwind_hit(struct unwinder *u, const struct event *hit, struct unwind_trail *trail)
{
	struct stack_walk w;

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
