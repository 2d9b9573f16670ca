/* DWARF expressions, compiled and finished against a made-up process, and computed directly. */
#include "check.h"
#include "fetch/dwarf_location.h"
#include "fetch/finish.h"
#include "fetch/lower.h"

#define MEMORY_START 0x10000
#define MEMORY_WORDS 64

struct process {
	uint64_t regs[16], entry_regs[16], memory[MEMORY_WORDS];
};

static bool is_readable(uint64_t address)
{
	return address - MEMORY_START < MEMORY_WORDS * 8;
}

static uint64_t word_at(struct process *p, uint64_t address)
{
	return is_readable(address) && is_readable(address + 7)
		       ? load_le((uint8_t *)p->memory + (address - MEMORY_START), 8)
		       : 0;
}

/* Does the kernel's part. */
static struct fetched fetch_all(struct test *t, const struct program *program, struct process *p)
{
	uint16_t *offsets = arena_array(&t->arena, program->n_fetches, sizeof(*offsets));
	uint8_t *raw = arena_alloc(&t->arena, UINT16_MAX),
		*marks = arena_alloc(&t->arena, UINT16_MAX);

	for (size_t i = 0, used = 0; i < program->n_fetches; i++) {
		const struct fetch *f = &program->fetches[i];

		offsets[i] = (uint16_t)used;
		for (uint64_t at = 0; at < f->size; at += 8, used += 8) {
			uint64_t word =
				f->root == FETCH_REGISTER
					? (f->at_entry ? p->entry_regs : p->regs)[f->reg % 16]
					: word_at(p, f->address + (f->depth ? 0 : at));

			for (size_t j = 0; j < f->depth; j++) {
				word += (uint64_t)f->offsets[j] + (j + 1 == f->depth ? at : 0);
				if (!is_readable(word))
					memset(marks + used, VALUE_UNREADABLE, 8);
				word = word_at(p, word);
			}
			memcpy(raw + used, &word, 8);
		}
	}
	return (struct fetched){ raw, offsets, marks };
}

static node no_frame(struct evaluator *ev)
{
	return builder_missing(ev->builder, VALUE_UNSUPPORTED);
}

static node global(struct evaluator *ev, uint64_t vaddr)
{
	return builder_constant(ev->builder, vaddr);
}

/* The first word of what the expression describes. rbx may stand in for a pointer. */
static struct program compiled(struct test *t, struct bytes expression)
{
	static const struct elf elf = { .arch = &arch_x86_64 };
	struct builder b = { .arena = &t->arena, .elf = &elf };
	struct lowering l = { .builder = &b, .window = 64 };
	struct evaluator ev = { .builder = &b,
				.frame_base = no_frame,
				.cfa = no_frame,
				.global = global,
				.variable = NULL,
				.entry = ENTRY_BY_COMPANION };
	struct program p = { .fields = ARENA_NEW(&t->arena, struct field),
			     .values = ARENA_NEW(&t->arena, struct program_value),
			     .n_fields = 1 };

	lower_offer_stand_in(&l, builder_register(&b, 3), PROGRAM_NONE);
	p.fields->type = value_scalar_type(VT_HEX, 8);
	place_copy(&b, dwarf_location_place(&ev, expression, NULL), 0, 8);
	*p.values = lower_value(&l, 0, p.fields);
	lower_emit(&l, &t->arena, &p);
	builder_free(&b);
	return p;
}

static enum value_status result_of(struct test *t, struct bytes expression, struct process *p,
				   uint64_t *word)
{
	struct program program = compiled(t, expression);
	struct fetched record = fetch_all(t, &program, p);
	struct finish_input input = { .hit = record, .entry = record };

	CHECK(t, "what is built is sound", program_is_sound(&program, &arch_x86_64));
	const struct value *v = finish_run(finish_new(&program, &t->arena), &input);
	*word = v->status ? 0 : load_le(v->bytes, 8);
	return v->status;
}

static struct bytes from_hex(struct test *t, const char *hex)
{
	struct cursor c = test_cursor(t, hex);

	return cursor_bytes(&c, cursor_left(&c));
}

TEST(places)
{
	static const struct {
		const char *name, *hex;
		uint64_t want;
		enum value_status status;
	} rows[] = {
		{ "a register", "50", 0x1122334455667788 },
		{ "memory", "7308", 42 },
		{ "a true zero", "7318", 0 },
		{ "through a pointer", "7300 06", 43 },
		{ "a null pointer", "7318 06", 0, VALUE_NULL },
		{ "a wild pointer", "7000", 0, VALUE_UNREADABLE },
		{ "past a wild pointer", "7000 06", 0, VALUE_UNREADABLE },
		{ "two pieces", "50 9304 7308 9304", 0x2a55667788 },
		{ "bit pieces", "50 9d0804 319f 9d3800", 0x178 },
		{ "an empty piece", "9304 50 9304", 0, VALUE_OPTIMIZED_OUT },
		{ "too few pieces", "50 9304", 0, VALUE_OPTIMIZED_OUT },
		{ "an implicit value", "9e08 0102030405060708", 0x0807060504030201 },
		{ "a variable index", "7300 7100 22", 43 },
		{ "outside the window", "7300 7200 22", 0, VALUE_OUTSIDE_WINDOW },
		{ "an entry value", "a30154 9f", 999999 },
		{ "an entry pointer that rbx holds", "a30155 2308", 42 },
		{ "an entry pointer that nothing holds", "a30154", 0, VALUE_OUT_OF_REACH },
		{ "a vector register", "61", 0, VALUE_VECTOR_REGISTER },
		{ "thread-local", "30 9b", 0, VALUE_THREAD_LOCAL },
		{ "division by zero", "7000 7400 1b 9f", 0, VALUE_DIVISION_BY_ZERO },
		{ "an endless loop", "2ffdff", 0, VALUE_UNSUPPORTED },
		{ "an endless choice", "7000 28fbff", 0, VALUE_UNSUPPORTED },
		{ "an empty stack", "22", 0, VALUE_UNSUPPORTED },
		{ "cut short", "0e01", 0, VALUE_UNSUPPORTED },
	};
	struct process p = { { 0x1122334455667788, 16, 4000, MEMORY_START },
			     { [4] = 999999, [5] = MEMORY_START },
			     { MEMORY_START + 16, 42, 43 } };
	uint64_t word;

	for (size_t i = 0; i < COUNT(rows); i++) {
		CHECK_EQ(t, rows[i].name, result_of(t, from_hex(t, rows[i].hex), &p, &word),
			 rows[i].status);
		CHECK_EQ(t, rows[i].name, word, rows[i].want);
	}
}

TEST(an_entry_value_needs_the_entry)
{
	struct process p = { .entry_regs[4] = 7 };
	struct program program = compiled(t, from_hex(t, "a30154 9f"));
	struct finish_input input = { .hit = fetch_all(t, &program, &p) };

	CHECK_EQ(t, "status", finish_run(finish_new(&program, &t->arena), &input)->status,
		 VALUE_ENTRY_NOT_SEEN);
}

struct writer {
	struct test *t;
	const struct process *process;
	uint8_t code[4096];
	size_t n;
};

static void put(struct writer *w, uint64_t number, size_t size)
{
	memcpy(w->code + w->n, &number, size);
	w->n += size;
}

static uint64_t write_leaf(struct writer *w)
{
	uint64_t number = test_random(w->t), reg = number % 6, small = number >> 8 & 31;

	switch (test_random(w->t) % 5) {
	case 0:
		put(w, DW_OP_lit0 + small, 1);
		return small;
	case 1:
		put(w, DW_OP_const2s | number << 8, 3);
		return (uint64_t)(int16_t)number;
	case 2:
		put(w, DW_OP_entry_value | 1 << 8 | (DW_OP_reg0 + reg) << 16, 3);
		return w->process->entry_regs[reg];
	case 3:
		put(w, (DW_OP_breg0 + 6) | reg * 8 << 8 | DW_OP_deref_size << 16 | 4 << 24, 4);
		return (uint32_t)w->process->memory[reg];
	default:
		put(w, (DW_OP_breg0 + reg) | small << 8, 2);
		return w->process->regs[reg] + small;
	}
}

/* Writes a random expression, and gives its value. */
static uint64_t write_tree(struct writer *w, unsigned depth)
{
	if (!depth)
		return write_leaf(w);

	uint64_t x = write_tree(w, depth - 1), y = write_tree(w, test_random(w->t) % depth);
	int64_t sx = (int64_t)x, sy = (int64_t)y;
	const struct {
		uint64_t code, size, value;
	} rows[] = {
		{ DW_OP_plus, 1, x + y },
		{ DW_OP_minus, 1, x - y },
		{ DW_OP_swap | DW_OP_minus << 8, 2, y - x },
		{ DW_OP_mul, 1, x * y },
		{ DW_OP_and, 1, x & y },
		{ DW_OP_or | DW_OP_not << 8, 2, ~(x | y) },
		{ DW_OP_xor | DW_OP_neg << 8, 2, -(x ^ y) },
		{ DW_OP_drop | DW_OP_abs << 8, 2, sx < 0 ? -x : x },
		{ DW_OP_shl, 1, y < 64 ? x << y : 0 },
		{ DW_OP_shr, 1, y < 64 ? x >> y : 0 },
		{ DW_OP_shra, 1, (uint64_t)(sx >> MIN(y, 63)) },
		{ DW_OP_lt, 1, sx < sy },
		{ DW_OP_ge, 1, sx >= sy },
		{ DW_OP_ne, 1, x != y },
		{ y + 1 > 1 ? DW_OP_div : DW_OP_plus, 1, y + 1 > 1 ? (uint64_t)(sx / sy) : x + y },
		{ y ? DW_OP_mod : DW_OP_plus, 1, y ? x % y : x },
		/* y ? x : ~x, by a branch. */
		{ DW_OP_bra | 1 << 8 | DW_OP_not << 24, 4, y ? x : ~x },
	};
	size_t pick = test_random(w->t) % COUNT(rows);

	put(w, rows[pick].code, rows[pick].size);
	return rows[pick].value;
}

static struct process random_process(struct test *t)
{
	struct process p = { .regs[6] = MEMORY_START };

	for (size_t i = 0; i < 6; i++) {
		p.regs[i] = test_random(t) >> test_random(t) % 64;
		p.entry_regs[i] = test_random(t);
		p.memory[i] = test_random(t);
	}
	return p;
}

TEST(arithmetic_matches_a_direct_computation)
{
	for (int round = 0; round < 1500; round++) {
		struct process p = random_process(t);
		struct writer w = { .t = t, .process = &p };
		uint64_t want = write_tree(&w, 1 + round % 4), got;

		put(&w, DW_OP_stack_value, 1);
		CHECK_EQ(t, "status", result_of(t, (struct bytes){ w.code, w.n }, &p, &got),
			 VALUE_OK);
		CHECK_EQ(t, "value", got, want);
	}
}

TEST(damaged_expressions_give_sound_programs)
{
	for (int round = 0; round < 1500; round++) {
		struct process p = random_process(t);
		struct writer w = { .t = t, .process = &p };
		uint64_t got;

		write_tree(&w, 3);
		for (int i = 0; i < 2; i++)
			w.code[test_random(t) % w.n] = (uint8_t)test_random(t);
		result_of(t, (struct bytes){ w.code, w.n }, &p, &got);
	}
}

#define REFUSES(damage)                                                                         \
	do {                                                                                    \
		struct program p = compiled(t, from_hex(t, "7300 06"));                         \
		struct op *last = &p.ops[p.n_ops - 1];                                          \
		CHECK(t, #damage, last->code == OP_READ && program_is_sound(&p, &arch_x86_64)); \
		(damage);                                                                       \
		CHECK(t, #damage, !program_is_sound(&p, &arch_x86_64));                         \
	} while (0)

TEST(damaged_programs_are_refused)
{
	REFUSES(last->a = (uint32_t)p.n_ops - 1);
	REFUSES(last->fetch = (uint32_t)p.n_fetches);
	REFUSES(last->number = 1);
	REFUSES(last->size = 9);
	REFUSES(last->code = OP_CODE_COUNT);
	REFUSES(last->code = OP_MISSING);
	REFUSES(p.fetches->depth = FETCH_MAX_DEPTH + 1);
	REFUSES(p.fetches->reg = 17);
	REFUSES(p.fetches[1].size = 12);
	REFUSES(p.steps->offset = 1);
	REFUSES(p.steps->op = PROGRAM_NONE);
	REFUSES(p.steps->kind = STEP_STRING);
	REFUSES(p.steps->kind = STEP_LENGTH);
	REFUSES(p.values->n_steps = 2);
}
