#include "plan/readable.h"

#include "base/sort.h"

#define MAX_LINES_TRIED 400

static int by_line(const void *a, const void *b)
{
	return COMPARE(((const struct site *)a)->line, ((const struct site *)b)->line);
}

/* A probe on a line goes to its first statement, so only that one counts. */
static struct site_list first_statements(const struct readable_search *s)
{
	struct site_list all = { 0 }, lines = { 0 };

	if (s->from->scopes.n && s->from->file)
		site_statements(s->from, s->arena, &all);
	SORT_LIST(&all, by_line);
	for (size_t i = 0; i < all.n; i++) {
		const struct site *next = &all.at[i];

		if (next->file && str_equal(next->file, s->from->file) &&
		    !(s->skips_own_line && next->line == s->from->line) &&
		    (!lines.n || lines.at[lines.n - 1].line != next->line))
			*ARENA_PUSH(s->arena, &lines) = *next;
	}
	return lines;
}

static void find_candidates(struct readable_search *s)
{
	struct site_list all = first_statements(s);
	uint32_t here = s->from->line;
	size_t after = 0;

	s->has_candidates = true;
	while (after < all.n && all.at[after].line < here)
		after++;
	for (size_t before = after; before || after < all.n;) {
		bool onward = !before || (after < all.n && all.at[after].line - here <=
								   here - all.at[before - 1].line);

		*ARENA_PUSH(s->arena, &s->candidates) = all.at[onward ? after++ : --before];
	}
}

size_t readable_lines(struct readable_search *s, readable_test *test, void *context,
		      uint64_t lines[READABLE_MAX_LINES])
{
	size_t n = 0;

	if (!s->has_candidates)
		find_candidates(s);
	for (size_t i = 0; i < MIN(s->candidates.n, MAX_LINES_TRIED) && n < READABLE_MAX_LINES; i++)
		if (test(context, &s->candidates.at[i]))
			lines[n++] = s->candidates.at[i].line;
	return n;
}
