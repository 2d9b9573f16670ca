/* dropped_result.c - whether a function still delivers its result.
 *
 * A compiler that sees all callers may drop a result that none of them needs; the register then
 * holds a leftover. gcc does so only in clones, LLVM in any function that is internal. Debug info
 * does not tell, so the code must show that the result is there. */
#include "code/dropped_result.h"

#include "arch/vectors.h"
#include "code/address.h"
#include "demangle/clone_suffix.h"
#include "dwarf/expr.h"
#include "dwarf/scopes.h"
#include "dwarf/types.h"

#define MAX_USE_INSNS 64
#define MAX_CALLER_DEPTH 3
#define MAX_NEIGHBOURS 256
#define MAX_TYPE_VISITS 64
#define MAX_CALLERS 256        /* looked at for one question */
#define CALLER_REACH (2 << 20) /* bytes on either side of the function */

struct question {
	struct bodies *cache;
	struct arena scratch;
	uint64_t result; /* the register, as a mask */
	uint32_t vector; /* or the floating-point register, likewise */
	bool is_second_word;
	int callers_left;
	unsigned sp;
	bool needs_use; /* only a caller that reads the register counts */
};

static bool keeps_result(struct question *q, const struct body *b, int depth);

static struct die entry_of(struct question *q, const struct body *b)
{
	struct dwarf *dw = module_dwarf(b->module, NULL);
	struct die_list scopes = { 0 };

	return dw && scopes_at(dw, b->entry, &q->scratch, &scopes) ? scopes.at[0]
								   : (struct die){ 0 };
}

static bool is_from_llvm(const struct body *b, const struct die *function)
{
	struct elf *elf = b->module->elf;
	struct bytes comment;
	struct err ignored;

	if (function->unit)
		return !str_starts(function->unit->producer, "GNU ");
	return elf_section_data(elf, elf_section(elf, ".comment"), &comment, &ignored) &&
	       comment.n &&
	       (memmem(comment.at, comment.n, "clang", 5) ||
		memmem(comment.at, comment.n, "rustc", 5));
}

static bool is_in_register(const struct die *variable, struct arena *a)
{
	struct location_list all = { 0 };
	struct expr_op op;

	ranges_locations(variable, DW_AT_location, a, &all);
	for (size_t i = 0; i < all.n; i++)
		if (expr_first(all.at[i].expression, variable->unit, &op, NULL) &&
		    op.code == DW_OP_regx)
			return true;
	return false;
}

/* rustc describes no calls, and optimised code too may keep all of one function's variables in
 * stack slots. The rest of the unit, which holds the callers, tells. */
static bool unit_uses_registers(struct question *q, const struct die *function)
{
	struct die_list functions = { 0 }, variables = { 0 };
	struct die root = *function;

	while (die_parent(&root, &root) && root.tag != DW_TAG_compile_unit)
		continue;
	scopes_unit_functions(&root, &q->scratch, &functions);
	for (size_t i = 0; i < MIN(functions.n, MAX_NEIGHBOURS); i++) {
		variables.n = 0;
		scopes_variables(&functions.at[i], &q->scratch, &variables);
		for (size_t k = 0; k < variables.n; k++)
			if (is_in_register(&variables.at[k], &q->scratch))
				return true;
	}
	return false;
}

/* LLVM describes calls only when it optimises, and otherwise gives each variable one stack slot. */
static bool is_unoptimised(struct question *q, const struct die *function)
{
	struct die_list variables = { 0 };
	struct attr location;
	struct expr_op op;

	if (!function->unit || die_flag(function, DW_AT_call_all_calls) ||
	    die_flag(function, DW_AT_GNU_all_call_sites))
		return false;
	scopes_variables(function, &q->scratch, &variables);
	for (size_t i = 0; i < variables.n; i++)
		if (!die_attr(&variables.at[i], DW_AT_location, &location) ||
		    location.class != ATTR_BLOCK ||
		    !expr_first(location.block, location.unit, &op, NULL) ||
		    !(op.code == DW_OP_fbreg || (op.code == DW_OP_bregx && op.reg == q->sp)))
			return false;
	if (function->unit->language == DW_LANG_Rust)
		return variables.n && !unit_uses_registers(q, function);
	return variables.n || function->unit->version >= 5;
}

static bool may_be_dropped(struct question *q, const struct body *b)
{
	struct symbol_list names = { 0 };
	bool is_clone = false;

	symbols_starting_at(module_symbols(b->module), b->entry, &q->scratch, &names);
	for (size_t i = 0; i < names.n; i++) {
		if (names.at[i]->is_global)
			return false;
		is_clone |= clone_suffix_parse(names.at[i]->name).is_clone;
	}
	if (b->is_go || is_clone)
		return !b->is_go;

	struct die function = entry_of(q, b);
	return is_from_llvm(b, &function) && !is_unoptimised(q, &function);
}

static uint32_t floats_read(const struct body *b, const struct body_insn *at)
{
	return vectors_read(b->module->elf->arch, address_at(b->module, at->vaddr));
}

static uint32_t floats_written(const struct body *b, const struct body_insn *at)
{
	return at->insn.kind == INSN_CALL || at->insn.kind == INSN_INDIRECT_CALL
		       ? UINT32_MAX
		       : vectors_written(b->module->elf->arch, address_at(b->module, at->vaddr));
}

static bool reads_result(const struct question *q, const struct body *b, const struct body_insn *at)
{
	return q->vector ? floats_read(b, at) & q->vector : at->insn.regs_read & q->result;
}

static bool writes_result(const struct question *q, const struct body *b,
			  const struct body_insn *at)
{
	return q->vector ? floats_written(b, at) & q->vector : at->insn.regs_written & q->result;
}

/* Evidence in the body */

enum {
	SET = 1,       /* the register holds something that has had no use */
	SET_FLAGS = 2, /* the same, but a branch may yet use what computing it showed */
	SPENT = 4,
	RELOADED = 8, /* it was last loaded from the stack, and has had no use */
};

/* A volatile or atomic load stays when nothing wants its value. A spill's reload does not. */
static bool may_load(const struct question *q, const struct insn *insn)
{
	return (insn->address.known ? insn->address.base != q->sp : insn->indexed) &&
	       insn->copy_to == ARCH_NO_REG && insn->constant_to == ARCH_NO_REG;
}

static unsigned state_after(const struct question *q, const struct insn *insn, unsigned state)
{
	if (insn->regs_written & q->result) {
		/* With any other effect, the register may be a by-product. */
		if (insn->kind != INSN_PLAIN || insn->regs_written != q->result ||
		    insn->writes_memory || may_load(q, insn))
			return SPENT;
		if (insn->regs_read & q->result)
			return SET_FLAGS;
		/* A load that overwrites an unused one shows that these are volatile. */
		if (insn->address.known && insn->copy_to == ARCH_NO_REG &&
		    insn->constant_to == ARCH_NO_REG)
			return RELOADED | (state & RELOADED ? SPENT : SET);
		return SET;
	}
	if (insn->regs_read & q->result || !insn->reads_no_others)
		return SPENT;
	return insn->kind == INSN_BRANCH && state & SET_FLAGS ? SPENT : state;
}

/* Not all uses of a float are known, so only what takes a frame down may follow its setting. */
static unsigned float_state_after(const struct question *q, const struct body *b,
				  const struct body_insn *at, unsigned state)
{
	const struct insn *insn = &at->insn;
	uint32_t written = floats_written(b, at);

	if (written == q->vector && floats_read(b, at) && !insn->writes_memory &&
	    !insn->regs_written)
		return SET;
	bool is_inert = insn->kind == INSN_JUMP || insn->kind == INSN_NOP ||
			(insn->copy_to == q->sp && !insn->writes_memory);
	return is_inert && !(written & q->vector) ? state : SPENT;
}

struct result_flow {
	uint8_t *states; /* before each instruction, over all ways there */
	struct {
		const struct body_insn **at;
		size_t n, cap;
	} todo;
};

static void flow_to(struct question *q, const struct body *b, struct result_flow *f,
		    const struct body_insn *at, unsigned state)
{
	if (!at || !(state & ~f->states[at - b->at]))
		return;
	f->states[at - b->at] |= state;
	*ARENA_PUSH(&q->scratch, &f->todo) = at;
}

/* A value that is computed on every way to every return, and used for nothing, is the result. */
static bool sets_result_for_nothing(struct question *q, const struct body *b)
{
	struct result_flow f = { arena_alloc(&q->scratch, b->n) };
	bool returns = false;

	for (const struct body_insn *at = b->at; at < b->at + b->n; at++)
		if (at->vaddr == b->entry || at->is_switch_target || at->is_landing_pad)
			flow_to(q, b, &f, at, SPENT);
	while (f.todo.n) {
		const struct body_insn *at = f.todo.at[--f.todo.n];
		unsigned state = f.states[at - b->at];

		if (at->insn.kind == INSN_RETURN && state & SPENT)
			return false;
		returns |= at->insn.kind == INSN_RETURN;
		state = q->vector ? float_state_after(q, b, at, state)
				  : state_after(q, &at->insn, state);
		flow_to(q, b, &f, body_fall_through(b, at), state);
		flow_to(q, b, &f, body_jump_target(b, at), state);
	}
	return returns && !b->has_unknown_targets;
}

/* Evidence in the callers */

/* What decides the registers of a result. */
struct result_form {
	uint64_t size;
	bool has_float, has_other;
	unsigned visits;
};

static void add_scalars(struct question *q, struct die type, struct result_form *form)
{
	struct type_member_list members = { 0 };
	uint64_t encoding = 0;

	type = types_complete(&type);
	if (++form->visits > MAX_TYPE_VISITS)
		return;
	if (type.tag == DW_TAG_array_type) {
		add_scalars(q, types_of(&type), form);
	} else if ((type.tag == DW_TAG_structure_type || type.tag == DW_TAG_class_type ||
		    type.tag == DW_TAG_union_type) &&
		   !types_has_variants(&type)) {
		types_members(&type, &q->scratch, &members);
		for (size_t i = 0; i < members.n; i++)
			add_scalars(q, members.at[i].type, form);
	} else if (type.unit && die_number(&type, DW_AT_encoding, &encoding) &&
		   (encoding == DW_ATE_float || encoding == DW_ATE_complex_float)) {
		form->has_float = true;
	} else {
		form->has_other = true;
	}
}

static struct result_form result_form_of(struct question *q, const struct body *b)
{
	struct die function = entry_of(q, b), type;
	struct result_form form = { 0 };

	if (function.unit && die_ref(&function, DW_AT_type, &type)) {
		types_size(&type, &form.size);
		add_scalars(q, type, &form);
	}
	return form;
}

/* A caller that leaves the register alone shows nothing unless its own result belongs there. */
static bool passes_result_on(struct question *q, const struct body *b, const struct body *caller,
			     int depth)
{
	struct result_form inner = result_form_of(q, b), outer = result_form_of(q, caller);
	bool is_alike = outer.size && outer.size == inner.size &&
			outer.has_float == inner.has_float && outer.has_other == inner.has_other;

	return (is_alike || (outer.has_other && !q->vector && !q->is_second_word)) &&
	       depth < MAX_CALLER_DEPTH && keeps_result(q, caller, depth + 1);
}

static bool is_used_from(struct question *q, const struct body *b, const struct body_insn *at,
			 int *budget, bool *reaches_return)
{
	for (; at && --*budget > 0; at = body_fall_through(b, at)) {
		if (reads_result(q, b, at))
			return true;
		if (writes_result(q, b, at))
			break;
		*reaches_return |= at->insn.kind == INSN_RETURN;
		if (is_used_from(q, b, body_jump_target(b, at), budget, reaches_return))
			return true;
	}
	return false;
}

/* gcc lets a caller keep its own value in a register that the callee leaves alone. */
static bool may_write_result(const struct question *q, const struct body *b)
{
	for (size_t i = 0; i < b->n; i++)
		if (writes_result(q, b, &b->at[i]) ||
		    (b->at[i].insn.target && !body_covers(b, b->at[i].insn.target)))
			return true;
	return false;
}

/* `vaddr` lies in what may be an instruction that refers to `b`. */
static bool reference_shows_result(struct question *q, const struct body *b, uint64_t vaddr,
				   int depth)
{
	struct err ignored;
	const struct body *caller = body_around(q->cache, b->module, vaddr, &ignored);
	const struct body_insn *at = NULL;
	int budget = MAX_USE_INSNS;
	bool reaches_return = false;

	for (uint64_t back = 0; caller && !at && back < 8; back++)
		at = body_insn_at(caller, vaddr - back);
	if (!at)
		return false;
	if (at->insn.constant_to != ARCH_NO_REG)
		return at->insn.constant == b->entry && !q->needs_use;
	if (at->insn.target != b->entry || !may_write_result(q, b))
		return false;

	/* Unoptimised, LLVM fills padding from whatever a register holds. */
	struct die calling = q->needs_use ? entry_of(q, caller) : (struct die){ 0 };
	if (calling.unit && !unit_uses_registers(q, &calling))
		return false;
	if (at->insn.kind == INSN_CALL &&
	    is_used_from(q, caller, body_fall_through(caller, at), &budget, &reaches_return))
		return true;
	return (reaches_return || at->insn.kind != INSN_CALL) && caller->entry != b->entry &&
	       !q->needs_use && passes_result_on(q, b, caller, depth);
}

static bool may_refer(const struct arch *arch, uint32_t word, uint64_t vaddr, uint64_t entry)
{
	if (arch == &arch_arm64)
		return (word & 0x7c000000) == 0x14000000 &&
		       vaddr + (uint64_t)(bits_signed(word, 26) * 4) == entry;
	return word == (uint32_t)(entry - vaddr - 4) || word == entry;
}

static bool callers_show_result(struct question *q, const struct body *b, int depth)
{
	const struct elf *elf = b->module->elf;
	const struct elf_segment *segment = elf_segment_at(elf, b->entry);
	size_t step = elf->arch == &arch_arm64 ? 4 : 1;

	if (!segment)
		return false;
	uint64_t start = b->entry - MIN(b->entry - segment->vaddr, CALLER_REACH) / step * step;
	struct bytes code = address_at(b->module, start);

	code.n = MIN(code.n, b->entry - start + CALLER_REACH);
	for (size_t i = 0; i + 4 <= code.n && q->callers_left > 0; i += step) {
		if (!may_refer(elf->arch, (uint32_t)load_le(code.at + i, 4), start + i, b->entry))
			continue;
		q->callers_left--;
		if (reference_shows_result(q, b, start + i, depth))
			return true;
	}
	return false;
}

static bool is_in_data(const struct body *b)
{
	size_t n;
	const struct elf_reloc *relocs = elf_relocs(b->module->elf, &n);
	const struct elf *elf = b->module->elf;

	for (size_t i = 0; i < n; i++)
		if (relocs[i].kind == ELF_RELOC_RELATIVE && (uint64_t)relocs[i].addend == b->entry)
			return true;
	for (size_t i = 0; i < elf->n_sections; i++) {
		const struct elf_section *section = &elf->sections[i];

		if (!str_starts(section->name, ".data") &&
		    !(elf->type == ET_EXEC && str_equal(section->name, ".rodata")))
			continue;
		struct bytes data = elf_bytes_at(elf, section->vaddr);
		for (size_t at = 0; at + 8 <= MIN(MIN(data.n, section->size), CALLER_REACH);
		     at += 8)
			if (load_le(data.at + at, 8) == b->entry)
				return true;
	}
	return false;
}

static bool keeps_result(struct question *q, const struct body *b, int depth)
{
	return !may_be_dropped(q, b) || sets_result_for_nothing(q, b) || is_in_data(b) ||
	       callers_show_result(q, b, depth);
}

static bool keeps_word(struct bodies *cache, const struct body *b, size_t word)
{
	struct question q = { .cache = cache,
			      .result = UINT64_C(1) << b->module->elf->arch->result_regs[word],
			      .is_second_word = word > 0,
			      .callers_left = MAX_CALLERS,
			      .sp = b->module->elf->arch->sp };
	struct die function = word ? entry_of(&q, b) : (struct die){ 0 };
	bool keeps = (word && !is_from_llvm(b, &function)) || keeps_result(&q, b, 0);

	arena_free(&q.scratch);
	return keeps;
}

bool dropped_result_is_kept(struct bodies *cache, const struct body *b)
{
	return keeps_word(cache, b, 0);
}

bool dropped_result_keeps_second_word(struct bodies *cache, const struct body *b)
{
	return keeps_word(cache, b, 1);
}

bool dropped_result_keeps_float(struct bodies *cache, const struct body *b, unsigned reg)
{
	const struct arch *arch = b->module->elf->arch;
	struct question q = { .cache = cache,
			      .vector = vectors_bit(arch, reg),
			      .callers_left = MAX_CALLERS,
			      .sp = arch->sp };
	bool keeps = keeps_result(&q, b, 0);

	arena_free(&q.scratch);
	return keeps;
}

bool dropped_result_shows_second_word(struct bodies *cache, const struct body *b)
{
	const struct arch *arch = b->module->elf->arch;
	struct question q = { .cache = cache,
			      .result = UINT64_C(1) << arch->result_regs[1],
			      .callers_left = MAX_CALLERS,
			      .sp = arch->sp,
			      .needs_use = true };
	bool shows = sets_result_for_nothing(&q, b) || callers_show_result(&q, b, 0);

	arena_free(&q.scratch);
	return shows;
}

bool dropped_result_is_ruled_out(const struct body *b)
{
	struct question q = { .sp = b->module->elf->arch->sp };
	bool is_ruled_out = !may_be_dropped(&q, b);

	arena_free(&q.scratch);
	return is_ruled_out;
}
