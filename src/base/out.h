/* out.h - buffered output to a descriptor or to memory, with no stdio on the way. */
#pragma once

#include "base/arena.h"
#include "base/err.h"

/* Zeroed, it gathers text in memory. A failed write sticks in `error` and drops what follows. */
struct out {
	char *buffer;
	size_t len, cap;
	uint64_t flushed; /* bytes that have left the buffer */
	const char *name; /* for messages; NULL when in memory */
	int fd, error;
	bool owns_fd;
};

void out_to_fd(struct out *o, int fd, const char *name);

/* NULL or "-" is standard output. A new file gets mode 0600; another user's link is refused. */
bool out_open(struct out *o, const char *path, struct err *e);

/* Writes to `path` as out_open() does, but a regular file is replaced whole or not at all. */
bool out_replace_file(const char *path, struct bytes content, struct err *e);

void out_flush(struct out *o);

/* Flushes and frees. False if a write failed; a closed pipe only means that the reader is done. */
bool out_close(struct out *o, struct err *e);

/* Frees memory output, and gives its text in `a`. */
char *out_take(struct out *o, struct arena *a);

bool out_is_terminal(const struct out *o);
bool out_has_colour(const struct out *o);

void out_make_room(struct out *o, size_t n);

/* Room for `n` bytes; the caller adds what it used to `len`. */
static inline char *out_reserve(struct out *o, size_t n)
{
	if (o->cap - o->len <= n)
		out_make_room(o, n);
	return o->buffer + o->len;
}

static inline void out_bytes(struct out *o, const void *at, size_t n)
{
	if (n)
		bytes_copy(out_reserve(o, n), at, n);
	o->len += n;
}

static inline void out_char(struct out *o, char c)
{
	*out_reserve(o, 1) = c;
	o->len++;
}

static inline void out_str(struct out *o, const char *text)
{
	out_bytes(o, text, strlen(text));
}

static inline uint64_t out_position(const struct out *o)
{
	return o->flushed + o->len;
}

void out_repeat(struct out *o, char c, size_t n);
void out_u64(struct out *o, uint64_t value);
void out_i64(struct out *o, int64_t value);
void out_hex(struct out *o, uint64_t value); /* no 0x */
void out_padded(struct out *o, uint64_t value, unsigned width, char pad);
void out_printf(struct out *o, const char *format, ...) PRINTF_LIKE(2, 3);

/* Text from outside, made harmless for a terminal: control characters and bytes that are not
 * UTF-8 become \xNN. */
void out_safe(struct out *o, const char *text);

/* The length of the valid UTF-8 sequence at `at`, or 0. */
size_t out_decode_utf8(const uint8_t *at, size_t n, uint32_t *code);
/* The reverse. 0 if `code` is no character. */
size_t out_encode_utf8(uint64_t code, uint8_t to[4]);

/* The same, but 0 also for a control character, or one that reorders or breaks a line. */
size_t out_printable_utf8(const uint8_t *at, size_t n);
