#include "typed.h"

#include "event/condition.h"

static const struct {
	const char *key, *type, *hex;
} samples[] = {
	{ "units", "signed 4", "fcffffff" },
	{ "$arg1", "hex 8", "ffffffffffffffff" },
	{ "rate", "float 4", "cdcccc3d" },
	{ "nan", "float 4", "0000c07f" },
	{ "gone", "signed 4", NULL },
	{ "state", "enum 1 1 2 OPEN 1 BAD 255", "ff" },
	{ "name", "string 19", HEAD_HEX("03", "00", "00") "616263" },
	{ "cut", "string 18", HEAD_HEX("02", "01", "00") "6162" },
	{ "wild", "string 16", HEAD_HEX("00", "00", "03") },
	{ "pair", "array 2 0 2 hex 1", "0102" },
};

static struct event sample_event(struct test *t)
{
	struct field *fields = arena_array(&t->arena, COUNT(samples), sizeof(*fields));
	struct value *values = arena_array(&t->arena, COUNT(samples), sizeof(*values));
	struct event_desc *desc = ARENA_NEW(&t->arena, struct event_desc);

	for (size_t i = 0; i < COUNT(samples); i++) {
		fields[i] = (struct field){ .key = samples[i].key,
					    .name = "",
					    .type = typed_type(t, samples[i].type) };
		values[i] = typed_value(t, samples[i].hex, NULL);
	}
	*desc = (struct event_desc){ .name = "f", .fields = fields, .n_fields = COUNT(samples) };
	return (struct event){ .desc = desc, .values = values, .comm = "db", .tid = 83 };
}

static struct condition *compile(struct test *t, const char *text)
{
	const struct expr *condition = NULL;
	struct err e;

	CHECK(t, text, spec_parse_condition(text, &t->arena, &condition, &e));
	return condition_new(condition, &t->arena);
}

TEST(yes_no_and_unknown)
{
	static const struct {
		const char *text;
		char want;
	} rows[] = {
		{ "units == -4 && units < 0 && units > -4.5 && units", 'y' },
		{ "units < $arg1 && $arg1 > 0 && $arg1 == -1", 'y' },
		{ "$arg1:s32 < 0 && units:u8 == 252 && units:b3@1/32 == 6", 'y' },
		{ "units & 3", 'n' },
		{ "(units & 7) == 4", 'y' },
		{ "rate == 0.1 && rate < 1", 'y' },
		{ "nan < 1 || nan >= 1 || nan == nan", 'n' },
		{ "gone == 0", '?' },
		{ "gone == 0 || units", 'y' },
		{ "gone == 0 && !units", 'n' },
		{ "gone == 0 && units", '?' },
		{ "state == BAD && OPEN > state && state != \"OPEN\" && state == S::BAD", 'y' },
		{ "name == \"abc\" && name != \"ab\" && name ~ \"a?c\" && name == 0x10", 'y' },
		{ "cut == \"abc\"", '?' },
		{ "cut == name", '?' },
		{ "cut == \"a\" || cut == \"axe\" || cut ~ \"x*\"", 'n' },
		{ "cut ~ \"a*\"", 'y' },
		{ "cut ~ \"*b\"", '?' },
		{ "wild == \"\"", '?' },
		{ "wild != NULL", 'y' },
		{ "comm == \"db\" && $comm ~ \"d*\" && common_pid == 83", 'y' },
		{ "duration_ns > 5", '?' },
		{ "units * 2 + 8 == 0 && -units % 3 == 1 && len(name) == 3 && name[1] == 'b'",
		  'y' },
		{ "units + 0u > 0 && (units ? 1 : gone) && pair[1] == 2", 'y' },
		{ "1 / (units + 4)", '?' },
		{ "len(cut) == 2", '?' },
	};
	struct event event = sample_event(t);

	for (size_t i = 0; i < COUNT(rows); i++) {
		const char *text = rows[i].text;
		struct condition *f = compile(t, text);
		struct condition *opposite = compile(t, arena_printf(&t->arena, "!(%s)", text));
		struct err e;

		CHECK(t, text, condition_check(f, event.desc, NULL, &e));
		CHECK_EQ(t, text, condition_matches(f, &event), rows[i].want == 'y');
		CHECK_EQ(t, text, condition_matches(opposite, &event), rows[i].want == 'n');
	}
}

TEST(senseless_conditions_are_refused)
{
	static const char *const rows[][2] = {
		{ "unit > 1", "units" },          { "state == OPNE", "OPEN" },
		{ "usr == 1", "user" },           { "name == zzzzzz", "quotes" },
		{ "units == \"a\"", "a number" }, { "name < \"a\"", "only '=='" },
		{ "units ~ \"a\"", "'~'" },       { "rate & 1", "integers" },
		{ "user && pair", "as a whole" }, { "name + 1", "(long)" },
		{ "pair * 2", "numbers" },        { "1 + unit", "units" },
	};
	const char *other = "user";
	struct strings others = { &other, 1 };
	struct event event = sample_event(t);

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct err e = { 0 };

		CHECK(t, rows[i][0],
		      !condition_check(compile(t, rows[i][0]), event.desc, &others, &e));
		CHECK_HAS(t, rows[i][0], arena_printf(&t->arena, "%s %s", e.cause, e.remedy),
			  rows[i][1]);
	}
}
