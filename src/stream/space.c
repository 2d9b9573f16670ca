#include "stream/space.h"

#include <stdlib.h>
#include <sys/mman.h>

#define NEVER UINT64_MAX

struct space *space_share(struct space *s)
{
	if (s)
		s->owners++;
	return s;
}

void space_release(struct space *s)
{
	if (!s || --s->owners)
		return;
	free(s->at);
	free(s);
}

static struct space *space_new(size_t cap)
{
	struct space *s = heap_alloc(sizeof(*s));

	*s = (struct space){ heap_alloc(cap * sizeof(*s->at)), 0, cap, 1 };
	return s;
}

static void reserve(struct space *s, size_t more)
{
	if (s->n + more <= s->cap)
		return;
	s->cap = (s->n + more) * 2;
	s->at = heap_resize(s->at, s->cap * sizeof(*s->at));
}

static struct space *make_private(struct space *s)
{
	if (s && s->owners == 1)
		return s;

	struct space *copy = space_new((s ? s->n : 0) + 8);
	if (s) {
		memcpy(copy->at, s->at, s->n * sizeof(*s->at));
		copy->n = s->n;
		s->owners--;
	}
	return copy;
}

static uint64_t end_of(const struct record_mapping *m)
{
	return m->start + MIN(m->length, UINT64_MAX - m->start);
}

/* Hardware has no pages that can only be written. */
static bool allows_reading(const struct record_mapping *m)
{
	return m->prot & (PROT_READ | PROT_WRITE);
}

static struct space_region region_of(const struct record_mapping *m, uint64_t time)
{
	return (struct space_region){ *m, time, allows_reading(m) ? 0 : NEVER, NEVER };
}

static struct space_region slice(struct space_region region, uint64_t start, uint64_t end)
{
	region.mapping.offset += start - region.mapping.start;
	region.mapping.start = start;
	region.mapping.length = end - start;
	return region;
}

static size_t first_ending_after(const struct space *s, uint64_t address)
{
	size_t low = 0, high = s->n;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (end_of(&s->at[middle].mapping) > address)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

const struct space_region *space_find(const struct space *s, uint64_t address)
{
	size_t i = s ? first_ending_after(s, address) : 0;

	return s && i < s->n && s->at[i].mapping.start <= address ? &s->at[i] : NULL;
}

void space_map(struct space **space, const struct record_mapping *mapping, uint64_t time)
{
	uint64_t start = mapping->start, end = end_of(mapping);
	struct space_region pieces[3];
	size_t n = 0;

	if (start == end)
		return;

	struct space *s = *space = make_private(*space);
	size_t first = first_ending_after(s, start), past = first;
	while (past < s->n && s->at[past].mapping.start < end)
		past++;
	if (past > first && s->at[first].mapping.start < start)
		pieces[n++] = slice(s->at[first], s->at[first].mapping.start, start);
	pieces[n++] = region_of(mapping, time);
	if (past > first && end_of(&s->at[past - 1].mapping) > end)
		pieces[n++] = slice(s->at[past - 1], end, end_of(&s->at[past - 1].mapping));

	reserve(s, n);
	memmove(s->at + first + n, s->at + past, (s->n - past) * sizeof(*s->at));
	memcpy(s->at + first, pieces, n * sizeof(*pieces));
	s->n += n - (past - first);
}

/* What to keep for addresses that are `known`, `seen` in the snapshot, or both. */
static bool reconcile(const struct space_region *known, const struct record_mapping *seen,
		      const struct space_snapshot *snapshot, uint64_t settled,
		      struct space_region *kept)
{
	if (!known) {
		if (seen)
			*kept = region_of(seen, 0);
		return seen != NULL;
	}
	*kept = *known;
	if (known->recorded_at > snapshot->began)
		return true;
	if (seen && allows_reading(seen)) {
		/* A record that gave no access holds for the events before the snapshot. */
		if (known->readable_from == NEVER && known->recorded_at)
			kept->readable_from = snapshot->began;
		else if (known->readable_from == NEVER || known->readable_through != NEVER)
			*kept = region_of(seen, 0);
		return true;
	}
	kept->readable_through = MIN(known->readable_through, snapshot->ended);
	return seen || known->readable_through >= settled;
}

static bool continues(const struct space_region *a, const struct space_region *b)
{
	const struct record_mapping *m = &a->mapping, *next = &b->mapping;

	return end_of(m) == next->start && m->offset + m->length == next->offset &&
	       m->path == next->path && m->prot == next->prot && m->inode == next->inode &&
	       a->recorded_at == b->recorded_at && a->readable_from == b->readable_from &&
	       a->readable_through == b->readable_through;
}

static void append(struct space *s, struct space_region region)
{
	if (s->n && continues(&s->at[s->n - 1], &region)) {
		s->at[s->n - 1].mapping.length += region.mapping.length;
		return;
	}
	reserve(s, 1);
	s->at[s->n++] = region;
}

/* The next address after `at` where `m` starts or ends. */
static uint64_t next_edge(const struct record_mapping *m, uint64_t at)
{
	if (!m)
		return UINT64_MAX;
	return m->start > at ? m->start : end_of(m);
}

void space_compare(struct space **space, const struct space_snapshot *snapshot, uint64_t settled)
{
	const struct mapping_list *list = &snapshot->mappings;
	size_t n_known = *space ? (*space)->n : 0, i = 0, j = 0;
	struct space *merged = space_new(MAX(n_known, list->n) + 8);

	for (uint64_t at = 0, edge; at < UINT64_MAX; at = edge) {
		while (i < n_known && end_of(&(*space)->at[i].mapping) <= at)
			i++;
		while (j < list->n && end_of(&list->at[j]) <= at)
			j++;

		const struct space_region *known = i < n_known ? &(*space)->at[i] : NULL;
		const struct record_mapping *seen = j < list->n ? &list->at[j] : NULL;
		struct space_region kept;

		edge = MIN(next_edge(known ? &known->mapping : NULL, at), next_edge(seen, at));
		if (reconcile(known && known->mapping.start <= at ? known : NULL,
			      seen && seen->start <= at ? seen : NULL, snapshot, settled, &kept))
			append(merged, slice(kept, at, edge));
	}
	space_release(*space);
	*space = merged;
}
