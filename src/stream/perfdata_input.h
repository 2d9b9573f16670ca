/* perfdata_input.h - the bytes of a recording, from a file or a pipe, through a window. */
#pragma once

#include "base/arena.h"
#include "base/err.h"
#include "base/progress.h"

struct perfdata_input {
	int fd, error; /* the errno of a failed read */
	bool is_file;
	uint64_t size;     /* of a file */
	uint64_t position; /* of window[start] */
	uint8_t *window;
	size_t start, end, cap;
	void (*before_waiting)(void *context); /* may be NULL */
	void *context;
	struct progress progress; /* shown if it says what */
};

/* "-" is standard input. */
bool perfdata_input_open(struct perfdata_input *in, const char *path, struct err *e);
void perfdata_input_close(struct perfdata_input *in);

const uint8_t *perfdata_input_fill(struct perfdata_input *in, size_t n);

/* The next `n` bytes, which hold until the next peek; NULL if the input ends first. */
static inline const uint8_t *perfdata_input_peek(struct perfdata_input *in, size_t n)
{
	return in->end - in->start >= n ? in->window + in->start : perfdata_input_fill(in, n);
}

/* Moves past bytes that a peek gave. */
static inline void perfdata_input_advance(struct perfdata_input *in, size_t n)
{
	in->start += n;
	in->position += n;
}

/* False if the input ends first. */
bool perfdata_input_skip(struct perfdata_input *in, uint64_t n);

/* Copies a pipe that has only been peeked at to a nameless file, so that the next two work. */
bool perfdata_input_make_file(struct perfdata_input *in, struct err *e);
void perfdata_input_seek(struct perfdata_input *in, uint64_t position);
bool perfdata_input_read_at(struct perfdata_input *in, uint64_t position, void *to, size_t n);
