#include "perfdata/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/cursor.h"
#include "base/err.h"
#include "base/file.h"
#include "base/notice.h"
#include "base/out.h"
#include "base/progress.h"
#include "compress/compress.h"
#include "perfdata/abi.h"
#include "perfdata/header.h"
#include "perfdata/order.h"

/* The bytes of a recording, from a file or a pipe, through a window. */

struct reader_input {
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

static const uint8_t *window_fill(struct reader_input *in, size_t n);

/* The next `n` bytes, which hold until the next peek; NULL if the input ends first. */
static inline const uint8_t *window_peek(struct reader_input *in, size_t n)
{
	return in->end - in->start >= n ? in->window + in->start : window_fill(in, n);
}

/* Moves past bytes that a peek gave. */
static inline void window_advance(struct reader_input *in, size_t n)
{
	in->start += n;
	in->position += n;
}

/* The records inside a file of `perf record -z`. Its COMPRESSED records are the
 * pieces of one zstd stream, cut with no regard for blocks or for the records within. */

/* Ready when zeroed. */
struct reader_packed {
	struct zstd_stream *stream;
	struct out plain;
	size_t given;      /* of `plain` */
	uint64_t position; /* in the file, of the latest piece */
	bool is_damaged;
};

#define WINDOW (256 << 10)

/* "-" is standard input. */
static bool window_open(struct reader_input *in, const char *path, struct err *e)
{
	struct stat st;

	*in = (struct reader_input){
		.fd = str_equal(path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3)
					   : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY),
	};
	if (in->fd < 0 || fstat(in->fd, &st) != 0) {
		int code = errno;

		err_errno(e, code, "cannot open %s", path);
		if (code == ENOENT)
			err_remedy(e, "make a recording with 'vartap record', or name one with -i");
		return false;
	}
	if (isatty(in->fd))
		return err_set(e, ERR_USAGE, "a recording cannot be read from a terminal");
	in->is_file = S_ISREG(st.st_mode);
	in->size = (uint64_t)st.st_size;
	return true;
}

static void window_close(struct reader_input *in)
{
	progress_end(&in->progress);
	if (in->fd >= 0)
		close(in->fd);
	free(in->window);
}

static bool read_more(struct reader_input *in)
{
	if (in->is_file && in->progress.what)
		progress_step(&in->progress, in->position, in->size);
	if (!in->is_file && in->before_waiting)
		in->before_waiting(in->context);
	for (;;) {
		uint8_t *to = in->window + in->end;
		off_t offset = (off_t)(in->position + in->end - in->start);
		ssize_t got = in->is_file ? pread(in->fd, to, in->cap - in->end, offset)
					  : read(in->fd, to, in->cap - in->end);

		if (got >= 0) {
			in->end += (size_t)got;
			return got > 0;
		}
		if (errno == EAGAIN) {
			poll(&(struct pollfd){ .fd = in->fd, .events = POLLIN }, 1, -1);
		} else if (errno != EINTR) {
			in->error = errno;
			return false;
		}
	}
}

static const uint8_t *window_fill(struct reader_input *in, size_t n)
{
	if (in->cap < MAX(n, WINDOW)) {
		in->cap = MAX(n, WINDOW);
		in->window = heap_resize(in->window, in->cap);
	}
	memmove(in->window, in->window + in->start, in->end - in->start);
	in->end -= in->start;
	in->start = 0;
	while (in->end < n)
		if (!read_more(in))
			return NULL;
	return in->window;
}

/* False if the input ends first. */
static bool window_skip(struct reader_input *in, uint64_t n)
{
	for (size_t step; n; n -= step) {
		step = MIN(n, WINDOW);
		if (!window_peek(in, step))
			return false;
		window_advance(in, step);
	}
	return true;
}

/* Copies a pipe that has only been peeked at to a nameless file, so that the next two work. */
static bool window_make_file(struct reader_input *in, struct err *e)
{
	const char *folder = getenv("TMPDIR");
	char path[PATH_MAX];

	if (in->is_file)
		return true;
	snprintf(path, sizeof(path), "%s/vartap-XXXXXX", folder && *folder ? folder : "/tmp");

	int fd = mkostemp(path, O_CLOEXEC);
	bool ok = fd >= 0 && unlink(path) == 0;
	for (in->size = 0; ok && (in->end || read_more(in)); in->end = 0) {
		ok = file_write_all(fd, in->window, in->end);
		in->size += in->end;
	}
	if (!ok) {
		err_errno(e, errno, "its file form needs a temporary copy");
		err_remedy(e, "name the file with -i, or set TMPDIR");
	}
	close(in->fd);
	in->fd = fd;
	in->is_file = true;
	return ok;
}

static void window_seek(struct reader_input *in, uint64_t position)
{
	in->position = position;
	in->start = in->end = 0;
}

static bool window_read_at(struct reader_input *in, uint64_t position, void *to, size_t n)
{
	return position <= in->size && pread(in->fd, to, n, (off_t)position) == (ssize_t)n;
}

/* Takes a whole COMPRESSED or COMPRESSED2 record, once packed_take() has no more. */
static void packed_add(struct reader_packed *p, struct bytes record, uint64_t position)
{
	struct cursor c = cursor_at(record, sizeof(struct perf_record_header));
	bool is_padded = load_le(record.at, 4) == PERFDATA_COMPRESSED2;
	struct bytes piece = cursor_bytes(&c, is_padded ? cursor_u64(&c) : cursor_left(&c));

	if (!p->stream)
		p->stream = zstd_stream_new();
	p->position = position;
	p->is_damaged |= c.bad;
	if (!c.bad)
		zstd_stream_feed(p->stream, piece);
}

static bool unpack_block(struct reader_packed *p)
{
	struct bytes block;
	enum zstd_step step = zstd_stream_next(p->stream, &block);

	p->is_damaged |= step == ZSTD_DAMAGED;
	if (step != ZSTD_BLOCK)
		return false;
	if (p->given)
		memmove(p->plain.buffer, p->plain.buffer + p->given, p->plain.len - p->given);
	p->plain.len -= p->given;
	p->given = 0;
	out_bytes(&p->plain, block.at, block.n);
	return true;
}

static bool has_bytes(struct reader_packed *p, size_t n)
{
	while (p->plain.len - p->given < n)
		if (!unpack_block(p))
			return false;
	return true;
}

/* The next record, which holds until the next call. False if it takes another piece, or on damage.
 */
static bool packed_take(struct reader_packed *p, struct bytes *record)
{
	struct perf_record_header header;

	if (!p->stream || p->is_damaged || !has_bytes(p, sizeof(header)))
		return false;
	memcpy(&header, p->plain.buffer + p->given, sizeof(header));
	/* perf compresses only what the kernel wrote. */
	p->is_damaged = header.size < sizeof(header) || header.type >= PERFDATA_ATTR;
	if (p->is_damaged || !has_bytes(p, header.size))
		return false;
	*record = (struct bytes){ (const uint8_t *)p->plain.buffer + p->given, header.size };
	p->given += header.size;
	return true;
}

/* Whether the pieces so far end in the middle of something. */
static bool packed_is_cut(const struct reader_packed *p)
{
	return p->stream && (p->given < p->plain.len || zstd_stream_has_input(p->stream));
}

static void packed_free(struct reader_packed *p)
{
	zstd_stream_free(p->stream);
	free(p->plain.buffer);
}

/* Both forms are a run of records. The pipe form describes its events in its first records; the
 * file form in sections, which only exist once it is closed. vartap's files are the pipe form with
 * a file header put over their start, so they are read as a pipe is, whatever became of their end.
 */

#define MAX_SECTION (256 << 20)
#define PIPE_PATIENCE_MS 1000
#define HEADER_SIZE sizeof(struct perf_record_header)

struct reader {
	struct source source; /* first, so that the two pointers convert */
	struct source_info info;
	const char *name;
	struct reader_input input;
	struct header_events events;
	struct reader_packed packed;
	struct order queue;
	struct record record;
	struct hash builds;

	uint64_t data_end; /* UINT64_MAX in the pipe form */
	bool is_pipe_form; /* its records describe its events */
	bool lacks_sections;
	bool has_ended, has_failed; /* the queue may still hold what came before */
	struct err failure;
	uint64_t lost_in_rings, lost_by_events; /* perf may report a loss in both ways */
};

static bool stop(struct reader *r)
{
	r->has_ended = true;
	progress_end(&r->input.progress);
	order_release_all(&r->queue);
	return false;
}

/* The cause is in `failure`. */
static bool fail(struct reader *r)
{
	struct err *e = &r->failure, inner = *e;

	err_set(e, inner.kind, "cannot read %s: %s", r->name, inner.cause);
	err_remedy(e, "%s", inner.remedy);
	r->has_failed = true;
	return stop(r);
}

static bool damaged(struct reader *r, uint64_t position, const char *what)
{
	if (r->input.error)
		err_errno(&r->failure, r->input.error, "cannot read %s at byte %llu", r->name,
			  (unsigned long long)position);
	else
		err_set(&r->failure, ERR_BAD_FILE, "%s is damaged at byte %llu: %s", r->name,
			(unsigned long long)position, what);
	r->has_failed = true;
	return stop(r);
}

static bool ran_out(struct reader *r)
{
	bool is_open_ended = r->data_end == UINT64_MAX && !r->input.error;

	if (is_open_ended && r->events.is_ours) {
		notice_warning("%s was not closed: its last second may be missing", r->name);
		return stop(r);
	}
	if (is_open_ended && r->input.start == r->input.end)
		return stop(r);
	return damaged(r, r->input.position, "it is cut short");
}

/* The next whole record, not yet moved past. False at the end. */
static bool peek_record(struct reader *r, struct perf_record_header *header, struct bytes *record)
{
	uint64_t left = r->data_end - r->input.position;

	if (r->input.position >= r->data_end)
		return r->lacks_sections
			       ? damaged(r, r->data_end, "what follows the events is cut short")
			       : stop(r);
	const uint8_t *at = window_peek(&r->input, HEADER_SIZE);
	if (!at)
		return ran_out(r);
	memcpy(header, at, HEADER_SIZE);
	if (header->size < HEADER_SIZE || header->size > left)
		return damaged(r, r->input.position, "a record has an impossible size");
	*record = (struct bytes){ window_peek(&r->input, header->size), header->size };
	return record->at || ran_out(r);
}

static bool read_attr_record(struct reader *r, struct cursor *body)
{
	struct cursor ahead = *body;

	cursor_u32(&ahead);
	struct bytes attr = cursor_bytes(body, cursor_u32(&ahead));
	return header_events_add(&r->events, attr, cursor_bytes(body, cursor_left(body)),
				 &r->failure) ||
	       fail(r);
}

static bool read_tracing_record(struct reader *r, uint32_t size)
{
	const uint8_t *at = size <= MAX_SECTION ? window_peek(&r->input, size) : NULL;

	if (!at)
		return damaged(r, r->input.position, "the formats of its events are cut short");
	window_advance(&r->input, size);
	return header_events_read_tracing(&r->events, (struct bytes){ at, size }, &r->failure) ||
	       fail(r);
}

static bool is_compressed(uint32_t type)
{
	return type == PERFDATA_COMPRESSED || type == PERFDATA_COMPRESSED2;
}

static bool is_note(struct bytes record, struct perfdata_note *note)
{
	if (record.n < sizeof(*note))
		return false;
	memcpy(note, record.at, sizeof(*note));
	return note->header.type == PERFDATA_ROUND && note->magic == PERFDATA_NOTE_MAGIC;
}

/* A version and a clock's id, then the time of day and that clock at one moment. */
static void read_clock(struct reader *r, struct bytes section)
{
	struct cursor c = cursor_at(section, 8);
	uint64_t wall = cursor_u64(&c), clock = cursor_u64(&c);

	if (!c.bad)
		r->info.wall_offset = wall - clock;
}

static void read_feature_record(struct reader *r, struct cursor *body)
{
	uint64_t feature = cursor_u64(body);
	struct bytes rest = cursor_bytes(body, cursor_left(body));

	if (feature == PERFDATA_FEATURE_EVENT_NAMES)
		header_events_read_names(&r->events, rest);
	else if (feature == PERFDATA_FEATURE_CLOCK)
		read_clock(r, rest);
}

/* A record of perf's own making, already moved past. False if it ends the reading. */
static bool read_own_record(struct reader *r, uint32_t type, struct bytes record)
{
	struct cursor body = cursor_at(record, HEADER_SIZE);
	struct perfdata_note note;

	switch (type) {
	case PERFDATA_ATTR:
		return !r->is_pipe_form || read_attr_record(r, &body);
	case PERFDATA_TRACING:
		return read_tracing_record(r, cursor_u32(&body));
	case PERFDATA_ROUND:
		if (is_note(record, &note) && note.kind == PERFDATA_NOTE_WALL)
			r->info.wall_offset = note.value;
		order_end_round(&r->queue);
		return true;
	case PERFDATA_AUXTRACE:
		return window_skip(&r->input, cursor_u64(&body)) ||
		       damaged(r, r->input.position, "it is cut short");
	case PERFDATA_EVENT_UPDATE:
		header_events_read_update(&r->events, cursor_bytes(&body, cursor_left(&body)));
		return true;
	case PERFDATA_FEATURE:
		read_feature_record(r, &body);
		return true;
	default:
		return true;
	}
}

static void read_gap(struct reader *r, const struct perfdata_note *note)
{
	uint32_t number = note->kind - PERFDATA_NOTE_GAPS;

	if (number / GAP_KINDS < r->info.n_descs)
		gaps_add(&r->info.gaps,
			 (struct gap_change){ .kind = number % GAP_KINDS,
					      .desc = r->info.descs[number / GAP_KINDS],
					      .time = note->value },
			 &r->events.arena);
}

/* Each of these is true if it made an event. */

static bool give_note(struct reader *r, const struct perfdata_note *note, struct event *event)
{
	/* In the file form the sections follow, and they are still to be vouched for. */
	if (note->kind == PERFDATA_NOTE_END && r->data_end == UINT64_MAX)
		return stop(r);
	if (note->kind >= PERFDATA_NOTE_GAPS)
		read_gap(r, note);
	if (note->kind != PERFDATA_NOTE_UNPAIRED || note->value >= r->info.n_descs)
		return false;
	*event = (struct event){ .kind = EVENT_UNPAIRED, .desc = r->info.descs[note->value] };
	return true;
}

static bool decode_sample(struct reader *r, const struct header_attr *entry, struct event *event)
{
	event->ip = r->record.ip;
	event->period = r->record.period;
	if (!(entry->attr.sample_type & PERF_SAMPLE_PERIOD) &&
	    !(entry->attr.flags & PERF_ATTR_FREQ))
		event->period = entry->attr.sample_period;
	if (r->events.is_ours)
		return sample_read(&r->events.hit, &r->record.raw, event);
	event->desc = entry->desc;
	return !entry->format || kernel_format_decode(entry->format, r->record.raw, event);
}

/* Nothing that is queued behind a damaged record is given. */
static bool reject(struct reader *r, uint64_t position, const char *what)
{
	damaged(r, position, what);
	r->queue.given = r->queue.released;
	return false;
}

static bool give_record(struct reader *r, const struct order_entry *queued, struct bytes bytes,
			struct event *event)
{
	const struct header_attr *entry = queued->attr;
	const struct record *record = &r->record;

	if (!record_parse(&entry->attr, bytes, &r->record))
		return reject(r, queued->position, "a record is malformed");
	*event = (struct event){
		.time = record->time,
		.pid = record->pid,
		.tid = record->tid,
		.cpu = entry->attr.sample_type & PERF_SAMPLE_CPU ? record->cpu : READER_NO_CPU,
		.record = record,
		.attr = &entry->attr,
	};
	switch (record->type) {
	case PERF_RECORD_SAMPLE:
		if (!decode_sample(r, entry, event))
			return reject(r, queued->position,
				      "a sample does not fit its event's format");
		order_join_chain(&r->queue, &r->record);
		r->info.hits++;
		break;
	case PERF_RECORD_LOST:
		event->kind = EVENT_LOST;
		r->lost_in_rings += record->lost;
		r->info.lost = MAX(r->lost_in_rings, r->lost_by_events);
		break;
	case PERF_RECORD_CALLCHAIN_DEFERRED:
		order_pass_chain(&r->queue, record->tid, bytes);
		return false;
	case PERF_RECORD_LOST_SAMPLES:
		r->lost_by_events += record->misc & PERF_MISC_LOST_BY_FILTER ? 0 : record->lost;
		r->info.lost = MAX(r->lost_in_rings, r->lost_by_events);
		return false;
	case PERF_RECORD_COMM:
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
	case PERF_RECORD_MMAP2:
		event->kind = EVENT_TASK;
		header_builds_apply(&r->builds, &r->record.mapping);
		tasks_update(r->info.tasks, record);
		break;
	default:
		return false;
	}
	event->comm = tasks_comm(r->info.tasks, event->pid, event->tid);
	return true;
}

static bool describe(struct reader *r)
{
	return header_events_describe(&r->events, &r->info, &r->failure) || fail(r);
}

/* 0 if it has none. Samples are many, so theirs is picked out without parsing the rest. */
static uint64_t time_of(const struct perf_event_attr *attr, struct bytes bytes)
{
	uint64_t has = attr->sample_type;
	size_t words_before = 1 + !!(has & PERF_SAMPLE_IDENTIFIER) + !!(has & PERF_SAMPLE_IP) +
			      !!(has & PERF_SAMPLE_TID);
	struct cursor c = cursor_at(bytes, 8 * words_before);
	struct record record;

	if (load_le(bytes.at, 4) == PERF_RECORD_SAMPLE)
		return has & PERF_SAMPLE_TIME ? cursor_u64(&c) : 0;
	return record_parse(attr, bytes, &record) ? record.time : 0;
}

static void note_deferral(struct reader *r, struct bytes bytes, struct order_entry *queued)
{
	const struct perf_event_attr *attr = &queued->attr->attr;
	bool is_chain = load_le(bytes.at, 4) == PERF_RECORD_CALLCHAIN_DEFERRED;
	struct record record;

	if ((!is_chain && !(attr->flags & PERF_ATTR_DEFER_CALLCHAIN)) ||
	    !record_parse(attr, bytes, &record))
		return;
	/* With the flag, the frames are build-ids and offsets, which vartap does not read. */
	if (is_chain && !(record.misc & PERF_MISC_MMAP_BUILD_ID))
		order_keep_chain(&r->queue, record.tid, bytes);
	queued->awaited = order_chain_of(&record);
}

static bool read_kernel_record(struct reader *r, struct bytes record, uint64_t position,
			       struct event *event)
{
	if (r->events.n_described < r->events.attrs.n && !describe(r))
		return false;

	const struct header_attr *entry = header_events_find(&r->events, record);
	if (!entry)
		return damaged(r, position, "a record belongs to none of its events");
	if (!load_le(record.at, 4))
		return damaged(r, position, "a record has an impossible type");

	/* vartap writes in order, and perf gives what it makes up no time. */
	struct order_entry queued = { .time = r->events.is_ours ? 0 : time_of(&entry->attr, record),
				      .position = position,
				      .attr = entry };
	if (!queued.time || queued.time == UINT64_MAX)
		return give_record(r, &queued, record, event);
	note_deferral(r, record, &queued);
	order_add(&r->queue, queued, record);
	return false;
}

static bool read_record(struct reader *r, struct event *event)
{
	uint64_t position = r->input.position;
	struct perf_record_header header;
	struct perfdata_note note;
	struct bytes record;

	if (packed_take(&r->packed, &record))
		return read_kernel_record(r, record, r->packed.position, event);
	if (r->packed.is_damaged)
		return damaged(r, r->packed.position, "its compressed data is malformed");
	if (!peek_record(r, &header, &record)) {
		/* perf can leave the end of its last block unwritten. */
		if (!r->has_failed && packed_is_cut(&r->packed))
			notice_warning(
				"%s ends inside compressed data: its last hits may be missing",
				r->name);
		return false;
	}
	window_advance(&r->input, record.n);
	if (header.type < PERFDATA_ATTR)
		return read_kernel_record(r, record, position, event);
	if (r->events.is_ours && is_note(record, &note))
		return give_note(r, &note, event);
	if (header.type > UINT8_MAX)
		return damaged(r, position, "a record has an impossible type");
	if (is_compressed(header.type))
		packed_add(&r->packed, record, position);
	else
		read_own_record(r, header.type, record);
	return false;
}

static bool reader_next(struct source *s, struct event *event, struct err *e)
{
	struct reader *r = (struct reader *)s;

	for (;;) {
		struct bytes record;
		const struct order_entry *queued = order_take(&r->queue, &record);

		if (queued) {
			if (give_record(r, queued, record, event))
				return true;
		} else if (r->has_ended) {
			break;
		} else if (read_record(r, event)) {
			return true;
		}
	}
	*event = (struct event){ .kind = EVENT_END };
	if (r->has_failed)
		*e = r->failure;
	return !r->has_failed;
}

/* Reads as far as the kernel's first record, so that the events are known on opening. */
static bool read_lead(struct reader *r)
{
	struct perf_record_header header = { 0 };
	struct bytes record = { 0 };

	r->is_pipe_form = true;
	while (!r->events.is_ours && peek_record(r, &header, &record) &&
	       header.type >= PERFDATA_ATTR && !is_compressed(header.type)) {
		window_advance(&r->input, record.n);
		if (!read_own_record(r, header.type, record))
			break;
	}
	if (r->has_failed)
		return false;
	return r->events.attrs.n ? describe(r) : damaged(r, r->input.position, "it has no events");
}

static bool is_inside(const struct reader *r, struct perfdata_section section)
{
	return section.offset <= r->input.size && section.size <= r->input.size - section.offset;
}

/* The bytes hold until the input is read again. */
static bool read_section(struct reader *r, struct perfdata_section section, struct bytes *bytes)
{
	*bytes = (struct bytes){ NULL, section.size };
	if (is_inside(r, section) && section.size <= MAX_SECTION) {
		window_seek(&r->input, section.offset);
		bytes->at = window_fill(&r->input, section.size);
	}
	return bytes->at ||
	       damaged(r, MIN(section.offset, r->input.size), "a section lies beyond its end");
}

static bool read_attrs(struct reader *r, const struct perfdata_header *header)
{
	uint64_t entry_size = header->attr_entry_size;
	struct perfdata_section ids;
	struct perf_event_attr attr;
	struct bytes bytes;

	if (entry_size <= sizeof(ids) || !is_inside(r, header->attrs) ||
	    header->attrs.size < entry_size)
		return damaged(r, offsetof(struct perfdata_header, attrs), "it has no events");

	size_t attr_size = MIN(entry_size - sizeof(ids), sizeof(attr));
	for (uint64_t i = 0; i < header->attrs.size / entry_size; i++) {
		uint64_t at = header->attrs.offset + i * entry_size;

		if (!window_read_at(&r->input, at, &attr, attr_size) ||
		    !window_read_at(&r->input, at + entry_size - sizeof(ids), &ids, sizeof(ids)))
			return damaged(r, at, "an event's attributes are cut short");
		if (!read_section(r, ids, &bytes))
			return false;
		if (!header_events_add(&r->events, (struct bytes){ (uint8_t *)&attr, attr_size },
				       bytes, &r->failure))
			return fail(r);
	}
	return true;
}

/* Where the table after the data says that a feature is. False if the table is cut short. */
static bool find_feature(struct reader *r, const struct perfdata_header *header, unsigned bit,
			 struct perfdata_section *section)
{
	uint64_t before = (uint64_t)__builtin_popcountll(bits_low(header->features[0], bit));

	*section = (struct perfdata_section){ 0 };
	return !(header->features[0] >> bit & 1) ||
	       (window_read_at(&r->input, r->data_end + before * sizeof(*section), section,
			       sizeof(*section)) &&
		is_inside(r, *section));
}

static bool read_features(struct reader *r, const struct perfdata_header *header)
{
	struct perfdata_section section;
	struct bytes bytes;

	if (!find_feature(r, header, PERFDATA_FEATURE_TRACING, &section))
		return damaged(r, r->input.size,
			       "it is cut short, and perf keeps its events' formats at the end");
	if (section.size && !read_section(r, section, &bytes))
		return false;
	if (section.size && !header_events_read_tracing(&r->events, bytes, &r->failure))
		return fail(r);
	if (find_feature(r, header, PERFDATA_FEATURE_BUILD_IDS, &section) && section.size &&
	    read_section(r, section, &bytes))
		header_builds_read(bytes, &r->events.arena, &r->builds);
	if (find_feature(r, header, PERFDATA_FEATURE_CLOCK, &section) && section.size &&
	    read_section(r, section, &bytes))
		read_clock(r, bytes);
	if (!find_feature(r, header, PERFDATA_FEATURE_EVENT_NAMES, &section))
		r->lacks_sections = true;
	else if (section.size && read_section(r, section, &bytes))
		header_events_read_names(&r->events, bytes);
	return !r->has_failed;
}

static bool has_lead(struct reader *r, const struct perfdata_header *header)
{
	const uint8_t *at = window_peek(&r->input, sizeof(*header) + sizeof(struct perfdata_note));
	struct perfdata_note note;

	return at && is_note((struct bytes){ at + sizeof(*header), sizeof(note) }, &note) &&
	       note.kind == PERFDATA_NOTE_START;
}

static bool open_file_form(struct reader *r, const struct perfdata_header *header)
{
	if (header->data.size > INT64_MAX || header->data.offset > INT64_MAX)
		return damaged(r, offsetof(struct perfdata_header, data),
			       "its header is malformed");
	r->data_end = header->data.offset + header->data.size;
	if (has_lead(r, header)) {
		r->lacks_sections = r->input.is_file && !is_inside(r, header->attrs);
		window_advance(&r->input, sizeof(*header));
		return read_lead(r);
	}
	if (!header->data.size) {
		err_set(&r->failure, ERR_BAD_FILE,
			"perf did not close it, so it lacks the formats of its events");
		return fail(r);
	}
	if (header->features[0] >> PERFDATA_FEATURE_DIRECTORY & 1) {
		err_set(&r->failure, ERR_UNSUPPORTED, "perf record --threads spread it over files");
		return fail(r);
	}
	if (!window_make_file(&r->input, &r->failure))
		return fail(r);
	if (!read_attrs(r, header) || !read_features(r, header))
		return false;
	window_seek(&r->input, header->data.offset);
	return describe(r);
}

static bool read_header(struct reader *r)
{
	const uint8_t *at = window_peek(&r->input, PERFDATA_PIPE_HEADER_SIZE);
	struct perfdata_header header;

	if (r->input.error)
		return err_errno(&r->failure, r->input.error, "cannot read %s", r->name);
	if (!at || memcmp(at, PERFDATA_MAGIC, sizeof(header.magic)) != 0) {
		bool is_swapped = at && memcmp(at, "2ELIFREP", sizeof(header.magic)) == 0;

		return err_set(&r->failure, ERR_BAD_FILE, "%s %s", r->name,
			       is_swapped     ? "comes from a big-endian machine"
			       : r->input.end ? "is not a perf.data file"
					      : "is empty");
	}
	if (load_le(at + sizeof(header.magic), 8) == PERFDATA_PIPE_HEADER_SIZE) {
		r->data_end = UINT64_MAX;
		window_advance(&r->input, PERFDATA_PIPE_HEADER_SIZE);
		return read_lead(r);
	}
	at = window_peek(&r->input, sizeof(header));
	if (!at)
		return damaged(r, r->input.end, "its header is cut short");
	memcpy(&header, at, sizeof(header));
	return open_file_form(r, &header);
}

static void reader_close(struct source *s)
{
	struct reader *r = (struct reader *)s;

	tasks_free(r->info.tasks);
	packed_free(&r->packed);
	hash_free(&r->builds);
	order_free(&r->queue);
	header_events_free(&r->events);
	window_close(&r->input);
	free(r);
}

struct source *reader_open(const char *path, struct err *e)
{
	struct reader *r = heap_alloc(sizeof(*r));

	r->source = (struct source){ &r->info, reader_next, reader_close };
	r->info.tasks = tasks_new(false);
	r->name = str_equal(path, "-") ? "standard input" : arena_strdup(&r->events.arena, path);
	if (window_open(&r->input, path, &r->failure) && read_header(r))
		return &r->source;
	*e = r->failure;
	reader_close(&r->source);
	return NULL;
}

void reader_before_waiting(struct source *recording, void (*call)(void *), void *context)
{
	struct reader_input *input = &((struct reader *)recording)->input;

	input->before_waiting = call;
	input->context = context;
}

void reader_show_progress(struct source *recording)
{
	struct reader *r = (struct reader *)recording;

	r->input.progress = (struct progress){ .what = "reading", .subject = r->name };
}

const char *reader_default_path(void)
{
	static const char file[] = "perf.data";
	struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };
	struct stat st;

	if (fstat(STDIN_FILENO, &st) != 0 || !S_ISFIFO(st.st_mode))
		return file;
	if (access(file, F_OK) != 0)
		return "-";
	/* A pipe is often inherited with nothing to say; a recorder sends its header at once. */
	if (poll(&input, 1, PIPE_PATIENCE_MS) == 0)
		notice("reading %s, as nothing comes from standard input; -i - would wait for it",
		       file);
	return input.revents & POLLIN ? "-" : file;
}
