#include "event/condition.h"

#include "base/glob.h"
#include "base/suggest.h"

/* In this order, "and" is the lesser of two and "or" the greater. */
enum truth {
	NO,
	UNKNOWN,
	YES,
};

struct operand {
	const struct expr *expr;
	struct spec_type cast;
	struct event_key key;
	struct event_key uncast_key; /* for an event that has `a` but not `a:s32` */
};

struct condition {
	enum cond_kind kind;
	struct condition *left, *right;
	struct operand *a, *b;
};

/* An operand at one event. */
struct term {
	const struct expr *expr;
	const struct vtype *type; /* NULL for a constant, or if the event has no such value */
	struct value value;
	unsigned __int128 room; /* for a value after its cast */
};

struct text {
	struct bytes bytes;
	bool is_cut;
};

static struct operand *operand_new(const struct spec_value *value, struct arena *a)
{
	if (!value->expr)
		return NULL;

	struct operand *operand = ARENA_NEW(a, struct operand);
	operand->expr = value->expr;
	operand->cast = value->type;
	event_key_init(&operand->key, spec_operand_key(value, a));
	event_key_init(&operand->uncast_key, value->expr->text);
	return operand;
}

struct condition *condition_new(const struct cond *condition, struct arena *a)
{
	if (!condition)
		return NULL;

	struct condition *f = ARENA_NEW(a, struct condition);
	*f = (struct condition){ condition->kind, condition_new(condition->left, a),
				 condition_new(condition->right, a), operand_new(&condition->a, a),
				 operand_new(&condition->b, a) };
	return f;
}

static bool is_integer_type(const struct vtype *type)
{
	return type->kind <= VT_ENUM && type->kind != VT_FLOAT;
}

static bool is_text_type(const struct vtype *type)
{
	return type->kind == VT_TEXT || type->kind == VT_STRING || type->kind == VT_CODE;
}

/* What a finished value becomes under :TYPE; NULL if that needs more than the value holds. */
static const struct vtype *cast_type(const struct vtype *type, const struct spec_type *cast)
{
	static const enum vtype_kind kinds[] = {
		[SPEC_TYPE_UNSIGNED] = VT_UNSIGNED, [SPEC_TYPE_SIGNED] = VT_SIGNED,
		[SPEC_TYPE_HEX] = VT_HEX,           [SPEC_TYPE_FLOAT] = VT_FLOAT,
		[SPEC_TYPE_CHAR] = VT_CHAR,         [SPEC_TYPE_BITS] = VT_UNSIGNED,
	};
	unsigned size = cast->size ? cast->size : type->size;

	if (cast->count)
		return NULL;
	if (cast->kind == SPEC_TYPE_STRING)
		return is_text_type(type) ? type : NULL;
	if (type->kind > VT_ENUM ||
	    ((type->kind == VT_FLOAT || cast->kind == SPEC_TYPE_FLOAT) && size != type->size))
		return NULL;
	return value_scalar_type(kinds[cast->kind], size);
}

static void apply_cast(struct term *term, const struct spec_type *cast)
{
	const struct vtype *from = term->type;

	term->type = cast_type(from, cast);
	if (!term->type || cast->kind == SPEC_TYPE_STRING)
		return;
	term->value.status = value_shown_status(from, &term->value);
	if (term->value.status != VALUE_OK)
		return;
	term->room = value_bits(from, term->value.bytes);
	if (cast->kind == SPEC_TYPE_BITS)
		term->room = bits_low((uint64_t)(term->room >> cast->bit_shift), cast->bit_width);
	term->value = (struct value){ VALUE_OK, (const uint8_t *)&term->room, NULL };
}

static void look_up(struct operand *operand, const struct event *event, struct term *term)
{
	term->expr = operand->expr;
	if (spec_is_constant(operand->expr)) {
		term->type = NULL;
	} else if (!event_key_get(&operand->key, event, &term->type, &term->value)) {
		if (operand->cast.text &&
		    event_key_get(&operand->uncast_key, event, &term->type, &term->value))
			apply_cast(term, &operand->cast);
		else
			term->type = NULL;
	}
}

static const char *unqualified(const char *name)
{
	const char *colon = strrchr(name, ':');

	return colon ? colon + 1 : name;
}

/* The enumerator of `type` that a bare name or a string stands for, or NULL. */
static const struct vtype_enumerator *enumerator_of(const struct expr *expr,
						    const struct vtype *type)
{
	if (!type || type->kind != VT_ENUM ||
	    (expr->kind != EXPR_NAME && expr->kind != EXPR_STRING))
		return NULL;

	const char *wanted = unqualified(expr->name);
	for (uint32_t i = 0; i < type->count; i++)
		if (str_equal(unqualified(type->enumerators[i].name), wanted))
			return &type->enumerators[i];
	return NULL;
}

static __int128 fit_to(const struct vtype *type, uint64_t bits)
{
	if (value_type_is_signed(type))
		return bits_signed(bits, type->size * 8);
	return bits_low(bits, type->size * 8);
}

/* As in C, -1 equals an unsigned value of all ones, and 0xffffffff an int of -1. */
static bool wraps_to(const struct vtype *type, __int128 constant)
{
	if (!type || !is_integer_type(type) || type->size > 8 ||
	    (type->size < 4 && type->kind != VT_CHAR))
		return false;

	__int128 span = (__int128)1 << type->size * 8;
	return constant >= -span / 2 && constant < span;
}

/* `other` is the type on the other side, or NULL; it gives constants and bare names a meaning. */
static bool number_of(const struct term *term, const struct vtype *other, enum cond_kind kind,
		      struct value_number *number)
{
	const struct expr *expr = term->expr;
	const struct vtype_enumerator *enumerator;

	if (term->type)
		return value_number(term->type, &term->value, number);
	*number = (struct value_number){ .is_float = expr->kind == EXPR_REAL, .real = expr->real };
	if (expr->kind == EXPR_REAL) {
		/* A float that prints as 0.1 should equal 0.1. */
		if (other && other->kind == VT_FLOAT && other->size == sizeof(float))
			number->real = (float)expr->real;
	} else if (expr->kind == EXPR_INTEGER) {
		number->integer = expr->name ? (__int128)expr->number : (uint64_t)expr->number;
		if ((kind == COND_EQ || kind == COND_NE) && wraps_to(other, number->integer))
			number->integer = fit_to(other, (uint64_t)expr->number);
	} else if (other && (enumerator = enumerator_of(expr, other))) {
		number->integer = fit_to(other, enumerator->value);
	} else {
		return false;
	}
	return true;
}

static enum truth truth_of(bool holds)
{
	return holds ? YES : NO;
}

static enum truth compare_numbers(enum cond_kind kind, const struct value_number *a,
				  const struct value_number *b)
{
	int order = COMPARE(a->integer, b->integer);

	if (a->is_float || b->is_float) {
		long double x = a->is_float ? a->real : (long double)a->integer;
		long double y = b->is_float ? b->real : (long double)b->integer;

		if (kind == COND_BITS)
			return UNKNOWN;
		if (__builtin_isunordered(x, y))
			return truth_of(kind == COND_NE);
		order = COMPARE(x, y);
	}
	switch (kind) {
	case COND_EQ:
		return truth_of(order == 0);
	case COND_NE:
		return truth_of(order != 0);
	case COND_LT:
		return truth_of(order < 0);
	case COND_LE:
		return truth_of(order <= 0);
	case COND_GT:
		return truth_of(order > 0);
	case COND_GE:
		return truth_of(order >= 0);
	default:
		return truth_of(a->integer & b->integer);
	}
}

static bool text_of(const struct term *term, struct text *text)
{
	if (term->expr->kind == EXPR_STRING) {
		*text = (struct text){ { (const uint8_t *)term->expr->name, term->expr->number } };
		return true;
	}
	if (!term->type || !value_text(term->type, &term->value, &text->bytes))
		return false;
	text->is_cut = value_ends_early(term->type, &term->value);
	return true;
}

/* What was cut off could be anything, so only the part that is there can settle it. */
static enum truth texts_equal(const struct text *a, const struct text *b)
{
	const struct text *shorter = a->bytes.n < b->bytes.n ? a : b;

	if ((a->bytes.n != b->bytes.n && !shorter->is_cut) ||
	    memcmp(a->bytes.at, b->bytes.at, shorter->bytes.n) != 0)
		return NO;
	return a->is_cut || b->is_cut ? UNKNOWN : YES;
}

static enum truth text_matches(const struct text *text, const char *pattern)
{
	bool matches = glob_match_bytes(pattern, (const char *)text->bytes.at, text->bytes.n);

	if (!text->is_cut)
		return truth_of(matches);
	if (matches && str_ends(pattern, "*") && !str_ends(pattern, "\\*"))
		return YES;

	size_t literal = MIN(strcspn(pattern, "*?[\\"), text->bytes.n);
	return memcmp(pattern, text->bytes.at, literal) != 0 ? NO : UNKNOWN;
}

static bool is_text(const struct expr *expr, const struct vtype *type)
{
	return type ? is_text_type(type) : expr->kind == EXPR_STRING;
}

/* Two function pointers are compared by address, since their names may be unknown. */
static bool compares_texts(const struct term *a, const struct term *b)
{
	return is_text(a->expr, a->type) && is_text(b->expr, b->type) &&
	       !(a->type && b->type && a->type->kind == VT_CODE && b->type->kind == VT_CODE);
}

static enum truth compare(enum cond_kind kind, const struct term *a, const struct term *b)
{
	struct value_number x, y;
	struct text s, t;

	if (kind == COND_GLOB)
		return b->expr->kind == EXPR_STRING && text_of(a, &s)
			       ? text_matches(&s, b->expr->name)
			       : UNKNOWN;
	if (compares_texts(a, b)) {
		if ((kind != COND_EQ && kind != COND_NE) || !text_of(a, &s) || !text_of(b, &t))
			return UNKNOWN;
		return kind == COND_EQ ? texts_equal(&s, &t) : YES - texts_equal(&s, &t);
	}
	if (!number_of(a, b->type, kind, &x) || !number_of(b, a->type, kind, &y))
		return UNKNOWN;
	return compare_numbers(kind, &x, &y);
}

static const struct expr zero = { .kind = EXPR_INTEGER, .text = "0" };

static enum truth evaluate(struct condition *f, const struct event *event)
{
	struct term a, b = { .expr = &zero };
	enum truth left, right;

	if (f->left) {
		left = evaluate(f->left, event);
		if (f->kind == COND_NOT)
			return YES - left;
		if (left == (f->kind == COND_AND ? NO : YES))
			return left;
		right = evaluate(f->right, event);
		return f->kind == COND_AND ? MIN(left, right) : MAX(left, right);
	}
	look_up(f->a, event, &a);
	if (f->b)
		look_up(f->b, event, &b);
	return compare(f->b ? f->kind : COND_NE, &a, &b);
}

bool condition_matches(struct condition *f, const struct event *event)
{
	return !f || evaluate(f, event) == YES;
}

/* What a condition may name. */
struct condition_scope {
	const struct event_desc *desc;
	const struct strings *other_keys;
};

/* False if there is no such value. `type` is NULL if only the event will tell. */
static bool find_type(const struct condition_scope *scope, const char *key,
		      const struct vtype **type)
{
	size_t index = event_desc_find(scope->desc, key);

	*type = index < scope->desc->n_fields ? scope->desc->fields[index].type : NULL;
	for (size_t i = 0; !*type && scope->other_keys && i < scope->other_keys->n; i++)
		if (str_equal(scope->other_keys->at[i], key))
			return true;
	if (!*type)
		*type = event_builtin_type(key);
	return *type != NULL;
}

static bool resolve(const struct condition_scope *scope, const struct operand *operand,
		    struct term *term)
{
	*term = (struct term){ .expr = operand ? operand->expr : &zero };
	if (!operand || spec_is_constant(term->expr) ||
	    find_type(scope, operand->key.name, &term->type))
		return true;
	if (!operand->cast.text || !find_type(scope, operand->uncast_key.name, &term->type))
		return false;
	return !term->type || (term->type = cast_type(term->type, &operand->cast));
}

static bool fail_unknown(const struct condition_scope *scope, const struct operand *operand,
			 const struct vtype *other, struct err *e)
{
	struct suggest near = { .wanted = operand->expr->text };
	bool is_enum = other && other->kind == VT_ENUM;
	struct arena a = { 0 };

	for (size_t i = 0; i < scope->desc->n_fields; i++)
		suggest_offer(&near, scope->desc->fields[i].key);
	for (size_t i = 0; scope->other_keys && i < scope->other_keys->n; i++)
		suggest_offer(&near, scope->other_keys->at[i]);
	for (uint32_t i = 0; is_enum && i < other->count; i++)
		suggest_offer(&near, other->enumerators[i].name);
	for (size_t i = 0; event_builtin_name(i); i++)
		suggest_offer(&near, event_builtin_name(i));

	const char *hint = suggest_text(&near, &a);
	if (!hint && other && is_text_type(other))
		hint = "put a string in double quotes";
	err_format(e, ERR_NOT_FOUND, "the condition names '%s', which is no %s of %s",
		   operand->key.name, is_enum ? "enumerator or value" : "value", scope->desc->name);
	err_format_remedy(e, "%s", hint ? hint : "add it to the probe's values");
	arena_free(&a);
	return false;
}

static bool is_untold(const struct term *term)
{
	return !term->type && !spec_is_constant(term->expr);
}

/* Why `term` cannot be one side of a comparison of numbers, or NULL. */
static const char *number_fault(enum cond_kind kind, const struct term *term,
				const struct term *other)
{
	if (term->expr->kind == EXPR_STRING)
		return is_untold(other) || enumerator_of(term->expr, other->type)
			       ? NULL
			       : "a string cannot be compared with a number";
	if (term->type && term->type->kind == VT_TEXT)
		return is_untold(other) ? NULL : "text can be compared only with a string";
	if (term->type && term->type->kind > VT_CODE)
		return "a struct or array cannot be compared as a whole";
	if (kind == COND_BITS &&
	    (term->type ? term->type->kind == VT_FLOAT : term->expr->kind == EXPR_REAL))
		return "'&' needs integers";
	return NULL;
}

static const char *comparison_fault(enum cond_kind kind, const struct term *a, const struct term *b)
{
	if (kind == COND_GLOB)
		return b->expr->kind == EXPR_STRING && (is_untold(a) || is_text(a->expr, a->type))
			       ? NULL
			       : "'~' needs a string on its left and a quoted pattern on its right";
	if (compares_texts(a, b))
		return kind == COND_EQ || kind == COND_NE ? NULL
							  : "strings take only '==', '!=' and '~'";

	const char *fault = number_fault(kind, a, b);
	return fault ? fault : number_fault(kind, b, a);
}

/* A bare name that is not a value may be an enumerator of the other side. */
static bool may_be_enumerator(const struct term *term, const struct term *other, bool other_found)
{
	return term->expr->kind == EXPR_NAME && other_found &&
	       (is_untold(other) || enumerator_of(term->expr, other->type));
}

static bool check(const struct condition *f, const struct condition_scope *scope, struct err *e)
{
	struct term a, b;

	if (!f)
		return true;
	if (f->left)
		return check(f->left, scope, e) && check(f->right, scope, e);

	bool has_a = resolve(scope, f->a, &a), has_b = resolve(scope, f->b, &b);
	if (!has_a && !may_be_enumerator(&a, &b, has_b))
		return fail_unknown(scope, f->a, b.type, e);
	if (f->b && !has_b && !may_be_enumerator(&b, &a, has_a))
		return fail_unknown(scope, f->b, a.type, e);

	const char *fault = comparison_fault(f->kind, &a, &b);
	if (!fault)
		return true;
	err_format(e, ERR_USAGE, "cannot compare %s with %s in %s: %s", a.expr->text, b.expr->text,
		   scope->desc->name, fault);
	return err_remedy(e,
			  "compare a member or an element, or give a type such as :string or :s32");
}

bool condition_check(const struct condition *f, const struct event_desc *desc,
		     const struct strings *other_keys, struct err *e)
{
	return check(f, &(struct condition_scope){ desc, other_keys }, e);
}
