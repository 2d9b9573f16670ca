#include "stream/snapshot.h"

#include "base/cursor.h"
#include "dwarf/constants.h"

#define MAX_DEPTH 32
#define MAX_STEPS 512
#define X86_64_PERF_REGS 24

bool snapshot_load(struct snapshot *s, const struct record *sample)
{
	uint64_t mask = sample->regs_mask;

	/* A recording may come from the other architecture, and its mask tells which. */
	s->arch = mask >> X86_64_PERF_REGS ? &arch_arm64 : &arch_x86_64;
	s->known = 0;
	s->ran_out = false;
	s->stack = sample->stack;
	if (sample->regs.n < 8 * (size_t)__builtin_popcountll(mask))
		return false;
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++) {
		int bit = s->arch->reg_perf_index(reg);

		s->regs[reg] = 0;
		if (bit >= 0 && (mask >> bit & 1)) {
			size_t index = __builtin_popcountll(bits_low(mask, bit));

			snapshot_set(s, reg, load_le(sample->regs.at + 8 * index, 8));
		}
	}
	s->stack_address = s->regs[s->arch->sp];
	return snapshot_knows(s, s->arch->pc) && snapshot_knows(s, s->arch->sp);
}

/* Any fault is kept in the cursor's `bad`. */
struct evaluation {
	struct snapshot *snapshot;
	struct cursor c;
	uint64_t stack[MAX_DEPTH];
	size_t n;
};

static void push(struct evaluation *v, uint64_t value)
{
	if (v->n < MAX_DEPTH)
		v->stack[v->n++] = value;
	else
		v->c.bad = true;
}

static uint64_t peek(struct evaluation *v, size_t depth)
{
	if (depth < v->n)
		return v->stack[v->n - 1 - depth];
	v->c.bad = true;
	return 0;
}

static uint64_t pop(struct evaluation *v)
{
	uint64_t value = peek(v, 0);

	v->n -= v->n > 0;
	return value;
}

/* False for another operation, and for a division by zero. */
static bool combine(unsigned op, uint64_t a, uint64_t b, uint64_t *out)
{
	int64_t left = (int64_t)a, right = (int64_t)b;

	switch (op) {
	case DW_OP_and:
		*out = a & b;
		break;
	case DW_OP_or:
		*out = a | b;
		break;
	case DW_OP_xor:
		*out = a ^ b;
		break;
	case DW_OP_plus:
		*out = a + b;
		break;
	case DW_OP_minus:
		*out = a - b;
		break;
	case DW_OP_mul:
		*out = a * b;
		break;
	case DW_OP_div:
		*out = right == 0 || right == -1 ? 0 - a : (uint64_t)(left / right);
		return b != 0;
	case DW_OP_mod:
		*out = b ? a % b : 0;
		return b != 0;
	case DW_OP_shl:
		*out = b < 64 ? a << b : 0;
		break;
	case DW_OP_shr:
		*out = b < 64 ? a >> b : 0;
		break;
	case DW_OP_shra:
		*out = (uint64_t)(left >> MIN(b, 63));
		break;
	case DW_OP_eq:
		*out = left == right;
		break;
	case DW_OP_ne:
		*out = left != right;
		break;
	case DW_OP_lt:
		*out = left < right;
		break;
	case DW_OP_le:
		*out = left <= right;
		break;
	case DW_OP_gt:
		*out = left > right;
		break;
	case DW_OP_ge:
		*out = left >= right;
		break;
	default:
		return false;
	}
	return true;
}

static void push_register(struct evaluation *v, uint64_t reg)
{
	if (snapshot_knows(v->snapshot, reg))
		push(v, v->snapshot->regs[reg] + (uint64_t)cursor_sleb(&v->c));
	else
		v->c.bad = true;
}

static void dereference(struct evaluation *v, size_t size)
{
	uint64_t value;

	if (size <= 8 && snapshot_read(v->snapshot, pop(v), size, &value))
		push(v, value);
	else
		v->c.bad = true;
}

/* Moves the top entry down, below the next `n`. */
static void sink(struct evaluation *v, size_t n)
{
	uint64_t top = peek(v, 0);

	peek(v, n);
	if (v->c.bad)
		return;
	memmove(&v->stack[v->n - n], &v->stack[v->n - n - 1], n * sizeof(top));
	v->stack[v->n - n - 1] = top;
}

static void jump(struct evaluation *v, bool is_taken)
{
	int16_t distance = (int16_t)cursor_u16(&v->c);

	if (is_taken)
		cursor_seek(&v->c, v->c.pos + (uint64_t)distance);
}

static bool push_operand(struct evaluation *v, unsigned op)
{
	if (op >= DW_OP_lit0 && op <= DW_OP_lit31) {
		push(v, op - DW_OP_lit0);
	} else if (op >= DW_OP_breg0 && op <= DW_OP_breg31) {
		push_register(v, op - DW_OP_breg0);
	} else if (op >= DW_OP_const1u && op <= DW_OP_const8s) {
		unsigned size = 1U << (op - DW_OP_const1u) / 2;
		uint64_t value = cursor_uint(&v->c, size);

		push(v, (op - DW_OP_const1u) % 2 ? (uint64_t)bits_signed(value, 8 * size) : value);
	} else {
		return false;
	}
	return true;
}

static void step(struct evaluation *v)
{
	unsigned op = cursor_u8(&v->c);
	uint64_t top;

	if (push_operand(v, op))
		return;
	switch (op) {
	case DW_OP_nop:
		break;
	case DW_OP_constu:
		push(v, cursor_uleb(&v->c));
		break;
	case DW_OP_consts:
		push(v, (uint64_t)cursor_sleb(&v->c));
		break;
	case DW_OP_bregx:
		push_register(v, cursor_uleb(&v->c));
		break;
	case DW_OP_dup:
		push(v, peek(v, 0));
		break;
	case DW_OP_over:
		push(v, peek(v, 1));
		break;
	case DW_OP_pick:
		push(v, peek(v, cursor_u8(&v->c)));
		break;
	case DW_OP_drop:
		pop(v);
		break;
	case DW_OP_swap:
		sink(v, 1);
		break;
	case DW_OP_rot:
		sink(v, 2);
		break;
	case DW_OP_deref:
		dereference(v, 8);
		break;
	case DW_OP_deref_size:
		dereference(v, cursor_u8(&v->c));
		break;
	case DW_OP_plus_uconst:
		top = pop(v);
		push(v, top + cursor_uleb(&v->c));
		break;
	case DW_OP_neg:
		push(v, 0 - pop(v));
		break;
	case DW_OP_not:
		push(v, ~pop(v));
		break;
	case DW_OP_abs:
		top = pop(v);
		push(v, (int64_t)top < 0 ? 0 - top : top);
		break;
	case DW_OP_skip:
		jump(v, true);
		break;
	case DW_OP_bra:
		jump(v, pop(v) != 0);
		break;
	default:
		top = pop(v);
		if (!combine(op, pop(v), top, &top))
			v->c.bad = true;
		push(v, top);
	}
}

bool snapshot_evaluate(struct snapshot *s, struct bytes expression, const uint64_t *cfa,
		       uint64_t *result)
{
	struct evaluation v = { s, cursor_at(expression, 0) };

	if (cfa)
		push(&v, *cfa);
	for (int steps = 0; cursor_left(&v.c); steps++) {
		if (steps == MAX_STEPS)
			return false;
		step(&v);
	}
	*result = pop(&v);
	return !v.c.bad;
}
