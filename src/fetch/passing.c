#include "fetch/passing.h"

#include "arch/x86_64.h"
#include "fetch/leaves.h"
#include "fetch/triviality.h"

#define MAX_DEPTH 16
#define MAX_VISITS 2000
#define X86_64_ST0 33
#define N_VECTOR_ARGUMENTS 8

enum question {
	HAS_COPY_CONSTRUCTOR,
	IS_PACKED,
	IS_OVER_ALIGNED,
	HAS_BIT_FIELD_IN_FIRST_WORD,
	HAS_BIT_FIELD_IN_SECOND_WORD,
};

static bool guess(struct passer *p, struct ctype type, enum question question)
{
	struct die die = types_complete(&type.die);
	size_t i = 0;

	while (i < p->n_doubts &&
	       !(die_same(&p->doubts[i].type, &die) && p->doubts[i].question == (int)question))
		i++;
	if (i == PASSING_MAX_DOUBTS) {
		p->is_lost = true;
		return false;
	}
	p->doubts[i] = (struct passing_doubt){ die, question };
	p->n_doubts = MAX(p->n_doubts, i + 1);
	return p->guesses >> i & 1;
}

static bool goes_by_address(struct passer *p, struct ctype type)
{
	enum triviality triviality = triviality_of(type);

	return triviality == TRIVIAL_IN_DOUBT ? guess(p, type, HAS_COPY_CONSTRUCTOR)
					      : triviality == NOT_TRIVIAL;
}

/* Debug info gives no alignment but one that the source asked for, and not always that. */

struct alignment {
	uint64_t whole, of_members; /* the second leaves out the struct's own attribute */
	bool has_gap;               /* more padding than these explain */
};

static struct alignment alignment_of(struct passer *p, struct ctype type, unsigned depth,
				     unsigned *visits)
{
	struct die die = types_complete(&type.die), child;
	struct alignment out = { .whole = 1, .of_members = 1 };
	struct type_member_list members = { 0 };
	uint64_t size, end = 0, number = 0;
	bool is_packed = false;

	if (!ctype_size(type, &size) || !size || depth > MAX_DEPTH || ++*visits > MAX_VISITS)
		return out;
	if (ctype_kind(type) == CTYPE_ARRAY && !die_flag(&die, DW_AT_GNU_vector))
		return alignment_of(p, ctype_target(type), depth + 1, visits);
	if (ctype_kind(type) != CTYPE_STRUCT) {
		die_number(&die, DW_AT_encoding, &number);
		if (number == DW_ATE_complex_float || die.tag == DW_TAG_ptr_to_member_type)
			size = MAX(size / 2, 1);
		return (struct alignment){ .whole = size, .of_members = size };
	}

	types_members(&die, p->arena, &members);
	for (const struct type_member *m = members.at; m < members.at + members.n; m++) {
		struct ctype member = ctype_from_die(m->type);
		struct alignment inner = alignment_of(p, member, depth + 1, visits);
		uint64_t offset = m->bit_offset / 8, member_size = 0;

		ctype_size(member, &member_size);
		is_packed |= !m->bit_size && offset % inner.whole;
		out.has_gap |= inner.has_gap || offset > round_up(end, inner.whole);
		out.of_members = MAX(out.of_members, inner.whole);
		end = MAX(end, m->bit_size ? (m->bit_offset + m->bit_size + 7) / 8
					   : offset + member_size);
	}
	if (is_packed || size % out.of_members)
		out.of_members = 1;
	DIE_EACH_CHILD(child, &die)
	if (child.tag == DW_TAG_member && die_number(&child, DW_AT_alignment, &number))
		out.of_members = MAX(out.of_members, number);
	out.whole = MAX(out.of_members, die_number(&die, DW_AT_alignment, &number) ? number : 1);
	out.has_gap |= size > round_up(MAX(end, 1), out.whole);
	return out;
}

static struct alignment alignment(struct passer *p, struct ctype type)
{
	return alignment_of(p, type, 0, &(unsigned){ 0 });
}

/* Rounds `position` up as a struct that seems to have this alignment would. If it is packed but
 * needs no padding anyway, it looks just the same. */
static uint64_t align(struct passer *p, struct ctype type, uint64_t position, uint64_t alignment)
{
	if (position % alignment == 0 ||
	    (ctype_kind(type) == CTYPE_STRUCT && guess(p, type, IS_PACKED)))
		return position;
	return round_up(position, alignment);
}

static struct passing lost(struct passer *p)
{
	p->is_lost = true;
	return (struct passing){ .kind = PASSING_UNKNOWN };
}

static void add_part(struct passing *passing, unsigned reg, uint64_t size)
{
	passing->kind = PASSING_REGISTERS;
	passing->parts[passing->n_parts++] = (struct passing_part){ (uint8_t)reg, (uint8_t)size };
}

static struct passing in_register(unsigned reg, uint64_t size)
{
	struct passing passing = { 0 };

	add_part(&passing, reg, size);
	return passing;
}

static struct passing on_stack(struct passer *p, struct ctype type, uint64_t size,
			       uint64_t alignment)
{
	uint64_t offset = align(p, type, p->stack, alignment);

	p->stack = offset + round_up(size, 8);
	return (struct passing){ .kind = PASSING_STACK, .stack_offset = offset };
}

static struct passing indirect(struct passing address)
{
	address.is_indirect = true;
	return address;
}

static struct passing next_word(struct passer *p)
{
	return p->n_general < p->arch->n_arg_regs
		       ? in_register(p->arch->arg_regs[p->n_general++], 8)
		       : on_stack(p, ctype_plain(VT_HEX, 8), 8, 8);
}

static bool is_vector(const struct leaf *leaf)
{
	return leaf->type.tag == DW_TAG_array_type;
}

/* A complex number counts as two floats. */
static uint64_t unit_size(const struct leaf *leaf)
{
	return leaf->is_complex ? leaf->size / 2 : leaf->size;
}

/* System V, x86-64 psABI section 3.2.3: each word of a small value gets a class. */

enum word_class {
	CLASS_NONE,
	CLASS_SSE,
	CLASS_SSE_UP,
	CLASS_X87,
	CLASS_X87_UP,
	CLASS_INTEGER,
	CLASS_MEMORY,
	CLASS_UNKNOWN,
};

static bool is_x87_class(enum word_class class)
{
	return class == CLASS_X87 || class == CLASS_X87_UP;
}

static enum word_class merge(enum word_class x, enum word_class y)
{
	if (x == y || x == CLASS_NONE || y == CLASS_NONE)
		return x == CLASS_NONE ? y : x;
	if (x == CLASS_MEMORY || y == CLASS_MEMORY)
		return CLASS_MEMORY;
	if (x == CLASS_INTEGER || y == CLASS_INTEGER)
		return CLASS_INTEGER;
	return is_x87_class(x) || is_x87_class(y) ? CLASS_MEMORY : CLASS_SSE;
}

static bool is_x87(const struct leaf *leaf)
{
	const char *name = die_name(&leaf->type);

	return leaf->is_float && unit_size(leaf) == 16 && !is_vector(leaf) &&
	       !(name && strstr(name, "128"));
}

static enum word_class class_of(const struct leaf *leaf, bool is_first_word)
{
	if (!leaf->is_float)
		return CLASS_INTEGER;
	if (is_x87(leaf))
		return is_first_word ? CLASS_X87 : CLASS_X87_UP;
	return is_first_word || leaf->is_complex ? CLASS_SSE : CLASS_SSE_UP;
}

static bool is_misaligned(const struct leaf *leaf)
{
	uint64_t needed = leaf->is_float || leaf->type.tag == DW_TAG_base_type ? unit_size(leaf)
									       : MIN(leaf->size, 8);

	return !leaf->is_bit_field && needed && leaf->offset % needed;
}

static bool has_hole(const struct leaves *leaves, uint64_t start, uint64_t end)
{
	for (const struct leaf *leaf = leaves->at; leaf < leaves->at + leaves->n; leaf++)
		if (leaf->offset <= start)
			start = MAX(start, leaf->offset + leaf->size);
	return start < end;
}

/* Gives CLASS_MEMORY or CLASS_UNKNOWN for the whole value, or else fills `words`. */
static enum word_class classify(struct passer *p, struct ctype type, uint64_t size,
				enum word_class words[2])
{
	const struct leaves *leaves = leaves_of(type, p->arena);
	bool is_in_doubt = false, has_x87 = false;

	words[0] = words[1] = CLASS_NONE;
	/* A wide vector goes in a register only if the unit was built for AVX. */
	if (size > 16)
		return leaves->n && is_vector(&leaves->at[0]) && leaves->at[0].size == size
			       ? CLASS_UNKNOWN
		       : leaves->n || leaves->is_unknown ? CLASS_MEMORY
							 : CLASS_UNKNOWN;
	if (leaves->is_unknown)
		return CLASS_UNKNOWN;
	for (const struct leaf *leaf = leaves->at; leaf < leaves->at + leaves->n; leaf++) {
		if (is_misaligned(leaf) && !leaf->is_repeat)
			return CLASS_MEMORY;
		/* gcc looks only at an array's first element. Compilers differ on tiny vectors. */
		is_in_doubt |= is_misaligned(leaf) || (is_vector(leaf) && leaf->size < 8);
		has_x87 |= is_x87(leaf);
		for (uint64_t i = leaf->offset / 8; i < 2 && i * 8 < leaf->offset + leaf->size; i++)
			words[i] = merge(words[i], class_of(leaf, i == leaf->offset / 8));
	}
	if (words[0] == CLASS_MEMORY || words[1] == CLASS_MEMORY ||
	    (words[1] == CLASS_X87_UP && words[0] != CLASS_X87))
		return CLASS_MEMORY;
	/* With long double, the result of merging depends on how the unions are nested. */
	if (is_in_doubt || (has_x87 && words[0] != CLASS_X87))
		return CLASS_UNKNOWN;
	if (words[1] == CLASS_SSE_UP && words[0] != CLASS_SSE)
		words[1] = CLASS_SSE;
	/* An unnamed bit field has no debug info, and for gcc it makes its word an integer. */
	for (uint64_t i = 0; !p->is_llvm && i * 8 < size; i++)
		if (words[i] != CLASS_INTEGER && has_hole(leaves, i * 8, MIN(i * 8 + 8, size)) &&
		    alignment(p, type).has_gap &&
		    guess(p, type, i ? HAS_BIT_FIELD_IN_SECOND_WORD : HAS_BIT_FIELD_IN_FIRST_WORD))
			words[i] = CLASS_INTEGER;
	return CLASS_NONE;
}

static struct passing by_classes(const enum word_class words[2], uint64_t size,
				 const uint8_t *general, unsigned vector)
{
	struct passing passing = { .kind = PASSING_REGISTERS };

	if (words[1] == CLASS_SSE_UP)
		return in_register(vector, 16);
	for (uint64_t i = 0; i * 8 < size; i++)
		add_part(&passing,
			 words[i] == CLASS_INTEGER ? *general++
			 : words[i] == CLASS_SSE   ? vector++
						   : ARCH_NO_REG,
			 8);
	return passing;
}

static struct passing sysv_result(struct passer *p, struct ctype type, uint64_t size)
{
	enum word_class words[2], class = classify(p, type, size, words);

	if (size == 32 && ctype_kind(type) == CTYPE_SCALAR &&
	    is_x87(&leaves_of(type, p->arena)->at[0])) {
		struct passing complex = in_register(X86_64_ST0, 16);

		add_part(&complex, X86_64_ST0 + 1, 16);
		return complex;
	}
	if (class != CLASS_NONE)
		return class == CLASS_MEMORY ? indirect(next_word(p)) : lost(p);
	return words[0] == CLASS_X87
		       ? in_register(X86_64_ST0, 16)
		       : by_classes(words, size, p->arch->result_regs, p->arch->first_vector_reg);
}

static struct passing sysv_argument(struct passer *p, struct ctype type, uint64_t size)
{
	enum word_class words[2], class = classify(p, type, size, words);
	size_t n_general = (words[0] == CLASS_INTEGER) + (words[1] == CLASS_INTEGER);
	size_t n_vector = (words[0] == CLASS_SSE) + (words[1] == CLASS_SSE);

	if (class == CLASS_UNKNOWN)
		return lost(p);
	if (class == CLASS_NONE && words[0] != CLASS_X87 &&
	    p->n_general + n_general <= p->arch->n_arg_regs &&
	    p->n_vector + n_vector <= N_VECTOR_ARGUMENTS) {
		struct passing passing = by_classes(words, size, p->arch->arg_regs + p->n_general,
						    p->arch->first_vector_reg + p->n_vector);

		p->n_general += n_general;
		p->n_vector += n_vector;
		return passing;
	}
	/* Before version 18, clang aligns a 128-bit integer to 8, and splits it over r9 and the
	 * stack. */
	if (p->is_llvm && class == CLASS_NONE && n_general == 2 &&
	    leaves_of(type, p->arena)->at[0].size == 16 &&
	    (p->n_general < p->arch->n_arg_regs || p->stack % 16))
		return lost(p);

	struct alignment aligned = alignment(p, type);
	uint64_t most = size & -size;
	if (aligned.has_gap && p->stack % most && guess(p, type, IS_OVER_ALIGNED))
		p->stack = round_up(p->stack, most);
	return on_stack(p, type, size, aligned.whole);
}

/* Microsoft's, for functions with the ms_abi attribute: each argument takes one word. */

static bool fits_ms_word(uint64_t size)
{
	return size == 1 || size == 2 || size == 4 || size == 8;
}

static bool is_plain_float(struct passer *p, struct ctype type)
{
	const struct leaf *leaf = leaves_of(type, p->arena)->at;

	return ctype_kind(type) == CTYPE_SCALAR && leaf->is_float && !leaf->is_complex;
}

/* The compilers do not agree on these, nor on empty structs. */
static bool is_short_vector(const struct leaves *leaves, struct ctype type, uint64_t size)
{
	return ctype_kind(type) == CTYPE_ARRAY && is_vector(leaves->at) && size != 16;
}

static struct passing ms_word(struct passer *p, bool is_float)
{
	static const uint8_t regs[] = { RCX, RDX, R8, R9 };
	size_t position = p->n_general++;

	if (position >= COUNT(regs))
		return (struct passing){ .kind = PASSING_STACK, .stack_offset = position * 8 };
	return in_register(is_float ? p->arch->first_vector_reg + position : regs[position], 8);
}

static struct passing ms_result(struct passer *p, struct ctype type, uint64_t size)
{
	const struct leaves *leaves = leaves_of(type, p->arena);
	bool is_wide_number = size == 16 && ctype_kind(type) != CTYPE_STRUCT;

	if (!leaves->n || is_short_vector(leaves, type, size) ||
	    (is_wide_number && is_plain_float(p, type)))
		return lost(p);
	if (is_plain_float(p, type) || (is_wide_number && !leaves->at->is_complex))
		return in_register(p->arch->first_vector_reg, size);
	return fits_ms_word(size) ? in_register(RAX, 8) : indirect(ms_word(p, false));
}

static struct passing ms_argument(struct passer *p, struct ctype type, uint64_t size)
{
	const struct leaves *leaves = leaves_of(type, p->arena);

	if (!leaves->n || is_short_vector(leaves, type, size))
		return lost(p);
	return fits_ms_word(size) ? ms_word(p, is_plain_float(p, type))
				  : indirect(ms_word(p, false));
}

/* The AAPCS64, section 6.8. */

/* The size of each of the up to four floats or vectors of one type that fill the value; or 0. */
static uint64_t homogeneous_unit(const struct leaves *leaves, uint64_t size)
{
	uint64_t unit = leaves->n ? unit_size(leaves->at) : 0, filled = 0;

	if (!unit || unit > 16 || size % unit || size / unit > PASSING_MAX_PARTS)
		return 0;
	for (const struct leaf *leaf = leaves->at; leaf < leaves->at + leaves->n; leaf++) {
		if (!leaf->is_float || unit_size(leaf) != unit || leaf->offset % unit ||
		    leaf->offset >= size || is_vector(leaf) != is_vector(leaves->at))
			return 0;
		filled |= (leaf->is_complex ? 3u : 1u) << leaf->offset / unit;
	}
	return filled == bits_low(UINT64_MAX, size / unit) ? unit : 0;
}

static struct passing in_row(unsigned first_reg, uint64_t unit, uint64_t size)
{
	struct passing passing = { .kind = PASSING_REGISTERS };

	for (uint64_t i = 0; i * unit < size; i++)
		add_part(&passing, first_reg + i, unit);
	return passing;
}

/* Whether it is known how the value goes. If so, `unit` is as homogeneous_unit() gives it. */
static bool aapcs_classify(struct passer *p, struct ctype type, uint64_t size, uint64_t *unit)
{
	const struct leaves *leaves = leaves_of(type, p->arena);

	*unit = homogeneous_unit(leaves, size);
	/* An empty member hidden in a union makes no difference to one compiler only. */
	if (*unit && leaves->has_empty_member && leaves->has_union)
		return false;
	return !leaves->is_unknown || size > 64 ||
	       (size > 16 && leaves->n && !leaves->at->is_float);
}

static struct passing aapcs_result(struct passer *p, struct ctype type, uint64_t size)
{
	uint64_t unit;

	if (!aapcs_classify(p, type, size, &unit))
		return (struct passing){ .kind = PASSING_UNKNOWN };
	if (unit)
		return in_row(p->arch->first_vector_reg, unit, size);
	return size > 16 ? indirect(in_register(PASSING_ARM64_RESULT_ADDRESS, 8))
			 : in_row(0, 8, size);
}

static struct passing aapcs_argument(struct passer *p, struct ctype type, uint64_t size)
{
	uint64_t unit, aligned = alignment(p, type).of_members > 8 ? 16 : 8;

	if (!aapcs_classify(p, type, size, &unit))
		return lost(p);
	if (unit) {
		size_t first = p->n_vector;

		p->n_vector += size / unit;
		return p->n_vector <= N_VECTOR_ARGUMENTS
			       ? in_row(p->arch->first_vector_reg + first, unit, size)
			       : on_stack(p, type, size, aligned);
	}
	if (size > 16)
		return indirect(next_word(p));
	if (!size)
		return in_row(0, 8, 0);

	size_t first = p->n_general < p->arch->n_arg_regs
			       ? align(p, type, p->n_general, aligned / 8)
			       : p->n_general;
	p->n_general = first + (size + 7) / 8;
	return p->n_general <= p->arch->n_arg_regs ? in_row(first, 8, size)
						   : on_stack(p, type, size, aligned);
}

static struct passing unless_lost(struct passer *p, struct passing passing)
{
	return p->is_lost ? lost(p) : passing;
}

struct passing passing_result(struct passer *p, struct ctype type)
{
	bool is_arm64 = p->arch == &arch_arm64;
	uint64_t size;

	if (ctype_kind(type) == CTYPE_VOID)
		return (struct passing){ .kind = PASSING_REGISTERS };
	if (goes_by_address(p, type))
		return indirect(is_arm64       ? in_register(PASSING_ARM64_RESULT_ADDRESS, 8)
				: p->is_ms_abi ? ms_word(p, false)
					       : next_word(p));
	if (!ctype_size(type, &size))
		return is_arm64 ? (struct passing){ .kind = PASSING_UNKNOWN } : lost(p);
	return unless_lost(p, is_arm64       ? aapcs_result(p, type, size)
			      : p->is_ms_abi ? ms_result(p, type, size)
					     : sysv_result(p, type, size));
}

struct passing passing_argument(struct passer *p, struct ctype type)
{
	uint64_t size;

	if (p->is_lost)
		return lost(p);
	if (goes_by_address(p, type))
		return indirect(p->is_ms_abi ? ms_word(p, false) : next_word(p));
	if (!ctype_size(type, &size) || size > UINT32_MAX)
		return lost(p);
	return unless_lost(p, p->arch == &arch_arm64 ? aapcs_argument(p, type, size)
			      : p->is_ms_abi         ? ms_argument(p, type, size)
						     : sysv_argument(p, type, size));
}

struct passing passing_word(const struct arch *arch, bool is_ms_abi, uint64_t index)
{
	struct passer p = { .arch = arch,
			    .n_general = index,
			    .stack = (index - MIN(index, arch->n_arg_regs)) * 8 };

	return is_ms_abi ? ms_word(&p, false) : next_word(&p);
}

bool passing_equal(const struct passing *x, const struct passing *y)
{
	return x->kind == y->kind && x->is_indirect == y->is_indirect &&
	       x->stack_offset == y->stack_offset && x->n_parts == y->n_parts &&
	       !memcmp(x->parts, y->parts, x->n_parts * sizeof(*x->parts));
}
