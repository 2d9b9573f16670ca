/* writer.h - the perf.data writer. */
#pragma once

#include "event/source.h"

/* Writes events as perf.data, which reader_open() gives back as they were.
 *
 * Until it is closed the file is in perf's pipe form, so whatever has been flushed can be read even
 * if the writer dies. Closing turns a regular file into the file form. */

struct writer_options {
	const char *name;  /* for messages */
	int fd;            /* at the start of an empty file, or a stream; the caller closes it */
	bool is_stream;    /* keep the pipe form even in a regular file */
	bool has_magic;    /* writer_magic() has been called */
	uint64_t max_size; /* of the closed file; 0 for no limit */
};

struct writer_totals {
	uint64_t hits, lost, size;
	/* The size limit was reached, or the pipe's reader is gone. Further events are dropped. */
	bool is_full;
};

/* Sends the first bytes ahead, so that a reader knows what is coming. */
bool writer_magic(int fd);

/* Whether `max_size` leaves room for hits. Writes nothing. */
bool writer_has_room(const struct writer_options *options, const struct source_info *info,
		     struct err *e);

/* A writer for several files in turn, each of which stands alone. With `hold_bytes`, it also takes
 * events while it has no file, and the next file starts with the latest that fit in that size.
 * The descs of `info` must be complete, and it must outlive the writer. NULL on failure. */
struct writer *writer_new(const struct source_info *info, size_t hold_bytes, struct err *e);

/* Takes events of every kind, in time order. A tick flushes. False once a write has failed. */
bool writer_add(struct writer *w, const struct event *event, struct err *e);

struct writer_totals writer_totals(const struct writer *w);

bool writer_begin(struct writer *w, const struct writer_options *options, struct err *e);
/* After a failure the file stays readable, as one that was not closed. `totals` may be NULL. */
bool writer_end(struct writer *w, struct writer_totals *totals, struct err *e);
/* While there is no file: puts all that `earlier` gives among the events held, by their times. */
bool writer_merge(struct writer *w, struct source *earlier, struct err *e);
void writer_free(struct writer *w);
