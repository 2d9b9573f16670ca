#include "tracefs/pushdown.h"

#include <inttypes.h>

#include "fetch/kernel_limits.h"

/* The sites of an event share one filter, so none may take all of it. */
#define MAX_TEST (kernel_limits_usual.filter_text / 4)

struct translation {
	const struct live_probe *probe;
	bool at_entry;
	struct arena *arena;
	struct pushdown out;
};

const char *pushdown_type_name(unsigned type)
{
	static const char *const names[] = { "u8", "u16", "u32", "u64", "s8", "s16", "s32", "s64" };

	return names[type];
}

static bool states_its_sign(const struct vtype *type)
{
	return type->kind == VT_SIGNED || type->kind == VT_UNSIGNED;
}

/* The kernel would cut a constant to the field's size, and so compare with another number. */
static bool fits(const struct expr *constant, unsigned size, bool is_signed)
{
	bool is_negative = constant->is_negative;

	if (is_signed)
		return is_negative == (constant->number < 0) &&
		       bits_signed((uint64_t)constant->number, size * 8) == constant->number;
	return !is_negative &&
	       bits_low((uint64_t)constant->number, size * 8) == (uint64_t)constant->number;
}

static const char *field_name(struct translation *t, size_t index, bool is_signed)
{
	const struct field *field = &t->probe->full_desc.fields[index];
	struct pushdown *out = &t->out;

	if (!t->probe->plan)
		return field->name;

	const struct direct *direct = &t->probe->plan->program.values[index].direct;
	unsigned type = (unsigned)__builtin_ctz(field->type->size) + (is_signed ? 4 : 0);
	size_t i = 0;

	if (!direct->exists || direct->fetch.at_entry != t->at_entry || direct->bit_size ||
	    direct->fetch.size != field->type->size || field->type->size != 1u << type % 4)
		return NULL;
	while (i < out->n_fields && out->fields[i].fetch != &direct->fetch)
		i++;
	if (i == PUSHDOWN_MAX_FIELDS)
		return NULL;
	if (i == out->n_fields)
		out->fields[out->n_fields++] = (struct pushdown_field){
			.fetch = &direct->fetch, .type = type, .position = out->n_of_type[type]++
		};
	return arena_printf(t->arena, "f%u_%u", type, out->fields[i].position);
}

/* `value` `op` `constant`, where `op` may also be a test of bits. */
static const char *comparison(struct translation *t, const struct expr *value,
			      enum expr_operator op, const struct expr *constant, bool negated)
{
	/* By whether it is negated. */
	static const char *const relations[][2] = {
		[OPERATOR_EQ] = { "==", "!=" }, [OPERATOR_NE] = { "!=", "==" },
		[OPERATOR_LT] = { "<", ">=" },  [OPERATOR_LE] = { "<=", ">" },
		[OPERATOR_GT] = { ">", "<=" },  [OPERATOR_GE] = { ">=", "<" },
		[OPERATOR_BIT_AND] = { "&" },
	};
	const char *relation = relations[op][negated];
	const struct event_desc *desc = &t->probe->full_desc;
	size_t index = event_desc_find(desc, value->text);

	if (!relation || constant->kind != EXPR_INTEGER || spec_is_computed(value) ||
	    index == desc->n_fields || !value_type_is_integer(desc->fields[index].type) ||
	    desc->fields[index].type->size > 8)
		return NULL;

	const struct vtype *type = desc->fields[index].type;
	bool is_signed = type->kind == VT_SIGNED || type->is_signed;
	/* A format's hex field may be signed to the kernel, which only equality does not notice. */
	bool is_sure =
		t->probe->plan || states_its_sign(type) || op == OPERATOR_EQ || op == OPERATOR_NE;
	const char *name = is_sure && fits(constant, type->size, is_signed)
				   ? field_name(t, index, is_signed)
				   : NULL;
	if (!name || (!t->probe->plan && constant->number < 0 && !is_signed))
		return NULL;
	return arena_printf(t->arena, is_signed ? "%s %s %" PRId64 : "%s %s %" PRIu64, name,
			    relation, constant->number);
}

static const char *join(struct translation *t, const char *left, bool needs_both, const char *right)
{
	if (left && right)
		return arena_printf(t->arena, "(%s) %s (%s)", left, needs_both ? "&&" : "||",
				    right);
	return !needs_both ? NULL : left ? left : right;
}

/* (a & MASK) == BITS. The kernel can test that each of the bits is set, but not that the others are
 * clear. */
static const char *masked_equals(struct translation *t, const struct expr *masked, uint64_t bits)
{
	const char *all = NULL;

	for (; bits; bits &= bits - 1) {
		struct expr bit = { .kind = EXPR_INTEGER, .number = (int64_t)(bits & -bits) };

		all = join(t, all, true, comparison(t, masked->of, OPERATOR_BIT_AND, &bit, false));
	}
	t->out.is_partial = true;
	return all;
}

static enum expr_operator mirrored(enum expr_operator op)
{
	return op == OPERATOR_LT   ? OPERATOR_GT
	       : op == OPERATOR_GT ? OPERATOR_LT
	       : op == OPERATOR_LE ? OPERATOR_GE
	       : op == OPERATOR_GE ? OPERATOR_LE
				   : op;
}

static const char *translate_test(struct translation *t, const struct expr *test, bool negated)
{
	static const struct expr zero = { .kind = EXPR_INTEGER };

	if (!spec_is_comparison(test) && test->op != OPERATOR_BIT_AND)
		return comparison(t, test, OPERATOR_NE, &zero, negated);
	if (test->of->kind == EXPR_INTEGER)
		return comparison(t, test->right, mirrored(test->op), test->of, negated);
	if (test->of->op != OPERATOR_BIT_AND || test->right->kind != EXPR_INTEGER ||
	    (test->op != OPERATOR_EQ && test->op != OPERATOR_NE))
		return comparison(t, test->of, test->op, test->right, negated);

	bool wants_equal = (test->op == OPERATOR_EQ) != negated;
	if (!test->right->number)
		return translate_test(t, test->of, wants_equal);
	return wants_equal && !test->right->is_negative
		       ? masked_equals(t, test->of, (uint64_t)test->right->number)
		       : NULL;
}

/* NULL stands for a test that everything passes. */
static const char *translate(struct translation *t, const struct expr *cond, bool negated)
{
	if (!cond)
		return NULL;
	if (cond->op == OPERATOR_NOT)
		return translate(t, cond->of, !negated);
	if (!spec_is_logic(cond)) {
		const char *test = translate_test(t, cond, negated);

		t->out.is_partial |= !test;
		return test;
	}

	const char *left = translate(t, cond->of, negated);
	return join(t, left, (cond->op == OPERATOR_AND) != negated,
		    translate(t, cond->right, negated));
}

struct pushdown pushdown_of(const struct live_probe *probe, bool at_entry, struct arena *a)
{
	struct translation t = { .probe = probe, .at_entry = at_entry, .arena = a };
	const char *first = translate(&t, probe->conditions[0], false);

	t.out.test = join(&t, first, true, translate(&t, probe->conditions[1], false));
	return t.out.test && strlen(t.out.test) <= MAX_TEST ? t.out : (struct pushdown){ 0 };
}

const char *pushdown_for_format(const struct live_probe *probe, struct arena *a)
{
	return pushdown_of(probe, false, a).test;
}
