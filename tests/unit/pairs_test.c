/* Pairing by a value, against a plain model, with little memory. */
#include "check.h"

#include "stats/pairs.h"

#define N_KEYS 400
#define N_HITS 20000

static const struct vtype word = { .kind = VT_UNSIGNED, .size = sizeof(uint64_t) };
static const struct field fields[] = { { .key = "k", .name = "k", .type = &word } };
static const struct event_desc
	opens = { .group = "g", .name = "a", .fields = fields, .n_fields = 1 },
	closes = { .group = "g", .name = "b", .fields = fields, .n_fields = 1 };

/* Opens and closes random keys, and now and then loses a closing hit. */
struct dealer {
	struct source source;
	struct source_info info;
	uint64_t random, time, key, lose_one_in;
	uint64_t opened_at[N_KEYS]; /* 0 if it is not open */
	uint64_t last_duration;
	struct value value;
};

static uint64_t draw(struct dealer *d, uint64_t n)
{
	d->random = d->random * 6364136223846793005u + 1442695040888963407u;
	return (d->random >> 33) % n;
}

static bool deal(struct source *source, struct event *event, struct err *e)
{
	struct dealer *d = (struct dealer *)source;

	(void)e;
	d->key = draw(d, N_KEYS);
	d->value = (struct value){ .bytes = (const uint8_t *)&d->key };
	*event = (struct event){ .desc = d->opened_at[d->key] ? &closes : &opens,
				 .time = ++d->time,
				 .pid = 1,
				 .tid = (uint32_t)(1 + draw(d, 4)),
				 .values = &d->value };
	if (d->time > N_HITS) {
		event->kind = EVENT_END;
		return true;
	}
	d->last_duration = d->time - d->opened_at[d->key];
	d->opened_at[d->key] = event->desc == &opens ? d->time : 0;
	if (event->desc == &closes && d->lose_one_in && !draw(d, d->lose_one_in))
		event->kind = EVENT_LOST;
	return true;
}

static void stop(struct source *source)
{
	(void)source;
}

static unsigned role(void *context, const struct event_desc *desc)
{
	(void)context;
	return desc == &opens ? SPANS_OPENS : SPANS_CLOSES;
}

struct tally {
	const struct dealer *dealer;
	uint64_t open, other, wrong, truly_open;
};

/* The weight is the key. */
static void count_open(void *context, const struct event *opening, double weight)
{
	struct tally *tally = context;

	tally->open++;
	tally->other += opening->is_other;
	tally->wrong += tally->dealer->opened_at[(size_t)weight] != opening->time;
}

static struct tally play(uint64_t lose_one_in, size_t memory_limit)
{
	struct dealer d = { .source = { .info = &d.info, .next = deal, .close = stop },
			    .random = 17,
			    .lose_one_in = lose_one_in };
	struct event_key key, weight;
	struct pairs_options options = { .name = "s",
					 .role = role,
					 .keys = &key,
					 .n_keys = 1,
					 .weight = &weight,
					 .memory_limit = memory_limit };
	struct tally tally = { .dealer = &d };
	struct event event;
	struct err e;

	event_key_init(&key, "k");
	event_key_init(&weight, "k");

	struct source *stage = pairs_stage(&d.source, &options);
	while (stage->next(stage, &event, &e) && event.kind != EVENT_END)
		tally.wrong += event.kind == EVENT_HIT && event.duration != d.last_duration;
	pairs_each_open(stage, UINT64_MAX, count_open, &tally);
	stage->close(stage);
	for (size_t i = 0; i < N_KEYS; i++)
		tally.truly_open += d.opened_at[i] != 0;
	return tally;
}

TEST(only_what_is_open_is_called_so)
{
	static const struct {
		const char *name;
		uint64_t lose_one_in;
		size_t memory_limit;
		bool finds_all, has_other;
	} rows[] = {
		{ "room for all", 0, 1 << 20, true, false },
		{ "room for the keys", 0, 50000, true, true },
		{ "room for a few", 0, 5000, false, true },
		{ "losses", 50, 1 << 20, false, false },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct tally tally = play(rows[i].lose_one_in, rows[i].memory_limit);

		CHECK_EQ(t, rows[i].name, tally.wrong, 0);
		CHECK_EQ(t, rows[i].name, tally.open > 0, true);
		CHECK_EQ(t, rows[i].name, tally.open == tally.truly_open, rows[i].finds_all);
		CHECK_EQ(t, rows[i].name, tally.other > 0, rows[i].has_other);
	}
}
