/* The guard's arithmetic, on made-up programs. */
#include <math.h>

#include "check.h"
#include "live/guard.h"
#include "tracefs/tracefs.h"

#define WINDOW_NS 10e6
#define MOST_PROBES 4

static const struct guard_costs costs = {
	.trap = 2000,
	.step = 4000,
	.word = 100,
	.fault = 1500,
	.stack_byte = 0.25,
	.walk = 40,
	.kprobe = { .pass = 60, .return_pass = 200, .record = 100, .word = 10, .fault = 500 },
};

TEST(a_hit_costs_all_that_it_does)
{
	static const struct {
		const char *name;
		struct guard_site site;
		struct guard_conditions conditions;
		unsigned ns;
	} rows[] = {
		{ "emulated", { .trap = GUARD_EMULATED }, { 0 }, 2000 },
		{ "stepped", { .trap = GUARD_STEPPED }, { 0 }, 6000 },
		{ "uretprobe", { .trap = GUARD_URETPROBE }, { 0 }, 8000 },
		{ "a string", { .n_words = 33 }, { 0 }, 5300 },
		{ "a null string", { .n_words = 33 }, { .faults_per_word = 1 }, 54800 },
		{ "a kprobe", { .trap = GUARD_KPROBE }, { .events_walked = 4000 }, 160 },
		{ "one in a function", { .trap = GUARD_KPROBE_INSIDE }, { 0 }, 2160 },
		{ "a kretprobe", { .trap = GUARD_KRETPROBE }, { 0 }, 300 },
		{ "a kprobe's null string",
		  { .trap = GUARD_KPROBE, .n_words = 33 },
		  { .kernel_faults_per_word = 1 },
		  16990 },
		{ "a stack", { 0 }, { .stack_bytes = 8192 }, 4048 },
		{ "2,000 children", { 0 }, { .events_walked = 4000 }, 162000 },
	};

	for (size_t i = 0; i < COUNT(rows); i++)
		CHECK_EQ(t, rows[i].name,
			 guard_hit_cost(&costs, &rows[i].site, &rows[i].conditions), rows[i].ns);
}

TEST(words_are_counted_from_a_line)
{
	static const struct {
		const char *args;
		unsigned n;
	} rows[] = {
		{ "", 0 },
		{ "s=\\1:u32 w0=%di", 0 },
		{ "w0=+8(%di) w1=+8(+0(%di))", 3 },
		{ "w0=+0(+16(%si)):x64[33]", 34 },
		{ "a=@0x4010:u32 b=$stack2", 2 },
		{ "text=+0(%si):string", 17 },
	};

	for (size_t i = 0; i < COUNT(rows); i++)
		CHECK_EQ(t, rows[i].args, tracefs_count_words(rows[i].args), rows[i].n);
}

struct made_up_program {
	const char *name;
	double per_work[MOST_PROBES]; /* each probe's cost, for a unit of the program's own work */
	double on_timer[MOST_PROBES]; /* the share that a probe takes, however fast the rest runs */
	double busy_ms;               /* 0 for the whole run */
	struct guard_window window;   /* zeros stand for one thread with a CPU of its own */
	const char *removed;          /* an x for each probe that must go */
	double within_ms;
};

/* Gives the time of the last verdict, and the share of its speed that the program ends with. */
static double play(struct guard *g, const struct made_up_program *p, double *speed)
{
	struct guard_window w = { .span_ns = WINDOW_NS,
				  .cpus_used = MAX(p->window.cpus_used, 1),
				  .busiest_part =
					  p->window.busiest_part ? p->window.busiest_part : 1,
				  .running_part =
					  p->window.running_part ? p->window.running_part : 1 };
	double last_ms = 0;

	for (unsigned ms = 10; ms <= 3000; ms += 10) {
		double per_work = 0, on_timer = 0;
		bool is_busy = !p->busy_ms || ms <= p->busy_ms;

		for (uint32_t i = 0; i < MOST_PROBES; i++) {
			per_work += g->verdicts[i].reason ? 0 : p->per_work[i];
			on_timer += g->verdicts[i].reason ? 0 : p->on_timer[i];
		}
		*speed = is_busy ? (1 - on_timer) / (1 + per_work) : 1;
		for (uint32_t i = 0; is_busy && i < MOST_PROBES; i++)
			if (!g->verdicts[i].reason)
				guard_charge(g, i, 1,
					     (p->per_work[i] * *speed + p->on_timer[i]) *
						     WINDOW_NS * w.cpus_used * w.running_part,
					     0);
		last_ms = guard_judge(g, &w) ? ms : last_ms;
	}
	return last_ms;
}

/* The target's many CPUs do not thin out what others pay. */
TEST(bystanders_are_guarded_as_one_thread)
{
	struct guard_window w = {
		.span_ns = WINDOW_NS, .cpus_used = 16, .busiest_part = 0.1, .running_part = 1
	};

	for (unsigned percent = 15; percent <= 35; percent += 20) {
		struct guard_verdict verdict = { 0 };
		struct guard g =
			guard_new((struct guard_limits){ .by_cost = true }, 1, &verdict, &t->arena);

		for (unsigned ms = 0; ms < 1000; ms += 10) {
			guard_charge_bystanders(&g, 0, WINDOW_NS * percent / 100);
			guard_judge(&g, &w);
		}
		CHECK_EQ(t, "verdict", verdict.reason, percent > 22 ? GUARD_TOO_DEAR : GUARD_KEPT);
		CHECK_EQ(t, "who paid", verdict.by_bystanders, percent > 22);
	}
}

TEST(the_dearest_probes_go_in_time)
{
	static const struct made_up_program rows[] = {
		{ "cheap", { 0.1, 0.1 }, .removed = "...." },
		{ "a stall", { 1000 }, .removed = "x...", .within_ms = 60 },
		{ "a short burst", { 1000 }, .busy_ms = 40, .removed = "...." },
		{ "a third", { 0.54 }, .removed = "x...", .within_ms = 320 },
		{ "together", { 0.15, 0.14, 0.13, 0.01 }, .removed = "xx..", .within_ms = 600 },
		{ "the rest speeds up", { 2, 1.5, 0.5 }, .removed = "xxx.", .within_ms = 80 },
		{ "hidden by a stall", { 1000, 20, 0.05 }, .removed = "xx..", .within_ms = 90 },
		{ "a bystander", { 1000 }, { 0, 0.05 }, .removed = "x...", .within_ms = 60 },
		{ "64 busy threads",
		  { 0.1 },
		  .window = { .cpus_used = 64, .busiest_part = 1. / 64 },
		  .removed = "...." },
		{ "one of 64 threads",
		  { 0.015 },
		  .window = { .cpus_used = 64 },
		  .removed = "x...",
		  .within_ms = 60 },
		{ "threads take turns",
		  { 1 },
		  .window = { .busiest_part = 1. / 8 },
		  .removed = "x...",
		  .within_ms = 150 },
		{ "a fifth of a CPU",
		  { 1000 },
		  .window = { .running_part = 0.2 },
		  .removed = "x...",
		  .within_ms = 60 },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct guard_verdict verdicts[MOST_PROBES] = { 0 };
		struct guard g = guard_new((struct guard_limits){ .by_cost = true }, MOST_PROBES,
					   verdicts, &t->arena);
		char removed[MOST_PROBES + 1] = "";
		double speed, last_ms = play(&g, &rows[i], &speed);

		for (size_t k = 0; k < MOST_PROBES; k++)
			removed[k] = verdicts[k].reason ? 'x' : '.';
		CHECK_STR(t, rows[i].name, removed, rows[i].removed);
		CHECK(t, rows[i].name, last_ms <= rows[i].within_ms);
		CHECK(t, rows[i].name, speed >= 0.7);
		CHECK(t, rows[i].name, g.strain_ns == 0);
	}
}

TEST(any_program_ends_with_most_of_its_speed)
{
	for (unsigned round = 0; round < 200; round++) {
		struct made_up_program program = { 0 };
		struct guard_verdict verdicts[MOST_PROBES] = { 0 };
		struct guard g = guard_new((struct guard_limits){ .by_cost = true }, MOST_PROBES,
					   verdicts, &t->arena);
		double speed;

		for (size_t i = 0; i < MOST_PROBES; i++)
			program.per_work[i] = pow(10, (double)(test_random(t) % 600) / 100 - 3);
		play(&g, &program, &speed);
		CHECK(t, "speed", speed >= 0.75);
		for (size_t i = 0; i < MOST_PROBES; i++)
			CHECK(t, "cheap ones stay",
			      program.per_work[i] > 0.05 || !verdicts[i].reason);
	}
}

TEST(new_processes_count_in_full)
{
	struct guard_verdict verdict = { 0 };
	struct guard g =
		guard_new((struct guard_limits){ .by_cost = true }, 1, &verdict, &t->arena);
	struct guard_window wide = {
		.span_ns = WINDOW_NS, .cpus_used = 64, .busiest_part = 0.01, .running_part = 1
	};

	for (unsigned i = 0; i < 10; i++) {
		guard_charge(&g, 0, 0, 0, 0.8 * WINDOW_NS);
		guard_judge(&g, &wide);
	}
	CHECK_EQ(t, "reason", verdict.reason, GUARD_TOO_DEAR);
	CHECK(t, "by starts", verdict.by_starts);
}

TEST(a_last_straw_spares_bystanders)
{
	struct guard_verdict verdicts[2] = { 0 };
	struct guard g =
		guard_new((struct guard_limits){ .by_cost = true }, 2, verdicts, &t->arena);
	struct guard_window w = { .span_ns = WINDOW_NS,
				  .cpus_used = 1,
				  .busiest_part = 1,
				  .running_part = 1,
				  .is_last_straw = true };

	/* The first probe is still armed in the second window. */
	for (unsigned i = 0; i < 2; i++) {
		guard_charge(&g, 0, 1000, 0.9 * WINDOW_NS, 0);
		guard_charge(&g, 1, 1, 0.001 * WINDOW_NS, 0);
		CHECK_EQ(t, "verdicts", guard_judge(&g, &w), i == 0);
	}
	CHECK_EQ(t, "hot", verdicts[0].reason, GUARD_TOO_DEAR);
	CHECK_EQ(t, "quiet", verdicts[1].reason, GUARD_KEPT);
}

TEST(a_rate_must_last)
{
	static const struct {
		const char *name;
		uint64_t limit;
		double rate;
		unsigned busy_ms, gone_at_ms;
	} rows[] = {
		{ "under", 1000, 900, 3000, 0 },
		{ "over", 1000, 1100, 3000, 150 },
		{ "a burst", 1000, 1e6, 90, 0 },
		{ "a low limit", 10, 15, 3000, 750 },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct guard_verdict verdict = { 0 };
		struct guard g = guard_new((struct guard_limits){ .max_rate = rows[i].limit }, 1,
					   &verdict, &t->arena);
		unsigned gone_at_ms = 0;

		for (unsigned ms = 10; ms <= rows[i].busy_ms + 500 && !gone_at_ms; ms += 10) {
			guard_charge(&g, 0, ms <= rows[i].busy_ms ? rows[i].rate / 100 : 0, 0, 0);
			if (guard_judge(&g, &(struct guard_window){ .span_ns = WINDOW_NS }))
				gone_at_ms = ms;
		}
		CHECK_EQ(t, rows[i].name, gone_at_ms, rows[i].gone_at_ms);
	}
}

/* The probes of a tree, each a level below the one before. Gives the share of the time that they
 * took, and in *rested that for which the root was off. */
static double play_tree(struct guard *g, const double per_work[MOST_PROBES], bool is_paced,
			double *rested)
{
	const unsigned n_windows = 1000;
	struct guard_window w = {
		.span_ns = WINDOW_NS, .cpus_used = 1, .busiest_part = 1, .running_part = 1
	};
	double taken = 0;
	bool rests = false;

	*rested = 0;
	for (unsigned i = 0; i < n_windows; i++) {
		double costs_now[MOST_PROBES], sum = 0;

		for (uint8_t k = 0; k < MOST_PROBES; k++)
			sum += costs_now[k] =
				g->verdicts[k].reason || (!k && rests) ? 0 : per_work[k];

		double speed = 1 / (is_paced ? MAX(sum, 1) : 1 + sum);
		for (uint8_t k = 0; k < MOST_PROBES; k++) {
			struct guard_site site = { .probe = k, .depth = k, .is_root = !k };

			guard_note_site(g, &site, costs_now[k] * speed * WINDOW_NS);
			guard_charge(g, k, 1, costs_now[k] * speed * WINDOW_NS, 0);
		}
		guard_judge(g, &w);
		taken += sum * speed / n_windows;
		*rested += (double)rests / n_windows;
		rests = g->wants_rest || (rests && g->strain_ns > 0);
	}
	return taken;
}

TEST(a_tree_keeps_what_fits)
{
	static const struct {
		const char *name;
		double per_work[MOST_PROBES];
		bool is_paced;
		const char *removed;
		bool rests;
	} rows[] = {
		{ "the leaf first", { 0.1, 0.07, 0.06, 0.1 }, .removed = "..xx" },
		{ "a hot leaf near the top", { 0.01, 50, 0.01, 0.01 }, .removed = ".x.." },
		{ "a steady load", { 0.05, 0.05, 0.4, 0.4 }, .is_paced = true, .removed = "..xx" },
		{ "a dear root", { 0.7, 2, 2, 2 }, .removed = ".xxx", .rests = true },
		{ "a root that stalls", { 50, 50, 50, 50 }, .removed = "xxxx" },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct guard_verdict verdicts[MOST_PROBES] = { 0 };
		struct guard g = guard_new((struct guard_limits){ .by_cost = true }, MOST_PROBES,
					   verdicts, &t->arena);
		char removed[MOST_PROBES + 1] = "";
		double rested, taken = play_tree(&g, rows[i].per_work, rows[i].is_paced, &rested);

		for (size_t k = 0; k < MOST_PROBES; k++)
			removed[k] = verdicts[k].reason ? 'x' : '.';
		CHECK_STR(t, rows[i].name, removed, rows[i].removed);
		CHECK(t, rows[i].name, taken < 0.23);
		CHECK(t, rows[i].name,
		      rows[i].rests ? rested > 0.3 && rested < 0.6 : rested < 0.05);
	}
}
