#include "typed.h"

TEST(words_read_back)
{
	static const char *const rows[] = { "", "\"\"", "#a", "a b\n\r\t", "\\x41", "\xff" };
	struct out o = { 0 };

	out_str(&o, "\xef\xbb\xbf# note\r\n\n  line ");
	for (size_t i = 0; i < COUNT(rows); i++)
		wordfile_put(&o, rows[i]);
	wordfile_put_number(&o, UINT64_MAX);
	wordfile_put_signed(&o, INT64_MIN);
	out_str(&o, " \r\n");

	struct words w = typed_words(t, out_take(&o, &t->arena));
	CHECK_STR(t, "first", wordfile_next_line(&w), "line");
	CHECK_EQ(t, "line number", w.line_number, 3);
	for (size_t i = 0; i < COUNT(rows); i++)
		CHECK_STR(t, rows[i], wordfile_get(&w), rows[i]);
	CHECK_EQ(t, "number", wordfile_get_number(&w, UINT64_MAX), UINT64_MAX);
	CHECK_EQ(t, "signed", wordfile_get_signed(&w), INT64_MIN);
	CHECK(t, "end", !wordfile_next_line(&w) && !w.bad);
}

TEST(words_survive_a_web_page)
{
	struct words w = typed_words(t, "one\r\u00a0\u00a0two\u00a0\u00e0\r\nthree");

	CHECK_STR(t, "before a lone CR", wordfile_next_line(&w), "one");
	CHECK_STR(t, "after an indent", wordfile_next_line(&w), "two");
	CHECK_STR(t, "a letter that ends in 0xa0", wordfile_get(&w), "\u00e0");
	CHECK_STR(t, "last", wordfile_next_line(&w), "three");
	CHECK_EQ(t, "line number", w.line_number, 3);
}

TEST(fields_read_back)
{
	struct field read, field = {
		"p->a b", "a",
		typed_type(t,
			   "struct 40 3 s 0 0 0 slice 32 0 2 text 8 1 \"\" 32 1 3 enum 4 1 1 A 7 "
			   "c 36 0 0 array 4 1 4 char 1 1"),
		true
	};
	struct out o = { 0 };

	out_str(&o, "field");
	wordfile_put_field(&o, &field);

	struct words w = typed_words(t, out_take(&o, &t->arena));
	wordfile_next_line(&w);
	wordfile_get_field(&w, &read);
	CHECK(t, "read", !wordfile_next_line(&w) && !w.bad && read.is_typed);
	CHECK_STR(t, "key", read.key, field.key);
	CHECK(t, "type", value_types_equal(read.type, field.type));
}

static void check_refused(struct test *t, const char *text)
{
	struct words w = typed_words(t, arena_printf(&t->arena, "type %s\nnext", text));

	wordfile_next_line(&w);
	CHECK_EQ(t, text, wordfile_get_type(&w)->size, 1);
	CHECK(t, text, !wordfile_next_line(&w) && w.bad);
}

TEST(bad_types_are_refused)
{
	static const char *const rows[] = {
		"",
		"what 4",
		"signed 0",
		"signed 17",
		"signed 1 extra",
		"float 6",
		"string 15",
		"text 99999999 0",
		"array 7 0 2 hex 4",
		"slice 16 0 1 hex 1",
		"enum 4 0 2 A 1",
		"enum 4 0 1 \\x00 1",
		"enum 4 0 1 a\\ 1",
		"struct 4 1 a 1 0 0 hex 4",
		"struct 1 1 a 0 7 2 hex 4",
		"struct 32 1 a 0 0 2 text 32 0",
		"array 0 0 99999 array 0 0 99999 struct 0 0",
	};
	struct out deep = { 0 };

	for (size_t i = 0; i < COUNT(rows); i++)
		check_refused(t, rows[i]);
	for (int i = 0; i < 100; i++)
		out_str(&deep, "array 4 0 1 ");
	out_str(&deep, "hex 4");
	check_refused(t, out_take(&deep, &t->arena));
}
