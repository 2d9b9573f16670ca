#include "typed.h"

TEST(numbers)
{
	static const struct {
		const char *type, *hex;
		bool is_float;
		double want;
	} rows[] = {
		{ "signed 2", "feff", false, -2 },
		{ "unsigned 2", "feff", false, 65534 },
		{ "unsigned 16", "0000000000000000 0000000000000080", true, 0x1p127 },
		{ "float 4", "0000c03f", true, 1.5 },
		{ "float 10", "00000000000000c0 ffbf", true, -1.5 },
		{ "float 16", "9a99999999999999 999999999999fb3f", true, 0.1 },
		{ "string 16", HEAD_HEX("00", "00", "03"), false, 16 },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct value v = typed_value(t, rows[i].hex, NULL);
		struct value_number number = { 0 };

		CHECK(t, rows[i].type, value_number(typed_type(t, rows[i].type), &v, &number));
		CHECK_EQ(t, rows[i].type, number.is_float, rows[i].is_float);
		CHECK(t, rows[i].type, number.real == rows[i].want);
		v.status = VALUE_NULL;
		CHECK(t, rows[i].type, !value_number(typed_type(t, rows[i].type), &v, &number));
	}
}

TEST(parts_count_towards_the_whole)
{
	const struct vtype *type = typed_type(t, "array 4 0 2 text 2 1");
	struct value whole = typed_value(t, "61006200", NULL),
		     cut = typed_value(t, "61006262", NULL);
	struct value holed = typed_value(t, "61006262", "00000101");

	CHECK(t, "whole", !value_is_cut(type, &whole) && !value_has_missing(type, &whole));
	CHECK(t, "cut", value_is_cut(type, &cut));
	CHECK(t, "holed", value_has_missing(type, &holed) && !value_is_cut(type, &holed));
	CHECK_EQ(t, "holed", value_shown_status(type, &holed), VALUE_OK);
}

TEST(types_differ_in_any_detail)
{
	static const char *const rows[] = {
		"signed 4",
		"unsigned 4",
		"signed 8",
		"char 1 0",
		"char 1 1",
		"enum 4 0 1 A 1",
		"enum 4 0 1 A 2",
		"enum 4 0 1 B 1",
		"text 4 0",
		"text 4 1",
		"array 4 0 1 hex 4",
		"array 4 0 1 bool 4",
		"struct 4 1 a 0 0 0 hex 1",
		"struct 4 1 a 1 0 0 hex 1",
	};

	for (size_t i = 0; i < COUNT(rows); i++)
		for (size_t k = 0; k < COUNT(rows); k++)
			CHECK_EQ(t, rows[i],
				 value_types_equal(typed_type(t, rows[i]), typed_type(t, rows[k])),
				 i == k);
	CHECK(t, "shared", value_types_equal(value_scalar_type(VT_HEX, 2), typed_type(t, "hex 2")));
	CHECK(t, "no such size", !value_scalar_type(VT_FLOAT, 2));
}

TEST(every_status_has_a_reason)
{
	for (int status = 0; status <= VALUE_STATUS_COUNT; status++)
		CHECK(t, "reason", value_reason(status) != NULL);
}
