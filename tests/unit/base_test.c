#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/glob.h"
#include "base/hash.h"
#include "base/number.h"
#include "base/opt.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "base/scan.h"
#include "base/sort.h"
#include "base/suggest.h"
#include "check.h"

TEST(leb128)
{
	static const struct {
		const char *hex;
		uint64_t as_unsigned;
		int64_t as_signed;
		bool bad;
	} rows[] = {
		{ "2a", 42, 42 },
		{ "7f", 127, -1 },
		{ "e58e26", 624485, 624485 },
		{ "c0bb78", 1973696, -123456 },
		{ "818000", 1, 1 },
		{ "ffffffffffffffffff01", UINT64_MAX, -1 },
		{ "80", 0, 0, true },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct cursor u = test_cursor(t, rows[i].hex), s = u;

		CHECK_EQ(t, rows[i].hex, cursor_uleb(&u), rows[i].as_unsigned);
		CHECK_EQ(t, rows[i].hex, cursor_sleb(&s), rows[i].as_signed);
		CHECK_EQ(t, rows[i].hex, u.bad, rows[i].bad);
	}

	struct cursor wide = test_cursor(t, "ffffffffffffffffff03");
	cursor_uleb(&wide);
	CHECK(t, "over 64 bits", wide.bad);
}

TEST(a_failed_read_sticks)
{
	struct cursor c = test_cursor(t, "010203");

	CHECK_EQ(t, "first", cursor_u16(&c), 0x201);
	CHECK_EQ(t, "past the end", cursor_u16(&c), 0);
	CHECK_EQ(t, "after that", cursor_u8(&c), 0);
	CHECK_STR(t, "string", cursor_string(&c), "");
}

static const char *random_text(struct test *t, const char *const *pieces, size_t n)
{
	struct out text = { 0 };

	for (size_t length = test_random(t) % 7; length--;)
		out_str(&text, pieces[test_random(t) % n]);
	return out_take(&text, &t->arena);
}

TEST(globs_agree_with_fnmatch)
{
	static const char *const pieces[] = { "a",    "b",    "c",     "*",  "?",
					      "[ab]", "[!a]", "[a-c]", "\\*" };

	for (int i = 0; i < 20000; i++) {
		const char *pattern = random_text(t, pieces, COUNT(pieces)),
			   *text = random_text(t, pieces, 4);

		CHECK_EQ(t, pattern, glob_match(pattern, text), fnmatch(pattern, text, 0) == 0);
	}
}

TEST(hash_agrees_with_an_array)
{
	enum {
		KEYS = 300
	};
	static char values[KEYS];
	bool present[KEYS] = { false };
	struct hash h = { 0 };
	size_t n = 0;

	for (int i = 0; i < 30000; i++) {
		size_t k = test_random(t) % KEYS;
		const char *key = arena_printf(&t->arena, "%*zu", (int)(k % 30), k);

		CHECK(t, key, hash_get_str(&h, key) == (present[k] ? &values[k] : NULL));
		n -= present[k];
		present[k] = test_random(t) % 2;
		n += present[k];
		if (present[k])
			*hash_put_str(&h, key) = &values[k];
		else
			hash_remove(&h, key, strlen(key));
		CHECK_EQ(t, "size", h.n, n);
	}
	hash_free(&h);
}

static int by_high_half(const void *a, const void *b)
{
	return COMPARE(*(const uint64_t *)a >> 32, *(const uint64_t *)b >> 32);
}

TEST(sort_is_stable)
{
	for (size_t n = 0; n < 200; n++) {
		uint64_t *items = arena_array(&t->arena, n, sizeof(*items));

		for (size_t i = 0; i < n; i++)
			items[i] = test_random(t) % 10 << 32 | i;
		sort(items, n, sizeof(*items), by_high_half);
		for (size_t i = 1; i < n; i++)
			CHECK(t, "order", items[i - 1] < items[i]);
	}
}

TEST(radix_sort_agrees_with_merge_sort)
{
	for (size_t n = 0; n < 3000; n += 1 + n / 2) {
		uint64_t(*items)[2] = arena_array(&t->arena, n, sizeof(*items));
		uint64_t mask = test_random(t) & test_random(t) >> n % 50;

		for (size_t i = 0; i < n; i++) {
			items[i][0] = test_random(t) & mask;
			items[i][1] = i;
		}
		void *wanted = arena_copy(&t->arena, items, n * sizeof(*items));
		sort(wanted, n, sizeof(*items), sort_by_u64);
		sort_by_first_u64(items, n, sizeof(*items));
		CHECK(t, "order", memcmp(items, wanted, n * sizeof(*items)) == 0);
	}
}

static struct bytes random_letters(struct test *t, size_t n, unsigned n_letters)
{
	uint8_t *at = arena_alloc(&t->arena, n);

	for (size_t i = 0; i < n; i++)
		at[i] = (uint8_t)(test_random(t) % n_letters * 85);
	return (struct bytes){ at, n };
}

TEST(scans_agree_with_libc)
{
	for (unsigned i = 0; i < 3000; i++) {
		struct bytes hay = random_letters(t, 1 + test_random(t) % 400, i % 2 ? 4 : 60);
		struct bytes needle = random_letters(t, 1 + i % 7, 4);
		size_t from = test_random(t) % hay.n;
		const uint8_t *found = memmem(hay.at + from, hay.n - from, needle.at, needle.n);
		const char *text = arena_strndup(&t->arena, (const char *)hay.at, hay.n);

		CHECK_EQ(t, "needle", scan_for(hay, from, needle),
			 found ? (size_t)(found - hay.at) : hay.n);
		CHECK_EQ(t, "end", scan_for_nul_or(hay, 85), strcspn(text, "\125"));
	}
}

TEST(filter_passes_every_needle_and_little_else)
{
	for (unsigned i = 0; i < 1000; i++) {
		struct bytes hay = random_letters(t, 4 + test_random(t) % 400, i % 2 ? 4 : 256);
		size_t from = test_random(t) % hay.n, first = hay.n, n_needles = 1 + i % 20;
		struct scan_filter f = { 0 };

		for (unsigned k = 0; k < n_needles; k++) {
			struct bytes needle = { hay.at + test_random(t) % (hay.n - 3), 4 };

			scan_filter_add(&f, needle.at, k % 8);
			first = MIN(first, scan_for(hay, from, needle));
		}
		size_t passed = scan_filter_next(&f, hay, from);
		CHECK(t, "none missed", passed >= from && passed <= first);
		CHECK(t, "exact with a group for each", n_needles > 8 || passed == first);
	}
}

static void note_worker(void *workers, size_t job, size_t worker)
{
	((size_t *)workers)[job] += 1 + worker;
}

TEST(each_job_runs_once)
{
	size_t workers[500] = { 0 }, n_processors = parallel_workers();

	parallel_run(COUNT(workers), 1, note_worker, workers);
	parallel_run(COUNT(workers) - 1, PARALLEL_MAX_WORKERS, note_worker, workers);
	CHECK_EQ(t, "the caller's", workers[0], 2);
	for (size_t i = 1; i + 1 < COUNT(workers); i++)
		CHECK(t, "a worker's", workers[i] >= 2 && workers[i] <= 1 + parallel_workers());
	CHECK_EQ(t, "the caller's processors", parallel_workers(), n_processors);
	CHECK_EQ(t, "not asked for", workers[COUNT(workers) - 1], 1);
}

/* What a step that is due shows, after one that is not, when standard error is `ends[1]`. */
static const char *progress_shown(struct test *t, const int ends[2])
{
	struct progress p = { .what = "reading", .subject = "/lib/libbig.so" };
	int saved = dup(STDERR_FILENO);
	char *text = arena_alloc(&t->arena, 200);

	dup2(ends[1], STDERR_FILENO);
	progress_step(&p, 1, 8);
	p.next_ns = 1;
	progress_step(&p, 2, 8);
	progress_end(&p);
	dup2(saved, STDERR_FILENO);
	close(saved);
	CHECK_EQ(t, "write", write(ends[1], "$", 1), 1);
	for (size_t n = 0; n < 199 && read(ends[0], text + n, 1) == 1 && text[n] != '$';)
		n++;
	close(ends[0]);
	close(ends[1]);
	return text;
}

TEST(progress_shows_only_on_a_terminal)
{
	int ends[2] = { posix_openpt(O_RDWR | O_NOCTTY) };

	if (!CHECK(t, "a terminal", ends[0] >= 0 && unlockpt(ends[0]) == 0))
		return;
	ends[1] = open(ptsname(ends[0]), O_RDWR | O_NOCTTY);
	CHECK_STR(t, "terminal", progress_shown(t, ends), "reading libbig.so: 25%\r\033[K$");
	if (CHECK_EQ(t, "a pipe", pipe(ends), 0))
		CHECK_STR(t, "pipe", progress_shown(t, ends), "$");
}

TEST(numbers_print_as_printf_does)
{
	for (int i = 0; i < 5000; i++) {
		uint64_t value = test_random(t) >> test_random(t) % 64;
		struct out o = { 0 };

		out_padded(&o, value, 6, '0');
		out_padded(&o, value, (unsigned)i % 24, ' ');
		out_i64(&o, (int64_t)value);
		out_hex(&o, value);
		CHECK_STR(t, "digits", out_take(&o, &t->arena),
			  arena_printf(&t->arena, "%06" PRIu64 "%*" PRIu64 "%" PRId64 "%" PRIx64,
				       value, i % 24, value, (int64_t)value, value));
	}
}

TEST(outside_text_is_made_harmless)
{
	struct out o = { 0 };

	out_safe(&o, "a\033[2J\xc2\x9b\xc3\xa9\xff");
	CHECK_STR(t, "escapes", out_take(&o, &t->arena), "a\\x1b[2J\\xc2\\x9b\xc3\xa9\\xff");
}

TEST(durations_and_sizes)
{
	static const struct {
		const char *text;
		bool is_size;
		uint64_t value; /* 0 if it is refused */
	} rows[] = {
		{ "1.5s", false, 1500000000 },
		{ "20", false, 20000000 },
		{ "3us", false, 3000 },
		{ "2m", false, 120000000000 },
		{ "s" },
		{ "1.2.3s" },
		{ "-1s" },
		{ "5 s" },
		{ "99999999999d" },
		{ "64K", true, 65536 },
		{ "1.5mb", true, 1572864 },
		{ "7", true, 7 },
		{ "7x", true },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		uint64_t value = 0;
		bool ok = rows[i].is_size ? number_parse_size(rows[i].text, &value)
					  : number_parse_duration(rows[i].text, NS_PER_MS, &value);

		CHECK_EQ(t, rows[i].text, ok ? value : 0, rows[i].value);
	}
}

TEST(nearest_names_come_first)
{
	static const char *const names[] = { "recharge_all", "unrelated", "change", "charge",
					     "charge" };
	struct suggest near = { .wanted = "chrage" };

	CHECK_STR(t, "nothing offered", suggest_text(&near, &t->arena), NULL);
	for (size_t i = 0; i < COUNT(names); i++)
		suggest_offer(&near, names[i]);
	CHECK_STR(t, "offered", suggest_text(&near, &t->arena), "did you mean charge or change?");
}

struct sample_args {
	bool all;
	uint64_t count;
	const char *output, *funcs;
};

TEST(options)
{
	static const struct opt opts[] = {
		{ 'a', "all", NULL, OPT_FLAG, offsetof(struct sample_args, all) },
		{ 'c', "count", "N", OPT_NUMBER, offsetof(struct sample_args, count) },
		{ 'o', "output", "FILE", OPT_TEXT, offsetof(struct sample_args, output) },
		{ 'F', "funcs", "[GLOB]", OPT_TEXT, offsetof(struct sample_args, funcs) },
		OPT_REFUSE("-z/--compress --kcore", NULL),
		OPT_IGNORE("-B/--big --mode= --depth[=]"),
		{ 0 },
	};
	static const struct {
		const char *line, *outcome;
	} rows[] = {
		{ "-ac3 -o x run -a", "1 3 x - run" },
		{ "--out=x --count 0x10 -- -a", "0 16 x - -a" },
		{ "-a --no-all -F -o -", "0 0 -  -" },
		{ "-F m*", "0 0 - m* -" },
		{ "-o", "-o needs a value: FILE" },
		{ "-c many", "-c takes a number, not 'many'" },
		{ "--all=1", "--all takes no value" },
		{ "--co", "ambiguous option --co" },
		{ "-Ba --mode x --depth=2 --depth run", "1 0 - - run" },
		{ "--kcore", "perf's --kcore is not supported" },
		{ "-az", "perf's -z (--compress) is not supported" },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct sample_args args = { .output = "-", .funcs = "-" };
		struct opt_parser parser = { .opts = opts, .args = &args };
		char *words[10] = { NULL }, *rest = arena_strdup(&t->arena, rows[i].line);
		struct err e;

		for (size_t n = 0; rest; n++)
			words[n] = strsep(&rest, " ");
		if (opt_parse(&parser, words, &t->arena, &e))
			err_set(&e, ERR_NONE, "%d %" PRIu64 " %s %s %s", args.all, args.count,
				args.output, args.funcs, *parser.rest ? *parser.rest : "-");
		CHECK_STR(t, rows[i].line, e.cause, rows[i].outcome);
	}
}
