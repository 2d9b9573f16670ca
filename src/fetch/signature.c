/* signature.c - settles how a function is called, where its types leave that open.
 *
 * Debug info does not say that gcc gave a function the ms_abi attribute, that a struct is packed,
 * or that a constructor's extra parameters have defaults. Each changes where values go. So every
 * interpretation of the types is tried, and held against two witnesses: the locations that the
 * debug info gives at the entry, and the registers that the code uses. Take
 *
 *     span::span(const span &, long skip);
 *     span rest(long k);
 *
 * If that is a copy constructor, the result's address comes in rdi and `k` in rsi. If not, `k`
 * comes in rdi. The interpretations with the fewest objections stay, and a place is known if they
 * agree on it. */
#include "fetch/signature.h"

#include "arch/vectors.h"
#include "arch/x86_64.h"
#include "code/address.h"
#include "code/origins.h"
#include "dwarf/scopes.h"
#include "fetch/leaves.h"

#define MAX_PARAMETERS 64
/* Microsoft's convention has the callee save, and so read, the next ones. */
#define VECTORS_HEARD 6
#define SYSV_ONLY_ARGUMENTS (1 << RDI | 1 << RSI)

struct witnesses {
	struct builder *builder;
	const struct body *body;
	struct ctype result;
	struct die_list parameters;
	struct place *described; /* each parameter's, at the entry */
	bool has_more;           /* arguments than are listed: variable ones, or a compiler's own */
	bool is_prototyped;
	uint64_t regs_used;    /* of those that can hold arguments */
	uint32_t vectors_used; /* the same; see arch/vectors.h */
	uint64_t regs_written; /* all of them, if it calls or jumps to another function */
	bool saves_rdi, spoils_rdi;
	const struct origins
		*spills; /* if it is unoptimised LLVM code, which stores each parameter */
};

struct interpretation {
	struct signature signature;
	unsigned objections;
};

static struct place place_of_bits(struct builder *b, const struct passing *passing)
{
	const struct arch *arch = b->elf->arch;
	struct place place = { 0 };

	if (passing->kind == PASSING_STACK)
		return place_in_memory(
			b, builder_with(b, OP_ADD, builder_register(b, arch->sp),
					arch->entry_cfa_offset + passing->stack_offset));
	for (size_t i = 0; i < passing->n_parts; i++) {
		const struct passing_part *part = &passing->parts[i];

		place_append(b, &place,
			     part->reg == ARCH_NO_REG
				     ? (struct place){ 0 }
				     : place_in_word(b, builder_register(b, part->reg)),
			     part->size * UINT64_C(8));
	}
	return place;
}

struct place signature_place(struct builder *b, const struct passing *passing)
{
	if (passing->kind == PASSING_UNKNOWN)
		return place_missing(b, VALUE_UNSUPPORTED);

	struct place bits = place_of_bits(b, passing);
	return passing->is_indirect ? place_in_memory(b, place_word(b, bits, 64)) : bits;
}

/* Whether the piece says where a value lies, rather than what it is or how to compute it. */
static bool is_claim(struct builder *b, const struct piece *piece)
{
	int64_t addend;
	unsigned reg;

	return piece->kind == PIECE_MEMORY ||
	       (piece->kind == PIECE_WORD && builder_as_register(b, piece->word, &reg, &addend) &&
		!addend);
}

static bool starts_alike(struct builder *b, struct place x, struct place y)
{
	return place_word(b, x, 1) == place_word(b, y, 1);
}

static enum signature_verdict compare(struct builder *b, struct ctype type, struct place described,
				      struct place passed)
{
	const struct leaves *leaves = leaves_of(type, b->arena);
	enum signature_verdict verdict = VERDICT_SILENT;

	for (size_t i = 0; i < leaves->n; i++) {
		struct place part = place_after(b, described, leaves->at[i].offset * 8);

		if (!is_claim(b, part.at))
			continue;
		if (!starts_alike(b, part, place_after(b, passed, leaves->at[i].offset * 8)))
			return VERDICT_DISAGREES;
		verdict = VERDICT_AGREES;
	}
	return verdict;
}

static enum signature_verdict judge(const struct witnesses *w, const struct passer *p, size_t index,
				    struct passing passing)
{
	struct builder *b = w->builder;
	struct ctype type = ctype_of(&w->parameters.at[index]);
	struct place described = w->described[index];

	if (passing.kind == PASSING_UNKNOWN)
		return VERDICT_SILENT;

	enum signature_verdict verdict = compare(b, type, described, signature_place(b, &passing));
	if (verdict != VERDICT_DISAGREES)
		return verdict;
	if (p->is_ms_abi && passing.kind == PASSING_REGISTERS) {
		/* gcc names the slot in the caller's frame that the register will be stored to. */
		passing.kind = PASSING_STACK;
		passing.stack_offset = (p->n_general - 1) * 8;
	} else if (p->is_llvm && passing.kind == PASSING_STACK) {
		/* LLVM describes the slot of an address as the object itself. */
		passing.is_indirect = false;
	}
	return compare(b, type, described, signature_place(b, &passing));
}

static uint64_t general_registers(const struct arch *arch, const struct passing *passing)
{
	uint64_t regs = 0;

	for (size_t i = 0; i < passing->n_parts; i++)
		if (passing->parts[i].reg < arch->pc)
			regs |= UINT64_C(1) << passing->parts[i].reg;
	return regs;
}

static unsigned objections_of_code(const struct witnesses *w, const struct signature *s,
				   bool is_complete)
{
	const struct arch *arch = w->builder->elf->arch;
	uint64_t result = general_registers(arch, &s->result);
	uint64_t passed = s->result.is_indirect ? result : 0;
	uint32_t vectors = 0;
	unsigned n = w->saves_rdi && !s->is_ms_abi;

	for (const struct signature_parameter *p = s->at; p < s->at + s->n; p++) {
		passed |= general_registers(arch, &p->passing);
		for (size_t i = 0; i < p->passing.n_parts; i++)
			vectors |= vectors_bit(arch, p->passing.parts[i].reg);
	}
	if (is_complete)
		n += w->regs_used & ~passed || w->vectors_used & ~vectors;
	else if (arch == &arch_arm64)
		n += w->regs_used >> arch->n_arg_regs & ~(passed >> arch->n_arg_regs) & 1;
	if (s->result.is_indirect)
		return n + (w->regs_written != UINT64_MAX && result & ~w->regs_used);
	return n + ((result & ~w->regs_written & ~passed) != 0);
}

/* Shows that clang has left an earlier parameter out of the debug info. */
static bool is_never_stored(const struct witnesses *w, const struct passing *passing)
{
	if (!w->spills || passing->is_indirect)
		return false;
	if (passing->kind == PASSING_STACK)
		return !origins_touches(w->spills, (int64_t)passing->stack_offset, 8);

	uint64_t regs = general_registers(w->builder->elf->arch, passing);
	return regs && !(regs & w->regs_used);
}

/* In old C, a float is passed as a double. */
static bool is_promoted(const struct witnesses *w, struct ctype type)
{
	const struct vtype *scalar = ctype_scalar(type, w->builder->arena);

	return !w->is_prototyped && scalar && scalar->kind == VT_FLOAT && scalar->size < 8;
}

static struct interpretation read_as(const struct witnesses *w, struct passer *p)
{
	struct interpretation r = { .signature = { .is_ms_abi = p->is_ms_abi,
						   .result = passing_result(p, w->result) } };
	struct signature *s = &r.signature;

	for (size_t i = 0; i < w->parameters.n; i++) {
		struct ctype type = ctype_of(&w->parameters.at[i]);

		p->is_lost |= is_promoted(w, type);
		struct passing passing = passing_argument(p, type);
		enum signature_verdict verdict = judge(w, p, i, passing);

		*ARENA_PUSH(p->arena, s) = (struct signature_parameter){ .die = w->parameters.at[i],
									 .passing = passing,
									 .verdict = verdict };
		r.objections += verdict == VERDICT_DISAGREES ||
				(verdict == VERDICT_SILENT && is_never_stored(w, &passing));
	}
	r.objections += objections_of_code(w, s, !w->has_more && !p->is_lost);
	return r;
}

static void keep_common(struct passing *kept, const struct passing *other)
{
	if (!passing_equal(kept, other))
		*kept = (struct passing){ .kind = PASSING_UNKNOWN };
}

static void keep_common_parameters(struct signature *kept, const struct signature *other)
{
	for (size_t i = 0; i < kept->n; i++) {
		keep_common(&kept->at[i].passing, &other->at[i].passing);
		if (kept->at[i].verdict != other->at[i].verdict)
			kept->at[i].verdict = VERDICT_SILENT;
	}
}

/* What the best interpretations under one convention have in common. */
static struct interpretation best_interpretation(const struct witnesses *w, bool is_ms_abi,
						 bool is_llvm)
{
	struct interpretation best = { .objections = UINT32_MAX };

	for (unsigned guesses = 0, n_doubts = 0; guesses < 1u << n_doubts; guesses++) {
		struct passer p = { .arch = w->builder->elf->arch,
				    .arena = w->builder->arena,
				    .is_ms_abi = is_ms_abi,
				    .is_llvm = is_llvm,
				    .guesses = guesses };
		struct interpretation r = read_as(w, &p);

		n_doubts = MAX(n_doubts, p.n_doubts);
		if (r.objections < best.objections) {
			best = r;
		} else if (r.objections == best.objections) {
			keep_common(&best.signature.result, &r.signature.result);
			keep_common_parameters(&best.signature, &r.signature);
		}
	}
	return best;
}

static size_t count_verdicts(const struct signature *s, enum signature_verdict verdict)
{
	size_t n = 0;

	for (size_t i = 0; i < s->n; i++)
		n += s->at[i].verdict == verdict;
	return n;
}

/* Whether the debug info bears `usual` out somewhere that `ms` cannot explain. */
static bool is_told_apart(const struct arch *arch, const struct signature *usual,
			  const struct signature *ms)
{
	for (size_t i = 0; i < usual->n; i++)
		if (usual->at[i].verdict == VERDICT_AGREES && ms->at[i].verdict != VERDICT_AGREES &&
		    (ms->at[i].passing.kind != PASSING_UNKNOWN ||
		     general_registers(arch, &usual->at[i].passing) & SYSV_ONLY_ARGUMENTS))
			return true;
	return false;
}

/* gcc does not record the ms_abi attribute. It is rare, so a result is read by it only on
 * evidence, but no parameter is read against it without. */
static struct interpretation either_convention(const struct witnesses *w)
{
	struct interpretation usual = best_interpretation(w, false, false);

	if (w->spoils_rdi)
		return usual;

	struct interpretation ms = best_interpretation(w, true, false);
	size_t for_usual = count_verdicts(&usual.signature, VERDICT_AGREES);
	size_t for_ms = count_verdicts(&ms.signature, VERDICT_AGREES);

	if (w->regs_used & SYSV_ONLY_ARGUMENTS ||
	    (for_usual > for_ms &&
	     is_told_apart(w->builder->elf->arch, &usual.signature, &ms.signature)) ||
	    (for_usual == for_ms && usual.objections < ms.objections))
		return usual;
	if (for_usual <= for_ms && ms.objections < usual.objections)
		return ms;
	keep_common_parameters(&usual.signature, &ms.signature);
	if (usual.objections)
		keep_common(&usual.signature.result, &ms.signature.result);
	return usual;
}

static void list_parameters(struct witnesses *w, const struct die *function)
{
	struct arena *a = w->builder->arena;
	struct die declared = die_origin(function), child;
	struct die_list variables = { 0 };

	scopes_variables(function, a, &variables);
	DIE_EACH_CHILD(child, &declared)
	{
		/* After `this`, what the compiler adds differs between a constructor's variants. */
		w->has_more |= child.tag == DW_TAG_unspecified_parameters ||
			       child.tag == DW_TAG_GNU_formal_parameter_pack ||
			       w->parameters.n == MAX_PARAMETERS ||
			       (child.tag == DW_TAG_formal_parameter && w->parameters.n &&
				die_flag(&child, DW_AT_artificial));
		if (w->has_more || child.tag != DW_TAG_formal_parameter)
			continue;

		struct die *parameter = ARENA_PUSH(a, &w->parameters);
		*parameter = child;
		for (size_t i = 0; i < variables.n; i++) {
			struct die origin = die_origin(&variables.at[i]);

			if (die_same(&origin, &child))
				*parameter = variables.at[i];
		}
	}
}

static bool leaves_function(const struct body *body, const struct body_insn *at)
{
	enum insn_kind kind = at->insn.kind;

	return kind == INSN_CALL || kind == INSN_INDIRECT_CALL ||
	       (kind == INSN_INDIRECT_JUMP && !at->is_switch) ||
	       ((kind == INSN_JUMP || kind == INSN_BRANCH) && !body_covers(body, at->insn.target));
}

static bool is_saved_at(const struct body *body, uint64_t vaddr, unsigned reg)
{
	struct frame_row row;

	return cfi_find(module_frames(body->module), vaddr, &row) &&
	       row.regs[reg].kind == FRAME_AT_OFFSET;
}

static void hear_code(struct witnesses *w)
{
	const struct arch *arch = w->builder->elf->arch;
	bool is_x86 = arch == &arch_x86_64;

	/* On arm64, a result's address comes in the register after the arguments'. */
	for (size_t i = 0; i < arch->n_arg_regs + !is_x86; i++) {
		unsigned reg = is_x86 ? arch->arg_regs[i] : i;

		w->regs_used |= (uint64_t)origins_uses(w->body, reg, w->builder->arena) << reg;
	}
	for (unsigned i = 0; i < VECTORS_HEARD; i++)
		w->vectors_used |= (uint32_t)origins_uses(w->body, arch->first_vector_reg + i,
							  w->builder->arena)
				   << i;
	for (const struct body_insn *at = w->body->at; at < w->body->at + w->body->n; at++) {
		uint64_t written =
			leaves_function(w->body, at) ? UINT64_MAX : at->insn.regs_written;

		/* Microsoft's convention has the callee save rdi. */
		if (is_x86 && (written & ~w->regs_written) >> RDI & 1) {
			w->saves_rdi = is_saved_at(w->body, at->vaddr, RDI);
			w->spoils_rdi = !w->saves_rdi && written != UINT64_MAX;
		}
		w->regs_written |= written;
	}
}

static enum signature_trust trust_in(struct locator *l, bool is_llvm)
{
	const struct symbol *symbol = address_symbol(l->site->module, l->body->entry);

	if (is_llvm && variable_is_plain(l) && variable_has_frame_pointer(l))
		return TRUST_ALL;
	/* gcc gives a suffix to each copy that it changes. LLVM changes any internal function. */
	if (!symbol || symbol->vaddr != l->body->entry || strchr(symbol->name, '.'))
		return TRUST_NONE;
	return !is_llvm ? TRUST_ALL : symbol->is_global ? TRUST_USED : TRUST_NONE;
}

static bool is_simple(struct ctype type)
{
	return ctype_kind(type) != CTYPE_STRUCT && ctype_kind(type) != CTYPE_ARRAY;
}

/* The rules are beyond doubt for scalars. After a struct, it takes the agreement of all the rest.
 */
static void confirm(struct interpretation *r, struct ctype result, bool is_llvm)
{
	/* clang leaves some unused parameters out of the list. */
	bool all_simple = is_simple(result) && !is_llvm;

	for (struct signature_parameter *p = r->signature.at; p < r->signature.at + r->signature.n;
	     p++) {
		all_simple &= is_simple(ctype_of(&p->die));
		p->is_confirmed =
			p->passing.kind != PASSING_UNKNOWN && (all_simple || !r->objections);
	}
}

/* Whether gcc's code seems to return the result in registers of the other kind. It does so for
 * small structs of floats and for 128-bit integers under ms_abi, and for a float that shares its
 * word with an unnamed bit field. None of these need leave another sign. */
static bool is_returned_elsewhere(const struct witnesses *w, const struct passing *result)
{
	const struct arch *arch = w->builder->elf->arch;
	const struct vtype *scalar = ctype_scalar(w->result, w->builder->arena);
	uint64_t general = general_registers(arch, result);
	bool has_vector = false;

	for (size_t i = 0; i < result->n_parts; i++)
		has_vector |= vectors_bit(arch, result->parts[i].reg) & 3; /* xmm0 or xmm1 */
	if (has_vector ? scalar && scalar->kind == VT_FLOAT
		       : !is_simple(w->result) || result->n_parts != 2)
		return false;

	unsigned other = has_vector ? arch->result_regs[general != 0] : arch->first_vector_reg;
	for (const struct body_insn *at = w->body->at; at < w->body->at + w->body->n; at++)
		if (at->insn.kind == INSN_RETURN && origins_leaves_unread(w->body, at, other))
			return true;
	return false;
}

static struct signature settle(struct locator *l)
{
	const struct die *function = &l->site->scopes.at[0];
	const char *producer = die_origin(function).unit->producer;
	struct builder *b = l->evaluator.builder;
	struct witnesses w = { .builder = b,
			       .body = l->body,
			       .result = ctype_of(function),
			       .is_prototyped = die_flag(function, DW_AT_prototyped) ||
						die_linkage_name(function) ||
						strstr(producer, "C++") };
	bool is_llvm =
		strstr(producer, "clang version") && function->unit->language != DW_LANG_Rust;
	bool is_c = is_llvm || str_starts(producer, "GNU C");
	uint64_t convention = DW_CC_normal;

	die_number(function, DW_AT_calling_convention, &convention);
	if (is_llvm && convention > DW_CC_nocall && convention != DW_CC_LLVM_Win64 &&
	    convention != DW_CC_LLVM_X86_64SysV)
		return (struct signature){ .is_llvm = true, .is_foreign = true };

	enum signature_trust trust =
		is_c && convention != DW_CC_nocall ? trust_in(l, is_llvm) : TRUST_NONE;
	if (is_c) {
		struct locator at_entry = variable_at_entry(l);

		list_parameters(&w, function);
		w.described = arena_array(b->arena, w.parameters.n, sizeof(*w.described));
		for (size_t i = 0; i < w.parameters.n; i++)
			w.described[i] = variable_described(&at_entry, &w.parameters.at[i]);
		hear_code(&w);
		if (is_llvm && !die_flag(function, DW_AT_call_all_calls) &&
		    !die_flag(function, DW_AT_GNU_all_call_sites))
			w.spills = variable_origins(l);
	}

	bool is_gcc_on_x86 = is_c && !is_llvm && b->elf->arch == &arch_x86_64;
	struct interpretation r =
		is_gcc_on_x86 ? either_convention(&w)
			      : best_interpretation(&w, convention == DW_CC_LLVM_Win64, is_llvm);
	if (is_gcc_on_x86 && is_returned_elsewhere(&w, &r.signature.result))
		r.signature.result = (struct passing){ .kind = PASSING_UNKNOWN };
	confirm(&r, w.result, is_llvm);
	r.signature.trust = trust;
	r.signature.is_llvm = is_llvm;
	return r.signature;
}

const struct signature *signature_of(struct locator *l)
{
	if (!l->signature) {
		struct builder *b = l->evaluator.builder;
		struct signature *s = ARENA_NEW(b->arena, struct signature);
		bool was_at_entry = b->at_entry;

		/* While it is being settled, it is empty, and so corrects no debug info. */
		l->signature = s;
		b->at_entry = false;
		if (l->site->scopes.n && !l->site->is_go)
			*s = settle(l);
		b->at_entry = was_at_entry;
	}
	return l->signature;
}

const struct signature_parameter *signature_find(const struct signature *s,
						 const struct die *variable)
{
	struct die wanted = die_origin(variable);

	for (size_t i = 0; i < s->n; i++) {
		struct die origin = die_origin(&s->at[i].die);

		if (die_same(&origin, &wanted))
			return &s->at[i];
	}
	return NULL;
}
