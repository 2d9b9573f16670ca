/* write.h - the perf.data writer. */
#pragma once

#include "event/source.h"

/* Writes events as perf.data, which perfdata_open() gives back as they were.
 *
 * Until it is closed the file is in perf's pipe form, so whatever has been flushed can be read even
 * if the writer dies. Closing turns a regular file into the file form. */

struct perfwrite_options {
	const char *name;  /* for messages */
	int fd;            /* at the start of an empty file, or a stream; the caller closes it */
	bool is_stream;    /* keep the pipe form even in a regular file */
	bool has_magic;    /* perfwrite_magic() has been called */
	uint64_t max_size; /* of the closed file; 0 for no limit */
};

struct perfwrite_totals {
	uint64_t hits, lost, size;
	/* The size limit was reached, or the pipe's reader is gone. Further events are dropped. */
	bool is_full;
};

/* Sends the first bytes ahead, so that a reader knows what is coming. */
bool perfwrite_magic(int fd);

/* Whether `max_size` leaves room for hits. Writes nothing. */
bool perfwrite_has_room(const struct perfwrite_options *options, const struct source_info *info,
			struct err *e);

/* The descs of `info` must be complete, and it must outlive the writer. NULL on failure. */
struct perfwrite *perfwrite_open(const struct perfwrite_options *options,
				 const struct source_info *info, struct err *e);

/* Takes events of every kind, in time order. A tick flushes. False once a write has failed. */
bool perfwrite_add(struct perfwrite *w, const struct event *event, struct err *e);
bool perfwrite_flush(struct perfwrite *w, struct err *e);

struct perfwrite_totals perfwrite_totals(const struct perfwrite *w);

/* Frees the writer, on failure too; the file then stays readable, as one that was not closed.
 * `totals` may be NULL. */
bool perfwrite_close(struct perfwrite *w, struct perfwrite_totals *totals, struct err *e);

/* A writer for several files in turn, each of which stands alone. With `hold_bytes`, it also takes
 * events while it has no file, and the next file starts with the latest that fit in that size. */
struct perfwrite *perfwrite_new(const struct source_info *info, size_t hold_bytes, struct err *e);
bool perfwrite_begin(struct perfwrite *w, const struct perfwrite_options *options, struct err *e);
bool perfwrite_end(struct perfwrite *w, struct perfwrite_totals *totals, struct err *e);
/* While there is no file: puts all that `earlier` gives among the events held, by their times. */
bool perfwrite_merge(struct perfwrite *w, struct source *earlier, struct err *e);
void perfwrite_free(struct perfwrite *w);

/* A stage for a live run that is being recorded. It gives each mapping its file's
 * build-id and says where the kernel lies, so that a reader can tell when either has changed. */

/* Takes over `source`. */
struct source *stamps_wrap(struct source *source);
