/* typed.h - types and values for tests, written as words and hex. */
#pragma once

#include "check.h"

#include "value/wordfile.h"

/* A head at address 0x10, from the hex of its length, cut flag and status. */
#define HEAD_HEX(length, is_cut, status) "1000000000000000" length "000000" is_cut status "0000"

static inline struct words typed_words(struct test *t, const char *text)
{
	return (struct words){ .rest = { (const uint8_t *)text, strlen(text) },
			       .arena = &t->arena };
}

static inline const struct vtype *typed_type(struct test *t, const char *text)
{
	struct words w = typed_words(t, arena_printf(&t->arena, "type %s", text));

	wordfile_next_line(&w);

	const struct vtype *type = wordfile_get_type(&w);
	CHECK(t, text, !w.bad && !wordfile_line_has_more(&w));
	return type;
}

/* With no `hex` it is optimized out. `marks` may be NULL. */
static inline struct value typed_value(struct test *t, const char *hex, const char *marks)
{
	if (!hex)
		return (struct value){ VALUE_OPTIMIZED_OUT };
	return (struct value){ VALUE_OK, test_cursor(t, hex).base,
			       marks ? test_cursor(t, marks).base : NULL };
}
