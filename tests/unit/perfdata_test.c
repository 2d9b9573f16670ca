/* Writes made-up events of every kind, reads them back, and damages the file in between. */
#include "perfdata/order.h"
#include "perfdata/reader.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "check.h"
#include "event/kernel_format.h"
#include "perfdata/abi.h"
#include "perfdata/writer.h"
#include "view/csv.h"
#include "view/json.h"
#include "view/perf_script.h"

#define HEAD sizeof(struct value_head)
#define N_EVENTS 60

static const struct vtype s16 = { .kind = VT_SIGNED, .size = 2 }, u32 = { VT_UNSIGNED, 4 },
			  f64 = { VT_FLOAT, 8 };
static const struct vtype s128 = { .kind = VT_SIGNED, .size = 16 },
			  text = { VT_TEXT, 8, .is_cut = true };
static const struct vtype string = { .kind = VT_STRING, .size = HEAD + 200 },
			  huge = { VT_TEXT, 40000 };
static const struct vtype slice = {
	.kind = VT_SLICE, .size = HEAD + 8, .count = 4, .element = &s16
};
static const struct vtype_enumerator states[] = { { "OPEN", 0 }, { "PAID", 1 } };
static const struct vtype state = { .kind = VT_ENUM, .size = 1, .count = 2, .enumerators = states };
static const struct vtype_member members[] = { { "n", &u32, 0 },
					       { "s", &string, 4 },
					       { "t", &text, 4 + HEAD + 200 } };
static const struct vtype record = {
	.kind = VT_STRUCT, .size = 4 + HEAD + 208, .count = 3, .members = members
};
static const struct vtype_member choices[] = { { "t", &text, 0 }, { "d", &f64, 0 } };
static const struct vtype either = { .kind = VT_STRUCT, .size = 8, .count = 2, .members = choices };

static const struct field fields[] = {
	{ "a->n", "n", &s16 },        { "u", "u", &u32 },      { "v", "v", &u32, true },
	{ "price", "price", &f64 },   { "big", "big", &s128 }, { "t", "t", &text },
	{ "s", "s", &string, true },  { "p", "p", &string },   { "list", "list", &slice },
	{ "state", "state", &state }, { "*r", "r", &record },  { "e", "e", &either },
};
static const struct field request = { .key = "req->id", .name = "id", .type = &u32 },
			  user = { "user", "user", &string };
static const char kernel_format[] =
	"name: tick\nID: 2\nformat:\n\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n"
	"\tfield:int n;\toffset:8;\tsize:4;\tsigned:1;\n\nprint fmt: \"n=%d\", REC->n\n";

struct run_maker {
	struct test *t;
	struct source_info info;
	struct event_desc descs[5];
	struct format *format;
	struct record record;
};

static void describe_run(struct run_maker *m, struct test *t)
{
	static const char *context_keys[] = { "req->id", "user" }, *counters[] = { "faults" };
	static const struct field *context_fields[] = { &request, &user };
	struct err e;

	*m = (struct run_maker){
		.t = t, .format = kernel_format_parse("sched", kernel_format, &t->arena, &e)
	};
	m->descs[0] = (struct event_desc){ .index = 0,
					   .class = EVENT_PROBE,
					   .group = "g",
					   .name = "f",
					   .func = "ns::f",
					   .is_return = false,
					   .fields = fields,
					   .n_fields = COUNT(fields) };
	m->descs[1] = (struct event_desc){ .index = 1,
					   .class = EVENT_PROBE,
					   .group = "g",
					   .name = "f",
					   .func = "other",
					   .is_return = false,
					   .fields = fields,
					   .n_fields = 1 };
	m->descs[2] = (struct event_desc){ .index = 2,
					   .class = EVENT_PROBE,
					   .group = "g",
					   .name = "f__return",
					   .func = "f",
					   .is_return = true,
					   .fields = fields,
					   .n_fields = 3 };
	m->descs[3] = m->format->desc;
	m->descs[3].index = 3;
	m->descs[4] = (struct event_desc){ .index = 4,
					   .class = EVENT_COUNTER,
					   .group = "",
					   .name = "cpu-clock",
					   .counter_type = 1 };
	m->info = (struct source_info){
		.descs = arena_array(&t->arena, COUNT(m->descs), sizeof(void *)),
		.n_descs = COUNT(m->descs),
		.context_keys = { context_keys, 2 },
		.context_fields = context_fields,
		.counter_names = { counters, 1 },
		.has_callchain = true,
		.regs_mask = 5,
		.stack_bytes = 64,
	};
	for (size_t i = 0; i < COUNT(m->descs); i++)
		m->info.descs[i] = &m->descs[i];
}

static uint8_t *random_bytes(struct test *t, size_t n)
{
	uint8_t *bytes = arena_alloc(&t->arena, n);
	bool is_plain = test_random(t) % 2;

	for (size_t i = 0; i < n; i++)
		bytes[i] =
			is_plain ? 'a' + test_random(t) % 26 : test_random(t) % 4 * test_random(t);
	return bytes;
}

static void put_random_head(struct test *t, uint8_t *at)
{
	struct value_head head = { .address = test_random(t),
				   .length = test_random(t) % 6,
				   .is_cut = test_random(t) % 8 == 0,
				   .status = test_random(t) % 16 ? VALUE_OK : VALUE_UNREADABLE };

	memcpy(at, &head, sizeof(head));
}

static struct value random_value(struct test *t, const struct vtype *type)
{
	uint8_t *bytes = random_bytes(t, type->size), *marks = NULL;

	if (test_random(t) % 32 == 0)
		return (struct value){ 1 + test_random(t) % (VALUE_STATUS_COUNT - 1) };
	if (type == &string || type == &slice || type == &record)
		put_random_head(t, bytes + (type == &record ? 4 : 0));
	if (type == &record && test_random(t) % 2)
		marks = memset(arena_alloc(&t->arena, type->size), VALUE_OPTIMIZED_OUT, 4);
	return (struct value){ VALUE_OK, bytes, marks };
}

static void add_random_extras(struct run_maker *m, struct event *event)
{
	struct test *t = m->t;
	struct event_context *context = arena_array(&t->arena, 2, sizeof(*context));

	context[0] = (struct event_context){ &user, random_value(t, &string) };
	context[1] = (struct event_context){ &request, random_value(t, &u32) };
	event->context = context;
	event->n_context = test_random(t) % 3;
	event->has_duration = event->desc->is_return && test_random(t) % 2;
	event->duration = event->has_duration ? test_random(t) : 0;
	event->caller = event->desc->is_return ? test_random(t) : 0;
	event->counters = (const uint64_t *)random_bytes(t, 8);
	event->counter_names = m->info.counter_names.at;
	event->n_counters = test_random(t) % 2;
}

static struct event random_event(struct run_maker *m, uint64_t time)
{
	struct test *t = m->t;
	const struct event_desc *desc = &m->descs[time % 2 ? 0 : test_random(t) % COUNT(m->descs)];
	struct value *values = arena_array(&t->arena, desc->n_fields, sizeof(*values));
	struct event event = { .kind = EVENT_HIT,
			       .desc = desc,
			       .time = time,
			       .pid = 10,
			       .tid = 11,
			       .cpu = 1,
			       .comm = time % 8 ? "db" : "worker",
			       .ip = test_random(t) | 1,
			       .period = 1,
			       .record = &m->record };

	m->record = (struct record){ .ip = event.ip,
				     .lost = 3,
				     .time = time,
				     .raw = { random_bytes(t, 12), 12 },
				     .callchain = { random_bytes(t, 16), 16 },
				     .regs_mask = 5,
				     .regs = { random_bytes(t, 16), 16 },
				     .stack = { random_bytes(t, 64), test_random(t) % 64 } };
	if (time % 20 == 0)
		return (struct event){ .kind = time % 40 ? EVENT_UNPAIRED : EVENT_LOST,
				       .desc = desc,
				       .time = time,
				       .record = &m->record };
	for (size_t i = 0; i < desc->n_fields; i++)
		values[i] = random_value(t, desc->fields[i].type);
	event.values = values;
	if (desc->format)
		kernel_format_decode(m->format, m->record.raw, &event);
	event.desc = desc;
	add_random_extras(m, &event);
	return event;
}

static void put_hash(struct out *o, struct bytes bytes)
{
	out_printf(o, " %llx", bytes.n ? (unsigned long long)hash_bytes(bytes.at, bytes.n) : 0);
}

/* Everything that a view could tell of an event. */
static void describe_event(struct out *o, struct perf_script *style, const struct event *event)
{
	if (event->kind == EVENT_UNPAIRED)
		out_printf(o, "unpaired %zu\n", event->desc->index);
	if (event->kind == EVENT_LOST)
		out_printf(o, "lost %llu\n", (unsigned long long)event->record->lost);
	if (event->kind != EVENT_HIT)
		return;
	json_event(o, event);
	perf_script_event(style, o, event);
	put_hash(o, event->record->callchain);
	put_hash(o, event->record->regs);
	put_hash(o, event->record->stack);
	out_char(o, '\n');
}

struct recording {
	uint8_t *bytes;
	size_t size;
	const char *wanted;
};

static struct recording make_recording(struct test *t, struct writer_options options, bool closes)
{
	struct recording r = { 0 };
	struct run_maker m;
	struct perf_script style = { .info = &m.info, .arena = &t->arena };
	struct out wanted = { 0 };
	struct err e;

	describe_run(&m, t);
	options.name = "test";
	options.fd = memfd_create("recording", 0);

	struct writer *w = writer_new(&m.info, 0, &e);
	CHECK(t, "begin", writer_begin(w, &options, &e));
	for (uint64_t time = 1; time <= N_EVENTS; time++) {
		struct event event = random_event(&m, time);

		CHECK(t, "add", writer_add(w, &event, &e));
		if (!writer_totals(w).is_full)
			describe_event(&wanted, &style, &event);
	}
	CHECK(t, "flush",
	      writer_add(w, &(struct event){ .kind = EVENT_TICK, .time = N_EVENTS }, &e));

	const char *path = arena_printf(&t->arena, "/proc/self/fd/%d", options.fd);
	if (!closes)
		r.bytes = (uint8_t *)file_read(&t->arena, path, 1 << 24, &r.size);
	CHECK(t, "close", writer_end(w, NULL, &e));
	writer_free(w);
	if (closes)
		r.bytes = (uint8_t *)file_read(&t->arena, path, 1 << 24, &r.size);
	close(options.fd);
	r.wanted = out_take(&wanted, &t->arena);
	return r;
}

struct reading {
	const char *text;
	struct err err; /* of kind ERR_NONE if all went well */
};

static void read_all(struct source *source, struct out *o, struct arena *a, struct err *e)
{
	struct perf_script style = { .info = source->info, .arena = a };
	struct out table = { 0 };
	struct csv *csv = csv_open(source->info, false, &table, a);
	struct event event;

	while (source->next(source, &event, e) && event.kind != EVENT_END) {
		describe_event(o, &style, &event);
		if (event.kind == EVENT_HIT)
			csv_event(csv, &table, &event);
	}
	csv_close(csv);
	free(table.buffer);
	source->close(source);
}

static struct reading read_bytes(struct arena *a, const uint8_t *bytes, size_t size)
{
	int fd = memfd_create("copy", 0), standard_error = dup(STDERR_FILENO);
	int notices = memfd_create("notices", 0);
	struct reading r = { 0 };
	struct out o = { 0 };

	file_write_all(fd, bytes, size);
	dup2(notices, STDERR_FILENO);

	struct source *source = reader_open(arena_printf(a, "/proc/self/fd/%d", fd), &r.err);
	if (source)
		read_all(source, &o, a, &r.err);
	dup2(standard_error, STDERR_FILENO);
	close(standard_error);
	close(notices);
	close(fd);
	r.text = out_take(&o, a);
	return r;
}

TEST(events_come_back_as_they_went_in)
{
	for (unsigned i = 0; i < 30; i++) {
		struct writer_options options = { .is_stream = i % 3 == 1 };
		struct recording made = make_recording(t, options, i % 3 != 2);
		struct reading got = read_bytes(&t->arena, made.bytes, made.size);

		CHECK_STR(t, "error", got.err.cause, "");
		CHECK_STR(t, "events", got.text, made.wanted);
		CHECK_EQ(t, "header size", load_le(made.bytes + 8, 8), i % 3 ? 16 : 104);
	}
}

/* As after perf inject, which keeps the sections and drops what lies before the data. */
TEST(the_sections_alone_describe_the_events)
{
	struct recording made = make_recording(t, (struct writer_options){ 0 }, true);
	struct perfdata_header header;

	memcpy(&header, made.bytes, sizeof(header));
	memset(made.bytes + sizeof(header), 0, header.data.offset - sizeof(header));
	CHECK_STR(t, "events", read_bytes(&t->arena, made.bytes, made.size).text, made.wanted);
}

TEST(a_size_limit_is_kept)
{
	size_t whole = make_recording(t, (struct writer_options){ 0 }, true).size;
	struct writer_options options = { .max_size = whole - 8000 };
	struct recording made = make_recording(t, options, true);

	CHECK(t, "size", made.size <= options.max_size && made.size > options.max_size - 4000);
	CHECK_STR(t, "events", read_bytes(&t->arena, made.bytes, made.size).text, made.wanted);
}

TEST(a_cut_file_gives_what_is_whole)
{
	for (int closes = 0; closes < 2; closes++) {
		struct recording made = make_recording(t, (struct writer_options){ 0 }, closes);
		size_t longest = 0;

		for (size_t size = 0; size < made.size; size += 1 + test_random(t) % 400) {
			struct reading got = read_bytes(&t->arena, made.bytes, size);

			CHECK(t, "a start of the events", str_starts(made.wanted, got.text));
			CHECK(t, "no less than before", strlen(got.text) >= longest);
			longest = strlen(got.text);
			if (closes || longest)
				CHECK_EQ(t, "outcome", got.err.kind,
					 closes ? ERR_BAD_FILE : ERR_NONE);
			if (closes && longest)
				CHECK_HAS(t, "place", got.err.cause, "damaged at byte");
		}
		CHECK(t, "most of them in the end", longest > strlen(made.wanted) / 2);
	}
}

TEST(a_newer_version_is_refused)
{
	static const char signature[] = "vartap-recording ";
	struct recording made = make_recording(t, (struct writer_options){ 0 }, true);
	char *at = memmem(made.bytes, made.size, signature, strlen(signature));

	at[strlen(signature)]++;

	struct reading got = read_bytes(&t->arena, made.bytes, made.size);
	CHECK_EQ(t, "kind", got.err.kind, ERR_UNSUPPORTED);
	CHECK_HAS(t, "cause", got.err.cause, "version 3");
	CHECK_STR(t, "events", got.text, "");
}

TEST(a_value_too_large_for_a_record_is_marked)
{
	static const struct field large[] = { { "n", "n", &s16 },
					      { "a", "a", &huge },
					      { "b", "b", &huge } };
	const struct event_desc desc = { .index = 0,
					 .class = EVENT_PROBE,
					 .group = "g",
					 .name = "f",
					 .fields = large,
					 .n_fields = 3 };
	const struct event_desc *descs[] = { &desc };
	const uint8_t *letters = memset(arena_alloc(&t->arena, huge.size), 'a', huge.size);
	const struct value values[] = { { 0, letters }, { 0, letters }, { 0, letters } };
	struct source_info info = { .descs = descs, .n_descs = 1 };
	struct writer_options options = { .name = "test", .fd = memfd_create("recording", 0) };
	struct err e;
	size_t size;

	struct writer *w = writer_new(&info, 0, &e);
	CHECK(t, "begin", writer_begin(w, &options, &e));
	writer_add(w, &(struct event){ .kind = EVENT_HIT, .desc = &desc, .values = values }, &e);
	writer_end(w, NULL, &e);
	writer_free(w);
	lseek(options.fd, 0, SEEK_SET);

	const uint8_t *bytes = (uint8_t *)file_read_fd(&t->arena, options.fd, 1 << 20, &size);
	close(options.fd);
	CHECK_HAS(t, "text", read_bytes(&t->arena, bytes, size).text,
		  "n=24929 a=<too large> b=<too large>");
}

/* Without the signature the file passes for perf's, and is read by its formats alone. */
static void disown(struct recording *made)
{
	char *at;

	while ((at = memmem(made->bytes, made->size, "vartap-recording", 16)))
		*at = '#';
	made->bytes[sizeof(struct perfdata_header) + offsetof(struct perfdata_note, magic)] = 0;
}

TEST(damage_never_crashes_the_reader)
{
	unsigned failures = 0, successes = 0;

	for (unsigned form = 0; form < 4; form++) {
		struct writer_options options = { .is_stream = form & 1 };
		struct recording made = make_recording(t, options, true);

		if (form & 2)
			disown(&made);
		CHECK_STR(t, "undamaged", read_bytes(&t->arena, made.bytes, made.size).err.cause,
			  "");
		for (unsigned round = 0; round < 300; round++) {
			struct arena a = { 0 };
			uint8_t *bytes = arena_copy(&a, made.bytes, made.size);
			size_t span = round % 4 == 0 ? 400 : made.size;

			for (unsigned n = 1 + round % 6; n--;)
				bytes[test_random(t) % span] =
					round % 3 ? test_random(t) : '0' + test_random(t) % 10;
			*(read_bytes(&a, bytes, made.size).err.kind ? &failures : &successes) += 1;
			arena_free(&a);
		}
	}
	CHECK(t, "both outcomes occur", failures > 100 && successes > 100);
}

static const char *take_times(struct test *t, struct order *q)
{
	struct out o = { 0 };
	struct bytes bytes;

	while (order_take(q, &bytes))
		out_bytes(&o, bytes.at, bytes.n);
	return out_take(&o, &t->arena);
}

TEST(a_round_releases_what_the_round_before_saw)
{
	static const struct {
		const char *added, *given;
	} rounds[] = { { "3142", "" }, { "6484", "123444" }, { "97", "678" } };
	struct order q = { 0 };

	for (size_t i = 0; i < COUNT(rounds); i++) {
		for (const char *digit = rounds[i].added; *digit; digit++)
			order_add(&q, (struct order_entry){ .time = (uint64_t)*digit },
				  (struct bytes){ (const uint8_t *)digit, 1 });
		order_end_round(&q);
		CHECK_STR(t, rounds[i].added, take_times(t, &q), rounds[i].given);
	}
	order_release_all(&q);
	CHECK_STR(t, "end", take_times(t, &q), "9");
	order_free(&q);
}

TEST(a_file_without_rounds_is_not_held_whole)
{
	struct bytes filler = { arena_alloc(&t->arena, 60000), 60000 }, given;
	struct order q = { 0 };
	size_t most = 0;

	for (uint64_t time = 1; time < 2000; time++) {
		order_add(&q, (struct order_entry){ .time = time }, filler);
		most = MAX(most, q.bytes.len);
		while (order_take(&q, &given))
			;
	}
	CHECK(t, "bounded", most < 50 << 20);
	order_free(&q);
}
