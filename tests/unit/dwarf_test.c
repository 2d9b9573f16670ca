/* Synthesised DWARF, for what compilers seldom or never write. */
#include "check.h"
#include "dwarf/lines.h"
#include "dwarf/ranges.h"
#include "dwarf/search.h"
#include "dwarf/types.h"

#define IMAGE_SIZE 4096

struct sample {
	struct elf *elf;
	struct dwarf *dw;
	struct die root, child;
};

/* One DWARF 5 unit: a root with no attributes, and `entries` under it from offset 13. */
static struct sample open_sample(struct test *t, const char *abbrevs, const char *entries,
				 const char *lists)
{
	static const char names[] = "\0.debug_info\0.debug_abbrev\0.debug_loclists";
	struct cursor parts[] = {
		test_cursor(t, arena_printf(&t->arena, "00000000 0500 01 08 00000000 01 %s 00",
					    entries)),
		test_cursor(t, arena_printf(&t->arena, "01 11 01 0000 %s 00", abbrevs)),
		test_cursor(t, lists),
		cursor_over(names, sizeof(names)),
	};
	Elf64_Shdr sections[] = { { 0 },
				  { 1, SHT_PROGBITS },
				  { 13, SHT_PROGBITS },
				  { 27, SHT_PROGBITS },
				  { 0, SHT_STRTAB } };
	Elf64_Ehdr header = {
		.e_ident = { 0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
		.e_type = ET_EXEC,
		.e_machine = EM_X86_64,
		.e_version = EV_CURRENT,
		.e_shoff = sizeof(header),
		.e_ehsize = sizeof(header),
		.e_shentsize = sizeof(*sections),
		.e_shnum = COUNT(sections),
		.e_shstrndx = COUNT(parts),
	};
	uint8_t *image = arena_alloc(&t->arena, IMAGE_SIZE);
	size_t size = sizeof(header) + sizeof(sections), position = 0;
	struct sample s = { 0 };
	struct err e;

	for (size_t i = 0; i < COUNT(parts); size += parts[i++].len) {
		sections[i + 1].sh_offset = size;
		sections[i + 1].sh_size = parts[i].len;
		if (parts[i].len)
			memcpy(image + size, parts[i].base, parts[i].len);
	}
	image[sections[1].sh_offset] = (uint8_t)(parts[0].len - 4);
	memcpy(image, &header, sizeof(header));
	memcpy(image + sizeof(header), sections, sizeof(sections));
	s.elf = elf_open_memory((struct bytes){ image, size }, "sample", &e);
	s.dw = dwarf_open(s.elf, "sample", NULL, &e);
	CHECK(t, entries,
	      dwarf_next_unit(s.dw, &position, &s.root) && die_child(&s.root, &s.child));
	return s;
}

static void close_sample(struct sample *s)
{
	dwarf_close(s->dw);
	elf_close(s->elf);
}

TEST(each_form_is_read_and_skipped)
{
	static const struct {
		const char *name, *form, *value;
		enum attr_class class;
		int64_t number; /* or a block's length */
		size_t size;
	} rows[] = {
		{ "data1", "0b", "ff", ATTR_CONSTANT, 255, 1 },
		{ "data2", "05", "feff", ATTR_CONSTANT, 65534, 2 },
		{ "sdata", "0d", "7e", ATTR_CONSTANT, -2 },
		{ "udata", "0f", "ac02", ATTR_CONSTANT, 300 },
		{ "implicit", "21 7d", "", ATTR_CONSTANT, -3 },
		{ "indirect", "16", "05 3412", ATTR_CONSTANT, 0x1234, 2 },
		{ "data16", "1e", "00112233445566778899aabbccddeeff", ATTR_BLOCK, 16 },
		{ "block2", "03", "0200 aabb", ATTR_BLOCK, 2 },
		{ "block4", "04", "01000000 aa", ATTR_BLOCK, 1 },
		{ "block", "09", "03 aabbcc", ATTR_BLOCK, 3 },
		{ "ref1", "11", "0c", ATTR_REFERENCE, 12 },
		{ "ref2", "12", "0c00", ATTR_REFERENCE, 12 },
		{ "ref_udata", "15", "8c00", ATTR_REFERENCE, 12 },
		{ "ref_sup8", "24", "0c00000000000000", ATTR_REFERENCE, 12 },
		{ "flag_present", "19", "", ATTR_FLAG, 1 },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct sample s = open_sample(
			t, arena_printf(&t->arena, "7f 34 00 1c %s 0308 0000", rows[i].form),
			arena_printf(&t->arena, "7f %s 7600", rows[i].value), "");
		struct attr attr = { 0 };

		CHECK(t, rows[i].name, die_attr(&s.child, DW_AT_const_value, &attr));
		CHECK_EQ(t, rows[i].name, attr.class, rows[i].class);
		CHECK_EQ(t, rows[i].name, attr.class == ATTR_BLOCK ? attr.block.n : attr.number,
			 rows[i].number);
		CHECK_EQ(t, rows[i].name, attr.size, rows[i].size);
		CHECK_STR(t, rows[i].name, die_name(&s.child), "v");
		CHECK(t, rows[i].name, !die_sibling(&s.child, &s.child) && !dwarf_damage(s.dw));
		close_sample(&s);
	}
}

TEST(location_lists)
{
	struct sample s =
		open_sample(t, "02 34 00 0217 0000", "02 00000000",
			    "05 01 50"                                    /* the default */
			    "06 0010000000000000 09 02 03 04 10 10 01 51" /* views, empty range */
			    "06 ffffffffffffffff 04 10 20 01 52"          /* dropped */
			    "08 0000000000000000 10 01 53"                /* dropped */
			    "07 0020000000000000 0820000000000000 01 54 00");
	static const uint64_t want[][4] = {
		{ 0x1010, 0x1010, 3, 0x51 },
		{ 0x2000, 0x2008, 0, 0x54 },
		{ 0, UINT64_MAX, 0, 0x50 },
	};
	struct location_list list = { 0 };

	CHECK(t, "found", ranges_locations(&s.child, DW_AT_location, &t->arena, &list));
	CHECK_EQ(t, "count", list.n, COUNT(want));
	for (size_t i = 0; i < MIN(list.n, COUNT(want)); i++) {
		CHECK_EQ(t, "start", list.at[i].range.start, want[i][0]);
		CHECK_EQ(t, "end", list.at[i].range.end, want[i][1]);
		CHECK_EQ(t, "view", list.at[i].end_view, want[i][2]);
		CHECK_EQ(t, "expression", list.at[i].expression.at[0], want[i][3]);
	}
	close_sample(&s);
}

TEST(cycles_end)
{
	static const struct {
		const char *name, *abbrevs, *entries;
	} rows[] = {
		{ "typedef of itself", "02 16 00 4911 0000", "02 0d" },
		{ "array of itself", "02 01 00 4911 0000", "02 0d" },
		{ "its own origin", "02 2e 00 3111 0000", "02 0d" },
		{ "its own sibling", "02 13 01 0111 0000", "02 0d 00" },
		{ "twice its own member", "02 13 01 0000 03 0d 00 4911 0000", "02 030d 030d 00" },
		{ "twice its own parameter", "02 15 01 0000 03 05 00 4911 0000",
		  "02 030d 030d 00" },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct sample s = open_sample(t, rows[i].abbrevs, rows[i].entries, "");
		struct type_member member;
		uint64_t size;

		CHECK(t, rows[i].name, !types_size(&s.child, &size));
		CHECK(t, rows[i].name, !types_find_member(&s.child, "m", &member));
		CHECK(t, rows[i].name, !die_qualified_name(&s.child, &t->arena));
		CHECK(t, rows[i].name, strlen(types_name(&s.child, &t->arena)) < 4096);
		CHECK(t, rows[i].name, !die_sibling(&s.child, &s.child));
		close_sample(&s);
	}
}

TEST(templates_are_found_by_their_plain_name)
{
	static const struct {
		const char *name, *wanted;
		size_t count;
	} rows[] = {
		{ "f", "f", 1 },
		{ "f<int>", "f", 1 },
		{ "f<int>", "f<int>", 1 },
		{ "main.F[int]", "main.F", 1 },
		{ "operator< <int>", "operator<", 1 },
		{ "operator<<", "operator<", 0 },
		{ "operator<=>", "operator", 0 },
		{ "operator[]", "operator", 0 },
		{ "of", "f", 0 },
		{ "fo", "f", 0 },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		const char *entry = "02 0010000000000000 08";
		struct die_list found = { 0 };

		for (size_t j = 0; j <= strlen(rows[i].name); j++)
			entry = arena_printf(&t->arena, "%s%02x", entry, rows[i].name[j]);
		struct sample s = open_sample(t, "02 2e 00 1101 120b 0308 0000", entry, "");
		search_function_entries(s.dw, rows[i].wanted, false, &t->arena, &found);
		CHECK_EQ(t, rows[i].name, found.n, rows[i].count);
		close_sample(&s);
	}
}

TEST(the_row_for_an_address)
{
	static const struct line_row rows[] = {
		{ 0x10, 1, .is_statement = true },
		{ 0x10, 2, .is_statement = true },
		{ 0x10, 3 },
		{ 0x14, 0 },
		{ 0x18, 4 },
		{ 0x20, 4, .end_sequence = true },
		{ 0x20, 7 },
		{ 0x24, 7, .end_sequence = true },
	};
	static const uint32_t want[][2] = { { 0xf, 0 },  { 0x10, 2 }, { 0x15, 2 },
					    { 0x1f, 4 }, { 0x20, 7 }, { 0x24, 0 } };
	struct line_table table = { .rows = rows, .n_rows = COUNT(rows) };

	for (size_t i = 0; i < COUNT(want); i++) {
		const struct line_row *row = lines_at(&table, want[i][0]);

		CHECK_EQ(t, "line", row ? row->line : 0, want[i][1]);
	}
}

TEST(paths_match_by_whole_components)
{
	static const struct {
		const char *wanted, *path;
		bool matches;
	} rows[] = {
		{ "a.c", "/src/a.c", true },
		{ "a.c", "/src/data.c", false },
		{ "src/a.c", "/x/src/a.c", true },
		{ "rc/a.c", "/src/a.c", false },
		{ "/src/a.c", "/x/src/a.c", false },
		{ "./a.c", "/src/a.c", true },
		{ "/x/a.c", "/x/build/../a.c", true },
		{ "lib/*.c", "/x/lib/a.c", true },
		{ "*.h", "/x/a.c", false },
		{ "", "/x/a.c", false },
	};

	for (size_t i = 0; i < COUNT(rows); i++)
		CHECK_EQ(t, rows[i].wanted, lines_path_matches(rows[i].wanted, rows[i].path),
			 rows[i].matches);
}
