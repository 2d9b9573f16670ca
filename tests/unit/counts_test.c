/* The rows of stat and latency, and how they print. */
#include "check.h"

#include <math.h>

#include "view/chart.h"
#include "view/latency.h"
#include "view/stat.h"

static const struct vtype s64 = { .kind = VT_SIGNED, .size = 8 }, u8 = { VT_UNSIGNED, 1 },
			  text = { VT_TEXT, 8 };
static const struct field fields[] = { { "n", "n", &s64 }, { "who", "who", &text } };
static const struct field narrow_fields[] = { { "n", "n", &u8 } };

static const struct event_desc wide = { .index = 0,
					.class = EVENT_PROBE,
					.group = "g",
					.name = "f",
					.func = "f",
					.is_return = true,
					.fields = fields,
					.n_fields = 2 },
			       narrow = { 1, EVENT_PROBE, "g", "f", "f", true, narrow_fields, 1 },
			       idle = { 2, EVENT_PROBE, "g", "idle", "idle", true };

struct hit {
	const struct event_desc *desc;
	int64_t n; /* its duration too, for latency */
	char who[8];
	enum value_status status; /* of n */
};

static const struct hit hits[] = {
	{ &wide, 5, "a" },
	{ &wide, -3, "=b;\033" },
	{ &wide, 8, "=b;\033" },
	{ &wide, 99, "=b;\033", VALUE_NULL },
	{ &wide, 99, "c", VALUE_OPTIMIZED_OUT },
	{ &narrow, 5 },
};

static struct event event_of(struct test *t, const struct hit *hit)
{
	struct value values[] = { { hit->status, (const uint8_t *)&hit->n },
				  { VALUE_OK, (const uint8_t *)hit->who } };

	return (struct event){ .desc = hit->desc,
			       .tid = 7,
			       .comm = "db",
			       .values = arena_copy(&t->arena, values, sizeof(values)) };
}

static struct event_key *key(struct test *t, const char *name)
{
	struct event_key *made = ARENA_NEW(&t->arena, struct event_key);

	event_key_init(made, name);
	return made;
}

struct request {
	const char *by, *histogram, *separator;
	bool json, per_thread;
	uint64_t limit, lost;
};

static const char *stat(struct test *t, struct request r)
{
	struct counts c = { .groups = { .keys = r.by ? key(t, r.by) : NULL,
					.n_keys = !!r.by,
					.per_thread = r.per_thread,
					.limit = r.limit ? r.limit : 9 },
			    .histogram_keys = r.histogram ? key(t, r.histogram) : NULL,
			    .n_histograms = !!r.histogram };
	struct out o = { 0 };
	struct stat_printer printer = { .out = &o, .separator = r.separator, .json = r.json };

	counts_declare(&c, &wide);
	counts_declare(&c, &idle);
	for (size_t i = 0; i < COUNT(hits); i++) {
		struct event event = event_of(t, &hits[i]);

		counts_add_hit(&c, &event);
	}
	counts_finish(&c);
	stat_print(&printer, &c,
		   &(struct stat_period){ .length = 1500, .lost = r.lost, .subject = "'x'" });
	stat_print_end(&printer);
	counts_free(&c);
	return out_take(&o, &t->arena);
}

TEST(stat_table)
{
	CHECK_STR(
		t, "table", stat(t, (struct request){ .histogram = "n", .lost = 2 }),
		"\n Performance counter stats for 'x':\n\n"
		"                 6      g:f\n"
		"                        # n: last=5 min=-3 mean=3.75 max=8 sum=15 missing=2\n"
		"                        # histogram of n:\n"
		"                        #  [-4, -2)  1  ####################\n"
		"                        #  [-2, 4)   0\n"
		"                        #  [4, 8)    2  ########################################\n"
		"                        #  [8, 16)   1  ####################\n"
		"                        #  missing   2\n"
		"                 0      g:idle\n"
		"# 2 hits were lost, and are in no row above\n\n"
		"       0.000001500 seconds time elapsed\n\n");
}

TEST(stat_groups)
{
	CHECK_STR(t, "busiest first, across types, missing by reason",
		  stat(t, (struct request){ .by = "n", .separator = "|" }),
		  "2||g:f|1500|100.00|||5|n|5|5|5|5|10|0\n"
		  "1||g:f|1500|100.00|||-3|n|-3|-3|-3|-3|-3|0\n"
		  "1||g:f|1500|100.00|||8|n|8|8|8|8|8|0\n"
		  "1||g:f|1500|100.00|||<null>|n||||||1\n"
		  "1||g:f|1500|100.00|||<optimized out>|n||||||1\n"
		  "0||g:idle|1500|100.00|||\n");
	CHECK_STR(t, "the other row comes last",
		  stat(t, (struct request){ .by = "who", .separator = ",", .limit = 1 }),
		  "1,,g:f,1500,100.00,,,a,n,5,5,5,5,5,0\n"
		  "5,,g:f,1500,100.00,,,(other),n,5,-3,3.3333333333333335,8,10,2\n"
		  "0,,g:idle,1500,100.00,,,\n");
}

TEST(stat_keeps_strings_harmless)
{
	const char *fields_text = stat(t, (struct request){ .by = "who", .separator = ":" });

	CHECK_HAS(t, "no formula", fields_text, ":\"'=b;\\x1b\":");
	CHECK_HAS(t, "the separator is quoted", fields_text, "3::\"g:f\":");
	CHECK_HAS(t, "table", stat(t, (struct request){ .by = "who" }),
		  "3      g:f  who=\"=b;\\x1b\"\n");
}

TEST(stat_json)
{
	const char *json = stat(
		t, (struct request){
			   .by = "who", .histogram = "n", .json = true, .limit = 3, .lost = 4 });

	CHECK_HAS(t, "row", json,
		  "\"count\":3,\"by\":{\"who\":\"=b;\\u001b\"},\"values\":{\"n\":{\"last\":8,"
		  "\"min\":-3,"
		  "\"mean\":2.5,\"max\":8,\"sum\":5,\"count\":2,\"missing\":1}},\"histograms\":{"
		  "\"n\":["
		  "{\"low\":-4,\"high\":-2,\"count\":1},{\"low\":8,\"high\":16,\"count\":1}]},"
		  "\"lost\":4}\n");
	CHECK_HAS(
		t, "no number", json,
		"{\"last\":null,\"min\":null,\"mean\":null,\"max\":null,\"sum\":null,\"count\":0,");
	CHECK_HAS(t, "other", json, "\"count\":1,\"by\":{},\"other\":true,");
	CHECK_HAS(t, "absent", stat(t, (struct request){ .by = "who", .json = true }),
		  "\"by\":{\"who\":null},\"missing\":{\"who\":\"absent\"}");
	CHECK_HAS(t, "thread", stat(t, (struct request){ .json = true, .per_thread = true }),
		  "{\"thread\" : \"db-7\", \"counter-value\" : \"6.000000\",");
}

TEST(sparkline)
{
	struct chart_spark spark = { 0 };
	struct out o = { 0 };

	for (int i = 0; i < 30; i++)
		chart_spark_add(&spark, i == 25 ? NAN : i < 22 ? 10 : 10 + (i - 22) * 3);
	chart_sparkline(&o, false, &spark);
	CHECK_STR(t, "the latest points", out_take(&o, &t->arena), "_____________.: =+*#");
}

static const char *latency(struct test *t, struct latency_style style)
{
	static const struct hit calls[] = { { &narrow, 100 }, { &narrow, 200 }, { &narrow, 40 } };
	static const char *counter_names[] = { "page-faults", "task-clock" };
	static const uint64_t counters[] = { 2, 50 };
	static const struct event_desc unseen = { .index = 3,
						  .class = EVENT_PROBE,
						  .group = "g",
						  .name = "f",
						  .func = "unseen",
						  .is_return = true };
	struct timings timings = { .counter_names = { counter_names, 2 } };
	struct out o = { 0 };

	timings_declare(&timings, &idle, true);
	timings_declare(&timings, &unseen, false);
	for (size_t i = 0; i < COUNT(calls); i++) {
		struct event event = event_of(t, &calls[i]);

		event.has_duration = true;
		event.duration = calls[i].n;
		event.counters = counters;
		event.n_counters = 2;
		timings_add(&timings, &event);
	}
	timings_add(&timings, &(struct event){ .kind = EVENT_UNPAIRED, .desc = &wide });
	timings_add(&timings, &(struct event){ .kind = EVENT_HIT, .desc = &narrow });
	timings_finish(&timings);
	latency_print(&timings, &o, &style);
	timings_free(&timings);
	return out_take(&o, &t->arena);
}

TEST(latency_table)
{
	CHECK_STR(
		t, "table", latency(t, (struct latency_style){ 0 }),
		"function  calls  unpaired   min    p50    p90    p99    max  total  page-faults  "
		"running  waiting\n"
		"f             3         2  40ns  100ns  200ns  200ns  200ns  340ns            6  "
		"  140ns    200ns\n"
		"idle          0         0     -      -      -      -      -      -            -  "
		"      -        -\n"
		"# 1 function was not called\n\nf:\n"
		"  [32ns, 64ns)    1  ########################################\n"
		"  [64ns, 128ns)   1  ########################################\n"
		"  [128ns, 256ns)  1  ########################################\n");
}

TEST(latency_json)
{
	const char *json = latency(t, (struct latency_style){ .json = true });

	CHECK_HAS(t, "row", json,
		  "{\"func\":\"f\",\"event\":\"f\",\"by\":{},\"calls\":3,\"unpaired\":2,\"min_ns\":"
		  "40,"
		  "\"p50_ns\":100,\"p90_ns\":200,\"p99_ns\":200,\"max_ns\":200,\"total_ns\":340,"
		  "\"counters\":{\"page-faults\":6,\"task-clock\":150},\"counted_calls\":3,"
		  "\"running_ns\":140,\"waiting_ns\":200,\"histogram\":[{\"low_ns\":32,");
	CHECK_HAS(t, "no calls", json, "\"calls\":0,\"unpaired\":0,\"min_ns\":null,");
}
