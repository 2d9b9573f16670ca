/* sort.h - a stable sort that is quick on ordered input; musl's qsort is neither. */
#pragma once

#include "base/util.h"

void sort(void *base, size_t n, size_t size, int (*compare)(const void *, const void *));

/* Quicker, for elements that start with a uint64_t to order them by. */
void sort_by_first_u64(void *base, size_t n, size_t size);
/* Of such elements, in order, how many start with at most `key`. */
size_t sort_count_up_to(const void *base, size_t n, size_t size, uint64_t key);

/* Binary search. `is_before`, an expression in the index `i`, holds for the first elements of `n`
 * and for none after them; this gives how many they are. A macro, so that the test is inlined. */
#define SORT_COUNT_BEFORE(i, n, is_before)                                                      \
	__extension__({                                                                         \
		size_t low_ = 0, high_ = (n);                                                   \
		while (low_ < high_) {                                                          \
			size_t i = low_ +                                                       \
				   (high_ - low_) / 2; /* NOLINT(bugprone-macro-parentheses) */ \
			if (is_before)                                                          \
				low_ = (i) + 1;                                                 \
			else                                                                    \
				high_ = (i);                                                    \
		}                                                                               \
		low_;                                                                           \
	})

/* For a `struct { T *at; size_t n; }`. */
#define SORT_LIST(list, compare) sort((list)->at, (list)->n, sizeof(*(list)->at), compare)

/* Comparisons for arrays of `const char *` and of uint64_t. */
int sort_by_string(const void *a, const void *b);
int sort_by_u64(const void *a, const void *b);
