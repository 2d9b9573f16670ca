/* Pairing of hits that carry no frame. */
#include "check.h"

#include <stdlib.h>

#include "base/out.h"
#include "event/spans.h"

static const struct vtype word = { .kind = VT_UNSIGNED, .size = sizeof(uint64_t) };
static const struct vtype page = { .kind = VT_TEXT, .size = 1 << 20 };
static const struct field fields[] = { { "n", "n", &word } };
static const struct field large_fields[] = { { "n", "n", &page } };

static const struct event_desc enter = { .index = 0,
					 .class = EVENT_PROBE,
					 .group = "g",
					 .name = "f",
					 .func = NULL,
					 .is_return = false,
					 .fields = fields,
					 .n_fields = 1 },
			       leave = { 1, EVENT_PROBE, "g", "f__return", NULL, true, fields, 1 },
			       other = { 2, EVENT_PROBE, "g", "h", NULL, false, fields, 1 },
			       large = { 3, EVENT_PROBE, "g", "f", NULL, false, large_fields, 1 };
static const struct event_desc *descs[] = { &enter, &leave, &other, &large };

/* A source that plays a script, one letter every millisecond:
 *   ( )  an entry and a return of thread 1     [ ]  of thread 2     h  another event
 *   1-9  a return that says it took so many ms      B  an entry with a large value
 *   { }  an entry and a return in an interrupt of thread 1     < >  in one of thread 2
 *   L    lost hits     X  thread 1 exits     E  thread 1 execs
 * Each hit's value, and its counter, is its place in the script. */
struct player {
	struct source source;
	struct source_info info;
	const char *script;
	uint64_t place, scratch;
	uint8_t *zeros;
	struct value value;
	struct record record;
};

static void play_hit(struct player *p, char letter, struct event *event)
{
	bool is_timed = letter >= '1' && letter <= '9';

	event->desc = strchr("([{<", letter) ? &enter : letter == 'h' ? &other : &leave;
	event->tid = strchr("[]<>", letter) ? 2 : 1;
	event->interrupt = strchr("{}<>", letter) ? EVENT_IN_HARDIRQ : EVENT_IN_THREAD;
	event->has_duration = is_timed;
	event->duration = is_timed ? (letter - '0') * NS_PER_MS : 0;
	p->scratch = p->place;
	p->value = (struct value){ VALUE_OK, (const uint8_t *)&p->scratch };
	event->values = &p->value;
	event->counters = &p->scratch;
	event->n_counters = 1;
	if (letter == 'B') {
		event->desc = &large;
		p->value.bytes = p->zeros;
	}
}

static bool play(struct source *source, struct event *event, struct err *e)
{
	struct player *p = (struct player *)source;
	char letter = p->script[p->place];

	(void)e;
	*event = (struct event){ .time = p->place * NS_PER_MS, .record = &p->record, .comm = "c" };
	p->record = (struct record){ .type = letter == 'X' ? PERF_RECORD_EXIT : PERF_RECORD_COMM,
				     .misc = PERF_MISC_COMM_EXEC,
				     .tid = 1 };
	if (!letter)
		event->kind = EVENT_END;
	else if (strchr("LXE", letter))
		event->kind = letter == 'L' ? EVENT_LOST : EVENT_TASK;
	else
		play_hit(p, letter, event);
	p->place++;
	return true;
}

static void stop(struct source *source)
{
	(void)source;
}

static struct source *player(struct test *t, const char *script)
{
	struct player *p = ARENA_NEW(&t->arena, struct player);

	p->info = (struct source_info){ .descs = descs, .n_descs = COUNT(descs) };
	p->source = (struct source){ &p->info, play, stop };
	p->script = script;
	p->zeros = strchr(script, 'B') ? arena_alloc(&t->arena, page.size) : NULL;
	return &p->source;
}

/* "FROM-TO" for each span, by their places; ":MS" for one without its entry, or that began before
 * it; "?" if unpaired. */
static const char *transcript(struct test *t, struct source *source)
{
	struct out o = { 0 };
	struct event event;
	struct err e;

	while (source->next(source, &event, &e) && event.kind != EVENT_END) {
		if (event.kind == EVENT_UNPAIRED) {
			out_str(&o, "? ");
		} else if (event.kind == EVENT_HIT && event.desc->n_fields == 1) {
			out_printf(&o, ":%d ", (int)(event.duration / NS_PER_MS));
		} else if (event.kind == EVENT_HIT) {
			int from = event.values[0].bytes[0], to = event.values[1].bytes[0];

			out_printf(&o, "%d-%d", from, to);
			if (event.duration != (to - from) * NS_PER_MS)
				out_printf(&o, ":%d", (int)(event.duration / NS_PER_MS));
			out_str(&o, " ");
			CHECK(t, "a return", event.has_duration && event.desc->is_return);
			CHECK_STR(t, "second key", event.desc->fields[1].key, "to.n");
			CHECK_STR(t, "comm", event.comm, "c");
		}
	}
	source->close(source);
	o.len -= o.len > 0;
	return out_take(&o, &t->arena);
}

TEST(calls)
{
	static const struct {
		const char *name, *script, *want;
	} rows[] = {
		{ "in turn", "()h()", "0-1 3-4" },
		{ "two threads", "([)]", "0-2 1-3" },
		{ "recursion", "((()()))", "2-3 4-5 1-6 0-7" },
		{ "a return alone", ")()", "? 1-2" },
		{ "no return", "()(", "0-1 ?" },
		{ "a missed return makes the others ambiguous", "((())", "? ? ?" },
		{ "only in its own thread", "(([])", "2-3 ? ?" },
		{ "lost hits", "([L)]()", "? ? ? ? 5-6" },
		{ "a thread id is used again", "([X)]", "? ? 1-4" },
		{ "exec", "(E)", "? ?" },
		{ "recorded durations", "(h2(1", "0-2 3-4" },
		{ "they show which entry was abandoned", "((h3", "? 0-3" },
		{ "they need no entry", "hhh2", ":2" },
		{ "an entry that is not near enough to be sure of", "(hh1", ":1" },
		{ "an entry that comes late in its call", "(h(24", "2-3:2 0-4" },
		{ "but not one of two", "h((3", ":3 ?" },
		{ "they take no other call's entry", "(hh14", ":1 0-4" },
	};

	for (size_t i = 0; i < COUNT(rows); i++)
		CHECK_STR(t, rows[i].name, transcript(t, spans_of_calls(player(t, rows[i].script))),
			  rows[i].want);
}

static unsigned role(void *context, const struct event_desc *desc)
{
	(void)context;
	return desc == &enter   ? SPANS_OPENS
	       : desc == &leave ? SPANS_CLOSES
				: SPANS_OPENS | SPANS_CLOSES;
}

TEST(between)
{
	static const struct {
		const char *name, *script, *want;
	} rows[] = {
		{ "two threads", "([])", "1-2 0-3" },
		{ "from the latest to the next", "(())", "? 1-2 ?" },
		{ "one point as both ends", "hhh", "0-1 1-2 ?" },
		{ "lost hits", "(L)", "? ?" },
		{ "exit", "(X)", "? ?" },
		{ "across exec", "(E)", "0-2" },
		{ "an interrupt ends nothing for its thread", "(})", "? 0-2" },
		{ "interrupts pair by their CPU", "({>)", "1-2 0-3" },
		{ "an end's own duration does not count", "(hh(9", "0-1 1-2 ? 3-4" },
	};

	for (size_t i = 0; i < COUNT(rows); i++)
		CHECK_STR(t, rows[i].name,
			  transcript(t, spans_between(player(t, rows[i].script), "s", role, NULL)),
			  rows[i].want);
}

TEST(counters_give_their_change)
{
	struct source *source = spans_between(player(t, "[(][)"), "s", role, NULL);
	struct event event;
	struct err e;

	for (uint64_t want = 2; want <= 3; want++)
		if (CHECK(t, "span", source->next(source, &event, &e) && event.n_counters == 1))
			CHECK_EQ(t, "change", event.counters[0], want);
	source->close(source);
}

TEST(calls_past_the_memory_limit_are_unpaired)
{
	size_t depth = SPANS_MEMORY_LIMIT / page.size + 10;
	struct out script = { 0 }, want = { 0 };

	out_repeat(&script, 'B', depth);
	out_repeat(&script, ')', depth);
	out_str(&script, "()");
	for (size_t i = 0; i < depth; i++)
		out_str(&want, "? ");
	out_printf(&want, "%d-%d", (uint8_t)(2 * depth), (uint8_t)(2 * depth + 1));
	CHECK_STR(t, "deep", transcript(t, spans_of_calls(player(t, out_take(&script, &t->arena)))),
		  out_take(&want, &t->arena));
}
