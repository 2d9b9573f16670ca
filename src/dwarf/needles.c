#include "dwarf/needles.h"

#include "base/parallel.h"
#include "base/scan.h"

#define CACHED_SLICE (128 << 10)
#define BYTES_PER_WORKER (2 << 20)
#define MOST_SEARCHED_APART 16
#define MARKING_JOBS 64

static size_t count_below(const struct needles *needles, uint32_t offset)
{
	size_t low = 0, high = needles->n_offsets;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (needles->offsets[middle] < offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

void needles_clear(struct needles *needles)
{
	while (needles->n_offsets)
		needles->has_low_bits[(uint16_t)needles->offsets[--needles->n_offsets]] = false;
	needles->is_overfull = false;
}

void needles_add_offset(struct needles *needles, uint64_t offset)
{
	uint32_t *place = needles->offsets + count_below(needles, (uint32_t)offset);

	if (needles->n_offsets == MAX_NEEDLE_OFFSETS) {
		needles->is_overfull = true;
		return;
	}
	memmove(place + 1, place, (size_t)(needles->offsets + needles->n_offsets++ - place) * 4);
	*place = (uint32_t)offset;
	needles->has_low_bits[(uint16_t)offset] = true;
}

/* Linkers let a string be the tail of a longer one, so a name may start anywhere. */
static size_t next_name(const struct needles *needles, struct bytes hay, size_t from)
{
	for (size_t at = from; (at = scan_for(hay, at, needles->prefix)) < hay.n; at++) {
		size_t after = at + needles->prefix.n;

		if (after >= hay.n)
			break;
		uint8_t next = hay.at[after];
		if (needles->is_glob || !next || next == '<' || next == '[' ||
		    (next == ' ' && after + 1 < hay.n && hay.at[after + 1] == '<'))
			return at;
	}
	return hay.n;
}

void needles_add_strings(struct needles *needles, struct bytes strings)
{
	for (size_t at = 0;
	     !needles->is_overfull && (at = next_name(needles, strings, at)) < strings.n; at++)
		needles_add_offset(needles, at);
}

static bool is_offset(const struct needles *needles, const uint8_t *at)
{
	uint32_t word = (uint32_t)load_le(at, 4);

	if (!needles->has_low_bits[(uint16_t)word])
		return false;
	size_t i = count_below(needles, word);
	return i < needles->n_offsets && needles->offsets[i] == word;
}

/* Rules out eight places with one branch. */
static bool holds_one_of_many(const struct needles *needles, struct bytes slice)
{
	for (size_t at = 0; at + 4 <= slice.n; at += 8) {
		unsigned may_hold = at + 9 > slice.n;

		if (!may_hold) {
#pragma GCC unroll 8
			for (size_t i = 0; i < 8; i++) {
				uint16_t low;

				memcpy(&low, slice.at + at + i, 2);
				may_hold |= needles->has_low_bits[low];
			}
		}
		for (size_t i = at; may_hold && i < at + 8 && i + 4 <= slice.n; i++)
			if (is_offset(needles, slice.at + i))
				return true;
	}
	return false;
}

static bool holds_offset(const struct needles *needles, struct bytes slice)
{
	if (needles->n_offsets > MOST_SEARCHED_APART)
		return holds_one_of_many(needles, slice);
	for (size_t i = 0; i < needles->n_offsets; i++)
		if (scan_for(slice, 0, (struct bytes){ (const uint8_t *)&needles->offsets[i], 4 }) <
		    slice.n)
			return true;
	return false;
}

static bool is_in_slice(const struct needles *needles, struct bytes slice)
{
	return holds_offset(needles, slice) ||
	       (needles->prefix.n && next_name(needles, slice, 0) < slice.n);
}

/* Each slice is searched for every needle while it is in the cache. */
bool needles_test(const struct needles *needles, struct bytes hay)
{
	size_t reach = CACHED_SLICE + needles->prefix.n + 4;

	if (needles->is_overfull)
		return true;
	for (size_t at = 0; at < hay.n; at += CACHED_SLICE)
		if (is_in_slice(needles, (struct bytes){ hay.at + at, MIN(reach, hay.n - at) }))
			return true;
	return false;
}

bool needles_mark_part(const void *context, struct dwarf_unit *unit, struct bytes part)
{
	const struct needles *needles = context;
	struct dwarf_unit_private *p = unit->private;

	p->is_marked = p->is_marked || needles_test(needles, part);
	p->names_scope = p->names_scope || !needles->scope || needles_test(needles->scope, part);
	return p->is_marked && p->names_scope;
}

struct marking {
	const struct needles *needles;
	const struct unit_list *units;
};

static void mark_share(void *context, size_t job, size_t worker)
{
	const struct marking *m = context;
	size_t n = m->units->n;

	(void)worker;
	for (size_t i = n * job / MARKING_JOBS; i < n * (job + 1) / MARKING_JOBS; i++) {
		struct dwarf_unit_private *p = m->units->at[i]->private;

		p->is_marked = p->names_scope = false;
		needles_mark_part(
			m->needles, m->units->at[i],
			(struct bytes){ p->data.at + p->root_offset, p->data.n - p->root_offset });
	}
}

void needles_mark(const struct needles *needles, const struct unit_list *units)
{
	size_t size = 0;

	for (size_t i = 0; i < units->n; i++)
		size += units->at[i]->private->data.n - units->at[i]->private->start;
	parallel_run(MARKING_JOBS, 1 + size / BYTES_PER_WORKER, mark_share,
		     &(struct marking){ needles, units });
}
