#include "base/out.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

#define FILE_BUFFER (128 * 1024)

void out_to_fd(struct out *o, int fd, const char *name)
{
	*o = (struct out){ .fd = fd, .name = name };
}

bool out_open(struct out *o, const char *path, struct err *e)
{
	if (!path || str_equal(path, "-")) {
		out_to_fd(o, STDOUT_FILENO, "standard output");
		return true;
	}
	int fd = file_create(path, O_TRUNC, e);
	if (fd < 0)
		return false;
	out_to_fd(o, fd, path);
	o->owns_fd = true;
	return true;
}

void out_flush(struct out *o)
{
	if (!o->name)
		return;
	if (!o->error && !file_write_all(o->fd, o->buffer, o->len))
		o->error = errno;
	o->flushed += o->len;
	o->len = 0;
}

void out_make_room(struct out *o, size_t n)
{
	out_flush(o);
	if (o->cap - o->len > n)
		return;
	o->cap = MAX((o->len + n) * 2, o->name ? FILE_BUFFER : 256);
	o->buffer = heap_resize(o->buffer, o->cap);
}

bool out_close(struct out *o, struct err *e)
{
	out_flush(o);
	if (o->owns_fd && close(o->fd) != 0 && !o->error)
		o->error = errno;
	free(o->buffer);

	int error = o->error;
	const char *name = o->name;
	*o = (struct out){ 0 };
	if (!error || error == EPIPE)
		return true;
	err_errno(e, error, "cannot write to %s", name);
	return error == ENOSPC ? err_remedy(e, "free some space, or write elsewhere with -o")
			       : false;
}

char *out_take(struct out *o, struct arena *a)
{
	out_char(o, '\0');
	char *text = arena_copy(a, o->buffer, o->len);
	free(o->buffer);
	*o = (struct out){ 0 };
	return text;
}

bool out_is_terminal(const struct out *o)
{
	return o->name && isatty(o->fd);
}

bool out_has_colour(const struct out *o)
{
	const char *no_colour = getenv("NO_COLOR"), *term = getenv("TERM");

	return out_is_terminal(o) && !(no_colour && *no_colour) &&
	       !(term && str_equal(term, "dumb"));
}

void out_repeat(struct out *o, char c, size_t n)
{
	char *at = out_reserve(o, n);

	for (size_t i = 0; i < n; i++)
		at[i] = c;
	o->len += n;
}

/* Eight digits, the first in the lowest byte, each as a number. Splits them in halves three times,
 * all lanes at once; the multipliers divide by 100 and by 10. */
static uint64_t eight_digits(uint32_t value)
{
	uint64_t fours = value / 10000 | (uint64_t)(value % 10000) << 32;
	uint64_t hundreds = (fours * 10486 >> 20) & UINT64_C(0x7f0000007f);
	uint64_t twos = hundreds | (fours - 100 * hundreds) << 16;
	uint64_t tens = (twos * 103 >> 10) & UINT64_C(0x000f000f000f000f);

	return tens | (twos - 10 * tens) << 8;
}

void out_padded(struct out *o, uint64_t value, unsigned width, char pad)
{
	const uint64_t ones = UINT64_MAX / 255, limit = 100000000;

	if (value >= limit) {
		out_padded(o, value / limit, width - MIN(width, 8), pad);
		out_padded(o, value % limit, 8, '0');
		return;
	}
	if (width > 8) {
		out_repeat(o, pad, width - 8);
		width = 8;
	}

	uint64_t digits = eight_digits((uint32_t)value);
	unsigned n_zeros = (unsigned)__builtin_ctzll(digits | UINT64_C(1) << 56) / 8;
	uint64_t is_pad = bits_low(UINT64_MAX, 8 * n_zeros);
	uint64_t text = ((digits + '0' * ones) & ~is_pad) | ((uint8_t)pad * ones & is_pad);
	unsigned length = MAX(width, 8 - n_zeros);

	text >>= 8 * (8 - length);
	memcpy(out_reserve(o, 8), &text, 8);
	o->len += length;
}

void out_u64(struct out *o, uint64_t value)
{
	out_padded(o, value, 0, ' ');
}

void out_i64(struct out *o, int64_t value)
{
	if (value < 0)
		out_char(o, '-');
	out_u64(o, value < 0 ? -(uint64_t)value : (uint64_t)value);
}

void out_hex(struct out *o, uint64_t value)
{
	unsigned digits = (67 - (unsigned)__builtin_clzll(value | 1)) / 4;
	char *at = out_reserve(o, digits);

	for (unsigned i = digits; i--; value >>= 4)
		at[i] = "0123456789abcdef"[value & 15];
	o->len += digits;
}

void out_printf(struct out *o, const char *format, ...)
{
	for (size_t room = 128;;) {
		va_list args;

		va_start(args, format);
		int length = vsnprintf(out_reserve(o, room), room, format, args);
		va_end(args);
		if (length < 0)
			return;
		if ((size_t)length < room) {
			o->len += (size_t)length;
			return;
		}
		room = (size_t)length + 1;
	}
}

size_t out_decode_utf8(const uint8_t *at, size_t n, uint32_t *out)
{
	static const uint32_t least[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };

	*out = at[0];
	if (at[0] < 0x80)
		return 1;

	size_t length = at[0] >= 0xf0 ? 4 : at[0] >= 0xe0 ? 3 : 2;
	if (at[0] < 0xc0 || at[0] > 0xf4 || length > n)
		return 0;
	uint32_t code = at[0] & (0x7fu >> length);
	for (size_t i = 1; i < length; i++) {
		if ((at[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (at[i] & 0x3f);
	}
	bool surrogate = code >= 0xd800 && code < 0xe000;
	*out = code;
	return code < least[length] || code > 0x10ffff || surrogate ? 0 : length;
}

/* Unicode's bidirectional controls, and its line and paragraph separators. */
static bool disturbs_line(uint32_t code)
{
	return code == 0x61c || code == 0x200e || code == 0x200f ||
	       (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

size_t out_encode_utf8(uint64_t code, uint8_t to[4])
{
	static const uint8_t leads[] = { 0, 0xc0, 0xe0, 0xf0 };
	unsigned tail = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

	if ((code >= 0xd800 && code < 0xe000) || code > 0x10ffff)
		return 0;
	to[0] = (uint8_t)(leads[tail] | code >> 6 * tail);
	for (unsigned i = 1; i <= tail; i++)
		to[i] = 0x80 | (code >> 6 * (tail - i) & 0x3f);
	return tail + 1;
}

size_t out_printable_utf8(const uint8_t *at, size_t n)
{
	uint32_t code;
	size_t length = out_decode_utf8(at, n, &code);

	return code < 0x20 || (code >= 0x7f && code < 0xa0) || disturbs_line(code) ? 0 : length;
}

void out_safe(struct out *o, const char *text)
{
	const uint8_t *at = (const uint8_t *)text;
	size_t n = strlen(text), clean = 0;

	for (size_t i = 0; i < n;) {
		size_t length =
			at[i] >= 0x20 && at[i] < 0x7f ? 1 : out_printable_utf8(at + i, n - i);

		if (!length) {
			out_bytes(o, at + clean, i - clean);
			out_printf(o, "\\x%02x", at[i]);
			clean = ++i;
		}
		i += length;
	}
	out_bytes(o, at + clean, n - clean);
}

static bool write_whole(const char *path, struct bytes content, struct err *e)
{
	struct out o;

	if (!out_open(&o, path, e))
		return false;
	out_bytes(&o, content.at, content.n);
	return out_close(&o, e);
}

bool out_replace_file(const char *path, struct bytes content, struct err *e)
{
	char real[PATH_MAX], draft[PATH_MAX + 32];
	struct stat old;

	if (str_equal(path, "-"))
		return write_whole(path, content, e);

	bool exists = stat(path, &old) == 0;
	if (exists && !S_ISREG(old.st_mode))
		return write_whole(path, content, e);
	if (exists) {
		/* This checks the links on the way, and the right to write. */
		int fd = file_create(path, 0, e);

		if (fd < 0)
			return false;
		close(fd);
		path = realpath(path, real) ? real : path;
	}
	snprintf(draft, sizeof(draft), "%s-%d.part", path, getpid());

	int fd = file_create(draft, O_EXCL, e);
	if (fd < 0)
		return false;

	bool ok = (file_write_all(fd, content.at, content.n) &&
		   (!exists || fchmod(fd, old.st_mode & 0777) == 0) && fsync(fd) == 0 &&
		   rename(draft, path) == 0) ||
		  err_errno(e, errno, "cannot write to %s", path);
	close(fd);
	if (!ok)
		unlink(draft);
	return ok;
}
