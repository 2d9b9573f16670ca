#include "fetch/trim.h"

static const struct op too_large = { .code = OP_MISSING,
				     .a = PROGRAM_NONE,
				     .b = PROGRAM_NONE,
				     .c = PROGRAM_NONE,
				     .number = VALUE_TOO_LARGE };

static size_t bytes_with_cap(const struct program *p, uint32_t cap)
{
	size_t bytes = 0;

	for (size_t i = 0; i < p->n_fetches; i++)
		bytes += MIN(p->fetches[i].size, cap);
	return bytes;
}

static void trim_op(struct op *op, uint32_t cap)
{
	if ((op->code != OP_READ && op->code != OP_PEEK) || op->number + op->size <= cap)
		return;
	if (op->code == OP_PEEK && op->number < cap)
		op->size = cap - (uint32_t)op->number;
	else
		*op = too_large;
}

/* A string needs one byte more than it keeps, to tell whether it ends there. */
static void trim_step(struct program *p, struct step *step)
{
	struct op *op = step->op < p->n_ops ? &p->ops[step->op] : NULL;

	if (!op || op->code != OP_PEEK)
		return;
	if (step->kind == STEP_STRING || step->kind == STEP_SEQUENCE)
		step->size = MIN(step->size, (uint32_t)sizeof(struct value_head) + op->size -
						     (step->kind == STEP_STRING));
	else if (step->kind == STEP_COPY && step->size > op->size)
		*op = too_large;
}

bool trim_program(struct program *p, const struct kernel_limits *limits, struct arena *a)
{
	size_t room = kernel_limits_program_bytes(limits);
	uint32_t cap = (uint32_t)room / 8 * 8;

	if (bytes_with_cap(p, UINT32_MAX) <= room)
		return false;
	while (cap > 8 && bytes_with_cap(p, cap) > room)
		cap -= 8;
	p->fetches = arena_copy(a, p->fetches, p->n_fetches * sizeof(*p->fetches));
	p->ops = arena_copy(a, p->ops, p->n_ops * sizeof(*p->ops));
	p->steps = arena_copy(a, p->steps, p->n_steps * sizeof(*p->steps));
	for (size_t i = 0; i < p->n_fetches; i++)
		p->fetches[i].size = MIN(p->fetches[i].size, cap);
	for (size_t i = 0; i < p->n_ops; i++)
		trim_op(&p->ops[i], cap);
	for (size_t i = 0; i < p->n_steps; i++)
		trim_step(p, &p->steps[i]);
	return true;
}
