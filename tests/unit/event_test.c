/* Events: their keys, and their lines of text and JSON. */
#include "typed.h"

#include "view/json.h"
#include "view/text.h"

static const struct event_desc bare_desc = { .group = "shop", .name = "charge" };
static const struct event bare = {
	.desc = &bare_desc, .time = 417000019123, .pid = 81, .tid = 83, .cpu = 2, .comm = "d\033b"
};

static const struct event *full_event(struct test *t)
{
	static const struct event_frame stack[] = {
		{ 0x10, "f", "f.c", "/bin/db", 4, 7 },
		{ 0x20 },
	};
	static const char *const counter_names[] = { "faults" };
	static const uint64_t counters[] = { 3 };
	static struct field fields[3];
	static struct value values[2];
	static struct event_context context;
	static struct event_desc desc;
	static struct event event;

	fields[0] =
		(struct field){ .key = "p->s",
				.name = "s",
				.type = typed_type(t, "struct 2 1 a 0 0 0 array 2 1 2 signed 1") };
	values[0] = typed_value(t, "0102", "0004");
	fields[1] =
		(struct field){ .key = "pid", .name = "pid", .type = typed_type(t, "signed 1") };
	values[1] = typed_value(t, "05", NULL);
	fields[2] = (struct field){ .key = "user", .name = "user", .type = fields[1].type };
	context = (struct event_context){ &fields[2], { VALUE_UNKNOWN } };
	desc = (struct event_desc){ .index = 0,
				    .class = EVENT_PROBE,
				    .group = "shop",
				    .name = "f__return",
				    .func = "f",
				    .is_return = true,
				    .fields = fields,
				    .n_fields = 2 };
	event = (struct event){ .desc = &desc,
				.comm = "db",
				.values = values,
				.has_duration = true,
				.duration = 11200,
				.counters = counters,
				.n_counters = 1,
				.counter_names = counter_names,
				.context = &context,
				.n_context = 1,
				.stack = stack,
				.n_stack = COUNT(stack),
				.stack_is_cut = true };
	return &event;
}

TEST(text)
{
	struct out o = { 0 };

	text_event(&o, &(struct text_style){ 0 }, &bare);
	CHECK_STR(t, "bare", out_take(&o, &t->arena), "417.000019 d\\x1bb 81/83 charge:\n");
	text_event(&o, &(struct text_style){ .nanoseconds = true }, full_event(t));
	CHECK_STR(t, "full", out_take(&o, &t->arena),
		  "0.000000000 db 0/0 f__return: p->s={a=[1, <in a vector register: needs "
		  "--pause>, ...]} pid=5 "
		  "user=<unknown> (11.2us) faults=3\n"
		  "    f f.c:7 (db)\n    0x20\n    ... (truncated)\n");
}

TEST(json)
{
	struct out o = { 0 };

	json_event(&o, &bare);
	CHECK_STR(
		t, "bare", out_take(&o, &t->arena),
		"{\"time_ns\":417000019123,\"pid\":81,\"tid\":83,\"cpu\":2,\"comm\":\"d\\u001bb\","
		"\"group\":\"shop\",\"event\":\"charge\",\"values\":{}}\n");
	json_event(&o, full_event(t));
	CHECK_HAS(t, "full", out_take(&o, &t->arena),
		  "\"func\":\"f\",\"return\":true,\"duration_ns\":11200,"
		  "\"values\":{\"p->s\":{\"a\":[1,null]},\"pid\":5},\"counters\":{\"faults\":3},"
		  "\"context\":{\"user\":null},"
		  "\"missing\":{\"p->s.a[1]\":\"in a vector register\",\"user\":\"unknown\"},"
		  "\"truncated\":[\"p->s\"],"
		  "\"stack\":[{\"func\":\"f\",\"file\":\"f.c\",\"line\":7,\"dso\":\"/bin/db\"},"
		  "{\"func\":null,\"file\":null,\"line\":null,\"dso\":null}],"
		  "\"stack_truncated\":true}\n");
}

TEST(a_field_hides_a_builtin)
{
	struct event_key key;
	const struct vtype *type;
	struct value v;

	event_key_init(&key, "pid");
	CHECK(t, "built-in", event_key_get(&key, &bare, &type, &v) && *v.bytes == 81);
	CHECK(t, "field", event_key_get(&key, full_event(t), &type, &v) && *v.bytes == 5);
	event_key_init(&key, "user");
	CHECK(t, "context", event_key_get(&key, full_event(t), &type, &v) && v.status);
	event_key_init(&key, "duration_ns");
	CHECK(t, "absent", !event_key_get(&key, &bare, &type, &v));
}

TEST(patterns)
{
	CHECK(t, "name", event_desc_matches(&bare_desc, "ch*"));
	CHECK(t, "group", event_desc_matches(&bare_desc, "s*:charge"));
	CHECK(t, "other group", !event_desc_matches(&bare_desc, "sho:*"));
	CHECK(t, "other name", !event_desc_matches(&bare_desc, "shop"));
}
