/* CONDITION.
 *
 *   any  = all { '||' all }
 *   all  = term { '&&' term }
 *   term = '!' term | value [ relation value ] | '(' any ')' [ ('==' | '!=') integer ]
 */
#include "probe/spec_private.h"

#define MAX_TERMS 256

/* Longer ones first. */
static const struct relation {
	const char *token;
	enum cond_kind kind;
} relations[] = {
	{ "==", COND_EQ }, { "!=", COND_NE }, { "<=", COND_LE },  { ">=", COND_GE },
	{ "<", COND_LT },  { ">", COND_GT },  { "&", COND_BITS }, { "~", COND_GLOB },
};

static const struct cond *rule_any(struct spec_parser *p);

static const struct cond *make(struct spec_parser *p, struct cond cond)
{
	if (++p->terms <= MAX_TERMS)
		return arena_copy(p->arena, &cond, sizeof(cond));
	spec_fail(p, p->at, "this condition is too long");
	return NULL;
}

static const struct cond *negate(struct spec_parser *p, const struct cond *cond)
{
	return cond ? make(p, (struct cond){ COND_NOT, cond }) : NULL;
}

static const struct cond *join(struct spec_parser *p, enum cond_kind kind, const struct cond *left,
			       const struct cond *right)
{
	return left && right ? make(p, (struct cond){ kind, left, right }) : NULL;
}

static bool take_token(struct spec_parser *p, const char *token)
{
	p->at = spec_after_spaces(p->at);
	return spec_take(p, token);
}

/* Moves past spaces only. */
static const struct relation *peek_relation(struct spec_parser *p)
{
	p->at = spec_after_spaces(p->at);
	for (size_t i = 0; i < COUNT(relations) && !str_starts(p->at, "&&"); i++)
		if (str_starts(p->at, relations[i].token))
			return &relations[i];
	return NULL;
}

static bool rule_operand(struct spec_parser *p, struct spec_value *operand)
{
	p->at = spec_after_spaces(p->at);
	return spec_rule_typed_value(p, operand);
}

/* C would read a & 4 == 4 as a & (4 == 4), and !a == b as (!a) == b, which nobody means. */
static const struct cond *refuse_chain(struct spec_parser *p)
{
	spec_advise(p, p->at, "expected '&&' or '||' before another comparison",
		    "use brackets, as in (flags & 4) == 4 or !(a == b)");
	return NULL;
}

/* What follows a first operand. */
static const struct cond *rule_comparison(struct spec_parser *p, struct spec_value first,
					  bool is_negated)
{
	struct cond cond = { .kind = COND_TRUE, .a = first };
	const struct relation *relation = peek_relation(p);

	if (*p->at == '=' && !relation) {
		spec_fail(p, p->at, "expected '==' to compare");
		return NULL;
	}
	if (!relation)
		return make(p, cond);
	if (is_negated)
		return refuse_chain(p);
	cond.kind = relation->kind;
	if (!spec_expect(p, relation->token) || !rule_operand(p, &cond.b))
		return NULL;
	return peek_relation(p) ? refuse_chain(p) : make(p, cond);
}

static const struct cond *any_of_bits(struct spec_parser *p, struct spec_value of, uint64_t bits)
{
	struct expr *mask = ARENA_NEW(p->arena, struct expr);

	mask->kind = EXPR_INTEGER;
	mask->number = (int64_t)bits;
	mask->text = arena_printf(p->arena, "0x%llx", (unsigned long long)bits);
	return make(p, (struct cond){ .kind = COND_BITS, .a = of, .b.expr = mask });
}

/* (a & mask) == wanted, from tests that the kernel's filters have too. */
static const struct cond *masked_equals(struct spec_parser *p, const struct cond *test,
					uint64_t wanted)
{
	uint64_t clear = (uint64_t)test->b.expr->number & ~wanted, lowest = wanted & -wanted;
	const struct cond *all = any_of_bits(p, test->a, lowest);

	for (wanted ^= lowest; wanted; wanted &= wanted - 1)
		all = join(p, COND_AND, all, any_of_bits(p, test->a, wanted & -wanted));
	return clear ? join(p, COND_AND, all, negate(p, any_of_bits(p, test->a, clear))) : all;
}

/* What follows "(a & mask)". */
static const struct cond *rule_masked(struct spec_parser *p, const struct cond *test)
{
	bool is_equal = spec_take(p, "==");
	struct spec_value operand = { 0 };

	if (!is_equal && !spec_take(p, "!=")) {
		spec_fail(p, p->at, "expected '==' or '!=' after a test of bits");
		return NULL;
	}

	const char *start = spec_after_spaces(p->at);
	if (!rule_operand(p, &operand))
		return NULL;

	const struct expr *mask = test->b.expr, *wanted = operand.expr;
	if (wanted->kind == EXPR_INTEGER && !wanted->number)
		return is_equal ? negate(p, test) : test;
	if (wanted->kind != EXPR_INTEGER || mask->kind != EXPR_INTEGER ||
	    wanted->number & ~mask->number) {
		spec_fail(p, start, "expected 0, or a number made of a constant mask's bits");
		return NULL;
	}
	test = masked_equals(p, test, (uint64_t)wanted->number);
	return is_equal ? test : negate(p, test);
}

/* After '('. */
static const struct cond *rule_group(struct spec_parser *p, bool is_negated)
{
	const struct cond *inside = rule_any(p);

	if (!inside || !spec_expect(p, ")"))
		return NULL;
	if (!peek_relation(p))
		return inside;
	return inside->kind == COND_BITS && !is_negated ? rule_masked(p, inside) : refuse_chain(p);
}

static const struct cond *rule_term(struct spec_parser *p, bool is_negated)
{
	const char *start = p->at = spec_after_spaces(p->at);
	const struct cond *term = NULL;
	struct spec_value first = { 0 };

	if (!spec_descend(p))
		return NULL;
	if (spec_take(p, "!")) {
		term = negate(p, rule_term(p, true));
	} else if (rule_operand(p, &first)) {
		p->mistake = NULL;
		term = rule_comparison(p, first, is_negated);
	} else if (*start == '(') {
		/* It was neither a cast nor a value in brackets. */
		p->at = start + 1;
		term = rule_group(p, is_negated);
	}
	p->depth--;
	return term;
}

static const struct cond *rule_all(struct spec_parser *p)
{
	const struct cond *all = rule_term(p, false);

	while (all && take_token(p, "&&"))
		all = join(p, COND_AND, all, rule_term(p, false));
	return all;
}

static const struct cond *rule_any(struct spec_parser *p)
{
	const struct cond *any = rule_all(p);

	while (any && take_token(p, "||"))
		any = join(p, COND_OR, any, rule_all(p));
	return any;
}

const struct cond *spec_rule_condition(struct spec_parser *p)
{
	p->is_enclosed = true;
	return rule_any(p);
}
