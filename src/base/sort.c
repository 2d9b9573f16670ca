#include "base/sort.h"

#include <stdlib.h>

#include "base/arena.h"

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
	struct sorter s = { size, compare, heap_resize(NULL, n / 2 * size) };

	merge_sort(&s, base, n);
	free(s.spare);
}

int sort_by_string(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

int sort_by_u64(const void *a, const void *b)
{
	return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}
