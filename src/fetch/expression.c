#include "fetch/expression.h"

#include "fetch/arithmetic.h"
#include "fetch/classes.h"
#include "fetch/go_types.h"
#include "fetch/lookup.h"
#include "fetch/private.h"
#include "fetch/stand_ins.h"

#define MAX_FROZEN_BYTES 512
#define MAX_SLICE_BYTES 24

struct object resolver_untyped(struct place place)
{
	return (struct object){ .type = ctype_plain(VT_HEX, 8),
				.place = place,
				.is_untyped = true };
}

void resolver_read_at_entry(struct resolver *r, bool at_entry)
{
	r->current = at_entry && r->is_return ? &r->entry : &r->hit;
	builder_of(r)->at_entry = at_entry && r->is_return;
}

/* The machine's state at the site, although the probe has moved on past the prologue. */
void resolver_read_at_site(struct resolver *r)
{
	resolver_read_at_entry(r, false);
	builder_of(r)->at_entry = !r->is_return && r->hit.vaddr != site_of(r)->vaddr &&
				  r->hit.evaluator.entry == ENTRY_BY_COMPANION;
}

struct moment resolver_moment_of(const struct resolver *r)
{
	return (struct moment){ .locator = r->current, .at_entry = builder_of(r)->at_entry };
}

void resolver_go_back_to(struct resolver *r, struct moment moment)
{
	r->current = moment.locator;
	builder_of(r)->at_entry = moment.at_entry;
}

/* Go copies a stack that outgrows its memory, and the old one keeps what it held then. So a word
 * that pointed near the call's frame is missing, if that frame is no longer in the goroutine's
 * stack. */
static node unless_stack_moved(struct resolver *r, node word)
{
	enum {
		STACK_END_AT = 8
	}; /* in a goroutine's description */
	struct builder *b = builder_of(r);
	node frame = variable_cfa(&r->entry);

	b->at_entry = false;
	node goroutine = builder_register(b, b->elf->arch->goroutine_reg),
	     sp = builder_register(b, b->elf->arch->sp);
	node depth = builder_binary(
		b, OP_SUB, builder_read(b, builder_with(b, OP_ADD, goroutine, STACK_END_AT), 8),
		sp);
	b->at_entry = true;

	node has_moved =
		builder_binary(b, OP_LESS_UNSIGNED, depth, builder_binary(b, OP_SUB, frame, sp));
	node is_near = builder_binary(
		b, OP_LESS_UNSIGNED,
		builder_binary(b, OP_ADD, builder_binary(b, OP_SUB, word, frame), depth),
		builder_with(b, OP_MUL, depth, 2));
	return builder_select(b, builder_binary(b, OP_AND, has_moved, is_near),
			      builder_missing(b, VALUE_OUT_OF_REACH), word);
}

/* Inside after(), a parameter keeps the words that it had at the entry, and what is read through it
 * is read at the return. */
struct object resolver_carry_to_return(struct resolver *r, struct object parameter)
{
	struct builder *b = builder_of(r);
	struct place words = { 0 };
	uint64_t size = 0;

	ctype_size(parameter.type, &size);
	for (uint64_t bit = 0; bit < MIN(size, MAX_FROZEN_BYTES) * 8;) {
		struct place rest = place_after(b, parameter.place, bit);
		unsigned bits = (unsigned)MIN(MIN(size * 8 - bit, rest.at->bits), 64);

		node word = place_word(b, rest, bits);

		/* A slice or a view has its pointer beside a length. */
		if (r->lowering && bits == 64 && size <= MAX_SLICE_BYTES)
			stand_ins_offer_for_parameter(r->lowering, &r->entry, rest, r->calls);
		if (bits == 64 && site_of(r)->is_go)
			word = unless_stack_moved(r, word);
		place_append(b, &words, place_in_word(b, word), bits);
		bit += bits;
	}
	place_append(b, &words, place_missing(b, VALUE_TOO_LARGE), PLACE_UNBOUNDED);
	resolver_read_at_entry(r, false);
	parameter.place = words;
	return parameter;
}

struct calculator resolver_calculator_of(const struct resolver *r)
{
	return (struct calculator){ .builder = builder_of(r) };
}

struct object resolver_object_of(struct resolver *r, struct number x)
{
	struct calculator c = resolver_calculator_of(r);

	return (struct object){ .type = { .scalar = x.type },
				.place = place_in_word(c.builder,
						       (node)arithmetic_cast(&c, x, x.type)) };
}

struct object resolver_word_object(struct resolver *r, struct ctype type, node word)
{
	return (struct object){ .type = type, .place = place_in_word(builder_of(r), word) };
}

bool resolver_is_byte_array_symbol(struct object object)
{
	return object.is_symbol && !object.type.scalar;
}

/* As in C, an array stands for the address of its first element. */
struct object resolver_decayed(struct resolver *r, struct object object)
{
	struct ctype element = resolver_is_byte_array_symbol(object) ? ctype_plain(VT_UNSIGNED, 1)
								     : ctype_target(object.type);
	node address;

	if ((ctype_kind(object.type) == CTYPE_ARRAY || resolver_is_byte_array_symbol(object)) &&
	    place_address(builder_of(r), object.place, 0, &address))
		return resolver_word_object(r, ctype_pointer_to(element), address);
	return object;
}

/* Its type as a number or a pointer; NULL if it is neither. */
static const struct vtype *scalar_of(const struct resolver *r, struct object object)
{
	enum ctype_kind kind = ctype_kind(object.type);

	return kind == CTYPE_SCALAR || kind == CTYPE_POINTER
		       ? ctype_scalar(object.type, builder_of(r)->arena)
		       : NULL;
}

/* A name that is no variable. `beside` is the type on the other side of its operator, or NULL. */
bool resolver_find_constant(struct resolver *r, const char *name, const struct vtype *beside,
			    bool takes_function, struct object *out)
{
	struct builder *b = builder_of(r);
	const struct vtype_enumerator *enumerator =
		beside ? value_enumerator_named(beside, name) : NULL;
	uint64_t value = 0;

	if (enumerator)
		*out = resolver_word_object(r, (struct ctype){ .scalar = beside },
					    builder_constant(b, enumerator->value));
	else if (spec_is_nil(&(struct expr){ .text = name }) ||
		 lookup_constant(site_of(r), name, b->arena, &value, &(struct ctype){ 0 }))
		*out = resolver_word_object(
			r, ctype_plain(VT_SIGNED, bits_signed(value, 32) == (int64_t)value ? 4 : 8),
			builder_constant(b, value));
	else if (takes_function && lookup_function(site_of(r), name, b->arena, &value))
		*out = resolver_word_object(r, ctype_pointer_to((struct ctype){ 0 }),
					    builder_address(b, value));
	else
		return false;
	return true;
}

bool resolve_constant(struct resolver *r, const char *name, struct object *out)
{
	return resolver_find_constant(r, name, NULL, true, out);
}

/* An operand, read as a number. */
struct operand {
	struct object object;
	const struct vtype *own_type; /* before C's promotions */
	struct number number;
	struct moment moment;
};

static bool is_pointer(const struct operand *x)
{
	return ctype_kind(x->object.type) == CTYPE_POINTER;
}

static bool fail_no_number(struct resolver *r, const struct expr *expr, struct object object,
			   struct err *e)
{
	err_set(e, ERR_NOT_FOUND, "cannot compute with '%s', which is %s", expr->text,
		ctype_name(object.type, builder_of(r)->arena));
	if (ctype_kind(object.type) == CTYPE_SCALAR)
		return err_remedy(
			e, "operators take numbers of up to 64 bits; :u64 gives the low ones");
	if (resolver_advise_on_content(r, expr->text, object.type, e))
		return false;
	return err_remedy(e, "take a member or an element of it, or its len()");
}

/* `outer` is the expression that it is an operand of, and `beside` an earlier operand or NULL. */
static bool resolve_operand(struct resolver *r, const struct expr *expr, const struct expr *outer,
			    const struct operand *beside, struct operand *out, struct err *e)
{
	struct calculator c = resolver_calculator_of(r);
	bool is_compared = spec_is_comparison(outer);
	struct object object;
	node handle;

	if (!resolve_expr(r, expr, &object, e) &&
	    ((expr->kind != EXPR_NAME && !(site_of(r)->is_go && expr->kind == EXPR_MEMBER)) ||
	     !resolver_find_constant(r, expr->text, beside ? beside->own_type : NULL, is_compared,
				     &object)))
		return false;
	object = resolver_without_reference(r, object);

	bool tests_nil = is_compared ? spec_is_nil(outer->of) || spec_is_nil(outer->right)
				     : spec_is_logic(outer) ||
					       (outer->kind == EXPR_CHOICE && outer->of == expr);
	if (tests_nil && content_handle(c.builder, object.type, object.place, &handle))
		object = resolver_word_object(r, ctype_plain(VT_HEX, 8), handle);
	object = resolver_decayed(r, resolver_unwrapped(r, resolve_content(r, object), true));
	if (is_compared)
		resolver_find_variant(r, object, LAYOUT_VARIANT, NULL, &object);

	const struct vtype *type = scalar_of(r, object);
	if (!arithmetic_takes(type)) {
		fail_no_number(r, expr, object, e);
		return false;
	}
	*out = (struct operand){ .object = object,
				 .own_type = type,
				 .number = arithmetic_number(
					 &c, type,
					 place_word(c.builder, object.place, type->size * 8)),
				 .moment = resolver_moment_of(r) };
	/* C promotes a bit field by its width, and not by its type. */
	if (object.bit_size && object.bit_size < 32)
		out->number.type = value_scalar_type(VT_SIGNED, 4);
	if (type->kind != VT_FLOAT || !(arithmetic_needs_integers(outer->op) ||
					outer->kind == EXPR_INDEX || outer->kind == EXPR_RANGE))
		return true;
	err_set(e, ERR_NOT_FOUND, "'%s' needs an integer, and '%s' is a floating-point number",
		outer->text, expr->text);
	return err_remedy(e, "convert it with a cast: (long)%s", expr->text);
}

/* An index of `outer`. It does not change when the array is read. */
bool resolve_integer(struct resolver *r, const struct expr *expr, const struct expr *outer,
		     node *word, struct err *e)
{
	struct moment before = resolver_moment_of(r);
	struct operand index;

	if (!resolve_operand(r, expr, outer, NULL, &index, e))
		return false;
	if (is_pointer(&index)) {
		err_set(e, ERR_NOT_FOUND, "'%s' is a pointer, and an index must be an integer",
			expr->text);
		return err_remedy(e, "for the elements between two pointers, write p[0..end-p]");
	}
	*word = (node)index.number.word;
	resolver_go_back_to(r, before);
	return true;
}

static bool resolve_type(struct resolver *r, const char *name, int64_t stars, struct ctype *type,
			 struct err *e)
{
	if (!lookup_type(site_of(r), r->types, name, builder_of(r)->arena, type, e))
		return false;
	type->stars = (uint8_t)MIN(stars, UINT8_MAX / 2);
	return true;
}

static bool resolve_sizeof(struct resolver *r, const struct expr *expr, struct object *out,
			   struct err *e)
{
	struct builder *b = builder_of(r);
	struct object of = { 0 };
	struct err ignored;

	if (!expr->of ? !resolve_type(r, expr->name, expr->number, &of.type, e)
		      : !resolve_expr(r, expr->of, &of, e) &&
				(expr->of->kind != EXPR_NAME ||
				 !resolve_type(r, expr->of->name, 0, &of.type, &ignored)))
		return false;

	node size = of.is_symbol
			    ? builder_constant(b, of.symbol_size)
			    : variable_size(r->current, resolver_without_reference(r, of).type);
	*out = resolver_word_object(r, ctype_plain(VT_UNSIGNED, 8), size);
	return true;
}

static bool resolve_after(struct resolver *r, const struct expr *expr, struct object *out,
			  struct err *e)
{
	bool was_after = r->is_after;

	if (!r->is_return) {
		err_set(e, ERR_USAGE, "after() reads memory where a function returns");
		return err_remedy(e, "probe %s%%return",
				  site_of(r)->func ? site_of(r)->func : "FUNCTION");
	}
	if (r->lowering && !r->has_after)
		stand_ins_offer_at_return(r->lowering,
					  r->takes_any_stand_in && stand_ins_are_safe(r->hit.site));
	r->is_after = r->has_after = true;

	bool ok = resolve_expr(r, expr->of, out, e);
	r->is_after = was_after;
	return ok;
}

bool resolve_holds_pointer(struct resolver *r, struct object object)
{
	uint64_t size;
	node address;

	if (object.is_symbol)
		return object.symbol_size == 8;
	/* To the kernel +0(%di):string is the text at that address, not a pointer found there. */
	if (object.is_untyped)
		return !place_address(builder_of(r), object.place, 0, &address);
	return ctype_kind(object.type) == CTYPE_POINTER ||
	       (ctype_kind(object.type) == CTYPE_SCALAR && ctype_size(object.type, &size) &&
		size == 8);
}

bool resolve_view(struct resolver *r, struct object of, const struct spec_type *view,
		  struct object *out)
{
	struct calculator c = resolver_calculator_of(r);
	uint64_t size = 0;

	of = resolver_without_reference(r, of);
	if (ctype_kind(of.type) == CTYPE_STRUCT && !resolver_is_rust(r))
		of = resolver_unwrapped(r, of, true);
	ctype_size(of.type, &size);

	const struct vtype *to = arithmetic_view_type(view, size), *from = scalar_of(r, of);
	if (!to)
		return false;
	/* Raw memory and aggregates have no width of their own to keep to, and a symbol no sign. */
	if (!arithmetic_takes(from) || (of.is_untyped && !of.is_symbol))
		from = to;
	else if (of.is_symbol)
		from = value_scalar_type(to->kind == VT_SIGNED ? VT_SIGNED : VT_UNSIGNED,
					 from->size);
	*out = (struct object){ .type = { .scalar = to }, .place = of.place };
	if (view->kind == SPEC_TYPE_BITS || from->size < to->size ||
	    (from->kind == VT_FLOAT && to->kind == VT_FLOAT && from != to))
		out->place = place_in_word(
			c.builder,
			(node)arithmetic_view(&c, view, from,
					      place_word(c.builder, of.place, from->size * 8)));
	return true;
}

static bool resolve_typed(struct resolver *r, const struct expr *expr, struct object *out,
			  struct err *e)
{
	if (!resolve_expr(r, expr->of, out, e))
		return false;
	if (out->range || expr->type.count || expr->type.kind == SPEC_TYPE_HEX_BYTES ||
	    !resolve_view(r, *out, &expr->type, out))
		out->view = &expr->type;
	return true;
}

/* The size of what a pointer steps over; as in GNU C, a byte for void. */
static bool resolve_stride(struct resolver *r, const struct expr *expr,
			   const struct operand *pointer, uint64_t *stride, struct err *e)
{
	struct ctype target = ctype_target(pointer->object.type);

	*stride = 1;
	return ctype_kind(target) == CTYPE_VOID || (ctype_size(target, stride) && *stride) ||
	       resolver_wrong_type(r, expr, pointer->object.type,
				   "a pointer to something of known size", e);
}

/* + or -, with a pointer on at least one side. */
static bool resolve_pointer_sum(struct resolver *r, const struct expr *expr,
				const struct operand *x, const struct operand *y,
				struct object *out, struct err *e)
{
	struct builder *b = builder_of(r);
	const struct operand *pointer = is_pointer(x) ? x : y, *other = is_pointer(x) ? y : x;
	bool subtracts = expr->op == OPERATOR_SUB;
	node address = (node)pointer->number.word, steps = (node)other->number.word;
	uint64_t stride, other_stride;

	if (!resolve_stride(r, is_pointer(x) ? expr->of : expr->right, pointer, &stride, e))
		return false;
	if (subtracts && is_pointer(other) &&
	    resolve_stride(r, expr->right, other, &other_stride, e) && other_stride == stride) {
		*out = resolver_word_object(
			r, ctype_plain(VT_SIGNED, 8),
			builder_with(b, OP_DIV, builder_binary(b, OP_SUB, address, steps), stride));
		return true;
	}
	if (is_pointer(other) || other->number.type->kind == VT_FLOAT ||
	    (subtracts && pointer == y)) {
		err_set(e, ERR_NOT_FOUND, "'%s' is no arithmetic that C allows on pointers",
			expr->text);
		return err_remedy(e, "cast a pointer to (long) to compute with its address");
	}
	if (subtracts)
		steps = builder_binary(b, OP_SUB, builder_constant(b, 0), steps);
	resolver_go_back_to(r, pointer->moment);
	*out = resolver_word_object(r, pointer->object.type,
				    builder_index(b, address, steps, stride, 0));
	return true;
}

static bool is_raw_word(const struct operand *x)
{
	return x->object.is_untyped && !x->object.is_symbol;
}

static bool resolve_binary(struct resolver *r, const struct expr *expr, struct object *out,
			   struct err *e)
{
	struct calculator c = resolver_calculator_of(r);
	struct operand x, y;

	if (resolve_interface_equality(r, expr, out))
		return true;
	if (expr->op == OPERATOR_GLOB || expr->right->kind == EXPR_STRING ||
	    expr->of->kind == EXPR_STRING) {
		err_set(e, ERR_NOT_FOUND, "'%s' compares strings, which a value cannot do",
			expr->text);
		return err_remedy(e, "compare them in the condition, after 'if', or in --by");
	}
	if (!resolve_operand(r, expr->of, expr, NULL, &x, e) ||
	    !resolve_operand(r, expr->right, expr, &x, &y, e))
		return false;
	if ((expr->op == OPERATOR_ADD || expr->op == OPERATOR_SUB) &&
	    (is_pointer(&x) || is_pointer(&y)))
		return resolve_pointer_sum(r, expr, &x, &y, out, e);

	struct number result = arithmetic_binary(&c, expr->op, x.number, y.number);
	*out = resolver_object_of(r, result);
	/* $arg1+8 may well be an address. */
	if ((is_raw_word(&x) || is_raw_word(&y)) &&
	    result.type == value_scalar_type(VT_UNSIGNED, 8))
		*out = resolver_untyped(out->place);
	if (x.moment.at_entry || is_raw_word(&x))
		resolver_go_back_to(r, x.moment);
	return true;
}

static bool resolve_unary(struct resolver *r, const struct expr *expr, struct object *out,
			  struct err *e)
{
	struct calculator c = resolver_calculator_of(r);
	struct operand x;

	if (!resolve_operand(r, expr->of, expr, NULL, &x, e))
		return false;
	*out = resolver_object_of(r, arithmetic_unary(&c, expr->op, x.number));
	return true;
}

static bool resolve_choice(struct resolver *r, const struct expr *expr, struct object *out,
			   struct err *e)
{
	struct calculator c = resolver_calculator_of(r);
	struct operand test, x, y;

	if (!resolve_operand(r, expr->of, expr, NULL, &test, e) ||
	    !resolve_operand(r, expr->if_so, expr, NULL, &x, e) ||
	    !resolve_operand(r, expr->if_not, expr, &x, &y, e))
		return false;

	struct number result = arithmetic_choice(&c, test.number, x.number, y.number);
	const struct operand *pointer = is_pointer(&x) ? &x : &y;
	*out = resolver_object_of(r, result);
	if (is_pointer(pointer) && result.type->kind != VT_FLOAT) {
		out->type = pointer->object.type;
		resolver_go_back_to(r, is_pointer(&y) && y.moment.at_entry ? y.moment
									   : pointer->moment);
	}
	return true;
}

static bool resolve_address(struct resolver *r, const struct expr *expr, struct object *out,
			    struct err *e)
{
	struct builder *b = builder_of(r);
	struct object of;
	node address;

	if (!resolve_expr(r, expr->of, &of, e)) {
		uint64_t vaddr;

		if (expr->of->kind != EXPR_NAME ||
		    !lookup_function(site_of(r), expr->of->name, b->arena, &vaddr))
			return false;
		of = (struct object){ .place = place_in_memory(b, builder_address(b, vaddr)) };
	}
	of = resolver_without_reference(r, of);
	if (!place_address(b, of.place, 0, &address))
		address = place_missing_reason(b, of.place);
	/* As a plain address: `&c` of a char is not the start of a string. */
	*out = (struct object){ .type = ctype_pointer_to(ctype_is_char(of.type, false)
								 ? ctype_plain(VT_UNSIGNED, 1)
								 : of.type),
				.place = place_in_word(b, address) };
	return true;
}

static bool fail_class_cast(const struct expr *expr, const char *why, struct err *e)
{
	err_set(e, ERR_NOT_FOUND, "cannot make the cast '%s': the base class is %s", expr->text,
		why);
	return err_remedy(
		e, "cast one class at a time; a cast to (void *) first keeps the address as it is");
}

/* A base class may lie anywhere inside a derived one. Between other types `object` stays put. */
static bool move_to_class(struct resolver *r, const struct expr *expr, struct ctype to,
			  struct object *object, struct err *e)
{
	struct builder *b = builder_of(r);
	struct class_path path;
	uint64_t offset = 0;
	node address;

	if (ctype_kind(to) != CTYPE_STRUCT || ctype_kind(object->type) != CTYPE_STRUCT)
		return true;

	enum class_match match = classes_find_base(&object->type.die, &to.die, b->arena, &path);
	if (match == CLASS_MATCH) {
		*object = resolver_part_of(r, *object, &path);
		return true;
	}
	if (!match)
		match = classes_find_base(&to.die, &object->type.die, b->arena, &path);
	if (match == CLASS_AMBIGUOUS)
		return fail_class_cast(expr, "there more than once", e);
	for (size_t i = 0; match && i < path.n; i++) {
		if (path.steps[i].is_virtual_base)
			return fail_class_cast(expr, "virtual", e);
		offset += path.steps[i].bit_offset / 8;
	}
	if (offset)
		object->place =
			place_address(b, object->place, 0, &address)
				? place_in_memory(b, builder_with(b, OP_SUB, address, offset))
				: place_missing(b, VALUE_OPTIMIZED_OUT);
	return true;
}

static bool cast_pointer(struct resolver *r, const struct expr *expr, struct object of,
			 struct object *out, struct err *e)
{
	struct builder *b = builder_of(r);
	node pointer = place_word(b, of.place, 64), moved;
	struct object target = { .type = ctype_target(of.type),
				 .place = place_in_memory(b, pointer) };

	if (!move_to_class(r, expr, ctype_target(out->type), &target, e))
		return false;
	if (!place_address(b, target.place, 0, &moved))
		moved = place_word(b, target.place, 64);
	/* A null pointer stays null. */
	if (moved != pointer)
		out->place =
			place_in_word(b, builder_select(b, pointer, moved, builder_constant(b, 0)));
	return true;
}

static bool resolve_cast(struct resolver *r, const struct expr *expr, struct object *out,
			 struct err *e)
{
	struct calculator c = resolver_calculator_of(r);
	struct object of;
	struct ctype type;
	struct err ignored;

	if (!resolve_type(r, expr->name, expr->number, &type, e)) {
		if (!expr->number && resolve_name(r, expr->name, &of, &ignored))
			err_format_remedy(e,
					  "(%s) looks like a cast here; if the variable is meant, "
					  "leave out its brackets",
					  expr->name);
		return false;
	}
	if (!resolve_expr(r, expr->of, &of, e) &&
	    (expr->of->kind != EXPR_NAME ||
	     !resolver_find_constant(r, expr->of->name, NULL, false, &of)))
		return false;
	of = resolver_without_reference(r, of);

	struct go_interface interface;
	if (go_types_interface(c.builder, of.type, of.place, &interface)) {
		*out = (struct object){ .type = type,
					.place = go_types_assert(c.builder, &interface, type) };
		return true;
	}
	if (ctype_kind(type) != CTYPE_STRUCT && ctype_kind(of.type) == CTYPE_STRUCT)
		of = resolver_unwrapped(r, of, true);
	if (ctype_kind(type) == CTYPE_POINTER)
		of = resolver_decayed(r, of);
	*out = (struct object){ .type = type, .place = of.place };
	if (ctype_kind(type) == CTYPE_POINTER && ctype_kind(of.type) == CTYPE_POINTER)
		return cast_pointer(r, expr, of, out, e);
	if (ctype_kind(of.type) == CTYPE_STRUCT) {
		bool ok = move_to_class(r, expr, type, &of, e);

		out->place = of.place;
		return ok;
	}

	/* What has no type is seen as the new one, bit for bit. */
	const struct vtype *from = scalar_of(r, of), *to = scalar_of(r, *out);
	if (of.is_untyped || !from)
		return true;
	if (arithmetic_takes(from)) {
		struct number x = arithmetic_number(
			&c, from, place_word(c.builder, of.place, from->size * 8));

		if (arithmetic_takes(to)) {
			bool only_cuts = from->kind != VT_FLOAT && to->kind != VT_FLOAT &&
					 to->kind != VT_BOOL;

			out->place = place_in_word(
				c.builder, (node)(only_cuts ? x.word : arithmetic_cast(&c, x, to)));
			return true;
		}
		out->place = place_in_word(c.builder, (node)x.word);
	}
	if (from->kind != VT_FLOAT && (!to || to->kind != VT_FLOAT))
		return true;
	err_set(e, ERR_NOT_FOUND, "'%s' would convert a number of more than 64 bits", expr->text);
	return err_remedy(e, "leave the cast out");
}

static bool casts_to_variable(struct resolver *r, const struct expr *expr)
{
	const struct expr *name = expr->otherwise->of;
	struct object variable;
	struct err ignored;

	while (name->of)
		name = name->kind == EXPR_BINARY ? name->right : name->of;
	return resolve_expr(r, name, &variable, &ignored);
}

bool resolve_expr(struct resolver *r, const struct expr *expr, struct object *out, struct err *e)
{
	const struct expr *global =
		expr->kind == EXPR_BINARY && site_of(r)->is_go && strchr(expr->text, '/')
			? resolver_with_import_path(r, expr, expr)
			: NULL;

	if (global)
		expr = global;
	if (expr->otherwise && casts_to_variable(r, expr)) {
		bool ok = resolve_expr(r, expr->otherwise, out, e);

		/* A type and a variable may share the name. */
		if (ok || expr->kind == EXPR_BINARY)
			return ok;
	}
	switch (expr->kind) {
	case EXPR_NAME:
		return resolve_name(r, expr->name, out, e);
	case EXPR_MEMBER:
	case EXPR_ARROW:
		return resolve_member(r, expr, out, e);
	case EXPR_INDEX:
	case EXPR_DEREF:
		return resolve_element(r, expr, out, e);
	case EXPR_RANGE:
		return resolve_range(r, expr, out, e);
	case EXPR_LIST:
		return resolve_list(r, expr, out, e);
	case EXPR_LENGTH:
		return resolve_length(r, expr, out, e);
	case EXPR_SIZEOF:
		return resolve_sizeof(r, expr, out, e);
	case EXPR_AFTER:
		return resolve_after(r, expr, out, e);
	case EXPR_TYPED:
		return resolve_typed(r, expr, out, e);
	case EXPR_UNARY:
		return resolve_unary(r, expr, out, e);
	case EXPR_BINARY:
		return resolve_binary(r, expr, out, e);
	case EXPR_CHOICE:
		return resolve_choice(r, expr, out, e);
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
