/* words.h - the text form that plan files, probe state and recordings' metadata share: lines of
 * words. Any bytes can be a word, and none can break a line. */
#pragma once

#include "base/out.h"
#include "probe/value.h"

/* Each writes a space and one word. */
void words_put(struct out *o, const char *text);
void words_put_number(struct out *o, uint64_t number);
void words_put_signed(struct out *o, int64_t number);

/* Several words each. */
void words_put_type(struct out *o, const struct vtype *type);
void words_put_field(struct out *o, const struct field *field);

/* Failure sticks, as a cursor's does. A BOM, CRLF, blank lines, stray spaces and lines that start
 * with # are passed over. Set `rest` and `arena`, and zero the others. */
struct words {
	struct bytes rest, line;
	struct arena *arena; /* owns what is read */
	unsigned line_number;
	bool bad;
};

/* Moves to the next line and gives its first word; NULL at the end or after a failure. Words left
 * unread on the line before are a failure. */
const char *words_next_line(struct words *w);
bool words_line_has_more(struct words *w);

const char *words_get(struct words *w); /* "" on failure */
uint64_t words_get_number(struct words *w, uint64_t most);
int64_t words_get_signed(struct words *w);

/* Checked: a type's depth and size are bounded, and every part lies inside its whole, so that any
 * bytes of that size can be printed. On failure it is a one-byte type, never NULL. */
const struct vtype *words_get_type(struct words *w);
void words_get_field(struct words *w, struct field *field);
