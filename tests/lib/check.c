#include "check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct test *first_test, **next_test = &first_test;

void check_register(struct test *t)
{
	*next_test = t;
	next_test = &t->next;
}

void check_report(struct test *t, int line, const char *row, const char *what)
{
	t->checks++;
	if (t->failures++ < 20)
		printf("    line %d, %s: %s\n", line, row, what);
}

bool check_numbers(struct test *t, int line, const char *row, uint64_t got, uint64_t want)
{
	if (got == want)
		return check_passed(t);
	return check_failed(t, line, row,
			    arena_printf(&t->arena,
					 "got %" PRId64 " (%#" PRIx64 "), wanted %" PRId64
					 " (%#" PRIx64 ")",
					 (int64_t)got, got, (int64_t)want, want));
}

static bool report_texts(struct test *t, int line, const char *row, const char *got,
			 const char *want)
{
	return check_failed(t, line, row,
			    arena_printf(&t->arena, "got '%s', wanted '%s'", got ? got : "(null)",
					 want ? want : "(null)"));
}

bool check_strings(struct test *t, int line, const char *row, const char *got, const char *want)
{
	if (got && want ? strcmp(got, want) == 0 : got == want)
		return check_passed(t);
	return report_texts(t, line, row, got, want);
}

bool check_substring(struct test *t, int line, const char *row, const char *text, const char *part)
{
	if (text && strstr(text, part))
		return check_passed(t);
	return report_texts(t, line, row, text, part);
}

struct cursor test_cursor(struct test *t, const char *hex)
{
	uint8_t *bytes = arena_alloc(&t->arena, strlen(hex) / 2);
	size_t n = 0;

	while (*hex) {
		if (*hex == ' ') {
			hex++;
			continue;
		}
		char pair[3] = { hex[0], hex[1], 0 };
		bytes[n++] = (uint8_t)strtoul(pair, NULL, 16);
		hex += 2;
	}
	return cursor_over(bytes, n);
}

uint64_t test_random(struct test *t)
{
	t->random_state = t->random_state * 6364136223846793005u + 1442695040888963407u;
	uint64_t x = t->random_state;
	x = (x ^ x >> 32) * 0x9e3779b97f4a7c15u;
	return x ^ x >> 29;
}

int main(void)
{
	bool failed = false;

	for (struct test *t = first_test; t; t = t->next) {
		t->run(t);
		if (!t->checks)
			check_report(t, 0, t->name, "the test checks nothing");
		printf("%s %s\n", t->failures ? "FAIL" : "ok", t->name);
		fflush(stdout);
		failed |= t->failures != 0;
		arena_free(&t->arena);
	}
	return failed;
}
