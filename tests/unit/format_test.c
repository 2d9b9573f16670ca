#include "event/kernel_format.h"

#include "check.h"
#include "value/print.h"

#define COMMON                                                                 \
	"name: e\nID: 7\nformat:\n"                                            \
	"\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n" \
	"\n"
#define FIELD(declaration, offset, size, is_signed) \
	"\tfield:" declaration ";\toffset:" #offset ";\tsize:" #size ";\tsigned:" #is_signed ";\n"
#define PRINT(text) "\nprint fmt: " text "\n"

static const char *decoded(struct test *t, const char *text, const char *hex)
{
	struct cursor raw = test_cursor(t, hex);
	struct event event = { 0 };
	struct out o = { 0 };
	struct err e;
	struct format *f = kernel_format_parse("g", text, &t->arena, &e);

	if (!f)
		return "malformed";
	if (!kernel_format_decode(f, (struct bytes){ raw.base, raw.len }, &event))
		return "short";
	for (size_t i = 0; i < f->desc.n_fields; i++) {
		out_printf(&o, "%s%s=", i ? " " : "", f->desc.fields[i].name);
		print_value(&o, f->desc.fields[i].type, &event.values[i]);
	}
	return out_take(&o, &t->arena);
}

TEST(fields_decode_by_their_declarations)
{
	static const struct {
		const char *name, *text, *hex, *want;
	} rows[] = {
		{ "narrow and negative", FIELD("s8 a", 2, 1, 1) FIELD("s16 b", 3, 2, 1),
		  "0700 f7 feff", "a=-9 b=-2" },
		{ "hex by the print fmt",
		  FIELD("u8 a", 2, 1, 0) FIELD("u8 ab", 3, 1, 0)
			  PRINT("\"100%% \\\"%u\\\" 0x%Lx\", REC->ab, REC->a"),
		  "0700 10 10", "a=0x10 ab=16" },
		{ "a cast, after a call with commas",
		  FIELD("u8 a", 2, 1, 0) FIELD("u8 b", 3, 1, 0) PRINT(
			  "\"%s %*lx\", f(REC->a, \",\", {1, 2}), 4, ((unsigned long)(REC->b))"),
		  "0700 10 10", "a=16 b=0x10" },
		{ "an expression is not the field",
		  FIELD("u8 a", 2, 1, 0) PRINT("\"%x\", REC->a >> 4"), "0700 10", "a=16" },
		{ "pointer", FIELD("const char * p", 2, 8, 0), "0700 1000000000000000", "p=0x10" },
		{ "text in place", FIELD("char s[4]", 2, 4, 0), "0700 68690078", "s=\"hi\"" },
		{ "counted array", FIELD("unsigned char m[2]", 2, 2, 0), "0700 0102", "m=[1, 2]" },
		{ "a probe's array", FIELD("s16 v[]", 2, 4, 1), "0700 0100ffff", "v=[1, -1]" },
		{ "odd size", FIELD("struct x v", 2, 3, 0), "0700 010203", "v=[1, 2, 3]" },
		{ "string", FIELD("__data_loc char[] s", 2, 4, 1), "0700 06000300 686900",
		  "s=\"hi\"" },
		{ "empty string", FIELD("__data_loc char[] s", 2, 4, 1), "0700 06000100 00",
		  "s=\"\"" },
		{ "faulted string", FIELD("__data_loc char[] s", 2, 4, 1), "0700 06000000 686900",
		  "s=<unreadable>" },
		{ "string out of bounds", FIELD("__data_loc char[] s", 2, 4, 1),
		  "0700 06000400 686900", "s=<unreadable>" },
		{ "relative string", FIELD("__rel_loc char[] s", 2, 4, 1), "0700 01000300 ff686900",
		  "s=\"hi\"" },
		{ "strings, one faulted", FIELD("__data_loc char[][2] s", 2, 8, 1),
		  "0700 0a000200 0c000000 6100", "s=[\"a\", <unreadable>]" },
		{ "dynamic array", FIELD("__data_loc u16[] v", 2, 4, 0), "0700 06000400 01000200",
		  "v=[1, 2]" },
		{ "record too short", FIELD("u32 a", 2, 4, 0), "0700 010203", "short" },
		{ "offset too large", FIELD("u32 a", 4294967295, 4, 0), "0700", "malformed" },
		{ "locator too small", FIELD("__data_loc char[] s", 2, 1, 1), "0700", "malformed" },
		{ "no name", FIELD("", 2, 1, 1), "0700", "malformed" },
	};

	for (size_t i = 0; i < COUNT(rows); i++)
		CHECK_STR(
			t, rows[i].name,
			decoded(t, arena_printf(&t->arena, COMMON "%s", rows[i].text), rows[i].hex),
			rows[i].want);
}

TEST(a_return_probe_gives_its_addresses)
{
	static const char text[] = COMMON FIELD("unsigned long __probe_func", 2, 8, 0)
		FIELD("unsigned long __probe_ret_ip", 10, 8, 0);
	struct cursor raw = test_cursor(t, "0700 1100000000000000 2200000000000000");
	struct event event = { 0 };
	struct err e;
	struct format *f = kernel_format_parse("probe_x", text, &t->arena, &e);

	CHECK(t, "decodes", kernel_format_decode(f, (struct bytes){ raw.base, raw.len }, &event));
	CHECK_EQ(t, "id", f->id, 7);
	CHECK_EQ(t, "class", f->desc.class, EVENT_PROBE);
	CHECK(t, "return", f->desc.is_return && f->desc.n_fields == 0);
	CHECK_EQ(t, "ip", event.ip, 0x11);
	CHECK_EQ(t, "caller", event.caller, 0x22);

	f = kernel_format_parse("probe", text, &t->arena, &e);
	CHECK(t, "any group", f->desc.class == EVENT_PROBE && kernel_format_is_probe(&f->desc));
}
