#include "base/arena.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define FIRST_BLOCK 4096
#define HUGE_PAGE (2 << 20)
#define LARGEST_HEAP_BLOCK (1 << 20)
#define SMALL_BLOCK (32 << 10)
#define SMALL_SPARES 4 /* of each size; of larger blocks, one */
#define BLOCK_SIZES 10 /* the powers of two from FIRST_BLOCK to HUGE_PAGE */

#ifdef __SANITIZE_ADDRESS__
#define IS_SANITISED true
#else
#define IS_SANITISED false
#endif

struct arena_block {
	struct arena_block *next;
	size_t size, n_used; /* of `bytes` */
	alignas(max_align_t) uint8_t bytes[];
};

static _Noreturn void out_of_memory(void)
{
	fputs("vartap: out of memory\n", stderr);
	_exit(1);
}

void *heap_alloc(size_t size)
{
	void *at = calloc(1, size ? size : 1);

	if (!at)
		out_of_memory();
	return at;
}

void *heap_resize(void *at, size_t size)
{
	at = realloc(at, size ? size : 1);
	if (!at)
		out_of_memory();
	return at;
}

/* One huge page costs less time than a few hundred small ones. */
static size_t whole_pages(size_t size)
{
	return size >= HUGE_PAGE / 4 ? round_up(size, HUGE_PAGE) : size;
}

void *pages_alloc(size_t size)
{
	void *at = mmap(NULL, whole_pages(size), PROT_READ | PROT_WRITE,
			MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (at == MAP_FAILED)
		return NULL;
	if (whole_pages(size) >= HUGE_PAGE)
		madvise(at, whole_pages(size), MADV_HUGEPAGE);
	return at;
}

void pages_free(void *at, size_t size)
{
	munmap(at, whole_pages(size));
}

/* The size of a block with room for `size` bytes. */
static size_t block_size(size_t size)
{
	if (size > LARGEST_HEAP_BLOCK)
		return round_up(sizeof(struct arena_block) + size, HUGE_PAGE) -
		       sizeof(struct arena_block);
	return (size_t)1 << (64 - __builtin_clzl(MAX(size, FIRST_BLOCK) - 1));
}

/* Scratch arenas come and go all the time, and musl gives freed memory straight back to the kernel.
 * So some blocks of each size are kept. Given NULL, this takes one of them, if there is one. Given
 * a block, it keeps that, and gives one for which there is no place. */
static struct arena_block *swap_spare(size_t size, struct arena_block *block)
{
	static struct arena_block *_Atomic spares[BLOCK_SIZES][SMALL_SPARES];
	bool is_taking = !block;

	if (size > HUGE_PAGE || IS_SANITISED)
		return block;
	size_t rank = 63 - __builtin_clzl((sizeof(*block) + size) / FIRST_BLOCK);
	size_t n = size <= SMALL_BLOCK ? SMALL_SPARES : 1;

	for (size_t i = 0; i < n && is_taking == !block; i++)
		block = atomic_exchange(&spares[rank][i], block);
	return block;
}

static bool is_from_pages(size_t size)
{
	return size > LARGEST_HEAP_BLOCK && !IS_SANITISED;
}

static struct arena_block *add_block(struct arena *a, size_t size)
{
	struct arena_block *block = swap_spare(size, NULL);
	size_t total = sizeof(*block) + size;

	if (block)
		memset(block->bytes, 0, block->n_used);
	else if (!(block = is_from_pages(size) ? pages_alloc(total) : heap_alloc(total)))
		out_of_memory();
	*block = (struct arena_block){ .next = a->blocks, .size = size };
	return a->blocks = block;
}

static void free_block(struct arena_block *block)
{
	block = swap_spare(block->size, block);
	if (block && is_from_pages(block->size))
		pages_free(block, sizeof(*block) + block->size);
	else
		free(block);
}

/* Shared blocks double, and are huge pages once the arena holds half as much as one. */
static size_t next_shared_size(const struct arena_block *last)
{
	if (!last)
		return FIRST_BLOCK;
	return last->size < HUGE_PAGE / 4 ? last->size * 2 : block_size(LARGEST_HEAP_BLOCK + 1);
}

void *arena_alloc(struct arena *a, size_t size)
{
	struct arena_block *block = a->shared;

	if (size > PTRDIFF_MAX / 2)
		out_of_memory();
	/* A block each, so that the sanitiser sees overruns. */
	if (IS_SANITISED)
		return add_block(a, size)->bytes;
	size = round_up(size ? size : 1, alignof(max_align_t));
	if (!block || size > block->size - block->n_used) {
		size_t next = next_shared_size(block);

		block = add_block(a, size > next / 2 ? block_size(size) : next);
		if (size <= next / 2)
			a->shared = block;
	}
	block->n_used += size;
	return block->bytes + block->n_used - size;
}

void *arena_array(struct arena *a, size_t n, size_t size)
{
	size_t total;

	if (__builtin_mul_overflow(n, size, &total))
		out_of_memory();
	return arena_alloc(a, total);
}

void *arena_copy(struct arena *a, const void *from, size_t size)
{
	void *to = arena_alloc(a, size);

	return size ? memcpy(to, from, size) : to;
}

void *arena_grow(struct arena *a, void *at, size_t n, size_t *cap, size_t size)
{
	if (n < *cap) {
		memset((uint8_t *)at + n * size, 0, size);
		return at;
	}
	*cap = n ? n * 2 : 4;
	void *grown = arena_array(a, *cap, size);
	return n ? memcpy(grown, at, n * size) : grown;
}

char *arena_strndup(struct arena *a, const char *text, size_t n)
{
	n = strnlen(text, n);
	return memcpy(arena_alloc(a, n + 1), text, n);
}

char *arena_strdup(struct arena *a, const char *text)
{
	return arena_copy(a, text, strlen(text) + 1);
}

char *arena_vprintf(struct arena *a, const char *format, va_list args)
{
	va_list again;

	va_copy(again, args);
	int length = vsnprintf(NULL, 0, format, args);
	size_t size = (size_t)MAX(length, 0) + 1;
	char *text = arena_alloc(a, size);
	vsnprintf(text, size, format, again);
	va_end(again);
	return text;
}

char *arena_printf(struct arena *a, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	char *text = arena_vprintf(a, format, args);
	va_end(args);
	return text;
}

void arena_free(struct arena *a)
{
	while (a->blocks) {
		struct arena_block *next = a->blocks->next;

		free_block(a->blocks);
		a->blocks = next;
	}
	a->shared = NULL;
}
