#include "base/suggest.h"

#include <ctype.h>

#include "base/out.h"

#define MAX_LENGTH 127
#define FAR 1000

/* Edits between two names, with a swap of neighbours as one and case ignored. */
static unsigned edit_distance(const char *a, size_t a_len, const char *b, size_t b_len)
{
	unsigned rows[3][MAX_LENGTH + 1];

	for (size_t i = 0; i <= a_len; i++) {
		unsigned *row = rows[i % 3], *above = rows[(i + 2) % 3],
			 *two_above = rows[(i + 1) % 3];

		for (size_t j = 0; j <= b_len; j++) {
			if (!i || !j) {
				row[j] = (unsigned)(i + j);
				continue;
			}
			bool differ = tolower((unsigned char)a[i - 1]) !=
				      tolower((unsigned char)b[j - 1]);
			row[j] = MIN(MIN(above[j], row[j - 1]) + 1, above[j - 1] + differ);
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				row[j] = MIN(row[j], two_above[j - 2] + 1);
		}
	}
	return rows[a_len % 3][b_len];
}

static unsigned distance(const char *wanted, const char *name)
{
	size_t wanted_len = strlen(wanted), len = strlen(name), allowed = 1 + wanted_len / 4;
	size_t gap = MAX(len, wanted_len) - MIN(len, wanted_len);

	if (gap <= allowed && MAX(len, wanted_len) <= MAX_LENGTH) {
		unsigned edits = edit_distance(wanted, wanted_len, name, len);

		if (edits <= allowed && edits < MAX(len, wanted_len))
			return edits;
	}
	return wanted_len >= 3 && strstr(name, wanted) ? (unsigned)MIN(allowed + gap, FAR - 1)
						       : FAR;
}

void suggest_offer(struct suggest *s, const char *name)
{
	unsigned d = distance(s->wanted, name);
	size_t at = s->n;

	if (d == FAR)
		return;
	for (size_t i = 0; i < s->n; i++)
		if (str_equal(s->names[i], name))
			return;
	s->n = MIN(s->n + 1, SUGGEST_MAX);
	for (; at > 0 && s->distances[at - 1] > d; at--) {
		if (at < SUGGEST_MAX) {
			s->names[at] = s->names[at - 1];
			s->distances[at] = s->distances[at - 1];
		}
	}
	if (at < SUGGEST_MAX) {
		s->names[at] = name;
		s->distances[at] = d;
	}
}

const char *suggest_text(const struct suggest *s, struct arena *a)
{
	struct out text = { 0 };

	if (!s->n)
		return NULL;
	for (size_t i = 0; i < s->n; i++) {
		out_str(&text, !i ? "did you mean " : i + 1 < s->n ? ", " : " or ");
		out_str(&text, s->names[i]);
	}
	out_char(&text, '?');
	return out_take(&text, a);
}
