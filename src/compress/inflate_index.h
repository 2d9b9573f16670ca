/* inflate_index.h - a large zlib stream that is looked through once and kept only where it matters.
 * The pass notes where each piece starts, so any of them can be unpacked again on its own. */
#pragma once

#include "base/util.h"

/* A piece comes with this much of what precedes it, or all of that. */
#define SPARSE_OVERLAP 4096

struct sparse_visitor {
	/* `bytes` start at `offset`, and last only for the call. True keeps the piece. */
	bool (*visit)(void *context, uint64_t offset, struct bytes bytes);
	void *context;
};

struct sparse_source {
	struct bytes packed;
	bool is_mapped_file; /* so that pages which were read can be given back */
	uint8_t *to;         /* room for all of it, whose pages cost nothing until written */
	size_t size, piece_size;
};

/* Reads at least as far as `end`. NULL if the stream is damaged, which may show only after the last
 * visit. */
struct inflate_index *inflate_index_sweep(struct sparse_source source, uint64_t end,
					  struct sparse_visitor visitor);
/* Shows the pieces that have been read once more, from several threads and in any order. False if
 * the stream has changed. */
bool inflate_index_revisit(struct inflate_index *s, struct sparse_visitor visitor);
/* The same with no first pass. The stream is then read only as far as inflate_index_fill() needs.
 * NULL if its header is damaged. */
struct inflate_index *inflate_index_open(struct sparse_source source);
/* Unpacks what is missing from `start` up to `end`. False if the stream is damaged or has changed.
 */
bool inflate_index_fill(struct inflate_index *s, uint64_t start, uint64_t end);
void inflate_index_free(struct inflate_index *s);

/* Gives back the whole pages in a part of a mapped file. */
void inflate_index_release_pages(struct bytes mapped);
