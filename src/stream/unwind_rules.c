#include "stream/unwind_rules.h"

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
		*row = (struct frame_row){ .cfa = { FRAME_IN_REGISTER, s->arch->sp },
					   .return_reg = s->arch->pc,
					   .is_signal_frame = true };
		for (size_t i = 0; i < s->n_regs; i++)
			row->regs[s->regs ? s->regs[i] : i] =
				(struct frame_rule){ FRAME_AT_OFFSET,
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
				   .cfa = { FRAME_IN_REGISTER, arch->sp, arch->entry_cfa_offset },
				   .return_reg = has_link ? arch->link : arch->pc };
	if (!has_link)
		row->regs[arch->pc] = (struct frame_rule){ FRAME_AT_OFFSET, .offset = -8 };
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
			*rule = (struct frame_rule){ FRAME_UNDEFINED };
		else /* what lies below the stack pointer has yet to be saved */
			*rule = (struct frame_rule){ slot < 0 ? FRAME_SAME : FRAME_AT_OFFSET,
						     .offset = slot };
	}
}

static void finish_way_out(const struct arch *arch, int64_t depth, struct frame_row *row)
{
	row->cfa = (struct frame_rule){ FRAME_IN_REGISTER, arch->sp, depth + 8 };
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++)
		row->regs[reg].offset -= row->cfa.offset;
	row->return_reg = arch->pc;
	row->regs[arch->pc] = (struct frame_rule){ FRAME_AT_OFFSET, .offset = -8 };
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

	while (at <= vaddr && at - elf->entry < MAX_PROLOGUE && insn.kind <= INSN_NOP &&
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

static struct unwind_rules *find_rules(struct module *m, uint64_t vaddr, bool is_after_call,
				       struct arena *a)
{
	uint64_t next = vaddr + is_after_call;
	struct frame_row row;

	/* A handler's return address is the very start of the code there, and follows no call. */
	if (row_of_sigreturn(m->elf, next, &row) || frame_find(module_frames(m), vaddr, &row) ||
	    row_of_entry_point(m->elf, vaddr, &row) || row_of_prologue(m, vaddr, &row))
		return condense(&row, a);
	if (!row_of_way_out(m, vaddr, next, &row))
		return ARENA_NEW(a, struct unwind_rules);

	struct unwind_rules *rules = condense(&row, a);
	rules->is_read_from_code = true;
	return rules;
}

const struct unwind_rules *unwind_rules_at(struct image_address at, bool is_after_call,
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

bool unwind_rules_ends_call(struct image_address at)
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
