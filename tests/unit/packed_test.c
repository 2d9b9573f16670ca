#include "typed.h"

#include "tracefs/packed.h"

#define DI 5
#define SI 4

static const struct fetch n_word = { .reg = DI, .size = 8 }, name_word = { .reg = SI, .size = 8 },
			  name_text = { .reg = SI, .depth = 1, .size = 264 },
			  pair = { .reg = DI, .depth = 2, .size = 16, .offsets = { 8, -16 } },
			  global = { .root = FETCH_GLOBAL, .size = 8, .address = 0x404010 },
			  member = { .reg = SI, .depth = 1, .size = 8 },
			  triple = { .reg = SI, .depth = 1, .size = 24 },
			  large = { .reg = DI, .depth = 1, .size = 1040 };

static struct elf elf = { .arch = &arch_x86_64 };
static struct module module = { .elf = &elf, .path = "/app" };

/* Each value is the low bytes of the first argument. */
static const struct {
	const char *key, *type;
} values[] = {
	{ "n", "signed 4" },
	{ "u", "unsigned 1" },
	{ "p", "hex 8" },
	{ "rate", "float 8" },
};

static struct live_probe *probe_with(struct test *t, const char *condition)
{
	struct live_probe *probe = ARENA_NEW(&t->arena, struct live_probe);
	struct plan *plan = ARENA_NEW(&t->arena, struct plan);
	struct program *p = &plan->program;
	struct err e;

	p->n_fields = COUNT(values);
	p->fields = arena_array(&t->arena, p->n_fields, sizeof(*p->fields));
	p->values = arena_array(&t->arena, p->n_fields, sizeof(*p->values));
	for (size_t i = 0; i < p->n_fields; i++) {
		p->fields[i] = (struct field){ .key = values[i].key,
					       .name = values[i].key,
					       .type = typed_type(t, values[i].type) };
		p->values[i].direct =
			(struct direct){ .exists = true,
					 .fetch = { .reg = DI, .size = p->fields[i].type->size } };
	}
	plan->module = &module;
	probe->plan = plan;
	probe->full_desc = (struct event_desc){ .fields = p->fields, .n_fields = p->n_fields };
	if (condition)
		CHECK(t, condition,
		      spec_parse_condition(condition, &t->arena, &probe->conditions[0], &e));
	return probe;
}

TEST(the_kernel_tests_what_it_can_and_never_more)
{
	/* A condition; the test on a packed event; the test on one with named fields. */
	static const char *const rows[][3] = {
		{ "n > 100", "f6_0 > 100", "n > 100" },
		{ "100 > n", "f6_0 < 100", "n < 100" },
		{ "!(n >= -1)", "f6_0 < -1", "n < -1" },
		{ "u", "f0_0 != 0", "u != 0" },
		{ "u & 4", "f0_0 & 4", "u & 4" },
		{ "n == 1 || u == 2", "(f6_0 == 1) || (f0_0 == 2)", "(n == 1) || (u == 2)" },
		{ "!(n == 1 || n == 2)", "(f6_0 != 1) && (f6_0 != 2)", "(n != 1) && (n != 2)" },
		{ "n == 1 && rate > 2", "f6_0 == 1", "n == 1" },
		{ "p == 16", "f3_0 == 16", "p == 16" },
		{ "p > 16", "f3_0 > 16", "" },
		{ "n == 1 || rate > 2", "", "" },
		{ "!(n == 1 && rate > 2)", "", "" },
		{ "!(u & 4)", "", "" },
		{ "u == 256", "", "" },
		{ "u > -1", "", "" },
		{ "n < 3000000000", "", "" },
		{ "n == u", "", "" },
		{ "absent == 1", "", "" },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct live_probe *probe = probe_with(t, rows[i][0]);
		const char *test = pushdown_of(probe, false, &t->arena).test;

		CHECK_STR(t, rows[i][0], test ? test : "", rows[i][1]);
		probe->plan = NULL;
		test = pushdown_for_format(probe, &t->arena);
		CHECK_STR(t, rows[i][0], test ? test : "", rows[i][2]);
	}
}

struct site_row {
	const struct fetch *fetches[2];
	const char *condition;
};

static void add_site(struct test *t, struct packer *p, const struct site_row *row, uint32_t number)
{
	struct live_probe *probe = probe_with(t, row->condition);
	struct plan *plan = arena_copy(&t->arena, probe->plan, sizeof(*plan));
	struct trap point = { .vaddr = 0x401000 + number,
			      .file_offset = 0x1000 + number,
			      .roles = TRAP_HIT };
	struct live_trap trap = { .probe = probe,
				  .planned = arena_copy(&t->arena, &point, sizeof(point)),
				  .number = number,
				  .offsets = arena_array(&t->arena, 2, sizeof(uint16_t)) };

	plan->program.fetches = arena_array(&t->arena, 2, sizeof(struct fetch));
	for (size_t i = 0; i < 2 && row->fetches[i]; i++)
		plan->program.fetches[plan->program.n_fetches++] = *row->fetches[i];
	probe->plan = plan;
	pack_add(p, arena_copy(&t->arena, &trap, sizeof(trap)));
}

/* Each pack's lines, and then its filter in brackets. */
static const char *spell_all(struct test *t, struct packer *p)
{
	struct out all = { 0 };

	for (size_t i = 0; i < p->packs.n; i++) {
		const struct pack *pack = p->packs.at[i];
		struct out filter = { 0 };

		for (size_t j = 0; j < pack->traps.n; j++)
			out_printf(&all, "%s\n",
				   pack_spell(p, pack, pack->traps.at[j], &filter, &t->arena));
		out_printf(&all, "[%s]", out_take(&filter, &t->arena));
	}
	hash_free(&p->latest);
	return out_take(&all, &t->arena);
}

TEST(sites_become_lines)
{
	static const struct {
		const char *name;
		struct site_row sites[2];
		const char *want;
		bool no_multi_site;
	} rows[] = {
		{ "the primer's example",
		  { { { &n_word }, "n > 100" }, { { &name_word, &member } } },
		  "s=\\0:u32 w0=%di w1=%sp f6_0=%di:s32\n"
		  "s=\\1:u32 w0=%si w1=+0(%si) f6_0=%sp:s32\n[(s != 0 || (f6_0 > 100))]" },
		{ "a string pads no other site",
		  { { { &n_word } }, { { &name_word, &name_text } } },
		  "s=\\0:u32 w0=%di\n[]s=\\1:u32 w0=%si w1=+0(%si):x64[33]\n[]" },
		{ "a short fetch is padded from a register",
		  { { { &n_word } }, { { &triple } } },
		  "s=\\0:u32 w0=%di w1=%sp w2=%sp\ns=\\1:u32 w0=+0(%si) w1=+8(%si) "
		  "w2=+16(%si)\n[]" },
		{ "two words, and a global",
		  { { { &pair } }, { { &global } } },
		  "s=\\0:u32 w0=-16(+8(%di)) w1=-8(+8(%di))\ns=\\1:u32 w0=+12303(%ip) w1=%sp\n[]" },
		{ "several arrays",
		  { { { &large } }, { { &n_word } } },
		  "s=\\0:u32 w0=+0(%di):x64[64] w1=+512(%di):x64[64] w2=+1024(%di):x64[2]\n[]"
		  "s=\\1:u32 w0=%di\n[]" },
		{ "an event for each site",
		  { { { &n_word }, "n == 3" }, { { &name_word } } },
		  "w0=%di f6_0=%di:s32\n[f6_0 == 3]w0=%si\n[]",
		  .no_multi_site = true },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct packer p = { .arena = &t->arena,
				    .limits = kernel_limits_usual,
				    .has_multi_site = !rows[i].no_multi_site };

		for (uint32_t n = 0; n < 2; n++)
			add_site(t, &p, &rows[i].sites[n], n);
		CHECK_STR(t, rows[i].name, spell_all(t, &p), rows[i].want);
	}
}

/* Sites with blocks of 9 words, 10 words and so on. */
static void add_unlike_sites(struct test *t, struct packer *p, uint32_t n)
{
	for (uint32_t i = 0; i < n; i++) {
		struct fetch block = { .reg = DI, .depth = 1, .size = (9 + i) * 8 };

		add_site(t, p, &(struct site_row){ { &block } }, 100 + i);
	}
}

TEST(packs_grow_only_for_a_great_many_sites)
{
	static const struct {
		const char *name;
		size_t n_expected, most;
	} rows[] = {
		{ "some", 6000, PACK_USUAL_SITES },
		{ "many", 9000, 1501 },
		{ "a great many", 60000, PACK_MAX_SITES },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct packer p = { .arena = &t->arena,
				    .has_multi_site = true,
				    .limits = kernel_limits_usual };

		pack_allow_large(&p, rows[i].n_expected);
		for (uint32_t n = 0; n <= rows[i].most; n++)
			add_site(t, &p, &(struct site_row){ { &n_word } }, n);
		CHECK_EQ(t, rows[i].name, p.packs.n, 2);
		CHECK_EQ(t, rows[i].name, p.packs.at[0]->traps.n, rows[i].most);
		hash_free(&p.latest);
	}
}

TEST(many_shapes_share_few_packs)
{
	struct packer p = { .arena = &t->arena,
			    .has_multi_site = true,
			    .limits = kernel_limits_usual };

	add_unlike_sites(t, &p, 50);
	CHECK_EQ(t, "packs", p.packs.n, 8);
	CHECK_EQ(t, "the first is not padded", p.packs.at[0]->shape.block_words[0], 9);
	hash_free(&p.latest);
}

TEST(a_shared_record_stays_within_the_limit)
{
	static const struct fetch one = { .reg = DI, .depth = 1, .size = 1600 },
				  half = { .reg = DI, .depth = 1, .size = 1000 },
				  rest = { .reg = SI, .depth = 1, .size = 600 };

	for (int is_small = 0; is_small < 2; is_small++) {
		struct packer p = { .arena = &t->arena,
				    .has_multi_site = true,
				    .limits = is_small ? kernel_limits_for_small_records()
						       : kernel_limits_usual };

		add_unlike_sites(t, &p, 8);
		add_site(t, &p, &(struct site_row){ { &one } }, 0);
		add_site(t, &p, &(struct site_row){ { &half, &rest } }, 1);
		CHECK_EQ(t, "packs for 2200 bytes", p.packs.n, is_small ? 10 : 9);
		hash_free(&p.latest);
	}
}

TEST(measured_text_is_never_short)
{
	for (int i = 0; i < 2000; i++) {
		struct fetch f = { .root = test_random(t) % 3,
				   .reg = test_random(t) % 16,
				   .depth = test_random(t) % 4,
				   .address = test_random(t) >> (20 + test_random(t) % 44),
				   .size = 8 };
		struct line_load load = { 0 };
		struct out text = { 0 };

		for (size_t j = 0; j < f.depth; j++)
			f.offsets[j] = (int32_t)test_random(t) >> (1 + test_random(t) % 31);
		kernel_limits_add_fetch(&kernel_limits_usual, &f, &arch_x86_64, &load);
		out_str(&text, " w127=");
		program_print_fetch(&text, &f, &arch_x86_64, (struct fetch_origin){ 0 }, 0);
		out_str(&text, ":x64[64]");

		const char *spelled = out_take(&text, &t->arena);
		CHECK(t, spelled, load.text >= strlen(spelled));
		CHECK(t, spelled, f.root == FETCH_GLOBAL || load.text <= strlen(spelled) + 1);
	}
}
