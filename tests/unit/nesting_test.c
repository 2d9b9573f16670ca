/* Random trees of calls, told by their ends, must come back as they were. */
#include "check.h"

#include "stats/branches.h"

#define N_LEVELS 5
#define N_THREADS 3

static const struct event_desc descs[N_LEVELS] = {
	{ .name = "f0", .func = "f0" },        { .func = "f1", .call.caller = "f0" },
	{ .func = "f2", .call.caller = "f1" }, { .func = "f3", .call.caller = "f2" },
	{ .func = "f4", .call.caller = "f3" },
};
static const struct event_desc tail_call = { .func = "f2",
					     .call = { .caller = "f1", .is_tail = true } };

struct forest {
	struct source_info info;
	struct nesting nesting;
	struct branches merged;
	uint64_t random, now, n_roots, n_partial, most_calls;
	uint64_t calls[N_LEVELS], total_ns[N_LEVELS]; /* within roots */
};

static uint64_t draw(struct forest *f, uint64_t n)
{
	f->random = f->random * 6364136223846793005u + 1442695040888963407u;
	return (f->random >> 33) % n;
}

static void tell(struct forest *f, const struct event_desc *desc, uint32_t tid, uint64_t start)
{
	struct event hit = { .desc = desc,
			     .time = f->now,
			     .tid = tid,
			     .has_duration = desc != &tail_call,
			     .duration = f->now - start };

	nesting_add(&f->nesting, &hit, desc == descs);
	f->most_calls = MAX(f->most_calls, f->nesting.n_calls);
}

static void call(struct forest *f, unsigned level, uint32_t tid, bool counts, bool is_tail)
{
	uint64_t start = f->now += 1 + draw(f, 100);

	if (is_tail)
		tell(f, &tail_call, tid, start);
	for (uint64_t n = level + 1 < N_LEVELS ? draw(f, 4) : 0; n--;)
		call(f, level + 1, tid, counts, false);
	if (level == 1 && draw(f, 2))
		call(f, 2, tid, counts, true);
	else
		f->now += 1 + draw(f, 100);
	if (!is_tail)
		tell(f, &descs[level], tid, start);
	f->calls[level] += counts;
	f->total_ns[level] += counts ? f->now - start : 0;
}

static void take_root(void *forest, struct nested_call *root, bool is_whole)
{
	struct forest *f = forest;

	f->n_roots++;
	f->n_partial += !is_whole;
	branches_add(&f->merged, branches_top(&f->merged, f, root->func), root);
}

static void plant(struct forest *f, size_t memory_limit)
{
	*f = (struct forest){ .nesting = { .info = &f->info,
					   .memory_limit = memory_limit,
					   .take_root = take_root,
					   .context = f },
			      .merged.depth = N_LEVELS,
			      .random = 17 };
	for (int i = 0; i < 2000; i++) {
		uint32_t tid = (uint32_t)(1 + draw(f, N_THREADS));

		call(f, 0, tid, true, false);
		/* Probed functions also run outside any root. */
		call(f, 2, tid, false, false);
	}
	nesting_flush(&f->nesting);
}

static void clear(struct forest *f)
{
	branches_reset(&f->merged);
	nesting_free(&f->nesting);
}

TEST(the_merged_tree_has_each_call_once)
{
	struct forest f;

	plant(&f, NESTING_MEMORY_LIMIT);
	CHECK_EQ(t, "partial", f.n_partial, 0);

	const struct tree_line *line = branches_find_top(&f.merged, &f);
	for (size_t level = 0; level < N_LEVELS; level++) {
		bool is_last = level + 1 == N_LEVELS;

		CHECK_EQ(t, descs[level].func, line->calls, f.calls[level]);
		CHECK_EQ(t, descs[level].func, line->total_ns, f.total_ns[level]);
		CHECK_EQ(t, descs[level].func, line->self_ns,
			 f.total_ns[level] - (is_last ? 0 : f.total_ns[level + 1]));
		if (!CHECK_EQ(t, descs[level].func, line->callees.n, !is_last) || is_last)
			break;
		line = line->callees.at[0];
	}
	clear(&f);
}

TEST(with_little_memory_a_tree_that_lacks_calls_says_so)
{
	const size_t room = 60;
	struct forest f;

	plant(&f, room * sizeof(struct nested_call));
	CHECK_EQ(t, "roots", f.n_roots, f.calls[0]);
	CHECK(t, "bounded", f.most_calls <= room + 1);
	CHECK(t, "some are partial", f.n_partial > 0 && f.n_partial < f.n_roots);
	clear(&f);
}

TEST(the_callees_of_a_removed_call_stay)
{
	struct gap_change removal = { .kind = GAP_FOREVER, .desc = &descs[1] };
	struct forest f = { .info.gaps = { .at = &removal, .n = 1 },
			    .nesting = { .info = &f.info,
					 .memory_limit = NESTING_MEMORY_LIMIT,
					 .take_root = take_root,
					 .context = &f },
			    .merged.depth = N_LEVELS };

	f.now = 30;
	tell(&f, &descs[2], 1, 20);
	/* Its caller is timed, and so has run outside the tree. */
	f.now = 50;
	tell(&f, &descs[4], 1, 40);
	f.now = 100;
	tell(&f, &descs[0], 1, 10);
	nesting_flush(&f.nesting);

	const struct tree_line *top = branches_find_top(&f.merged, &f);
	CHECK_EQ(t, "own", top->self_ns, 80);
	if (CHECK_EQ(t, "lines", top->callees.n, 1)) {
		CHECK_STR(t, "callee", top->callees.at[0]->func, "f2");
		CHECK_STR(t, "via", top->callees.at[0]->via, "f1");
	}
	clear(&f);
}
