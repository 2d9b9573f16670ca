/* wordfile.h - the text form that plan files, probe state and recordings' metadata share: lines of
 * words. Any bytes can be a word, and none can break a line. */
#pragma once

#include "base/out.h"
#include "value/value.h"

/* Each writes a space and one word. */
void wordfile_put(struct out *o, const char *text);
void wordfile_put_number(struct out *o, uint64_t number);
void wordfile_put_signed(struct out *o, int64_t number);

void wordfile_put_field(struct out *o, const struct field *field);

/* Failure sticks, as a cursor's does. A BOM, any line end, blank lines, stray or no-break spaces
 * and lines that start with # are passed over. Set `rest` and `arena`, and zero the others. */
struct words {
	struct bytes rest, line;
	struct arena *arena; /* owns what is read */
	unsigned line_number;
	bool bad;
};

/* Moves to the next line and gives its first word; NULL at the end or after a failure. Words left
 * unread on the line before are a failure. */
const char *wordfile_next_line(struct words *w);
bool wordfile_line_has_more(struct words *w);

const char *wordfile_get(struct words *w); /* "" on failure */
uint64_t wordfile_get_number(struct words *w, uint64_t most);
int64_t wordfile_get_signed(struct words *w);

/* Checked: a type's depth and size are bounded, and every part lies inside its whole, so that any
 * bytes of that size can be printed. On failure it is a one-byte type, never NULL. */
const struct vtype *wordfile_get_type(struct words *w);
void wordfile_get_field(struct words *w, struct field *field);
