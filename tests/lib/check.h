/* check.h - the unit-test harness. Each *_test.c is a program of TEST() blocks. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/cursor.h"

struct test {
	const char *name;
	void (*run)(struct test *t);
	struct arena arena; /* freed after the test */
	uint64_t random_state;
	unsigned checks, failures;
	struct test *next;
};

void check_register(struct test *t);

#define TEST(id)                                                              \
	static void test_##id(struct test *t);                                \
	__attribute__((constructor)) static void register_##id(void)          \
	{                                                                     \
		static struct test entry = { .name = #id, .run = test_##id }; \
		check_register(&entry);                                       \
	}                                                                     \
	static void test_##id(struct test *t)

/* Each returns whether it held. `row` names the case in the report. */
#define CHECK(t, row, condition) \
	((condition) ? check_passed(t) : check_failed(t, __LINE__, row, #condition))
#define CHECK_EQ(t, row, got, want) \
	check_numbers(t, __LINE__, row, (uint64_t)(got), (uint64_t)(want))
#define CHECK_STR(t, row, got, want) check_strings(t, __LINE__, row, got, want)
#define CHECK_HAS(t, row, text, part) check_substring(t, __LINE__, row, text, part)

void check_report(struct test *t, int line, const char *row, const char *what);
bool check_numbers(struct test *t, int line, const char *row, uint64_t got, uint64_t want);
bool check_strings(struct test *t, int line, const char *row, const char *got, const char *want);
bool check_substring(struct test *t, int line, const char *row, const char *text, const char *part);

static inline bool check_passed(struct test *t)
{
	t->checks++;
	return true;
}

static inline bool check_failed(struct test *t, int line, const char *row, const char *what)
{
	check_report(t, line, row, what);
	return false;
}

/* A cursor over the bytes that `hex` spells; spaces are skipped. */
struct cursor test_cursor(struct test *t, const char *hex);

/* The same sequence in every run. */
uint64_t test_random(struct test *t);
