#include "fetch/program.h"

#include <inttypes.h>

#include "fetch/append.h"
#include "fetch/kernel_limits.h"
#include "fetch/walk.h"

#define MAX_LOADED_BYTES (64u << 20) /* by all the loads of a plain program */

static double real_of(uint64_t bits)
{
	double real;

	memcpy(&real, &bits, sizeof(real));
	return real;
}

static uint64_t bits_of(double real)
{
	return load_le(&real, sizeof(real));
}

static bool compute_real(enum op_code code, uint64_t a, uint64_t b, uint64_t number,
			 uint64_t *result)
{
	double x = real_of(a), y = real_of(b);
	float narrow;

	switch (code) {
	case OP_REAL_ADD:
		*result = bits_of(x + y);
		return true;
	case OP_REAL_SUB:
		*result = bits_of(x - y);
		return true;
	case OP_REAL_MUL:
		*result = bits_of(x * y);
		return true;
	case OP_REAL_DIV:
		*result = bits_of(x / y);
		return true;
	case OP_REAL_EQUAL:
		*result = x == y;
		return true;
	case OP_REAL_LESS:
		*result = x < y;
		return true;
	case OP_REAL_WIDEN:
		memcpy(&narrow, &a, sizeof(narrow));
		*result = bits_of(narrow);
		return true;
	case OP_REAL_NARROW:
		narrow = (float)x;
		*result = load_le(&narrow, sizeof(narrow));
		return true;
	case OP_REAL_FROM_SIGNED:
		*result = bits_of(number == sizeof(float) ? (float)(int64_t)a : (double)(int64_t)a);
		return true;
	case OP_REAL_FROM_UNSIGNED:
		*result = bits_of(number == sizeof(float) ? (float)a : (double)a);
		return true;
	case OP_REAL_TO_INTEGER:
		if (!(x >= -0x1p63 && x < 0x1p64))
			return false;
		*result = x < 0 ? (uint64_t)(int64_t)x : (uint64_t)x;
		return true;
	default:
		return false;
	}
}

static bool divide(enum op_code code, uint64_t a, uint64_t b, uint64_t *result)
{
	if (!b)
		return false;
	if (code == OP_DIV_UNSIGNED || code == OP_MOD_UNSIGNED)
		*result = code == OP_DIV_UNSIGNED ? a / b : a % b;
	else if (b == UINT64_MAX) /* the least number over -1 would trap */
		*result = code == OP_DIV ? -a : 0;
	else
		*result = (uint64_t)(code == OP_DIV ? (int64_t)a / (int64_t)b
						    : (int64_t)a % (int64_t)b);
	return true;
}

bool program_compute(enum op_code code, uint64_t a, uint64_t b, uint64_t number, uint64_t *result)
{
	switch (code) {
	case OP_CONSTANT:
		*result = number;
		return true;
	case OP_ADD:
		*result = a + b;
		return true;
	case OP_SUB:
		*result = a - b;
		return true;
	case OP_MUL:
		*result = a * b;
		return true;
	case OP_MUL_HIGH:
		*result = (uint64_t)((unsigned __int128)a * b >> 64);
		return true;
	case OP_DIV:
	case OP_DIV_UNSIGNED:
	case OP_MOD:
	case OP_MOD_UNSIGNED:
		return divide(code, a, b, result);
	case OP_AND:
		*result = a & b;
		return true;
	case OP_OR:
		*result = a | b;
		return true;
	case OP_XOR:
		*result = a ^ b;
		return true;
	case OP_SHIFT_LEFT:
		*result = b < 64 ? a << b : 0;
		return true;
	case OP_SHIFT_RIGHT:
		*result = b < 64 ? a >> b : 0;
		return true;
	case OP_SHIFT_RIGHT_SIGNED:
		*result = (uint64_t)((int64_t)a >> MIN(b, 63));
		return true;
	case OP_EQUAL:
		*result = a == b;
		return true;
	case OP_LESS:
		*result = (int64_t)a < (int64_t)b;
		return true;
	case OP_LESS_UNSIGNED:
		*result = a < b;
		return true;
	case OP_SIGN_EXTEND:
		*result = (uint64_t)bits_signed(a, (unsigned)number);
		return true;
	case OP_ZERO_EXTEND:
		*result = bits_low(a, (unsigned)number);
		return true;
	default:
		return compute_real(code, a, b, number, result);
	}
}

enum value_status program_failure(enum op_code code)
{
	bool divides = code == OP_DIV || code == OP_DIV_UNSIGNED || code == OP_MOD ||
		       code == OP_MOD_UNSIGNED;

	return divides                      ? VALUE_DIVISION_BY_ZERO
	       : code == OP_REAL_TO_INTEGER ? VALUE_TOO_LARGE
					    : VALUE_UNSUPPORTED;
}

bool program_fetch_is_sound(const struct fetch *f, const struct arch *arch)
{
	if (f->root > FETCH_ABSOLUTE || f->depth > FETCH_MAX_DEPTH || !f->size ||
	    f->size > kernel_limits_usual.record_bytes)
		return false;
	return f->root != FETCH_REGISTER || (arch->reg_name(f->reg) && (f->depth || f->size <= 8));
}

static bool is_earlier(uint32_t operand, size_t limit)
{
	return operand == PROGRAM_NONE || operand < limit;
}

static bool is_part_of_walk(enum op_code code)
{
	return code == OP_ARGUMENT || code == OP_WALK || code == OP_WALK_ITEM ||
	       code == OP_WALK_CURSOR || code == OP_WALK_FIND || code == OP_WALK_ORDER;
}

bool program_is_plain(enum op_code code)
{
	return code == OP_REGISTER || code == OP_LOAD || code == OP_LOAD_SOME ||
	       code == OP_THREAD_LOCAL || code == OP_INDEX || is_part_of_walk(code);
}

static bool is_load(enum op_code code)
{
	return code == OP_LOAD || code == OP_LOAD_SOME;
}

static bool op_is_sound(const struct program *p, size_t index)
{
	const struct op *op = &p->ops[index];

	if (op->code >= OP_CODE_COUNT || op->code == OP_INDEX || !is_earlier(op->a, index) ||
	    !is_earlier(op->b, index) || !is_earlier(op->c, index))
		return false;
	if (op->code == OP_WALK)
		return op->size <= WALK_MAX_ROOM;
	if (op->code == OP_WALK_ITEM)
		return op->a != PROGRAM_NONE && p->ops[op->a].code == OP_WALK &&
		       op->number < p->ops[op->a].size;
	if (op->code == OP_MISSING)
		return op->number != VALUE_OK && op->number < VALUE_STATUS_COUNT;
	if (op->code != OP_READ && op->code != OP_PEEK)
		return true;
	return op->fetch < p->n_fetches && op->number <= p->fetches[op->fetch].size &&
	       op->size <= p->fetches[op->fetch].size - op->number;
}

static bool step_is_sound(const struct program *p, const struct step *step, uint32_t value_size)
{
	if (step->offset > value_size || step->size > value_size - step->offset)
		return false;

	if (!is_earlier(step->op, p->n_ops) || !is_earlier(step->address, p->n_ops) ||
	    !is_earlier(step->count, p->n_ops))
		return false;

	const struct op *op = step->op < p->n_ops ? &p->ops[step->op] : NULL;
	/* What a choice holds is checked at each hit. */
	bool needs_no_room = op && (op->code == OP_MISSING || op->code == OP_SELECT);
	uint32_t readable = op && (op->code == OP_READ || op->code == OP_PEEK || is_load(op->code))
				    ? op->size
				    : 0;
	bool has_head = step->size >= sizeof(struct value_head) && step->address < p->n_ops;
	uint32_t room = step->size - (uint32_t)sizeof(struct value_head);

	switch (step->kind) {
	case STEP_COPY:
		return op && (needs_no_room || step->size <= MAX(readable, 8));
	case STEP_STRING:
		return has_head && (needs_no_room || readable > room);
	case STEP_SEQUENCE:
		return has_head && op && (needs_no_room || readable >= room) &&
		       step->count < p->n_ops && step->stride;
	case STEP_HEX:
		return has_head && op && (needs_no_room || readable >= room / 2) &&
		       step->count < p->n_ops && step->stride == 2;
	case STEP_LENGTH:
		return has_head && step->count < p->n_ops && step->stride;
	case STEP_CODE:
		return has_head;
	case STEP_APPEND:
		return has_head && step->stride < APPEND_FORMAT_COUNT;
	case STEP_COMM:
		return true;
	default:
		return false;
	}
}

/* `arch` is NULL for a plain program. */
static bool is_sound(const struct program *p, const struct arch *arch)
{
	uint64_t loaded = 0;

	for (size_t i = 0; i < p->n_ops; i++)
		loaded += is_load(p->ops[i].code)     ? p->ops[i].size
			  : p->ops[i].code == OP_WALK ? p->ops[i].size * sizeof(struct walk_item)
						      : 0;
	if (loaded > MAX_LOADED_BYTES)
		return false;
	for (size_t i = 0; i < p->n_fetches; i++)
		if (!program_fetch_is_sound(&p->fetches[i], arch) || p->fetches[i].size % 8)
			return false;
	for (size_t i = 0; i < p->n_ops; i++)
		if (!op_is_sound(p, i))
			return false;
	for (size_t i = 0; i < p->n_fields; i++) {
		const struct program_value *v = &p->values[i];

		if (v->first_step > p->n_steps || v->n_steps > p->n_steps - v->first_step ||
		    v->never >= VALUE_STATUS_COUNT ||
		    (v->direct.exists &&
		     (!arch || !program_fetch_is_sound(&v->direct.fetch, arch))))
			return false;
		for (size_t j = 0; j < v->n_steps; j++)
			if (!step_is_sound(p, &p->steps[v->first_step + j],
					   p->fields[i].type->size))
				return false;
	}
	return true;
}

bool program_is_sound(const struct program *p, const struct arch *arch)
{
	return is_sound(p, arch);
}

bool program_is_sound_plain(const struct program *p)
{
	return !p->n_fetches && is_sound(p, NULL);
}

bool program_needs_entry(const struct program *p)
{
	for (size_t i = 0; i < p->n_fetches; i++)
		if (p->fetches[i].at_entry)
			return true;
	for (size_t i = 0; i < p->n_ops; i++)
		if (program_is_plain(p->ops[i].code) && p->ops[i].at_entry)
			return true;
	return false;
}

/* Many kernels add the offset in @+OFFSET twice, so a global is read from the program counter. A
 * uretprobe's is the caller's, which is no use. */
static void print_global(struct out *o, uint64_t address, const struct arch *arch,
			 struct fetch_origin origin)
{
	int64_t distance = (int64_t)(address - origin.vaddr);
	uint64_t file_shift = origin.vaddr - origin.file_offset;

	if (!origin.is_kernel_return && distance == (int32_t)distance)
		out_printf(o, "%+" PRId64 "(%%%s)", distance, arch->reg_name(arch->pc));
	else if (address >= file_shift)
		out_printf(o, "@+0x%" PRIx64, address - file_shift);
	else
		out_printf(o, "@+-0x%" PRIx64, file_shift - address);
}

bool program_any_is_set(const bool *flags, uint32_t x, uint32_t y, uint32_t z)
{
	return (x != PROGRAM_NONE && flags[x]) || (y != PROGRAM_NONE && flags[y]) ||
	       (z != PROGRAM_NONE && flags[z]);
}

void program_label_entry_values(struct program *p, struct arena *scratch)
{
	bool *is_old = arena_array(scratch, p->n_ops, sizeof(*is_old));

	for (size_t i = 0; i < p->n_ops; i++) {
		const struct op *op = &p->ops[i];
		bool is_read = op->code == OP_READ || op->code == OP_PEEK;

		/* Only a read of a register or of the function's own frame has no address. */
		is_old[i] = (is_read && p->fetches[op->fetch].at_entry && op->a != PROGRAM_NONE) ||
			    (program_is_plain(op->code) && op->at_entry && op->a != PROGRAM_NONE &&
			     !(op->code == OP_LOAD && op->number == PROGRAM_IN_FRAME)) ||
			    program_any_is_set(is_old, op->a, op->b, op->c);
	}
	for (size_t i = 0; i < p->n_fields; i++) {
		const struct step *steps = p->steps + p->values[i].first_step;

		for (size_t j = 0; j < p->values[i].n_steps; j++)
			p->fields[i].is_on_entry |= program_any_is_set(
				is_old, steps[j].op, steps[j].address, steps[j].count);
	}
}

void program_print_fetch(struct out *o, const struct fetch *f, const struct arch *arch,
			 struct fetch_origin origin, uint32_t skip)
{
	uint64_t address = f->address + (f->depth ? 0 : skip);

	for (size_t i = f->depth; i--;)
		out_printf(o, "%+" PRId64 "(",
			   (int64_t)f->offsets[i] + (i + 1 == f->depth ? skip : 0));
	if (f->root == FETCH_REGISTER)
		out_printf(o, "%%%s", arch->reg_name(f->reg));
	else if (f->root == FETCH_ABSOLUTE)
		out_printf(o, "@0x%" PRIx64, address);
	else
		print_global(o, address, arch, origin);
	out_repeat(o, ')', f->depth);
}
