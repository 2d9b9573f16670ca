/* convention_go.c - Go's calling convention, as its ABIInternal specifies it.
 *
 * Each parameter in turn takes a register for each of its scalars. If they do not all fit, or it
 * holds an array of several elements, the whole of it goes on the stack. Results start again from
 * the first register. Above the return address lie the stack parameters, the stack results, and a
 * spill slot for each parameter that came in registers. So on x86-64
 *
 *     func f(s string, a [2]int8, n int32) (r [2]int, ok bool)
 *
 * has s in rax and rbx, n in rcx and ok in rax; a at offset 0, r at 8, and spill slots from 24
 * to 48.
 *
 * The debug info's list of parameters cannot be taken on trust. It lacks the dictionary of a
 * generic function, and older releases omit those named _. The function table states the true size
 * of that area (48 here) and the number of parameters, so the list is checked against both. */
#include "fetch/convention_go.h"

#include <ctype.h>
#include <stdlib.h>

#include "code/address.h"
#include "code/go_append.h"
#include "elf/go_runtime.h"
#include "fetch/leaves.h"

#define MAX_DEPTH 32
#define MAX_VISITS 4096
#define MAX_STACK_VALUE (1 << 30)
#define GO_KIND_SLICE 23

/* On arm64 the word below them is where the caller saved its own return address. */
#define STACK_ARGUMENTS_OFFSET 8

static bool uses_registers(const struct site *site)
{
	const struct symbol *symbol = address_symbol(site->module, site->vaddr);

	return module_go_has_register_abi(site->module) &&
	       !(symbol && str_ends(symbol->name, GO_STACK_ABI_SUFFIX));
}

static bool find_in_table(const struct site *site, struct go_function *out)
{
	const struct go_table *table = module_go_table(site->module);

	return table && go_table_function_at(table, site->vaddr, out);
}

/* Assembly may follow either convention, and only its linker symbol tells which. */
static bool has_known_convention(const struct site *site)
{
	const struct symbol *symbol = address_symbol(site->module, site->vaddr);
	struct go_function function;

	return !(symbol && symbol->is_from_go_table && find_in_table(site, &function) &&
		 function.is_assembly);
}

static node stack_address(struct builder *b, uint64_t offset)
{
	node address = builder_with(b, OP_ADD, builder_register(b, b->elf->arch->sp),
				    STACK_ARGUMENTS_OFFSET + offset);

	builder_mark_frame(b, address);
	return address;
}

struct place convention_go_argument(struct builder *b, const struct site *site, uint64_t n)
{
	const struct arch *arch = b->elf->arch;

	if (!has_known_convention(site))
		return place_missing(b, VALUE_UNSUPPORTED);
	if (!uses_registers(site))
		return place_in_word(b, builder_read(b, stack_address(b, (n - 1) * 8), 8));
	return n <= arch->n_go_regs ? place_in_word(b, builder_register(b, arch->go_regs[n - 1]))
				    : place_missing(b, VALUE_UNSUPPORTED);
}

/* Assigning registers and stack slots */

struct register_use {
	size_t integers, floats;
};

/* One value on its way into registers. */
struct spreading {
	struct builder *b;
	struct register_use used;
	struct place place;
	uint64_t filled, alignment;
	unsigned visits;
	bool needs_stack, is_unknown;
};

static void spread_scalar(struct spreading *s, uint64_t offset, uint64_t size, bool is_float)
{
	const struct arch *arch = s->b->elf->arch;
	size_t n_float_regs = arch == &arch_arm64 ? 16 : 15;

	s->is_unknown |= !size || size > 8 || offset < s->filled;
	s->needs_stack |=
		is_float ? s->used.floats++ >= n_float_regs : s->used.integers++ >= arch->n_go_regs;
	if (s->needs_stack || s->is_unknown)
		return;

	size_t reg = is_float ? arch->first_vector_reg + s->used.floats - 1
			      : arch->go_regs[s->used.integers - 1];
	place_append(s->b, &s->place, (struct place){ 0 }, (offset - s->filled) * 8);
	place_append(s->b, &s->place, place_in_word(s->b, builder_register(s->b, (unsigned)reg)),
		     size * 8);
	s->filled = offset + size;
}

/* What is `absent`, as the element of an empty array, counts for its alignment alone. */
static void spread(struct spreading *s, struct ctype type, uint64_t offset, bool is_absent,
		   unsigned depth)
{
	struct die die = types_complete(&type.die);
	struct type_member_list members = { 0 };
	uint64_t size, encoding = 0;

	if (!ctype_size(type, &size) || depth > MAX_DEPTH || ++s->visits > MAX_VISITS) {
		s->is_unknown = true;
	} else if (ctype_kind(type) == CTYPE_STRUCT) {
		types_members(&die, s->b->arena, &members);
		for (size_t i = 0; i < members.n && !s->is_unknown; i++)
			spread(s, ctype_from_die(members.at[i].type),
			       offset + members.at[i].bit_offset / 8, is_absent, depth + 1);
	} else if (ctype_kind(type) == CTYPE_ARRAY) {
		s->needs_stack |= !is_absent && ctype_count(type) > 1;
		spread(s, ctype_target(type), offset, is_absent || !ctype_count(type), depth + 1);
	} else {
		die_number(&die, DW_AT_encoding, &encoding);
		unsigned parts = encoding == DW_ATE_complex_float ? 2 : 1;

		s->alignment = MAX(s->alignment, size / parts);
		for (unsigned i = 0; i < parts && !is_absent; i++)
			spread_scalar(s, offset + i * size / parts, size / parts,
				      parts == 2 || encoding == DW_ATE_float);
	}
}

/* A part of the area above the return address. */
struct area {
	uint64_t size;
	bool has_padding;
};

static uint64_t area_add(struct area *area, uint64_t size, uint64_t alignment)
{
	uint64_t offset = round_up(area->size, MAX(alignment, 1));

	area->has_padding |= offset != area->size;
	area->size = offset + size;
	return offset;
}

struct assignment {
	struct builder *b;
	bool has_registers;
	const struct die *wanted;

	struct register_use used;
	struct area stack, spills;
	size_t n_parameters;
	bool is_unknown;

	/* Of `wanted`. */
	struct place place;
	bool is_found, is_on_stack;
};

static void assign(struct assignment *as, struct ctype type, const struct die *variable,
		   bool is_result)
{
	struct spreading s = { .b = as->b, .used = as->used, .alignment = 1 };
	uint64_t size = 0;

	ctype_size(type, &size);
	spread(&s, type, 0, false, 0);
	as->is_unknown |= s.is_unknown || size > MAX_STACK_VALUE;
	as->n_parameters += !is_result;
	if (as->is_unknown)
		return;

	bool is_on_stack = !as->has_registers || s.needs_stack || !size;
	if (is_on_stack) {
		uint64_t offset = area_add(&as->stack, size, s.alignment);

		s.place = place_in_memory(as->b, stack_address(as->b, offset));
	} else {
		as->used = s.used;
		if (!is_result)
			area_add(&as->spills, size, s.alignment);
	}
	if (variable && die_same(variable, as->wanted)) {
		as->place = s.place;
		as->is_found = true;
		as->is_on_stack = is_on_stack && size;
	}
}

static bool is_same_result(const struct die_list *results, const struct die *result)
{
	for (size_t i = 0; i < results->n; i++)
		if (str_equal(die_name(&results->at[i]), die_name(result)))
			return true;
	return false;
}

/* Only this copy's own entries are in order, since an abstract origin lacks the unnamed ones. A
 * function that defers lists each result twice. */
static struct die_list listed(const struct die *function, bool wants_results, struct arena *a)
{
	struct die_list list = { 0 };
	struct die child;

	DIE_EACH_CHILD(child, function)
	{
		if (child.tag == DW_TAG_formal_parameter && die_name(&child) &&
		    die_flag(&child, DW_AT_variable_parameter) == wants_results &&
		    list.n < MAX_VISITS && !(wants_results && is_same_result(&list, &child)))
			*ARENA_PUSH(a, &list) = child;
	}
	return list;
}

struct die_list convention_go_results(const struct die *function, struct arena *a)
{
	return listed(function, true, a);
}

#define NO_DICTIONARY SIZE_MAX

static struct assignment assign_all(struct builder *b, const struct site *site,
				    const struct die *wanted, size_t dictionary_at)
{
	struct die_list parameters = listed(&site->scopes.at[0], false, b->arena);
	struct die_list results = listed(&site->scopes.at[0], true, b->arena);
	struct assignment as = { .b = b, .has_registers = uses_registers(site), .wanted = wanted };

	for (size_t i = 0; i <= parameters.n; i++) {
		if (i == dictionary_at)
			assign(&as, ctype_plain(VT_HEX, 8), NULL, false);
		if (i < parameters.n)
			assign(&as, ctype_of(&parameters.at[i]), &parameters.at[i], false);
	}
	area_add(&as.stack, 0, 8);
	area_add(&as.spills, 0, 8);

	bool has_padding = as.stack.has_padding;
	as.used = (struct register_use){ 0 };
	for (size_t i = 0; i < results.n; i++)
		assign(&as, ctype_of(&results.at[i]), &results.at[i], true);
	area_add(&as.stack, 0, 8);
	as.stack.has_padding = has_padding;
	return as;
}

static bool lists_blank_parameters(const struct dwarf_unit *unit)
{
	const char *release = strstr(unit->producer, "go1.");

	return release && strtoul(release + strlen("go1."), NULL, 10) >= 24;
}

static bool matches_table(const struct assignment *as, const struct go_function *function,
			  const struct dwarf_unit *unit)
{
	size_t count;

	if (as->is_unknown ||
	    as->stack.size + as->spills.size != (uint64_t)function->arguments_size)
		return false;
	/* A traceback skips the first parameter of whatever looks generic. */
	if (go_table_count_parameters(function, &count))
		return count ==
		       as->n_parameters - (as->n_parameters && strchr(function->name, '['));
	/* An unlisted parameter would have changed the size, unless it fits into padding. */
	return lists_blank_parameters(unit) || !(as->stack.has_padding || as->spills.has_padding);
}

/* As the compiler names them: main.f[T].func1, main.f[T].deferwrap2, main.f[T]-range1. */
static bool is_closure(const char *after_brackets)
{
	static const char *const infixes[] = { ".func", ".gowrap", ".deferwrap", "-range" };

	for (size_t i = 0; i < COUNT(infixes); i++) {
		const char *at = strstr(after_brackets, infixes[i]);

		if (at && isdigit((unsigned char)at[strlen(infixes[i])]))
			return true;
	}
	return false;
}

/* Code that several instances of a generic function share takes a dictionary of the types. It comes
 * first, but from Go 1.20 after a method's receiver. */
static size_t unlisted_dictionary(const struct site *site, struct arena *a)
{
	const struct go_table *table = module_go_table(site->module);
	const char *name = die_name(&site->scopes.at[0]);
	struct die_list parameters = listed(&site->scopes.at[0], false, a);

	if (!table || !name || !strstr(name, "[go.shape.") || !strchr(name, ']') ||
	    is_closure(strrchr(name, ']')))
		return NO_DICTIONARY;
	for (size_t i = 0; i < parameters.n; i++)
		if (str_equal(die_name(&parameters.at[i]), ".dict"))
			return NO_DICTIONARY;
	return !str_ends(name, "]") && table->has_start_lines ? 1 : 0;
}

/* False if the assignment is not confirmed. It is then right only for results in registers. */
static bool assign_confirmed(struct builder *b, const struct site *site, const struct die *wanted,
			     struct assignment *out)
{
	struct go_function function;

	*out = assign_all(b, site, wanted, unlisted_dictionary(site, b->arena));
	return find_in_table(site, &function) &&
	       matches_table(out, &function, site->scopes.at[0].unit);
}

bool convention_go_parameter(struct builder *b, const struct site *site,
			     const struct die *parameter, struct place *place)
{
	struct assignment as;

	if (parameter->tag != DW_TAG_formal_parameter ||
	    die_flag(parameter, DW_AT_variable_parameter) ||
	    !assign_confirmed(b, site, parameter, &as) || !as.is_found)
		return false;
	*place = as.place;
	return true;
}

struct place convention_go_result(struct builder *b, const struct site *site,
				  const struct die *result)
{
	if (site->is_inlined)
		return place_missing(b, VALUE_OPTIMIZED_OUT);

	struct die_list results = convention_go_results(&site->scopes.at[0], b->arena);
	struct assignment as = { 0 };
	bool is_confirmed = false;

	if (site->is_inlined)
		return place_missing(b, VALUE_OPTIMIZED_OUT);
	/* A lookup by name may have found the twin. */
	for (size_t i = 0; i < results.n; i++)
		if (str_equal(die_name(&results.at[i]), die_name(result)))
			is_confirmed = assign_confirmed(b, site, &results.at[i], &as);
	return as.is_found && (is_confirmed || !as.is_on_stack)
		       ? as.place
		       : place_missing(b, VALUE_UNSUPPORTED);
}

const char *convention_go_result_name(const struct die_list *results, size_t index, struct arena *a)
{
	const char *name = die_name(&results->at[index]);

	return *name == '~' ? arena_printf(a, "r%zu", index) : name;
}

static bool has_member(struct ctype type, const char *name)
{
	struct type_member member;

	if (ctype_kind(type) == CTYPE_POINTER)
		type = ctype_target(type);
	return ctype_kind(type) == CTYPE_STRUCT && types_find_member(&type.die, name, &member);
}

bool convention_go_retval(struct builder *b, const struct site *site, const char *name,
			  struct ctype *type, struct place *place)
{
	struct go_function function;

	if (site->is_inlined) {
		*type = ctype_plain(VT_HEX, 8);
		*place = place_missing(b, VALUE_OPTIMIZED_OUT);
		return true;
	}
	if (!site->scopes.n || (find_in_table(site, &function) && function.is_assembly)) {
		*type = ctype_plain(VT_HEX, 8);
		*place = uses_registers(site) ? convention_go_argument(b, site, 1)
					      : place_missing(b, VALUE_UNSUPPORTED);
		return !name;
	}

	struct die_list results = convention_go_results(&site->scopes.at[0], b->arena);
	for (size_t i = 0; i < results.n; i++) {
		if (name && !str_equal(name, convention_go_result_name(&results, i, b->arena)))
			continue;
		*type = ctype_of(&results.at[i]);
		/* A lone result prints as itself, so its own members come first. */
		if (name && results.n == 1 && has_member(*type, name))
			break;
		*place = convention_go_result(b, site, &results.at[i]);
		return true;
	}
	return false;
}

/* Variables in pieces */

static bool is_empty_piece(const struct builder *b, const struct piece *piece)
{
	return piece->kind == PIECE_WORD && builder_status(b, piece->word) == VALUE_OPTIMIZED_OUT;
}

/* Takes the pieces as the scalars in turn, and pads between them. False if they are not. */
static bool pad_pieces(struct builder *b, const struct leaves *leaves, struct place pieces,
		       bool empty_is_padding, struct place *padded)
{
	uint64_t filled = 0;
	size_t n = 0;

	*padded = (struct place){ 0 };
	for (size_t i = 0; i < pieces.n; i++) {
		if (empty_is_padding && is_empty_piece(b, &pieces.at[i]))
			continue;
		if (n == leaves->n)
			return false;

		const struct leaf *leaf = &leaves->at[n++];
		if (leaf->offset < filled || leaf->size * 8 != pieces.at[i].bits)
			return false;
		place_append(b, padded, (struct place){ 0 }, (leaf->offset - filled) * 8);
		place_append(b, padded, place_of(b, pieces.at[i]), leaf->size * 8);
		filled = leaf->offset + leaf->size;
	}
	return n == leaves->n;
}

static bool starts_leaf(const struct leaves *leaves, uint64_t bit, uint64_t bits)
{
	for (size_t i = 0; i < leaves->n; i++)
		if (leaves->at[i].offset * 8 == bit && leaves->at[i].size * 8 == bits)
			return true;
	return false;
}

static struct place with_true_offsets(struct builder *b, const struct die *variable,
				      struct place pieces)
{
	const struct leaves *leaves = leaves_of(ctype_of(variable), b->arena);
	struct place padded;
	uint64_t bit = 0;

	if (pad_pieces(b, leaves, pieces, false, &padded) ||
	    pad_pieces(b, leaves, pieces, true, &padded))
		return padded;
	for (size_t i = 0; i < pieces.n; bit += pieces.at[i++].bits)
		if (!is_empty_piece(b, &pieces.at[i]) &&
		    !starts_leaf(leaves, bit, pieces.at[i].bits))
			return place_missing(b, VALUE_OPTIMIZED_OUT);
	return pieces;
}

static bool find_home(struct builder *b, struct place place, struct go_home *out)
{
	unsigned reg;
	int64_t addend;

	if (!place.n || !builder_as_register(b, place.at->word, &reg, &addend))
		return false;
	*out = (struct go_home){ .reg = (uint8_t)reg,
				 .is_slot = place.at->kind == PIECE_MEMORY,
				 .offset = addend };
	return true;
}

struct place convention_go_pieces(struct builder *b, const struct body *body, uint64_t vaddr,
				  const struct die *variable, struct place pieces)
{
	struct place place = with_true_offsets(b, variable, pieces);
	struct ctype type = ctype_of(variable);
	struct die die = types_peel(&type.die);
	struct go_home array, length;
	uint64_t kind;

	if (die_number(&die, DW_AT_go_kind, &kind) && kind == GO_KIND_SLICE &&
	    find_home(b, place, &array) && find_home(b, place_after(b, place, 64), &length) &&
	    go_append_is_unfinished(body, vaddr, array, length, b->arena))
		return place_missing(b, VALUE_OPTIMIZED_OUT);
	return place;
}
