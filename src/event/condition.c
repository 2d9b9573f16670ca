/* One walk over the tree serves two ends. Given an event, it computes. Given only a description of
 * events, every value is missing but has its type, and what makes no sense is reported. */
#include "event/condition.h"

#include "base/glob.h"
#include "base/notice.h"
#include "base/suggest.h"
#include "fetch/arithmetic.h"
#include "fetch/ctype.h"
#include "value/choice.h"

struct condition {
	const struct expr *expr;
	struct condition *first, *second, *third; /* the parts of `expr` */
	struct event_key key;
	struct event_key *text_key, *constant_key,
		*equality_key;    /* see spec_text_key(); each may be NULL */
	const struct vtype *cast; /* of a cast to one of C's own types */
	bool is_test;             /* a comparison, &&, || or ! */
	uint8_t room[16];         /* for a value that is computed */
};

struct walk {
	const struct event *event; /* or NULL, to check */
	const struct event_desc *desc;
	const struct strings *other_keys;
	struct err *error; /* takes the first mistake, when checking */
	bool has_failed;
};

enum term_kind {
	TERM_VALUE,
	TERM_CONSTANT,
	TERM_UNTOLD, /* when checking: a context value, whose type only an event tells */
	TERM_ABSENT, /* the event has no such value */
};

/* An operand at one event. */
struct term {
	enum term_kind kind;
	struct condition *source; /* for an absent one, the part that is absent */
	const struct vtype *type; /* NULL unless it is a value */
	struct value value;
	bool is_error_text;
};

struct text {
	struct bytes bytes;
	bool is_cut;
};

static const struct value not_known = { .status = VALUE_UNKNOWN };

static struct event_key *key_new(const char *name, struct arena *a)
{
	struct event_key *key = ARENA_NEW(a, struct event_key);

	event_key_init(key, name);
	return key;
}

struct condition *condition_new(const struct expr *expr, struct arena *a)
{
	if (!expr)
		return NULL;

	struct condition *f = ARENA_NEW(a, struct condition);
	struct ctype type = { 0 };
	bool is_builtin_cast =
		expr->kind == EXPR_CAST && ctype_builtin(expr->name, arch_host(), &type);

	f->expr = expr;
	event_key_init(&f->key, expr->text);
	if (expr->otherwise && !is_builtin_cast)
		f->expr = expr = expr->otherwise;
	f->first = condition_new(expr->of, a);
	f->second = condition_new(expr->right, a);
	f->third = condition_new(expr->if_not, a);
	f->cast = is_builtin_cast && !expr->number ? type.scalar : NULL;
	f->is_test = spec_is_comparison(expr) || spec_is_logic(expr);
	if (spec_may_be_constant(expr))
		f->constant_key = key_new(spec_constant_key(expr, a), a);
	if (spec_is_equality(expr))
		f->equality_key = key_new(spec_equality_key(expr, a), a);
	if (spec_is_comparison(expr) && expr->right->kind == EXPR_STRING)
		f->first->text_key = key_new(spec_text_key(expr->of, a), a);
	if (spec_is_comparison(expr) && expr->of->kind == EXPR_STRING)
		f->second->text_key = key_new(spec_text_key(expr->right, a), a);
	return f;
}

/* Whether a mistake should now be worded in `walk->error`. */
static bool is_first_mistake(struct walk *w)
{
	bool is_first = w->error && !w->has_failed;

	w->has_failed = true;
	return is_first;
}

static struct term refuse(struct walk *w, struct condition *f, const char *why, const char *remedy)
{
	if (is_first_mistake(w)) {
		err_format(w->error, ERR_USAGE, "cannot compute %s in %s: %s", f->expr->text,
			   w->desc->name, why);
		err_format_remedy(w->error, "%s", remedy);
	}
	return (struct term){ .kind = TERM_ABSENT, .source = f };
}

/* Values by their keys. */

static bool find_key(struct walk *w, struct event_key *key, struct term *term)
{
	term->kind = TERM_VALUE;
	if (w->event)
		return event_key_get(key, w->event, &term->type, &term->value);

	size_t index = event_desc_find(w->desc, key->name);
	term->value = not_known;
	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a walk has an event or a desc. */
	term->type = index < w->desc->n_fields ? w->desc->fields[index].type : NULL;
	for (size_t i = 0; !term->type && w->other_keys && i < w->other_keys->n; i++) {
		if (str_equal(w->other_keys->at[i], key->name)) {
			term->kind = TERM_UNTOLD;
			return true;
		}
	}
	if (!term->type)
		term->type = event_builtin_type(key->name);
	return term->type != NULL;
}

static struct term held(struct condition *f, const struct vtype *type, uint64_t bits,
			enum value_status status)
{
	memcpy(f->room, &bits, sizeof(bits));
	return (struct term){ .source = f,
			      .type = type,
			      .value = { .status = status, .bytes = f->room } };
}

static bool is_text_type(const struct vtype *type)
{
	return type->kind == VT_TEXT || type->kind == VT_STRING || type->kind == VT_CODE ||
	       value_type_is_bytes(type);
}

static bool is_text(const struct term *term)
{
	return term->type ? is_text_type(term->type) : term->source->expr->kind == EXPR_STRING;
}

static bool text_of(const struct term *term, struct text *text)
{
	const struct expr *expr = term->source->expr;
	const struct vtype *type = term->type;

	if (expr->kind == EXPR_STRING) {
		*text = (struct text){ .bytes = { (const uint8_t *)expr->name,
						  (size_t)expr->number } };
		return true;
	}
	if (!type || (!value_text(type, &term->value, &text->bytes) &&
		      !value_bytes(type, &term->value, &text->bytes)))
		return false;
	text->is_cut = value_ends_early(type, &term->value);

	/* An array has no length but its NUL. */
	const uint8_t *nul =
		type->kind == VT_ARRAY ? memchr(text->bytes.at, 0, text->bytes.n) : NULL;
	if (nul)
		*text = (struct text){ .bytes = { text->bytes.at,
						  (size_t)(nul - text->bytes.at) } };
	return true;
}

static bool find_member(struct condition *f, struct term whole, const char *name, struct term *out)
{
	for (uint32_t i = 0; whole.type && whole.type->kind == VT_STRUCT && i < whole.type->count;
	     i++) {
		const struct vtype_member *member = &whole.type->members[i];
		bool is_named = str_equal(member->name, name);
		struct term part = { .source = f, .type = member->type, .value = whole.value };

		if (!is_named && !value_member_is_flattened(member))
			continue;
		if (!whole.value.status)
			part.value = value_member(member, &whole.value, f->room);
		if (is_named)
			*out = part;
		if (is_named || find_member(f, part, name, out))
			return true;
	}
	return false;
}

/* What the types of other languages are in a comparison. */

/* A Rust enum compares as the name of its live variant. */
static void take_variant(struct term *term)
{
	if (term->type && term->type->kind == VT_STRUCT && term->type->count &&
	    term->type->members[0].type->kind == VT_ENUM)
		find_member(term->source, *term, "variant", term);
}

/* A Go interface is nil if it has no type, and a slice if it has no array. */
static void take_handle(struct term *term)
{
	if (term->type &&
	    (term->type->form == FORM_OPTIONAL || term->type->form == FORM_INTERFACE)) {
		struct value part;
		bool is_set = choice_live(term->type, &term->value, &part);

		*term = held(term->source, value_scalar_type(VT_BOOL, 1), is_set,
			     choice_status(term->type, &term->value));
		return;
	}
	if (term->type && term->type->kind == VT_SLICE) {
		term->type =
			value_scalar_type(VT_POINTER, sizeof(((struct value_head *)0)->address));
		return;
	}
	if (!find_member(term->source, *term, "tab", term))
		find_member(term->source, *term, "_type", term);
}

static bool is_nil(const struct term *term)
{
	return term->kind == TERM_ABSENT && spec_is_nil(term->source->expr);
}

/* An optional, a variant and an interface stand for what they hold. False if it is known that they
 * hold nothing. */
static bool take_content(const struct walk *w, struct term *term)
{
	while (term->type && choice_hides_others(term->type)) {
		enum value_status status = choice_status(term->type, &term->value);
		const struct vtype_member *live =
			choice_live(term->type, &term->value, &term->value);

		if (live) {
			term->type = live->type;
			term->is_error_text = str_equal(live->name, CHOICE_ERROR_TEXT);
		} else if (term->type->form == FORM_OPTIONAL) {
			term->type = term->type->members[1].type;
			term->value =
				(struct value){ .status = status ? status : VALUE_NOT_IN_SCOPE };
		} else {
			*term = (struct term){ .kind = TERM_UNTOLD, .source = term->source };
		}
		if (!live && !status && w->event)
			return false;
	}
	return true;
}

static bool has_form(const struct term *term, enum vtype_form form)
{
	return term->type && term->type->form == form;
}

/* Whether its type can differ from hit to hit. */
static bool is_dynamic(const struct term *term)
{
	const struct vtype *type = term->type;

	if (type && type->form == FORM_OPTIONAL)
		return type->members[1].type->form == FORM_VARIANT;
	return has_form(term, FORM_VARIANT) || has_form(term, FORM_INTERFACE);
}

/* Names that are no values. */

static void report_absent(struct walk *w, const struct term *term, const struct vtype *other)
{
	struct suggest near = { .wanted = term->source->expr->text };
	bool is_enum = other && other->kind == VT_ENUM;
	struct arena a = { 0 };

	if (!is_first_mistake(w))
		return;
	for (size_t i = 0; i < w->desc->n_fields; i++)
		suggest_offer(&near, w->desc->fields[i].key);
	for (size_t i = 0; w->other_keys && i < w->other_keys->n; i++)
		suggest_offer(&near, w->other_keys->at[i]);
	for (uint32_t i = 0; is_enum && i < other->count; i++)
		suggest_offer(&near, other->enumerators[i].name);
	for (size_t i = 0; event_builtin_name(i); i++)
		suggest_offer(&near, event_builtin_name(i));

	const char *hint = suggest_text(&near, &a);
	if (!hint && other && is_text_type(other))
		hint = "put a string in double quotes";
	err_format(w->error, ERR_NOT_FOUND, "the condition names '%s', which is no %s of %s",
		   term->source->expr->text, is_enum ? "enumerator or value" : "value",
		   w->desc->name);
	err_format_remedy(
		w->error, "%s",
		hint ? hint
		     : "name it among the probe's values, to see whether it can be read there");
	arena_free(&a);
}

/* Gives a meaning to a name that is no value, or to a string that stands for an enumerator, by what
 * is on the `other` side of its operator. */
static void settle(struct walk *w, struct term *term, const struct term *other)
{
	struct condition *f = term->source;
	bool is_string = term->kind == TERM_CONSTANT && f->expr->kind == EXPR_STRING;
	bool is_name = term->kind == TERM_ABSENT && f->constant_key;
	struct term constant = { .source = f };

	if (!is_name && !is_string)
		return;

	const struct vtype_enumerator *enumerator =
		other->type ? value_enumerator_named(other->type,
						     is_string ? f->expr->name : f->expr->text)
			    : NULL;
	if (enumerator)
		*term = held(f, other->type, enumerator->value, VALUE_OK);
	else if (is_nil(term))
		*term = held(f, value_scalar_type(VT_SIGNED, 4), 0, VALUE_OK);
	else if (is_name && find_key(w, f->constant_key, &constant))
		*term = constant;
	else if (is_name && other->kind == TERM_UNTOLD)
		term->kind = TERM_UNTOLD;
}

/* Arithmetic. */

static struct term evaluate(struct walk *w, struct condition *f);
static enum condition_truth test(struct walk *w, struct condition *f);

static bool is_address(const struct vtype *type)
{
	return type &&
	       (type->kind == VT_POINTER || type->kind == VT_STRING || type->kind == VT_CODE);
}

/* False if it is no number of at most a word. If it is missing, the calculator takes its status. */
static bool number_for(struct calculator *c, const struct term *term, struct number *out)
{
	const struct vtype *type =
		is_address(term->type) ? value_scalar_type(VT_POINTER, 8) : term->type;
	struct value_number number;

	if (term->kind == TERM_CONSTANT && term->source->expr->kind != EXPR_STRING) {
		*out = arithmetic_constant(c, term->source->expr);
		return true;
	}
	if (!arithmetic_takes(type))
		return false;

	bool is_there = value_number(term->type, &term->value, &number);
	if (!is_there && !c->status)
		c->status = value_shown_status(term->type, &term->value);
	*out = arithmetic_number(c, type, is_there ? load_le(term->value.bytes, type->size) : 0);
	return true;
}

static struct term result_of(struct condition *f, struct calculator *c, struct number x)
{
	uint64_t bits = arithmetic_cast(c, x, x.type);

	return held(f, x.type, bits, c->status);
}

/* Under a mask that fits a word, the upper half of a 128-bit integer cannot matter. */
static void narrow_for_mask(struct term *term, const struct expr *mask)
{
	if (term->type && value_type_is_integer(term->type) && term->type->size > 8 &&
	    mask->kind == EXPR_INTEGER && !mask->is_negative)
		term->type = value_scalar_type(VT_UNSIGNED, 8);
}

/* The operands of `f` as numbers. Otherwise false, with what `f` then is in `*instead`. */
static bool take_numbers(struct walk *w, struct condition *f, struct calculator *c,
			 struct term *terms, struct number *numbers, size_t n, struct term *instead)
{
	enum expr_operator op = f->expr->op;

	for (size_t i = 0; i < n; i++)
		take_content(w, &terms[i]);
	for (size_t i = 0; i < n; i++)
		settle(w, &terms[i], &terms[n - 1 - i]);
	for (size_t i = 0; i < n; i++) {
		*instead = terms[i];
		if (terms[i].kind == TERM_ABSENT)
			report_absent(w, &terms[i], terms[n - 1 - i].type);
		if (terms[i].kind == TERM_ABSENT || terms[i].kind == TERM_UNTOLD) {
			instead->source = f;
			return false;
		}
		if (!number_for(c, &terms[i], &numbers[i]))
			*instead = refuse(w, f, "operators take numbers of up to 64 bits",
					  "take a member or an element, or a len()");
		else if (numbers[i].type->kind == VT_FLOAT && arithmetic_needs_integers(op))
			*instead = refuse(w, f, "the operator needs integers",
					  "convert with a cast: (long)x");
		else if (is_address(terms[i].type) && (op == OPERATOR_ADD || op == OPERATOR_SUB))
			*instead = refuse(
				w, f, "the size of what the pointer points to is not known here",
				"cast it to (long) to compute with its address");
		else
			continue;
		return false;
	}
	return true;
}

static struct term evaluate_operator(struct walk *w, struct condition *f)
{
	struct term terms[2] = { evaluate(w, f->first) }, instead;
	struct calculator c = { 0 };
	struct number x[2];

	if (f->second)
		terms[1] = evaluate(w, f->second);
	if (f->expr->op == OPERATOR_BIT_AND)
		narrow_for_mask(&terms[0], f->expr->right);
	if (!take_numbers(w, f, &c, terms, x, f->second ? 2 : 1, &instead))
		return instead;
	if (f->expr->kind == EXPR_CAST) {
		uint64_t bits = arithmetic_cast(&c, x[0], f->cast);

		return held(f, f->cast, bits, c.status);
	}
	return result_of(f, &c,
			 f->second ? arithmetic_binary(&c, f->expr->op, x[0], x[1])
				   : arithmetic_unary(&c, f->expr->op, x[0]));
}

static struct term evaluate_choice(struct walk *w, struct condition *f)
{
	enum condition_truth truth = test(w, f->first);
	struct term terms[2] = { evaluate(w, f->second), evaluate(w, f->third) }, instead;
	struct calculator c = { 0 };
	struct number x[2], chosen;

	if (!take_numbers(w, f, &c, terms, x, 2, &instead))
		return instead;
	/* Only the side that is taken can make it missing. */
	c.status = truth == CONDITION_UNKNOWN ? VALUE_UNKNOWN : VALUE_OK;
	number_for(&c, &terms[truth != CONDITION_TRUE], &chosen);
	return result_of(f, &c,
			 arithmetic_choice(&c,
					   arithmetic_number(&c, value_scalar_type(VT_BOOL, 1),
							     truth == CONDITION_TRUE),
					   x[0], x[1]));
}

static struct term evaluate_view(struct walk *w, struct condition *f, struct term of)
{
	const struct spec_type *view = &f->expr->type;
	const struct vtype *to = view->count ? NULL : arithmetic_view_type(view, of.type->size);
	struct calculator c = { 0 };

	if (view->kind == SPEC_TYPE_STRING ? is_text_type(of.type) && !view->count
					   : view->kind == SPEC_TYPE_HEX_BYTES && of.type->is_hex)
		return of;
	if (!to || !value_type_is_number(of.type) ||
	    (of.type->kind == VT_FLOAT && of.type->size > 8))
		return refuse(w, f, "that type needs more than the value holds",
			      "give the type where the probe names the value");

	enum value_status status = value_shown_status(of.type, &of.value);
	if (status || (to->size > 8 && view->kind != SPEC_TYPE_BITS))
		return (struct term){ .source = f,
				      .type = to,
				      .value = { .status = status, .bytes = of.value.bytes } };
	const struct vtype *from = of.type->size > 8 ? to : of.type;
	return held(f, to, arithmetic_view(&c, view, from, load_le(of.value.bytes, from->size)),
		    VALUE_OK);
}

static struct term evaluate_length(struct walk *w, struct condition *f, struct term of)
{
	const struct vtype *type = value_scalar_type(VT_SIGNED, 8);
	bool is_list = of.type->kind == VT_SLICE || of.type->kind == VT_ARRAY;
	enum value_status status = value_shown_status(of.type, &of.value);
	struct bytes text = { 0 };

	if (!is_list && of.type->kind != VT_STRING && of.type->kind != VT_TEXT)
		return refuse(w, f, "it has no length",
			      "len() takes a string, an array, a range or a container");
	/* What was cut has lost its length. */
	if (status || value_ends_early(of.type, &of.value))
		return held(f, type, 0, status ? status : VALUE_TOO_LARGE);
	value_text(of.type, &of.value, &text);
	return held(f, type, is_list ? value_count(of.type, &of.value) : text.n >> of.type->is_hex,
		    VALUE_OK);
}

static struct term evaluate_element(struct walk *w, struct condition *f, struct term of)
{
	struct term index = evaluate(w, f->second), instead;
	bool is_list = of.type->kind == VT_SLICE || of.type->kind == VT_ARRAY;
	const struct vtype *type = is_list ? of.type->element : value_scalar_type(VT_CHAR, 1);
	struct calculator c = { .status = value_shown_status(of.type, &of.value) };
	struct bytes text = { 0 };
	struct number x;

	if (!is_list &&
	    (of.type->is_hex || (of.type->kind != VT_STRING && of.type->kind != VT_TEXT)))
		return (struct term){ .kind = TERM_ABSENT, .source = f };
	if (!take_numbers(w, f, &c, &index, &x, 1, &instead))
		return instead;
	if (x.type->kind == VT_FLOAT)
		return refuse(w, f, "an index must be an integer", "convert with a cast: (long)x");
	if (c.status)
		return held(f, type, 0, c.status);
	if (is_list && x.word < value_count(of.type, &of.value))
		return (struct term){ .source = f,
				      .type = type,
				      .value = value_element(of.type, &of.value, x.word) };
	if (!is_list && value_text(of.type, &of.value, &text) && x.word < text.n)
		return held(f, type, text.at[x.word], VALUE_OK);
	return held(f, type, 0, VALUE_OUTSIDE_WINDOW);
}

/* A view, a length, an element or a member of a value that the event has. */
static struct term evaluate_part(struct walk *w, struct condition *f)
{
	struct term of = evaluate(w, f->first), part = { .kind = TERM_ABSENT, .source = f };

	bool is_member = f->expr->kind == EXPR_MEMBER || f->expr->kind == EXPR_ARROW;
	if (is_member && of.kind == TERM_VALUE && find_member(f, of, f->expr->name, &part))
		return part;
	/* What an interface holds may have any member, so a misspelt one would pass unnoticed. */
	if (!is_member || has_form(&of, FORM_OPTIONAL))
		take_content(w, &of);
	if (of.kind == TERM_UNTOLD)
		part.kind = TERM_UNTOLD;
	else if (of.kind != TERM_VALUE)
		return part;
	else if (f->expr->kind == EXPR_TYPED)
		return evaluate_view(w, f, of);
	else if (f->expr->kind == EXPR_LENGTH)
		return evaluate_length(w, f, of);
	else if (f->expr->kind == EXPR_INDEX)
		return evaluate_element(w, f, of);
	else
		find_member(f, of, f->expr->name, &part);
	return part;
}

static struct term evaluate(struct walk *w, struct condition *f)
{
	struct term term = { .kind = TERM_CONSTANT, .source = f };

	if (spec_is_constant(f->expr))
		return term;
	if (f->is_test) {
		enum condition_truth truth = test(w, f);

		return held(f, value_scalar_type(VT_SIGNED, 4), truth == CONDITION_TRUE,
			    truth == CONDITION_UNKNOWN ? VALUE_UNKNOWN : VALUE_OK);
	}
	if ((f->text_key && find_key(w, f->text_key, &term)) || find_key(w, &f->key, &term))
		return term;
	if (f->expr->kind == EXPR_UNARY || f->expr->kind == EXPR_BINARY || f->cast)
		return evaluate_operator(w, f);
	switch (f->expr->kind) {
	case EXPR_CHOICE:
		return evaluate_choice(w, f);
	case EXPR_TYPED:
	case EXPR_LENGTH:
	case EXPR_INDEX:
	case EXPR_MEMBER:
	case EXPR_ARROW:
		return evaluate_part(w, f);
	default:
		return (struct term){ .kind = TERM_ABSENT, .source = f };
	}
}

/* Comparisons. */

static __int128 fit_to(const struct vtype *type, uint64_t bits)
{
	if (value_type_is_signed(type))
		return bits_signed(bits, type->size * 8);
	return bits_low(bits, type->size * 8);
}

/* As in C, -1 equals an unsigned value of all ones, and 0xffffffff an int of -1. */
static bool wraps_to(const struct vtype *type, __int128 constant)
{
	if (!type || !value_type_is_integer(type) || type->size > 8 ||
	    (type->size < 4 && type->kind != VT_CHAR))
		return false;

	__int128 span = (__int128)1 << type->size * 8;
	return constant >= -span / 2 && constant < span;
}

/* Its exact value. `other` is the type on the other side, or NULL. */
static bool exact_number(const struct term *term, const struct vtype *other, enum expr_operator op,
			 struct value_number *number)
{
	const struct expr *expr = term->source->expr;

	if (term->kind != TERM_CONSTANT || expr->kind == EXPR_STRING)
		return term->type && value_number(term->type, &term->value, number);
	*number = (struct value_number){ .is_float = expr->kind == EXPR_REAL, .real = expr->real };
	/* A float that prints as 0.1 should equal 0.1. */
	if (other && other->kind == VT_FLOAT && other->size == sizeof(float))
		number->real = (float)expr->real;
	number->integer = expr->is_negative ? (__int128)expr->number : (uint64_t)expr->number;
	if ((op == OPERATOR_EQ || op == OPERATOR_NE) && wraps_to(other, number->integer))
		number->integer = fit_to(other, (uint64_t)expr->number);
	return true;
}

static enum condition_truth truth_of(bool holds)
{
	return holds ? CONDITION_TRUE : CONDITION_FALSE;
}

static enum condition_truth compare_numbers(enum expr_operator op, const struct value_number *a,
					    const struct value_number *b)
{
	int order = COMPARE(a->integer, b->integer);

	if (a->is_float || b->is_float) {
		long double x = a->is_float ? a->real : (long double)a->integer;
		long double y = b->is_float ? b->real : (long double)b->integer;

		if (op == OPERATOR_BIT_AND)
			return CONDITION_UNKNOWN;
		if (__builtin_isunordered(x, y))
			return truth_of(op == OPERATOR_NE);
		order = COMPARE(x, y);
	}
	switch (op) {
	case OPERATOR_EQ:
		return truth_of(order == 0);
	case OPERATOR_NE:
		return truth_of(order != 0);
	case OPERATOR_LT:
		return truth_of(order < 0);
	case OPERATOR_LE:
		return truth_of(order <= 0);
	case OPERATOR_GT:
		return truth_of(order > 0);
	case OPERATOR_GE:
		return truth_of(order >= 0);
	default:
		return truth_of(a->integer & b->integer);
	}
}

/* What was cut off could be anything, so only the part that is there can settle it. */
static enum condition_truth texts_equal(const struct text *a, const struct text *b)
{
	const struct text *shorter = a->bytes.n < b->bytes.n ? a : b;

	if ((a->bytes.n != b->bytes.n && !shorter->is_cut) ||
	    memcmp(a->bytes.at, b->bytes.at, shorter->bytes.n) != 0)
		return CONDITION_FALSE;
	return a->is_cut || b->is_cut ? CONDITION_UNKNOWN : CONDITION_TRUE;
}

static enum condition_truth text_matches(const struct text *text, const char *pattern)
{
	bool matches = glob_match_bytes(pattern, (const char *)text->bytes.at, text->bytes.n);

	if (!text->is_cut)
		return truth_of(matches);
	if (matches && str_ends(pattern, "*") && !str_ends(pattern, "\\*"))
		return CONDITION_TRUE;

	size_t literal = MIN(strcspn(pattern, "*?[\\"), text->bytes.n);
	return memcmp(pattern, text->bytes.at, literal) != 0 ? CONDITION_FALSE : CONDITION_UNKNOWN;
}

/* Why `term` cannot be one side of a comparison of numbers, or NULL. */
static const char *number_fault(enum expr_operator op, const struct term *term,
				const struct term *other, const char **remedy)
{
	const struct vtype *type = term->type;
	enum expr_kind kind = term->source->expr->kind;

	if (term->kind == TERM_UNTOLD || (other->kind == TERM_UNTOLD && is_text(term)))
		return NULL;
	*remedy = "compare it with a number; a pointer to text can be given :string";
	if (!type && kind == EXPR_STRING)
		return "a string cannot be compared with a number";
	*remedy = "put the string in double quotes, or compare its len()";
	if (type && type->kind == VT_TEXT)
		return "text can be compared only with a string";
	*remedy = "put the comparison in the probe's own condition, or compare it with a string";
	if (has_form(term, FORM_INTERFACE))
		return "what two interfaces show does not tell whether they are equal";
	*remedy = "compare a member or an element of it";
	if (type && !value_type_is_number(type) && !is_address(type))
		return "a struct or array cannot be compared as a whole";
	*remedy = "convert with a cast: (long)x";
	if (op == OPERATOR_BIT_AND && (type ? type->kind == VT_FLOAT : kind == EXPR_REAL))
		return "'&' needs integers";
	return NULL;
}

/* Two function pointers are compared by address, since their names may be unknown. */
static bool compares_texts(const struct term *a, const struct term *b)
{
	return is_text(a) && is_text(b) &&
	       !(a->type && b->type && a->type->kind == VT_CODE && b->type->kind == VT_CODE);
}

static const char *comparison_fault(enum expr_operator op, const struct term *a,
				    const struct term *b, const char **remedy)
{
	*remedy = "for example: name ~ \"a*\"; a pointer to text can be given :string";
	if (op == OPERATOR_GLOB)
		return b->source->expr->kind == EXPR_STRING &&
				       (a->kind == TERM_UNTOLD || is_text(a))
			       ? NULL
			       : "'~' needs a string on its left and a quoted pattern on its right";
	if (compares_texts(a, b))
		return op == OPERATOR_EQ || op == OPERATOR_NE
			       ? NULL
			       : "strings take only '==', '!=' and '~'";

	const struct term *first = b->type && !value_type_is_number(b->type) ? b : a,
			  *second = first == a ? b : a;
	const char *fault = number_fault(op, first, second, remedy);
	return fault ? fault : number_fault(op, second, first, remedy);
}

static void check_comparison(struct walk *w, enum expr_operator op, const struct term *a,
			     const struct term *b)
{
	const char *fault, *remedy;

	if (a->kind == TERM_ABSENT || b->kind == TERM_ABSENT) {
		report_absent(w, a->kind == TERM_ABSENT ? a : b,
			      a->kind == TERM_ABSENT ? b->type : a->type);
	} else if ((fault = comparison_fault(op, a, b, &remedy)) && is_first_mistake(w)) {
		err_format(w->error, ERR_USAGE, "cannot compare %s with %s in %s: %s",
			   a->source->expr->text, b->source->expr->text, w->desc->name, fault);
		err_format_remedy(w->error, "%s", remedy);
	}
}

/* A recording has no symbols, and a function may lie in another file, so its name must do. */
static bool names_function(enum expr_operator op, const struct term *name,
			   const struct term *pointer)
{
	return (op == OPERATOR_EQ || op == OPERATOR_NE) && name->kind == TERM_ABSENT &&
	       name->source->constant_key && pointer->type && pointer->type->kind == VT_CODE;
}

static enum condition_truth points_to_function(struct walk *w, const struct term *pointer,
					       const char *name)
{
	struct value_number address;
	struct bytes own;

	/* It may be a slip of the keyboard, which would only ever be false. */
	if (!w->event)
		NOTICE_FEW(notice,
			   "taking '%s' for the name of a function, since it is no value of %s",
			   name, w->desc->name);
	if (!value_text(pointer->type, &pointer->value, &own))
		return value_number(pointer->type, &pointer->value, &address) && !address.integer
			       ? CONDITION_FALSE
			       : CONDITION_UNKNOWN;

	size_t n = strlen(name);
	return truth_of(own.n >= n && !memcmp(own.at, name, n) && (own.n == n || own.at[n] == '('));
}

static enum condition_truth or_opposite(enum expr_operator op, enum condition_truth is_equal)
{
	return op == OPERATOR_EQ ? is_equal : CONDITION_TRUE - is_equal;
}

static enum condition_truth compare(struct walk *w, enum expr_operator op, struct term a,
				    struct term b)
{
	struct calculator c = { 0 };
	struct value_number exact[2];
	struct number x, y;
	struct text s, t;

	if (is_nil(&a) || is_nil(&b))
		take_handle(is_nil(&a) ? &b : &a);
	bool has_dynamic = is_dynamic(&a) || is_dynamic(&b),
	     is_equality = op == OPERATOR_EQ || op == OPERATOR_NE;
	/* Two errors with one text are still two errors. */
	if (!has_form(&a, FORM_INTERFACE) || !has_form(&b, FORM_INTERFACE)) {
		bool has_a = take_content(w, &a), has_b = take_content(w, &b);

		if (!has_a || !has_b)
			return is_equality           ? or_opposite(op, truth_of(has_a == has_b))
			       : op == OPERATOR_GLOB ? CONDITION_FALSE
						     : CONDITION_UNKNOWN;
	}
	take_variant(&a);
	take_variant(&b);
	settle(w, &a, &b);
	settle(w, &b, &a);
	if (names_function(op, &a, &b))
		return or_opposite(op, points_to_function(w, &b, a.source->expr->text));
	if (names_function(op, &b, &a))
		return or_opposite(op, points_to_function(w, &a, b.source->expr->text));
	if (!w->event) {
		check_comparison(w, op, &a, &b);
		return CONDITION_UNKNOWN;
	}

	if (op == OPERATOR_GLOB)
		return b.source->expr->kind == EXPR_STRING && text_of(&a, &s)
			       ? text_matches(&s, b.source->expr->name)
			       : CONDITION_UNKNOWN;
	if (compares_texts(&a, &b))
		return (op == OPERATOR_EQ || op == OPERATOR_NE) && text_of(&a, &s) &&
				       text_of(&b, &t)
			       ? or_opposite(op, texts_equal(&s, &t))
			       : CONDITION_UNKNOWN;
	/* A text is no number. Behind a pointer or an error's text there may be either. */
	if (has_dynamic && is_text(&a) != is_text(&b))
		return is_equality && a.kind != TERM_UNTOLD && b.kind != TERM_UNTOLD &&
				       !a.is_error_text && !b.is_error_text &&
				       !is_address(is_text(&a) ? b.type : a.type)
			       ? or_opposite(op, CONDITION_FALSE)
			       : CONDITION_UNKNOWN;
	/* Plain values compare by what they are worth. Once there is arithmetic, all of it is C's.
	 */
	if ((spec_is_computed(a.source->expr) || spec_is_computed(b.source->expr)) &&
	    number_for(&c, &a, &x) && number_for(&c, &b, &y))
		return c.status ? CONDITION_UNKNOWN
				: truth_of(arithmetic_binary(&c, op, x, y).word);
	if (!exact_number(&a, b.type, op, &exact[0]) || !exact_number(&b, a.type, op, &exact[1]))
		return CONDITION_UNKNOWN;
	return compare_numbers(op, &exact[0], &exact[1]);
}

static enum condition_truth test(struct walk *w, struct condition *f)
{
	static const struct expr zero_constant = { .kind = EXPR_INTEGER, .text = "0", .size = 4 };
	static struct condition zero = { .expr = &zero_constant };
	enum expr_operator op = f->expr->op;

	if (op == OPERATOR_NOT)
		return CONDITION_TRUE - test(w, f->first);
	if (op == OPERATOR_AND || op == OPERATOR_OR) {
		enum condition_truth left = test(w, f->first);

		if (w->event && left == (op == OPERATOR_AND ? CONDITION_FALSE : CONDITION_TRUE))
			return left;

		enum condition_truth right = test(w, f->second);
		return op == OPERATOR_AND ? MIN(left, right) : MAX(left, right);
	}
	if (!f->is_test && op != OPERATOR_BIT_AND) {
		struct term whole = evaluate(w, f);

		if (has_form(&whole, FORM_OPTIONAL) || has_form(&whole, FORM_INTERFACE))
			take_handle(&whole);
		return compare(w, OPERATOR_NE, whole, evaluate(w, &zero));
	}

	struct term a = { .source = f };
	if (f->equality_key && find_key(w, f->equality_key, &a))
		return compare(w, OPERATOR_NE, a, evaluate(w, &zero));
	a = evaluate(w, f->first);
	return compare(w, op, a, evaluate(w, f->second));
}

enum condition_truth condition_test(struct condition *f, const struct event *event)
{
	return f ? test(&(struct walk){ .event = event }, f) : CONDITION_TRUE;
}

bool condition_check(struct condition *f, const struct event_desc *desc,
		     const struct strings *other_keys, struct err *e)
{
	struct walk w = { .desc = desc, .other_keys = other_keys, .error = e };

	if (f)
		test(&w, f);
	return !w.has_failed;
}

bool condition_check_value(struct condition *f, const struct event_desc *desc,
			   const struct strings *other_keys, const struct vtype **type,
			   struct err *e)
{
	struct walk w = { .desc = desc, .other_keys = other_keys, .error = e };
	struct term term = evaluate(&w, f);

	if (term.kind == TERM_ABSENT || term.kind == TERM_CONSTANT)
		report_absent(&w, &term, NULL);
	*type = term.type;
	return !w.has_failed;
}

bool condition_value(struct condition *f, const struct event *event, const struct vtype **type,
		     struct value *value)
{
	struct term term = evaluate(&(struct walk){ .event = event }, f);

	*type = term.type;
	*value = term.value;
	return term.kind == TERM_VALUE;
}
