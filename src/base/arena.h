/* arena.h - memory that is freed all at once. Running out of it ends the program with a message,
 * so a size that comes from a file must be bounded before it gets here. */
#pragma once

#include <stdarg.h>

#include "base/util.h"

/* Ready when zeroed. */
struct arena {
	struct arena_block *blocks; /* all of them */
	struct arena_block *shared; /* the one that small objects go in */
};

/* Zeroed, aligned for any type, never NULL. */
__attribute__((returns_nonnull)) void *arena_alloc(struct arena *a, size_t size);
__attribute__((returns_nonnull)) void *arena_array(struct arena *a, size_t n, size_t size);
__attribute__((returns_nonnull)) void *arena_copy(struct arena *a, const void *from, size_t size);
char *arena_strdup(struct arena *a, const char *text);
char *arena_strndup(struct arena *a, const char *text, size_t n);
char *arena_printf(struct arena *a, const char *format, ...) PRINTF_LIKE(2, 3);
char *arena_vprintf(struct arena *a, const char *format, va_list args) PRINTF_LIKE(2, 0);
void arena_free(struct arena *a);

#define ARENA_NEW(a, type) ((type *)arena_alloc(a, sizeof(type)))

/* Appends a zeroed element to a `struct { T *at; size_t n, cap; }` and gives its address, which
 * holds until the next push. */
#define ARENA_PUSH(a, list)                                                                    \
	((list)->at = arena_grow(a, (list)->at, (list)->n, &(list)->cap, sizeof(*(list)->at)), \
	 &(list)->at[(list)->n++])

__attribute__((returns_nonnull)) void *arena_grow(struct arena *a, void *at, size_t n, size_t *cap,
						  size_t size);

/* For memory with a life of its own, released with free(). These too never give NULL. */
__attribute__((returns_nonnull)) void *heap_alloc(size_t size); /* zeroed */
__attribute__((returns_nonnull)) void *heap_resize(void *at, size_t size);

/* Zeroed memory straight from the kernel, for what is large. NULL if there is none. */
void *pages_alloc(size_t size);
void pages_free(void *at, size_t size);
