#include "base/arena.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define FIRST_BLOCK 4096
#define LARGEST_BLOCK (1 << 20)
#define HUGE_PAGE (2 << 20)

#ifdef __SANITIZE_ADDRESS__
#define IS_SANITISED true
#else
#define IS_SANITISED false
#endif

struct arena_block {
	struct arena_block *next;
	size_t pages_size; /* 0 if it is from the heap */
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

static uint8_t *add_block(struct arena *a, size_t size)
{
	size_t total = sizeof(struct arena_block) + size;
	bool is_large = size > LARGEST_BLOCK && !IS_SANITISED;
	struct arena_block *block = is_large ? pages_alloc(total) : heap_alloc(total);

	if (!block)
		out_of_memory();
	block->next = a->blocks;
	block->pages_size = is_large ? total : 0;
	a->blocks = block;
	return block->bytes;
}

void *arena_alloc(struct arena *a, size_t size)
{
	if (size > PTRDIFF_MAX / 2)
		out_of_memory();
	/* A block each, so that the sanitiser sees overruns. */
	if (IS_SANITISED)
		return add_block(a, size);
	size = round_up(size ? size : 1, alignof(max_align_t));
	if (size > a->left) {
		a->block_size = a->block_size ? MIN(a->block_size * 2, LARGEST_BLOCK) : FIRST_BLOCK;
		if (size > a->block_size / 2)
			return add_block(a, size);
		a->next = add_block(a, a->block_size);
		a->left = a->block_size;
	}
	a->next += size;
	a->left -= size;
	return a->next - size;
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

		if (a->blocks->pages_size)
			pages_free(a->blocks, a->blocks->pages_size);
		else
			free(a->blocks);
		a->blocks = next;
	}
	*a = (struct arena){ 0 };
}
