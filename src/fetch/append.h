/* append.h - builds one string from pieces at a hit, for STEP_APPEND. */
#pragma once

#include "value/value.h"

/* A step's `stride`. Plan files store these numbers: add at the end only. */
enum append_format {
	APPEND_START,   /* empties the string */
	APPEND_CUT,     /* ends it, with the mark that there is more */
	APPEND_LETTERS, /* the bytes of the word `op`, up to a NUL */
	APPEND_DECIMAL, /* the word `op` */
	APPEND_BYTES,   /* `count` bytes of the peek `op` */
	APPEND_QUOTED,  /* the same, as Go's %q */
	APPEND_HOST,    /* the same, as an IP address that a port will follow */
	APPEND_NAME,    /* the name of what lies at the address `op`, as for STEP_CODE */
	APPEND_FORMAT_COUNT,
};

struct append_piece {
	enum append_format format;
	uint64_t word;
	struct bytes bytes; /* as many as could be read */
	uint64_t count;     /* as many as there are */
};

static inline bool append_takes_bytes(enum append_format format)
{
	return format == APPEND_BYTES || format == APPEND_QUOTED || format == APPEND_HOST;
}

/* `string` is a VT_STRING of `size` bytes. Once it is cut, it takes no more. */
void append_to(uint8_t *string, size_t size, const struct append_piece *piece);
