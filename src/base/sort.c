#include "base/sort.h"

#include <stdlib.h>

#include "base/arena.h"

#define RADIX 2048

struct sorter {
	size_t size;
	int (*compare)(const void *, const void *);
	uint8_t *spare;
};

static void copy_element(uint8_t *to, const uint8_t *from, size_t size)
{
	size_t i = 0;

	for (; i + 8 <= size; i += 8)
		memcpy(to + i, from + i, 8);
	for (; i < size; i++)
		to[i] = from[i];
}

static void merge_sort(const struct sorter *s, uint8_t *base, size_t n)
{
	if (n < 2)
		return;
	size_t size = s->size, half = n / 2;
	uint8_t *right = base + half * size, *end = base + n * size;

	merge_sort(s, base, half);
	merge_sort(s, right, n - half);
	if (s->compare(right - size, right) <= 0)
		return;

	uint8_t *left = memcpy(s->spare, base, half * size), *left_end = left + half * size;
	for (uint8_t *to = base; left < left_end; to += size) {
		uint8_t **from = right < end && s->compare(left, right) > 0 ? &right : &left;

		copy_element(to, *from, size);
		*from += size;
	}
}

void sort(void *base, size_t n, size_t size, int (*compare)(const void *, const void *))
{
	const uint8_t *at = base;
	size_t n_ordered = 1;

	while (n_ordered < n && compare(at + (n_ordered - 1) * size, at + n_ordered * size) <= 0)
		n_ordered++;
	if (n_ordered >= n)
		return;

	struct sorter s = { size, compare, heap_resize(NULL, n / 2 * size) };
	merge_sort(&s, base, n);
	free(s.spare);
}

/* One stable pass of a radix sort. */
static void distribute(uint8_t *to, const uint8_t *from, size_t n, size_t size, unsigned shift)
{
	size_t places[RADIX + 1] = { 0 };

	for (size_t i = 0; i < n; i++)
		places[(load_le(from + i * size, 8) >> shift) % RADIX + 1]++;
	for (size_t digit = 1; digit < RADIX; digit++)
		places[digit] += places[digit - 1];
	for (size_t i = 0; i < n; i++, from += size)
		copy_element(to + places[(load_le(from, 8) >> shift) % RADIX]++ * size, from, size);
}

void sort_by_first_u64(void *base, size_t n, size_t size)
{
	uint8_t *from = base;
	uint64_t differing = 0;
	bool is_ordered = true;

	for (size_t i = 1; i < n; i++) {
		uint64_t before = load_le(from + (i - 1) * size, 8),
			 key = load_le(from + i * size, 8);

		differing |= before ^ key;
		is_ordered &= before <= key;
	}
	if (is_ordered)
		return;
	if (n < RADIX / 8) {
		sort(base, n, size, sort_by_u64);
		return;
	}

	uint8_t *spare = heap_resize(NULL, n * size), *to = spare;
	while (differing) {
		unsigned shift = (unsigned)__builtin_ctzll(differing);
		uint8_t *filled = to;

		distribute(to, from, n, size, shift);
		differing &= ~((uint64_t)(RADIX - 1) << shift);
		to = from;
		from = filled;
	}
	if (from != base)
		memcpy(base, from, n * size);
	free(spare);
}

size_t sort_count_up_to(const void *base, size_t n, size_t size, uint64_t key)
{
	return SORT_COUNT_BEFORE(i, n, load_le((const uint8_t *)base + i * size, 8) <= key);
}

int sort_by_string(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

int sort_by_u64(const void *a, const void *b)
{
	return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}
