#include "fetch/pausing.h"

#include "arch/vectors.h"
#include "fetch/kernel_limits.h"

struct pausing_reads pausing_reads(const struct program *p, const struct arch *arch, bool at_entry)
{
	struct pausing_reads reads = { 0 };

	for (const struct op *op = p->ops; op < p->ops + p->n_ops; op++) {
		reads.own_file |= op->code == OP_BIAS ||
				  (op->code == OP_THREAD_LOCAL && op->number != PROGRAM_ERRNO);
		if (!program_is_plain(op->code) || op->at_entry != at_entry)
			continue;
		reads.any = true;
		if (op->code != OP_REGISTER)
			reads.memory |= op->code != OP_THREAD_LOCAL;
		else if (arch->reg_is_vector((unsigned)op->number))
			reads.vectors |= vectors_bit(arch, (unsigned)op->number);
		else if (op->number < ARCH_MAX_REGS)
			reads.regs |= UINT64_C(1) << op->number;
	}
	reads.own_file &= reads.any;
	return reads;
}

bool pausing_is_needed(const struct program *p)
{
	for (size_t i = 0; i < p->n_ops; i++)
		if (program_is_plain(p->ops[i].code))
			return true;
	return false;
}

bool pausing_lifts(enum value_status status)
{
	return status == VALUE_VECTOR_REGISTER || status == VALUE_THREAD_LOCAL ||
	       status == VALUE_OUT_OF_REACH || status == VALUE_OUTSIDE_WINDOW ||
	       status == VALUE_NEEDS_PAUSE;
}

const char *pausing_first_marked(const struct program *p)
{
	for (size_t i = 0; i < p->n_fields; i++) {
		for (size_t j = 0; j < p->values[i].n_steps; j++) {
			const struct step *step = &p->steps[p->values[i].first_step + j];
			uint32_t part = step->op == PROGRAM_NONE ? step->address : step->op;

			if (part != PROGRAM_NONE && p->ops[part].code == OP_MISSING &&
			    pausing_lifts((enum value_status)p->ops[part].number))
				return p->fields[i].key;
		}
	}
	return NULL;
}

/* A window is too short for some indexes. */
static bool may_fall_short(const struct op *op)
{
	if (op->code == OP_MISSING)
		return pausing_lifts((enum value_status)op->number);
	return (op->code == OP_READ || op->code == OP_PEEK) && op->b != PROGRAM_NONE;
}

static bool is_plain(const struct op *op)
{
	return program_is_plain(op->code);
}

/* For each field, whether it uses an operation that passes the test. */
static bool *fields_with(const struct program *p, bool (*test)(const struct op *), struct arena *a)
{
	bool *ops = arena_array(a, p->n_ops, sizeof(*ops));
	bool *fields = arena_array(a, p->n_fields, sizeof(*fields));

	for (size_t i = 0; i < p->n_ops; i++)
		ops[i] = test(&p->ops[i]) ||
			 program_any_is_set(ops, p->ops[i].a, p->ops[i].b, p->ops[i].c);
	for (size_t i = 0; i < p->n_fields; i++) {
		const struct step *steps = p->steps + p->values[i].first_step;

		for (size_t j = 0; j < p->values[i].n_steps; j++)
			fields[i] |= program_any_is_set(ops, steps[j].op, steps[j].address,
							steps[j].count);
	}
	return fields;
}

static bool is_text_length(const struct op *op)
{
	return op->code == OP_TEXT_LENGTH;
}

/* Whether len() is to measure more of a string than the kernel can fetch. */
static bool measures_long_text(const struct program *plain)
{
	for (const struct op *op = plain->ops; op < plain->ops + plain->n_ops; op++)
		if (is_text_length(op) && plain->ops[op->a].size > kernel_limits_usual.record_bytes)
			return true;
	return false;
}

const bool *pausing_choose(const struct program *lowered, const struct program *plain,
			   struct arena *a)
{
	const bool *falls_short = fields_with(lowered, may_fall_short, a);
	const bool *measures =
		measures_long_text(plain) ? fields_with(plain, is_text_length, a) : NULL;
	bool *chosen = fields_with(plain, is_plain, a), any = false;

	for (size_t i = 0; i < plain->n_fields; i++) {
		if (lowered->n_fields == plain->n_fields && !falls_short[i] &&
		    !(measures && measures[i]) &&
		    str_equal(lowered->fields[i].key, plain->fields[i].key) &&
		    value_types_equal(lowered->fields[i].type, plain->fields[i].type))
			chosen[i] = false;
		any |= chosen[i];
	}
	return any ? chosen : NULL;
}

bool pausing_is_disturbed(const struct pausing_reads *reads, const struct arch *arch,
			  const struct insn *insn, struct bytes code)
{
	return reads->regs & (insn->regs_written | UINT64_C(1) << arch->pc) ||
	       (reads->memory && insn->writes_memory) ||
	       (reads->vectors && reads->vectors & vectors_written(arch, code));
}
