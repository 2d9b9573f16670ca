#include "probe/resolve.h"

#include <inttypes.h>

#include "base/suggest.h"
#include "probe/container.h"
#include "probe/convention.h"
#include "probe/lookup.h"
#include "probe/marker.h"

#define MAX_OFFERED_TYPES 200

static struct builder *builder_of(const struct resolver *r)
{
	return r->hit.evaluator.builder;
}

static const struct site *site_of(const struct resolver *r)
{
	return r->hit.site;
}

static struct object untyped(struct place place)
{
	return (struct object){ ctype_plain(VT_HEX, 8), place, .is_untyped = true };
}

static void read_at_entry(struct resolver *r, bool at_entry)
{
	r->current = at_entry && r->is_return ? &r->entry : &r->hit;
	builder_of(r)->at_entry = at_entry && r->is_return;
}

static bool is_go_result(const struct die *variable)
{
	return variable->unit->language == DW_LANG_Go &&
	       die_flag(variable, DW_AT_variable_parameter);
}

static bool is_parameter(const struct die *variable)
{
	return variable->tag == DW_TAG_formal_parameter && !is_go_result(variable);
}

void resolve_visible(const struct site *site, bool locals, struct arena *a, struct die_list *out)
{
	struct die_list all = lookup_locals(site, a);

	/* What the compiler made up, such as __func__ or Go's .dict, is no variable of the user's.
	 */
	for (size_t i = 0; i < all.n; i++)
		if (is_parameter(&all.at[i]) && *die_name(&all.at[i]) != '.')
			*ARENA_PUSH(a, out) = all.at[i];
	for (size_t i = 0; locals && i < all.n; i++)
		if (!is_parameter(&all.at[i]) && !die_flag(&all.at[i], DW_AT_artificial) &&
		    !strchr("~.", *die_name(&all.at[i])))
			*ARENA_PUSH(a, out) = all.at[i];
}

static struct object dereference(struct resolver *r, struct object pointer)
{
	return (struct object){ ctype_target(pointer.type),
				shape_pointee(r->current, pointer.place) };
}

static struct object locate(struct resolver *r, const struct die *variable, bool at_entry)
{
	read_at_entry(r, at_entry);

	struct object object = { ctype_of(variable), locate_variable(r->current, variable) };
	/* Go describes a variable that lives on the heap as a pointer named &NAME. */
	if (die_name(variable) && *die_name(variable) == '&' &&
	    ctype_kind(object.type) == CTYPE_POINTER)
		return dereference(r, object);
	return object;
}

struct object resolve_variable(struct resolver *r, const struct die *variable)
{
	struct builder *b = builder_of(r);

	if (!r->is_return || is_parameter(variable) || lookup_is_static(variable))
		return locate(r, variable, is_parameter(variable));

	read_at_entry(r, false);
	if (is_go_result(variable))
		return (struct object){ ctype_of(variable),
					convention_go_result(b, &site_of(r)->scopes.at[0],
							     variable) };
	return (struct object){ ctype_of(variable), place_missing(b, VALUE_NOT_IN_SCOPE) };
}

static struct object without_reference(struct resolver *r, struct object object)
{
	return ctype_kind(object.type) == CTYPE_REFERENCE ? dereference(r, object) : object;
}

static struct object member_of(struct resolver *r, struct object whole,
			       const struct type_member *member)
{
	return (struct object){ ctype_from_die(member->type),
				shape_member(builder_of(r), whole.place, member) };
}

/* A constant of a class may be described nowhere else. */
static bool find_class_constant(struct resolver *r, struct ctype type, const char *name,
				struct object *out)
{
	struct die class = types_complete(&type.die), child;
	struct attr constant;

	DIE_EACH_CHILD(child, &class)
	{
		if (die_name(&child) && str_equal(die_name(&child), name) &&
		    die_own_attr(&child, DW_AT_const_value, &constant)) {
			*out = locate(r, &child, false);
			return true;
		}
	}
	return false;
}

static bool find_local(struct resolver *r, const char *name, struct suggest *near,
		       struct object *out)
{
	struct die_list all = lookup_locals(site_of(r), builder_of(r)->arena);
	struct type_member member;

	for (size_t i = 0; i < all.n; i++) {
		const char *own = die_name(&all.at[i]);

		suggest_offer(near, own + (*own == '&'));
		if (str_equal(own + (*own == '&'), name)) {
			*out = resolve_variable(r, &all.at[i]);
			return true;
		}
	}
	for (size_t i = 0; i < all.n; i++) {
		struct ctype type = ctype_of(&all.at[i]);

		if (!str_equal(die_name(&all.at[i]), "this") || ctype_kind(type) != CTYPE_POINTER)
			continue;
		type = ctype_target(type);
		if (ctype_kind(type) == CTYPE_STRUCT &&
		    types_find_member(&type.die, name, &member)) {
			*out = member_of(r, dereference(r, resolve_variable(r, &all.at[i])),
					 &member);
			return true;
		}
		if (ctype_kind(type) == CTYPE_STRUCT && find_class_constant(r, type, name, out))
			return true;
	}
	return false;
}

static bool find_symbol(struct resolver *r, const char *name, struct object *out,
			bool *is_ambiguous)
{
	struct builder *b = builder_of(r);
	const struct symbol *best = lookup_symbol(site_of(r), name, b->arena, is_ambiguous);

	if (!best)
		return false;

	read_at_entry(r, false);
	*out = untyped(place_in_memory(b, locate_symbol(r->current, best, name)));
	out->is_symbol = true;
	out->symbol_size = best->size;
	if (best->size <= 8 && value_scalar_type(VT_SIGNED, (unsigned)best->size))
		out->type = ctype_plain(VT_SIGNED, (unsigned)best->size);
	else
		out->type = (struct ctype){ 0 };
	return true;
}

static const char *place_name(const struct resolver *r)
{
	const struct site *site = site_of(r);
	struct arena *a = builder_of(r)->arena;
	const char *func = site->func ? site->func : arena_printf(a, "0x%" PRIx64, site->vaddr);

	return site->file && !site->is_entry
		       ? arena_printf(a, "%s (%s:%u)", func, path_base(site->file), site->line)
		       : func;
}

static bool resolve_name(struct resolver *r, const char *name, struct object *out, struct err *e)
{
	const struct site *site = site_of(r);
	struct arena *a = builder_of(r)->arena;
	struct suggest near = { .wanted = name };
	bool is_ambiguous = false;
	struct err why;

	if (find_local(r, name, &near, out))
		return true;

	const struct die *global = lookup_global(site, name, a, &near, &is_ambiguous);
	if (!global && site->is_go && site->func && !strchr(name, '.')) {
		const char *dot = strchr(path_base(site->func), '.');

		if (dot)
			global = lookup_global(site,
					       arena_printf(a, "%.*s.%s", (int)(dot - site->func),
							    site->func, name),
					       a, &near, &is_ambiguous);
	}
	if (global)
		*out = locate(r, global, false);
	if ((global || find_symbol(r, name, out, &is_ambiguous)) && !is_ambiguous)
		return true;
	if (is_ambiguous) {
		err_set(e, ERR_NOT_FOUND, "several variables outside %s are named '%s'",
			place_name(r), name);
		return err_remedy(e, "probe a function in the file that defines the one you mean");
	}

	if (!module_dwarf(site->module, &why)) {
		err_set(e, ERR_NOT_FOUND, "cannot find '%s': %s", name, why.cause);
		return err_remedy(e, "%s; or use $arg1, $arg2... and $retval, which need none",
				  why.remedy);
	}
	err_set(e, ERR_NOT_FOUND, "no variable '%s' in %s", name, place_name(r));
	if (near.n)
		return err_remedy(e, "%s", suggest_text(&near, a));
	if (dwarf_damage(module_dwarf(site->module, NULL)))
		return err_remedy(e, "%s", dwarf_damage(module_dwarf(site->module, NULL)));
	return err_remedy(e,
			  "'vartap probe -x %s -V POINT --externs' lists the variables at a point",
			  site->module->path);
}

static bool wrong_type(struct resolver *r, const struct expr *expr, struct ctype type,
		       const char *wanted, struct err *e)
{
	err_set(e, ERR_NOT_FOUND, "'%s' is %s, not %s", expr->text,
		ctype_name(type, builder_of(r)->arena), wanted);
	return err_remedy(e, "a cast gives it another type: ((struct NAME *)%s)->MEMBER",
			  expr->text);
}

static void offer_members(const struct die *type, struct suggest *near, unsigned *budget,
			  struct arena *a)
{
	struct type_member_list members = { 0 };

	if (!*budget)
		return;
	--*budget;
	types_members(type, a, &members);
	for (size_t i = 0; i < members.n; i++) {
		if (members.at[i].name && !members.at[i].is_base)
			suggest_offer(near, members.at[i].name);
		else
			offer_members(&members.at[i].type, near, budget, a);
	}
}

/* As in gdb, . and -> each work on a struct and on a pointer to one. */
static bool resolve_member(struct resolver *r, const struct expr *expr, struct object *out,
			   struct err *e)
{
	struct arena *a = builder_of(r)->arena;
	struct suggest near = { .wanted = expr->name };
	struct type_member member;
	struct object of;
	struct err ignored;

	if (!resolve_expr(r, expr->of, &of, e))
		return site_of(r)->is_go && expr->of->kind == EXPR_NAME &&
		       resolve_name(r, expr->text, out, &ignored);

	struct object whole = without_reference(r, of);
	if (ctype_kind(whole.type) == CTYPE_POINTER)
		whole = dereference(r, whole);
	else if (ctype_kind(whole.type) == CTYPE_ARRAY && expr->kind == EXPR_ARROW)
		whole.type = ctype_target(whole.type);
	if (ctype_kind(whole.type) != CTYPE_STRUCT)
		return wrong_type(r, expr->of, of.type, "a struct or a pointer to one", e);

	if (types_find_member(&whole.type.die, expr->name, &member)) {
		*out = member_of(r, whole, &member);
		return true;
	}

	struct die definition = types_complete(&whole.type.die);
	if (die_flag(&definition, DW_AT_declaration)) {
		err_set(e, ERR_NOT_FOUND, "the debug info has no single definition of %s",
			ctype_name(whole.type, a));
		return err_remedy(
			e, "take it from another file with --types FILE, and cast: ((%s *)%s)->%s",
			ctype_name(whole.type, a), expr->of->text, expr->name);
	}
	offer_members(&definition, &near, &(unsigned){ MAX_OFFERED_TYPES }, a);
	err_set(e, ERR_NOT_FOUND, "%s has no member '%s'", ctype_name(whole.type, a), expr->name);
	return near.n ? err_remedy(e, "%s", suggest_text(&near, a))
		      : err_remedy(e, "ask for the whole struct to see its members");
}

static bool resolve_integer(struct resolver *r, const struct expr *expr, node *word, struct err *e)
{
	struct builder *b = builder_of(r);
	bool was_at_entry = b->at_entry;
	struct object object;
	uint64_t size;

	if (!resolve_expr(r, expr, &object, e))
		return false;
	object = without_reference(r, object);

	const struct vtype *scalar = ctype_kind(object.type) == CTYPE_SCALAR
					     ? ctype_scalar(object.type, b->arena)
					     : NULL;
	if (!scalar || scalar->kind == VT_FLOAT || !ctype_size(object.type, &size) || size > 8)
		return wrong_type(r, expr, object.type, "an integer", e);
	*word = build_extend(b, place_word(b, object.place, (unsigned)size * 8), (unsigned)size * 8,
			     ctype_is_signed(object.type));
	read_at_entry(r, was_at_entry);
	return true;
}

static struct place element_at(struct builder *b, struct place first, node index, uint64_t stride,
			       uint64_t count)
{
	uint64_t known;
	node address;

	if (place_address(b, first, 0, &address) && first.at->bits > PLACE_UNBOUNDED / 2)
		return place_in_memory(
			b, build_index(b, address, index, stride,
				       count == TYPE_UNKNOWN_COUNT || count < 2 ? 0 : count));
	if (build_is_constant(b, index, &known) && known <= UINT32_MAX && stride <= UINT32_MAX / 8)
		return place_after(b, first, known * stride * 8);
	if (first.n == 1 && first.at->kind == PIECE_WORD && build_status(b, first.at->word))
		return first;
	return place_missing(b,
			     build_status(b, index) ? build_status(b, index) : VALUE_OUT_OF_REACH);
}

/* What lies past a vector's length is no element, though it can often be read. */
static struct place only_if(struct builder *b, node is_inside, struct place element)
{
	node address;

	if (!place_address(b, element, 0, &address))
		return element;
	return place_in_memory(
		b, build_select(b, is_inside, address, build_missing(b, VALUE_OUTSIDE_WINDOW)));
}

static bool resolve_element(struct resolver *r, const struct expr *expr, struct object *out,
			    struct err *e)
{
	struct builder *b = builder_of(r);
	uint64_t stride = 0, count = TYPE_UNKNOWN_COUNT;
	node index = build_constant(b, 0);
	struct container container = { .count = PROGRAM_NONE };
	struct object of, first;

	if (!resolve_expr(r, expr->of, &of, e) ||
	    (expr->index && !resolve_integer(r, expr->index, &index, e)))
		return false;
	of = without_reference(r, of);

	if (ctype_kind(of.type) == CTYPE_ARRAY) {
		first = (struct object){ ctype_target(of.type), of.place };
		count = ctype_count(of.type);
	} else if (ctype_kind(of.type) == CTYPE_POINTER) {
		first = dereference(r, of);
	} else if (expr->index && container_open(b, of.type, of.place, &container)) {
		first = (struct object){ container.element, place_in_memory(b, container.data) };
	} else if (of.is_untyped && !expr->index) {
		*out = untyped(shape_pointee(r->current, of.place));
		return true;
	} else {
		return wrong_type(r, expr->of, of.type, "a pointer or an array", e);
	}

	if (expr->index && ctype_kind(first.type) == CTYPE_ARRAY &&
	    !ctype_size(first.type, &stride)) {
		index = build_binary(b, OP_MUL, index, locate_size(r->current, first.type));
		stride = 1;
		count = TYPE_UNKNOWN_COUNT;
	} else if (ctype_kind(first.type) == CTYPE_VOID ||
		   (expr->index && !ctype_size(first.type, &stride))) {
		return wrong_type(r, expr->of, of.type, "a pointer to something of known size", e);
	}
	*out = first;
	if (expr->index)
		out->place = element_at(b, first.place, index, stride, count);
	if (container.count != PROGRAM_NONE)
		out->place = only_if(b, build_binary(b, OP_LESS_UNSIGNED, index, container.count),
				     out->place);
	return true;
}

static bool resolve_address(struct resolver *r, const struct expr *expr, struct object *out,
			    struct err *e)
{
	struct builder *b = builder_of(r);
	struct object of;
	node address;

	if (!resolve_expr(r, expr->of, &of, e))
		return false;
	of = without_reference(r, of);
	if (!place_address(b, of.place, 0, &address)) {
		address = place_word(b, of.place, 8);
		if (!build_status(b, address))
			address = build_missing(b, VALUE_OPTIMIZED_OUT);
	}
	/* As a plain address: `&c` of a char is not the start of a string. */
	*out = (struct object){ ctype_pointer_to(ctype_is_char(of.type, false)
							 ? ctype_plain(VT_UNSIGNED, 1)
							 : of.type),
				place_in_word(b, address) };
	return true;
}

static bool resolve_cast(struct resolver *r, const struct expr *expr, struct object *out,
			 struct err *e)
{
	struct builder *b = builder_of(r);
	struct object of;
	struct ctype type;
	uint64_t size;
	node word;

	if (!lookup_type(site_of(r), r->types, expr->name, b->arena, &type, e) ||
	    !resolve_expr(r, expr->of, &of, e))
		return false;
	type.stars = (uint8_t)MIN(expr->number, FETCH_MAX_DEPTH + 1);
	of = without_reference(r, of);
	*out = (struct object){ type, of.place };

	bool is_array = ctype_kind(of.type) == CTYPE_ARRAY || (of.is_symbol && !of.type.scalar);
	if (is_array && ctype_kind(type) == CTYPE_POINTER && place_address(b, of.place, 0, &word))
		out->place = place_in_word(b, word);
	if (of.is_untyped || ctype_kind(of.type) != CTYPE_SCALAR || !ctype_size(of.type, &size) ||
	    size > 8)
		return true;

	const struct vtype *from = ctype_scalar(of.type, b->arena),
			   *to = ctype_scalar(type, b->arena);
	if (!from || !to || from->kind == VT_FLOAT || to->kind == VT_FLOAT) {
		err_set(e, ERR_NOT_FOUND, "'%s' would convert a floating-point number", expr->text);
		return err_remedy(e, "leave the cast out, or see the bits with :x64, :f32 or :f64");
	}
	out->place = place_in_word(b, build_extend(b, place_word(b, of.place, (unsigned)size * 8),
						   (unsigned)size * 8, ctype_is_signed(of.type)));
	return true;
}

static bool resolve_argument(struct resolver *r, const struct expr *expr, struct object *out,
			     struct err *e)
{
	const struct sdt_marker *marker = site_of(r)->marker;
	struct builder *b = builder_of(r);

	read_at_entry(r, true);
	if (marker && (uint64_t)expr->number > marker->n_args) {
		err_set(e, ERR_NOT_FOUND, "marker %s:%s has %zu arguments, so no %s",
			marker->provider, marker->name, marker->n_args, expr->text);
		return err_remedy(e, "'vartap list -x %s' shows the markers and their arguments",
				  site_of(r)->module->path);
	}
	if (marker) {
		*out = (struct object){ 0 };
		out->place =
			marker_argument(r->current, &marker->args[expr->number - 1], &out->type);
		return true;
	}

	bool was_at_entry = b->at_entry, is_inlined = false;
	for (size_t i = 0; i < site_of(r)->scopes.n; i++)
		is_inlined |= site_of(r)->scopes.at[i].tag == DW_TAG_inlined_subroutine;
	b->at_entry |= r->current->evaluator.entry == ENTRY_BY_COMPANION;
	*out = untyped(convention_argument(b, site_of(r)->is_go, (uint64_t)expr->number));
	b->at_entry = was_at_entry;
	/* Nothing was passed to an inlined copy, and a clone takes what the compiler chose. */
	if (is_inlined || r->current->evaluator.entry == ENTRY_UNKNOWN ||
	    locate_is_clone(r->current))
		out->place = place_missing(b, VALUE_OPTIMIZED_OUT);
	return true;
}

static bool is_in_two_registers(const struct resolver *r, struct place result)
{
	return result.n == 2 && !build_status(builder_of(r), result.at[0].word) &&
	       !build_status(builder_of(r), result.at[1].word);
}

static bool resolve_result(struct resolver *r, struct object *out, struct err *e)
{
	const struct site *site = site_of(r);

	read_at_entry(r, false);
	if (!r->is_return) {
		err_set(e, ERR_USAGE, "$retval exists only where a function returns");
		return err_remedy(e, "probe %s%%return", site->func ? site->func : "FUNCTION");
	}
	*out = (struct object){ 0 };
	if (!convention_result(builder_of(r), site->scopes.n ? &site->scopes.at[0] : NULL,
			       site->is_go, &out->type, &out->place)) {
		err_set(e, ERR_NOT_FOUND, "%s returns nothing, so it has no $retval",
			place_name(r));
		return err_remedy(e, "leave $retval out");
	}
	out->is_untyped = out->type.scalar != NULL;
	if (r->has_lost_result || (r->lacks_second_word && is_in_two_registers(r, out->place)))
		out->place = place_missing(builder_of(r), VALUE_OPTIMIZED_OUT);
	return true;
}

static bool resolve_register(struct resolver *r, const struct expr *expr, struct object *out,
			     struct err *e)
{
	struct builder *b = builder_of(r);
	unsigned size, shift, reg = b->elf->arch->reg_parse(expr->name, &size, &shift);

	if (reg == ARCH_NO_REG) {
		err_set(e, ERR_USAGE, "%s is no register that a probe can read on %s", expr->text,
			b->elf->arch->name);
		return err_remedy(e, "the general registers go by names such as %%%s and %%%s",
				  b->elf->arch->reg_name(b->elf->arch->arg_regs[0]),
				  b->elf->arch->reg_name(b->elf->arch->sp));
	}
	node word = build_extend(b, build_with(b, OP_SHIFT_RIGHT, build_register(b, reg), shift),
				 size * 8, false);
	*out = untyped(place_in_word(b, word));
	if (size < 8)
		*out = (struct object){ ctype_plain(VT_HEX, size), out->place };
	return true;
}

static bool resolve_kernel_form(struct resolver *r, const struct expr *expr, struct object *out,
				struct err *e)
{
	struct builder *b = builder_of(r);
	uint64_t number = (uint64_t)expr->number, file_offset = 0;
	node address;

	read_at_entry(r, false);
	switch (expr->kind) {
	case EXPR_REGISTER:
		return resolve_register(r, expr, out, e);
	case EXPR_STACK:
		*out = untyped(place_in_word(b, build_register(b, b->elf->arch->sp)));
		return true;
	case EXPR_INTEGER:
		*out = (struct object){ ctype_plain(VT_SIGNED, 8),
					place_in_word(b, build_constant(b, number)) };
		return true;
	case EXPR_MEMORY:
		if (!resolve_expr(r, expr->of, out, e))
			return false;
		address = build_with(b, OP_ADD, place_word(b, out->place, 64), number);
		break;
	case EXPR_STACK_SLOT:
		address = build_with(b, OP_ADD, build_register(b, b->elf->arch->sp), number * 8);
		break;
	case EXPR_ABSOLUTE:
		address = build_constant(b, number);
		break;
	case EXPR_FILE_RELATIVE:
		elf_vaddr_to_offset(b->elf, site_of(r)->vaddr, &file_offset);
		address = build_address(b, number + site_of(r)->vaddr - file_offset);
		break;
	default:
		err_set(e, ERR_USAGE, "'%s' cannot stand inside an expression", expr->text);
		return err_remedy(e, "name it as a value of its own");
	}
	*out = untyped(place_in_memory(b, address));
	return true;
}

bool resolve_expr(struct resolver *r, const struct expr *expr, struct object *out, struct err *e)
{
	switch (expr->kind) {
	case EXPR_NAME:
		return resolve_name(r, expr->name, out, e);
	case EXPR_MEMBER:
	case EXPR_ARROW:
		return resolve_member(r, expr, out, e);
	case EXPR_INDEX:
	case EXPR_DEREF:
		return resolve_element(r, expr, out, e);
	case EXPR_ADDRESS:
		return resolve_address(r, expr, out, e);
	case EXPR_CAST:
		return resolve_cast(r, expr, out, e);
	case EXPR_ARG:
		return resolve_argument(r, expr, out, e);
	case EXPR_RETVAL:
		return resolve_result(r, out, e);
	default:
		return resolve_kernel_form(r, expr, out, e);
	}
}
