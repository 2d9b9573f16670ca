/* Plan files and state files of version 1, and the named layout of the plans in them. */
#include "plan/planfile.h"

#include "check.h"
#include "fetch/finish.h"
#include "live/lasting.h"
#include "tracefs/named.h"

/* Files like this are in use: a change that breaks it needs a new version. */
#define SAMPLE_PLAN                                                                     \
	"vartap-plan 1\n"                                                               \
	"binary /opt/my\\x20bank x86_64 0badcafe 0x0\n"                                 \
	"probe bank post post\\x20n\\x20next=n\\x20p->rate\\x20\\x5c7\\x20if\\x20n>1\n" \
	"  place post /src/bank.c 12 0x400200 0x400200\n"                               \
	"  point 0x400200 0x200 0x0 8 0 0\n"                                            \
	"  fetch 0 5 0x0 8 0 0\n"                                                       \
	"  fetch 0 4 0x0 8 0 1 -16\n"                                                   \
	"  op 3 - - - 0 8 0\n"                                                          \
	"  op 0 - - - 0 0 7\n"                                                          \
	"  op 5 0 1 - 0 0 0\n"                                                          \
	"  op 3 - - - 1 8 0\n"                                                          \
	"  step 0 0 4 0 - - 0\n"                                                        \
	"  step 0 0 4 2 - - 0\n"                                                        \
	"  step 0 0 8 3 - - 0\n"                                                        \
	"  step 0 0 2 1 - - 0\n"                                                        \
	"  value n n 0 signed 4 0 1 0 0 0 0 0 5 0x0 4 0 0\n"                            \
	"  value next next 0 signed 4 1 1 0\n"                                          \
	"  value p->rate rate 0 float 8 2 1 0 0 0 0 0 4 0x0 8 0 1 -16\n"                \
	"  value week week 0 unsigned 2 3 1 0\n"                                        \
	"  shown 4 n>1\n"                                                               \
	"probe bank post__return post%return\\x20$retval\n"                             \
	"  place post \"\" 0 0x400200 0x400200\n"                                       \
	"  is return\n"                                                                 \
	"  point 0x400200 0x200 0x0 2 0 8 0 7 0x0 8 0 0\n"                              \
	"  point 0x400200 0x200 0x0 8 1 0 0 7 0x0 8 0 0\n"                              \
	"  fetch 0 0 0x0 8 0 0\n"                                                       \
	"  op 3 - - - 0 8 0\n"                                                          \
	"  step 0 0 4 0 - - 0\n"                                                        \
	"  value $retval arg1 0 signed 4 0 1 0 0 0 0 0 0 0x0 4 0 0\n"                   \
	"  shown 1\n"                                                                   \
	"end\n"

#define SAMPLE_STATE                                                 \
	"vartap-state 1\n"                                           \
	"event 1402\n"                                               \
	"line p:bank/post\\x20/proc/self/fd/4:0x200\\x20n=%di:s32\n" \
	"values n\\x20if\\x20n>1\n"                                  \
	"file /opt/my\\x20bank 2049 77\n" SAMPLE_PLAN

#define BASE 0x400000
#define CODE 0x200

struct image {
	Elf64_Ehdr header;
	Elf64_Phdr segments[2];
	Elf64_Nhdr note;
	char owner[4];
	uint8_t build_id[4];
	uint8_t padding[CODE - sizeof(Elf64_Ehdr) - 2 * sizeof(Elf64_Phdr) - sizeof(Elf64_Nhdr) -
			8];
	uint8_t code[8];
	char names[8];
	Elf64_Sym symbols[2];
	Elf64_Shdr sections[4];
};

#define PART(member) \
	.sh_offset = offsetof(struct image, member), .sh_size = sizeof(((struct image *)0)->member)

/* A program whose one function is: push %rbp; mov %rsp,%rbp; mov %edi,%eax; pop %rbp; ret. */
static const struct image image = {
	.header = { { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
		    .e_type = ET_EXEC,
		    .e_machine = EM_X86_64,
		    .e_version = EV_CURRENT,
		    .e_phoff = offsetof(struct image, segments),
		    .e_shoff = offsetof(struct image, sections),
		    .e_ehsize = sizeof(Elf64_Ehdr),
		    .e_phentsize = sizeof(Elf64_Phdr),
		    .e_phnum = 2,
		    .e_shentsize = sizeof(Elf64_Shdr),
		    .e_shnum = 4,
		    .e_shstrndx = 2 },
	.segments = { { PT_LOAD, PF_R | PF_X, 0, BASE, BASE, CODE + 8, CODE + 8, 0x1000 },
		      { PT_NOTE, PF_R, offsetof(struct image, note), .p_filesz = 20,
			.p_align = 4 } },
	.note = { 4, 4, NT_GNU_BUILD_ID },
	.owner = "GNU",
	.build_id = { 0x0b, 0xad, 0xca, 0xfe },
	.code = { 0x55, 0x48, 0x89, 0xe5, 0x89, 0xf8, 0x5d, 0xc3 },
	.names = "\0post",
	.symbols[1] = { 1, ELF64_ST_INFO(STB_GLOBAL, STT_FUNC), 0, 1, BASE + CODE, 8 },
	.sections = { { 0 },
		      { .sh_type = SHT_PROGBITS,
			.sh_flags = SHF_ALLOC | SHF_EXECINSTR,
			.sh_addr = BASE + CODE,
			PART(code) },
		      { .sh_type = SHT_STRTAB, PART(names) },
		      { .sh_type = SHT_SYMTAB,
			PART(symbols),
			.sh_link = 2,
			.sh_info = 1,
			.sh_entsize = sizeof(Elf64_Sym) } },
};

static struct module *open_image(void)
{
	struct err e;
	struct bytes bytes = { (const uint8_t *)&image, sizeof(image) };

	return module_adopt(elf_open_memory(bytes, "bank", &e), "/opt/my bank",
			    &(struct debug_search){ 0 }, &e);
}

static struct module *give(void *module, const char *path, const char *build_id, struct err *e)
{
	(void)path, (void)build_id, (void)e;
	return module;
}

static struct bytes bytes_of(const char *text)
{
	return (struct bytes){ (const uint8_t *)text, strlen(text) };
}

static bool read_plans(const char *text, struct module *m, struct arena *a, struct plan_list *plans,
		       struct err *e)
{
	return planfile_read(bytes_of(text), "sample", give, m, a, plans, e);
}

static const char *written(const struct plan_list *plans, struct arena *a)
{
	struct out o = { 0 };

	planfile_write(&o, plans);
	return out_take(&o, a);
}

static const char *edited(struct test *t, const char *from, const char *to)
{
	const char *text = SAMPLE_PLAN, *at = strstr(text, from);

	if (!CHECK(t, from, at != NULL))
		return text;
	return arena_printf(&t->arena, "%.*s%s%s", (int)(at - text), text, to, at + strlen(from));
}

static const char *no_name(void *process, uint64_t address)
{
	(void)process, (void)address;
	return NULL;
}

/* Every fetch gives `word`, over and over. */
static const struct value *run_on(const struct plan *plan, uint64_t word, struct arena *a)
{
	uint64_t *raw = arena_array(a, 512, sizeof(*raw));
	struct fetched fetched = { (const uint8_t *)raw,
				   arena_array(a, plan->program.n_fetches + 1, sizeof(uint16_t)) };

	for (size_t i = 0; i < 512; i++)
		raw[i] = word;
	return finish_run(finish_new(&plan->program, a),
			  &(struct finish_input){ .hit = fetched,
						  .entry = fetched,
						  .bias = 0,
						  .comm = "bank",
						  .process = NULL,
						  .process_at_entry = no_name });
}

TEST(the_sample_keeps_its_meaning)
{
	struct module *m = open_image();
	struct plan_list plans = { 0 };
	struct err e = { 0 };

	read_plans(SAMPLE_PLAN, m, &t->arena, &plans, &e);
	if (CHECK_EQ(t, e.cause, plans.n, 2)) {
		const struct value *values = run_on(&plans.at[0], 30, &t->arena);

		CHECK_STR(t, "spec", plans.at[0].spec, "post n next=n p->rate \\7 if n>1");
		CHECK_STR(t, "condition", plans.at[0].condition, "n>1");
		CHECK_EQ(t, "fetched", load_le(values[0].bytes, 4), 30);
		CHECK_EQ(t, "computed", load_le(values[1].bytes, 4), 37);
		CHECK(t, "return", plans.at[1].is_return && !plans.at[1].file);
		CHECK_EQ(t, "roles", plans.at[1].traps.at[0].roles, TRAP_ENTRY);
		/* Version 2 only adds to what a plan can say. */
		CHECK_STR(t, "round trip", written(&plans, &t->arena),
			  arena_printf(&t->arena, "vartap-plan 2%s", strchr(SAMPLE_PLAN, '\n')));
	}
	module_close(m);
}

TEST(the_sample_has_perfs_fields)
{
	struct module *m = open_image();
	struct plan_list plans = { 0 };
	struct named_event event;
	struct err e = { 0 };

	if (CHECK(t, e.cause, read_plans(SAMPLE_PLAN, m, &t->arena, &plans, &e))) {
		named_make(&plans.at[0], "post_1", &kernel_limits_usual, &t->arena, &event, &e);
		CHECK_STR(t, "entry", tracefs_line(event.lines.at, &t->arena),
			  "p:bank/post_1 /opt/my bank:0x200 n=%di:s32 rate_raw=-16(%si):x64 "
			  "week=\\7:x16");
		CHECK_STR(t, "left out", event.left_out.at[0], "next");
		CHECK_STR(t, "raw", event.raw.at[0], "p->rate");

		struct kernel_limits no_immediates = kernel_limits_usual;
		no_immediates.has_immediates = false;
		named_make(&plans.at[0], "post", &no_immediates, &t->arena, &event, &e);
		CHECK_EQ(t, "old kernel", event.left_out.n, 2);
		named_make(&plans.at[1], "r", &kernel_limits_usual, &t->arena, &event, &e);
		CHECK_EQ(t, "no companion", event.lines.n, 1);
		CHECK_STR(t, "return", tracefs_line(event.lines.at, &t->arena),
			  "r:bank/r /opt/my bank:0x200 $retval");
	}
	module_close(m);
}

TEST(a_loop_at_the_entry_is_noted)
{
	struct module *m = open_image();
	const char *text =
		edited(t, "0x0 8 0 0\n  fetch 0 5", "0x0 74 0 8 0 7 0x0 8 0 0\n  fetch 0 5");
	struct plan_list plans = { 0 };
	struct named_event event;
	struct err e = { 0 };

	read_plans(text, m, &t->arena, &plans, &e);
	CHECK_EQ(t, e.cause, plans.n, 2);
	for (size_t i = 0; i < plans.n; i++) {
		named_make(&plans.at[i], "post", &kernel_limits_usual, &t->arena, &event, &e);
		CHECK_EQ(t, plans.at[i].name, event.counts_loops, i == 0);
	}
	module_close(m);
}

TEST(a_numbered_name_fits_the_kernel)
{
	const char *name = named_numbered(arena_printf(&t->arena, "f%070d", 0), 12, &t->arena);

	CHECK_EQ(t, "length", strlen(name), 63);
	CHECK(t, "number", str_ends(name, "0_12"));
}

TEST(damage_is_refused_with_its_cause)
{
	static const struct {
		const char *from, *to, *cause;
	} rows[] = {
		{ "vartap-plan", "post", "not a vartap plan" },
		{ "plan 1", "plan 3", "version 3" },
		{ "end\n", "", "cut short" },
		{ "end\n", "end\nend\n", "at line 32" },
		{ "0badcafe", "0badcaff", "another build" },
		{ "0badcafe", "\"\"", "another build" },
		{ "x86_64", "aarch64", "is for aarch64" },
		{ "/opt/my", "opt/my", "at line 2" },
		{ "probe bank post ", "probe bank post\\x0a-:x/y ", "at line 3" },
		{ "probe bank", "probe ../bank", "at line 3" },
		{ "value n n ", "value n n=%di\\x20m ", "at line 16" },
		{ "value next next", "value next n", "the values of bank:post" },
		{ "point 0x400200 0x200", "point 0x400202 0x202", "cannot be used" },
		{ "point 0x400200 0x200", "point 0x400200 0x202", "does not fit" },
		{ "0x200 0x0 8 0", "0x200 0x100 8 0", "does not fit" },
		{ "0x400200 0x200 0x0 8 1", "0x400201 0x201 0x0 8 1", "does not fit" },
		{ "  point 0x400200 0x200 0x0 8 0 0\n", "", "the addresses of" },
		{ "fetch 0 5", "fetch 0 99", "the values of" },
		{ "0 1 -16", "0 8 1 1 1 1 1 1 1 1", "at line 7" },
		{ "0 1 -16", "0 1 4294967296", "at line 7" },
		{ "op 5 0 1", "op 5 0 2", "the values of" },
		{ "step 0 0 4 0", "step 0 1 4 0", "the values of" },
		{ "shown 4", "shown 5", "at line 20" },
		{ "shown 4 n>1", "shown 4 n>", "the condition of" },
		{ "is return", "is new", "at line 23" },
	};
	struct module *m = open_image();

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct plan_list plans = { 0 };
		struct err e = { 0 };

		CHECK(t, rows[i].to,
		      !read_plans(edited(t, rows[i].from, rows[i].to), m, &t->arena, &plans, &e));
		CHECK_HAS(t, rows[i].to, e.cause, rows[i].cause);
		CHECK_EQ(t, rows[i].to, plans.n, 0);
	}
	module_close(m);
}

/* Replaces a word, which gets further into the reader than a changed byte does. */
static const char *mutated(struct test *t, const char *text, struct arena *a)
{
	static const char *const words[] = {
		"0",         "1",        "2",          "3",
		"4",         "7",        "8",          "16",
		"24",        "64",       "3072",       "65536",
		"-",         "-1",       "4294967295", "18446744073709551615",
		"\"\"",      "\\x0a",    "\n",         "",
		"string 24", "text 8 0",
	};
	const char *at = text + test_random(t) % strlen(text);

	at += strcspn(at, " \n");
	at += *at != '\0';
	return arena_printf(a, "%.*s%s%s", (int)(at - text), text,
			    words[test_random(t) % COUNT(words)], at + strcspn(at, " \n"));
}

static void use_plan(struct test *t, const struct plan *plan, struct arena *a)
{
	struct named_event event;
	struct err e;

	run_on(plan, test_random(t), a);
	if (!named_make(plan, plan->name, &kernel_limits_usual, a, &event, &e))
		return;
	for (size_t i = 0; i < event.lines.n; i++) {
		CHECK(t, "one line", !strpbrk(tracefs_line(&event.lines.at[i], a), "\n#"));
		CHECK(t, "an instruction", event.lines.at[i].offset == CODE);
	}
}

TEST(a_mutated_plan_is_refused_or_safe)
{
	struct module *m = open_image();
	size_t accepted = 0, rounds = 20000;

	for (size_t round = 0; round < rounds; round++) {
		struct plan_list plans = { 0 }, again = { 0 };
		const char *text = SAMPLE_PLAN;
		struct arena a = { 0 };
		struct err e;

		for (size_t n = 1 + round % 3; n--;)
			text = mutated(t, text, &a);
		if (read_plans(text, m, &a, &plans, &e)) {
			accepted++;
			CHECK(t, text, read_plans(written(&plans, &a), m, &a, &again, &e));
		}
		for (size_t i = 0; i < plans.n; i++)
			use_plan(t, &plans.at[i], &a);
		arena_free(&a);
	}
	CHECK(t, "both outcomes", accepted > rounds / 50 && accepted < rounds / 2);
	module_close(m);
}

TEST(state_round_trips)
{
	struct state state;
	struct out o = { 0 };

	if (!CHECK(t, "sample", state_parse(bytes_of(SAMPLE_STATE), &t->arena, &state)))
		return;
	CHECK_EQ(t, "id", state.event_id, 1402);
	CHECK_STR(t, "line", state.lines.at[0], "p:bank/post /proc/self/fd/4:0x200 n=%di:s32");
	CHECK_STR(t, "path", state.path, "/opt/my bank");
	CHECK_EQ(t, "device", state.device, 2049);
	CHECK_EQ(t, "inode", state.inode, 77);
	CHECK_STR(t, "plan", (const char *)state.plan.at, SAMPLE_PLAN);
	state_print(&o, &state);
	CHECK_STR(t, "text", out_take(&o, &t->arena), SAMPLE_STATE);
}

TEST(state_that_is_cut_in_its_head_is_refused)
{
	struct bytes text = bytes_of(SAMPLE_STATE);
	struct state state;

	for (text.n -= strlen(" 77\n" SAMPLE_PLAN) - 1; text.n; text.n--)
		CHECK(t, "cut", !state_parse(text, &t->arena, &state));
}
