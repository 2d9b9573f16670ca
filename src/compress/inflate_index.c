#include "compress/inflate_index.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/parallel.h"
#include "base/sort.h"
#include "compress/compress.h"

struct inflate_piece {
	struct inflate_place start, end;
	const uint8_t *history;
	bool is_kept;
};

struct inflate_index {
	struct arena arena;
	struct sparse_source source;
	struct {
		struct inflate_piece *at;
		size_t n, cap;
	} pieces;
	struct inflate_piece next; /* the first that has not been read */
};

/* A piece ends with a block, and a block may be of any size. So each worker has room for the
 * whole stream, of which it usually touches one piece's worth. */
struct workspace {
	uint8_t *at;
	size_t size;
};

static bool open_workspace(struct workspace *w, size_t size)
{
	void *at = mmap(NULL, size, PROT_READ | PROT_WRITE,
			MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	*w = (struct workspace){ at == MAP_FAILED ? NULL : at, size };
	return w->at;
}

static void close_workspace(struct workspace *w)
{
	if (w->at)
		munmap(w->at, w->size);
}

void inflate_index_release_pages(struct bytes mapped)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE), before = -(uintptr_t)mapped.at % page;

	if (mapped.n >= before + page)
		madvise((void *)(mapped.at + before), (mapped.n - before) / page * page,
			MADV_DONTNEED);
}

static size_t history_size(const struct inflate_piece *piece)
{
	return MIN(piece->start.size, INFLATE_HISTORY);
}

/* Gives where the piece's own bytes start in the workspace, or NULL. */
static uint8_t *unpack(const struct sparse_source *source, const struct inflate_piece *piece,
		       const struct workspace *w, struct inflate_place *end)
{
	uint8_t *own = w->at + history_size(piece);

	memcpy(w->at, piece->history, history_size(piece));
	*end = piece->start;
	if (!inflate_more(source->packed, end, own, source->piece_size,
			  source->size - piece->start.size))
		return NULL;
	/* The kernel maps pages around each one that is read, so the stretch starts early. */
	size_t to = end->bit / 8, from = piece->start.bit / 8;
	from -= MIN(from, 4 * source->piece_size);
	if (source->is_mapped_file)
		inflate_index_release_pages((struct bytes){ source->packed.at + from, to - from });
	return own;
}

static void keep(const struct sparse_source *source, struct inflate_piece *piece,
		 const uint8_t *own)
{
	memcpy(source->to + piece->start.size, own, piece->end.size - piece->start.size);
	piece->is_kept = true;
}

static bool is_wanted(struct sparse_visitor visitor, const struct inflate_piece *piece,
		      const uint8_t *own)
{
	size_t n = piece->end.size - piece->start.size;
	size_t overlap = MIN(piece->start.size, SPARSE_OVERLAP);

	return visitor.visit(visitor.context, piece->start.size - overlap,
			     (struct bytes){ own - overlap, overlap + n });
}

static bool read_next(struct inflate_index *s, const struct workspace *w,
		      struct sparse_visitor visitor)
{
	struct inflate_piece piece = s->next;
	const uint8_t *own = unpack(&s->source, &piece, w, &piece.end);

	if (!own)
		return false;

	size_t n = piece.end.size - piece.start.size;
	if (is_wanted(visitor, &piece, own))
		keep(&s->source, &piece, own);
	*ARENA_PUSH(&s->arena, &s->pieces) = piece;
	s->next.start = piece.end;
	s->next.history =
		arena_copy(&s->arena, own + n - history_size(&s->next), history_size(&s->next));
	return true;
}

static bool read_up_to(struct inflate_index *s, uint64_t end, struct sparse_visitor visitor)
{
	struct workspace w = { 0 };
	bool is_sound = true;

	while (is_sound && !s->next.start.is_end && s->next.start.size < end)
		is_sound =
			(w.at || open_workspace(&w, s->source.size)) && read_next(s, &w, visitor);
	close_workspace(&w);
	return is_sound && (!s->next.start.is_end || s->next.start.size == s->source.size);
}

struct inflate_index *inflate_index_open(struct sparse_source source)
{
	struct inflate_index *s = heap_alloc(sizeof(*s));

	s->source = source;
	s->next.history = (const uint8_t *)"";
	if (inflate_begin(source.packed, &s->next.start))
		return s;
	inflate_index_free(s);
	return NULL;
}

struct inflate_index *inflate_index_sweep(struct sparse_source source, uint64_t end,
					  struct sparse_visitor visitor)
{
	struct inflate_index *s = inflate_index_open(source);

	if (s && read_up_to(s, end, visitor))
		return s;
	inflate_index_free(s);
	return NULL;
}

/* A further pass over some pieces. */
struct rereading {
	struct inflate_index *s;
	struct sparse_visitor visitor;
	struct {
		struct inflate_piece **at;
		size_t n, cap;
	} pieces;
	struct workspace workspaces[PARALLEL_MAX_WORKERS];
	atomic_size_t n_read;
	struct arena arena;
};

static void reread_piece(void *context, size_t job, size_t worker)
{
	struct rereading *r = context;
	struct workspace *w = &r->workspaces[worker];
	struct inflate_piece *piece = r->pieces.at[job];
	struct inflate_place end;

	if (!w->at && !open_workspace(w, r->s->source.size))
		return;

	const uint8_t *own = unpack(&r->s->source, piece, w, &end);
	if (!own || end.size != piece->end.size || end.checksum != piece->end.checksum)
		return;
	if (is_wanted(r->visitor, piece, own) && !piece->is_kept)
		keep(&r->s->source, piece, own);
	r->n_read++;
}

static bool reread(struct rereading *r)
{
	parallel_run(r->pieces.n, PARALLEL_MAX_WORKERS, reread_piece, r);
	for (size_t i = 0; i < COUNT(r->workspaces); i++)
		close_workspace(&r->workspaces[i]);
	arena_free(&r->arena);
	return r->n_read == r->pieces.n;
}

bool inflate_index_revisit(struct inflate_index *s, struct sparse_visitor visitor)
{
	struct rereading r = { .s = s, .visitor = visitor };

	for (size_t i = 0; i < s->pieces.n; i++)
		*ARENA_PUSH(&r.arena, &r.pieces) = &s->pieces.at[i];
	return reread(&r);
}

static size_t first_ending_after(const struct inflate_index *s, uint64_t offset)
{
	return SORT_COUNT_BEFORE(i, s->pieces.n, s->pieces.at[i].end.size <= offset);
}

static bool reaches_start(void *start, uint64_t offset, struct bytes bytes)
{
	return offset + bytes.n > *(const uint64_t *)start;
}

bool inflate_index_fill(struct inflate_index *s, uint64_t start, uint64_t end)
{
	struct rereading r = { .s = s, .visitor = { .visit = reaches_start, .context = &start } };
	bool is_sound = read_up_to(s, end, r.visitor);

	for (size_t i = first_ending_after(s, start);
	     i < s->pieces.n && s->pieces.at[i].start.size < end; i++)
		if (!s->pieces.at[i].is_kept)
			*ARENA_PUSH(&r.arena, &r.pieces) = &s->pieces.at[i];
	return reread(&r) && is_sound;
}

void inflate_index_free(struct inflate_index *s)
{
	if (!s)
		return;
	arena_free(&s->arena);
	free(s);
}
