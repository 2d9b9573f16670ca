#include "typed.h"

#include "value/print.h"

#define STATE "enum 1 1 4 IDLE 0 OPEN 1 SHUT 2 BAD 255"
#define FLAGS "enum 1 0 3 READ 1 WRITE 2 SYNC 8"
#define ONES "ffffffffffffffff"

TEST(values)
{
	static const struct {
		const char *type, *hex, *marks, *text, *json;
	} rows[] = {
		{ "signed 3", "feffff", NULL, "-2", "-2" },
		{ "signed 4", NULL, NULL, "<optimized out>", "null" },
		{ "signed 2", "0100", "0003", "<unreadable>", "null" },
		{ "unsigned 16", ONES ONES, NULL, "340282366920938463463374607431768211455" },
		{ "signed 16", "0000000000000000 0000000000000080", NULL,
		  "-170141183460469231731687303715884105728" },
		{ "hex 16", "0100000000000000 0200000000000000", NULL, "0x20000000000000001",
		  "\"0x20000000000000001\"" },
		{ "pointer 8", "0000000000000000", NULL, "0x0", "\"0x0\"" },
		{ "bool 1", "01", NULL, "true" },
		{ "bool 1", "07", NULL, "7" },
		{ "char 1 1", "27", NULL, "'\\''", "39" },
		{ "char 1 1", "c8", NULL, "'\\xc8'", "-56" },
		{ "float 4", "cdcccc3d", NULL, "0.1" },
		{ "float 4", "000080ff", NULL, "-inf", "\"-inf\"" },
		{ STATE, "ff", NULL, "BAD", "\"BAD\"" },
		{ STATE, "fd", NULL, "-3" },
		{ "enum 1 0 3 A 0 B 1 C 2", "03", NULL, "3" },
		{ "enum 1 0 5 A 0 B 1 C 2 D 3 E 4", "05", NULL, "5" },
		{ FLAGS, "03", NULL, "READ|WRITE", "\"READ|WRITE\"" },
		{ FLAGS, "49", NULL, "READ|SYNC|0x40", "\"READ|SYNC|0x40\"" },
		{ FLAGS, "00", NULL, "0" },
		{ "text 4 1", "61220062", "00000001", "\"a\\\"\"" },
		{ "text 2 1", "6162", NULL, "\"ab\"...", "\"ab\"" },
		{ "string 24", HEAD_HEX("08", "00", "00") "1b00ffc29bc3a90a", NULL,
		  "\"\\x1b\\x00\\xff\\xc2\\x9bé\\n\"", "\"\\u001b\\u0000\\ufffd\\u009bé\\n\"" },
		{ "string 17", HEAD_HEX("ff", "00", "00") "61", NULL, "\"a\"...", "\"a\"" },
		{ "string 16", HEAD_HEX("00", "00", "02"), NULL, "<null>", "null" },
		{ "string 16", HEAD_HEX("00", "00", "ee"), NULL, "<unknown>", "null" },
		{ "code 17", HEAD_HEX("01", "00", "00") "66", NULL, "f", "\"f\"" },
		{ "code 17", HEAD_HEX("00", "00", "00") "66", NULL, "0x10", "\"0x10\"" },
		{ "array 2 1 2 signed 1", "0102", "0001", "[1, <optimized out>, ...]", "[1,null]" },
		{ "slice 18 0 2 signed 1", HEAD_HEX("01", "00", "00") "0102", NULL, "[1]" },
		{ "slice 17 0 1 signed 1", HEAD_HEX("09", "00", "00") "01", NULL, "[1, ...]",
		  "[1]" },
		{ "struct 2 2 x 0 0 0 signed 1 \"\" 1 0 0 struct 1 1 y 0 0 0 signed 1", "0102",
		  NULL, "{x=1, y=2}", "{\"x\":1,\"y\":2}" },
		{ "struct 3 2 a 0 6 3 signed 4 b 1 1 8 unsigned 4", "800100", "000001",
		  "{a=-2, b=<optimized out>}", "{\"a\":-2,\"b\":null}" },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		const struct vtype *type = typed_type(t, rows[i].type);
		struct value v = typed_value(t, rows[i].hex, rows[i].marks);
		struct out o = { 0 };

		print_value(&o, type, &v);
		CHECK_STR(t, rows[i].type, out_take(&o, &t->arena), rows[i].text);
		print_json_value(&o, type, &v);
		CHECK_STR(t, rows[i].type, out_take(&o, &t->arena),
			  rows[i].json ? rows[i].json : rows[i].text);
	}
}

TEST(any_bytes_print_harmlessly)
{
	const struct vtype *type =
		typed_type(t, "struct 64 4 a\\x1b 0 0 0 slice 64 0 2 string 24 b 32 0 0 code 32 "
			      "c 48 0 0 text 16 0 d 63 1 7 " FLAGS);

	for (int i = 0; i < 3000; i++) {
		uint8_t bytes[64];
		struct value v = { VALUE_OK, bytes };
		struct out o = { 0 };

		for (size_t k = 0; k < sizeof(bytes); k++)
			bytes[k] = test_random(t) % 2 ? (uint8_t)test_random(t) : 0;
		(i % 2 ? print_value : print_json_value)(&o, type, &v);

		const char *text = out_take(&o, &t->arena);
		out_safe(&o, text);
		CHECK_STR(t, "nothing left to escape", out_take(&o, &t->arena), text);
	}
}

TEST(durations)
{
	static const struct {
		uint64_t ns;
		const char *want;
	} rows[] = {
		{ 812, "812ns" },         { 1000, "1.00us" },
		{ 11249, "11.2us" },      { 999499, "999us" },
		{ 999500, "1.00ms" },     { 1250000, "1.25ms" },
		{ 61500000000, "61.5s" }, { UINT64_MAX, "18446744074s" },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct out o = { 0 };

		print_duration(&o, rows[i].ns);
		CHECK_STR(t, rows[i].want, out_take(&o, &t->arena), rows[i].want);
	}
}

TEST(csv_cells)
{
	static const char *const rows[][2] = {
		{ "", "" },
		{ "a,\"b", "\"a,\"\"b\"" },
		{ "=1+1", "'=1+1" },
		{ " @x", "' @x" },
		{ "-1.5e-07", "-1.5e-07" },
		{ "-1+A1", "'-1+A1" },
		{ "\t=1\n", "\\t=1\\n" },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct out o = { 0 };

		print_csv_cell(&o,
			       (struct bytes){ (const uint8_t *)rows[i][0], strlen(rows[i][0]) });
		CHECK_STR(t, rows[i][0], out_take(&o, &t->arena), rows[i][1]);
	}
}
