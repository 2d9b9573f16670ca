/* A value can take many loads, and the program may write between them: `end - start` could come
 * from an old `start` and a new `end`. So it is read three times, and the middle reading counts if
 *
 *  - the readings before and after it gave the same value, or
 *  - all three loaded the same addresses, and only one aligned word of them changed. The rest then
 *    held still around the moment at which that word was loaded, so a busy counter can be shown.
 *
 * Otherwise it tries again, and in the end marks the members that differ. */
#include "host/steady.h"

#include <stdlib.h>

#include "base/clock.h"
#include "value/print.h"

#define MAX_TRIES 32
#define PATIENCE_NS (100 * NS_PER_MS)
#define LONGEST_READING_NS (2 * NS_PER_SECOND)
#define MAX_LOG_BYTES (4 << 20)
#define N_READINGS 3
#define MIDDLE 1

struct steady_reading {
	struct finish *finish;
	struct out places, bytes; /* of each load: a `struct steady_load`, and what it gave */
	bool is_too_long;         /* for all of them to be kept */
};

struct steady_load {
	uint64_t address, size;
};

struct steady {
	const struct vtype *type;
	struct steady_reading readings[N_READINGS];
	struct out texts[2];
	uint8_t *marks;
};

struct steady *steady_new(const struct program *p, struct arena *a)
{
	struct steady *s = ARENA_NEW(a, struct steady);

	s->type = p->fields->type;
	s->marks = arena_alloc(a, s->type->size);
	for (size_t i = 0; i < N_READINGS; i++)
		s->readings[i].finish = finish_new(p, a);
	return s;
}

void steady_free(struct steady *s)
{
	for (size_t i = 0; i < N_READINGS; i++) {
		free(s->readings[i].places.buffer);
		free(s->readings[i].bytes.buffer);
	}
	free(s->texts[0].buffer);
	free(s->texts[1].buffer);
}

static void note_load(void *reading, uint64_t address, struct bytes loaded)
{
	struct steady_reading *r = reading;
	struct steady_load load = { .address = address, .size = loaded.n };

	r->is_too_long |= r->places.len + r->bytes.len > MAX_LOG_BYTES;
	if (r->is_too_long)
		return;
	out_bytes(&r->places, &load, sizeof(load));
	out_bytes(&r->bytes, loaded.at, loaded.n);
}

static bool same_content(const struct out *a, const struct out *b)
{
	return a->len == b->len && bytes_equal(a->buffer, b->buffer, a->len);
}

/* *word is the address of the one that has changed so far, or 0. */
static bool differ_in_one_word(const struct steady_reading *a, const struct steady_reading *b,
			       uint64_t *word)
{
	struct steady_load load;
	size_t at = 0;

	if (a->is_too_long || b->is_too_long || !same_content(&a->places, &b->places))
		return false;
	for (size_t i = 0; i < a->places.len; i += sizeof(load)) {
		memcpy(&load, a->places.buffer + i, sizeof(load));
		for (uint64_t k = 0; k < load.size; k++, at++) {
			uint64_t aligned = (load.address + k) & ~UINT64_C(7);

			if (a->bytes.buffer[at] == b->bytes.buffer[at])
				continue;
			if (*word && *word != aligned)
				return false;
			*word = aligned;
		}
	}
	return true;
}

/* By their text, since a value's bytes include unused room. */
static bool are_same(struct steady *s, const struct vtype *type, const struct value *parts)
{
	s->texts[0].len = 0;
	print_value(&s->texts[0], type, &parts[0]);
	for (size_t i = 1; i < N_READINGS; i++) {
		s->texts[1].len = 0;
		print_value(&s->texts[1], type, &parts[i]);
		if (!same_content(&s->texts[0], &s->texts[1]))
			return false;
	}
	return true;
}

static void mark_changes(struct steady *s, const struct vtype *type, const struct value *parts,
			 uint8_t *marks)
{
	if (are_same(s, type, parts))
		return;
	if (type->kind != VT_STRUCT && type->kind != VT_ARRAY) {
		memset(marks, VALUE_CHANGING, type->size);
		return;
	}
	for (uint32_t i = 0; i < type->count; i++) {
		const struct vtype_member *member =
			type->kind == VT_STRUCT ? &type->members[i] : NULL;
		struct value inner[N_READINGS];
		uint8_t rooms[N_READINGS][16];

		for (size_t k = 0; k < N_READINGS; k++)
			inner[k] = member ? value_member(member, &parts[k], rooms[k])
					  : value_element(type, &parts[k], i);
		if (!member)
			mark_changes(s, type->element, inner,
				     marks + (size_t)i * type->element->size);
		else if (!member->bit_size)
			mark_changes(s, member->type, inner, marks + member->offset);
		else if (!are_same(s, member->type, inner))
			marks[member->offset + member->bit_shift / 8] = VALUE_CHANGING;
	}
}

static struct value with_changes_marked(struct steady *s, const struct value *values)
{
	struct value marked = values[MIDDLE];

	if ((s->type->kind != VT_STRUCT && s->type->kind != VT_ARRAY) || values[0].status ||
	    values[1].status || values[2].status)
		return (struct value){ .status = VALUE_CHANGING };
	memset(s->marks, VALUE_OK, s->type->size);
	if (marked.marks)
		memcpy(s->marks, marked.marks, s->type->size);
	mark_changes(s, s->type, values, s->marks);
	marked.marks = s->marks;
	return marked;
}

struct value steady_read(struct steady *s, struct inspection how)
{
	const struct steady_reading *all = s->readings;
	uint64_t give_up_at = clock_now_ns() + PATIENCE_NS;
	struct value values[N_READINGS];

	how.note_load = note_load;
	for (unsigned tries = 1;; tries++) {
		uint64_t word = 0;

		for (size_t i = 0; i < N_READINGS; i++) {
			struct steady_reading *r = how.loads = &s->readings[i];

			r->places.len = r->bytes.len = 0;
			r->is_too_long = false;
			memory_forget(how.memory, clock_now_ns() + LONGEST_READING_NS);
			values[i] = *inspect_run(r->finish, &how);
		}
		if (are_same(s, s->type, values) || (differ_in_one_word(&all[0], &all[1], &word) &&
						     differ_in_one_word(&all[1], &all[2], &word)))
			return values[MIDDLE];
		if (tries == MAX_TRIES || clock_now_ns() > give_up_at)
			return with_changes_marked(s, values);
	}
}
