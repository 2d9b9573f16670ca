#include "tracefs/pushdown.h"

#include <inttypes.h>

#include "fetch/kernel_limits.h"

/* The sites of an event share one filter, so none may take all of it. */
#define MAX_TEST (kernel_limits_usual.filter_text / 4)

struct translation {
	const struct live_probe *probe;
	struct arena *arena;
	struct pushdown out;
};

const char *pushdown_type_name(unsigned type)
{
	static const char *const names[] = { "u8", "u16", "u32", "u64", "s8", "s16", "s32", "s64" };

	return names[type];
}

static bool is_integer(const struct vtype *type)
{
	switch (type->kind) {
	case VT_SIGNED:
	case VT_UNSIGNED:
	case VT_HEX:
	case VT_BOOL:
	case VT_CHAR:
	case VT_POINTER:
	case VT_ENUM:
		return type->size <= 8;
	default:
		return false;
	}
}

static bool states_its_sign(const struct vtype *type)
{
	return type->kind == VT_SIGNED || type->kind == VT_UNSIGNED;
}

static bool is_equality(const struct cond *cond)
{
	return cond->kind == COND_TRUE || cond->kind == COND_EQ || cond->kind == COND_NE;
}

/* The kernel would cut a constant to the field's size, and so compare with another number. */
static bool fits(const struct expr *constant, unsigned size, bool is_signed)
{
	bool is_negative = constant->name && *constant->name == '-';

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

	if (!direct->exists || direct->bit_size || direct->fetch.size != field->type->size ||
	    field->type->size != 1u << type % 4)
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

static const char *comparison(struct translation *t, const struct cond *cond, bool negated)
{
	/* By whether it is negated, and whether the constant stands on the left. */
	static const char *const operators[][2][2] = {
		[COND_TRUE] = { { "!=" }, { "==" } },
		[COND_EQ] = { { "==", "==" }, { "!=", "!=" } },
		[COND_NE] = { { "!=", "!=" }, { "==", "==" } },
		[COND_LT] = { { "<", ">" }, { ">=", "<=" } },
		[COND_LE] = { { "<=", ">=" }, { ">", "<" } },
		[COND_GT] = { { ">", "<" }, { "<=", ">=" } },
		[COND_GE] = { { ">=", "<=" }, { "<", ">" } },
		[COND_BITS] = { { "&", "&" } },
		[COND_GLOB] = { { NULL } },
	};
	static const struct expr zero = { .kind = EXPR_INTEGER };
	bool swapped = cond->kind != COND_TRUE && cond->a.expr->kind == EXPR_INTEGER;
	const struct spec_value *value = swapped ? &cond->b : &cond->a;
	const struct expr *constant = cond->kind == COND_TRUE ? &zero
				      : swapped               ? cond->a.expr
							      : cond->b.expr;
	const char *relation = operators[cond->kind][negated][swapped];
	const struct event_desc *desc = &t->probe->full_desc;
	size_t index = event_desc_find(desc, spec_operand_key(value, t->arena));

	if (!relation || constant->kind != EXPR_INTEGER || index == desc->n_fields ||
	    !is_integer(desc->fields[index].type))
		return NULL;

	const struct vtype *type = desc->fields[index].type;
	bool is_signed = type->kind == VT_SIGNED || type->is_signed;
	/* A format's hex field may be signed to the kernel, which only equality does not notice. */
	bool is_sure = t->probe->plan || states_its_sign(type) || is_equality(cond);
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

/* NULL stands for a test that everything passes. */
static const char *translate(struct translation *t, const struct cond *cond, bool negated)
{
	if (!cond)
		return NULL;
	if (cond->kind == COND_NOT)
		return translate(t, cond->left, !negated);
	if (cond->kind != COND_AND && cond->kind != COND_OR) {
		const char *test = comparison(t, cond, negated);

		t->out.is_partial |= !test;
		return test;
	}

	const char *left = translate(t, cond->left, negated);
	return join(t, left, (cond->kind == COND_AND) != negated,
		    translate(t, cond->right, negated));
}

struct pushdown pushdown_of(const struct live_probe *probe, struct arena *a)
{
	struct translation t = { .probe = probe, .arena = a };

	/* A hit that the kernel drops leaves its page faults behind. They would pass for a race in
	 * the next hit, and cost it its values. */
	if (probe->plan && reads_can_race(&probe->plan->program))
		return t.out;

	const char *first = translate(&t, probe->conditions[0], false);
	t.out.test = join(&t, first, true, translate(&t, probe->conditions[1], false));
	return t.out.test && strlen(t.out.test) <= MAX_TEST ? t.out : (struct pushdown){ 0 };
}

const char *pushdown_for_format(const struct live_probe *probe, struct arena *a)
{
	return pushdown_of(probe, a).test;
}
