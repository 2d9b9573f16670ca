#include "perf/record.h"

#include <sys/mman.h>

#include "base/cursor.h"

#define BUILD_ID_ROOM 20
#define BRANCH_HAS_HW_INDEX (1 << 17)
#define BRANCH_HAS_COUNTERS (1 << 19)

/* The fields that end every other record when PERF_ATTR_SAMPLE_ID_ALL is set. */
#define TRAILER_FIELDS                                                                 \
	(PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | \
	 PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER)

/* Types from here up are made by tools, and have no trailer. */
#define FIRST_TOOL_RECORD 64

static size_t field_bytes(uint64_t fields)
{
	return 8 * (size_t)__builtin_popcountll(fields);
}

static uint64_t word_if(struct cursor *c, uint64_t present)
{
	return present ? cursor_u64(c) : 0;
}

static struct bytes take_array(struct cursor *c, uint64_t n, size_t size)
{
	return cursor_bytes(c, n > UINT16_MAX ? UINT64_MAX : n * size);
}

static void parse_counters(struct cursor *c, uint64_t format, struct record *out)
{
	size_t times = field_bytes(format & (PERF_FORMAT_TIME_ENABLED | PERF_FORMAT_TIME_RUNNING));
	size_t each = 8 + field_bytes(format & (PERF_FORMAT_ID | PERF_FORMAT_LOST));

	if (!(format & PERF_FORMAT_GROUP)) {
		cursor_take(c, times + each);
		return;
	}

	uint64_t n = cursor_u64(c);
	cursor_take(c, times);
	struct bytes values = take_array(c, n, each);
	for (size_t at = each; at < values.n && out->n_counters < COUNT(out->counters); at += each)
		out->counters[out->n_counters++] = load_le(values.at + at, 8);
}

static void skip_branches(struct cursor *c, uint64_t branch_type)
{
	uint64_t n = cursor_u64(c);

	word_if(c, branch_type & BRANCH_HAS_HW_INDEX);
	take_array(c, n, branch_type & BRANCH_HAS_COUNTERS ? 32 : 24);
}

static void parse_user_state(const struct perf_event_attr *attr, struct cursor *c,
			     struct record *out)
{
	/* The first word is 0 in a kernel thread, which has no user registers or stack. */
	if (word_if(c, attr->sample_type & PERF_SAMPLE_REGS_USER)) {
		out->regs_mask = attr->sample_regs_user;
		out->regs = cursor_bytes(c, field_bytes(out->regs_mask));
	}

	uint64_t room = word_if(c, attr->sample_type & PERF_SAMPLE_STACK_USER);
	if (room) {
		out->stack = cursor_bytes(c, room);

		uint64_t valid = cursor_u64(c);
		out->stack.n = MIN(out->stack.n, valid);
	}
}

static void parse_task(struct cursor *c, struct record *out)
{
	out->pid = cursor_u32(c);
	out->tid = cursor_u32(c);
}

static void parse_sample(const struct perf_event_attr *attr, struct cursor *c, struct record *out)
{
	uint64_t has = attr->sample_type;

	out->id = word_if(c, has & PERF_SAMPLE_IDENTIFIER);
	out->ip = word_if(c, has & PERF_SAMPLE_IP);
	if (has & PERF_SAMPLE_TID)
		parse_task(c, out);
	out->time = word_if(c, has & PERF_SAMPLE_TIME);
	out->address = word_if(c, has & PERF_SAMPLE_ADDR);
	if (has & PERF_SAMPLE_ID)
		out->id = cursor_u64(c);
	word_if(c, has & PERF_SAMPLE_STREAM_ID);
	out->cpu = (uint32_t)word_if(c, has & PERF_SAMPLE_CPU);
	out->period = word_if(c, has & PERF_SAMPLE_PERIOD);
	if (has & PERF_SAMPLE_READ)
		parse_counters(c, attr->read_format, out);
	if (has & PERF_SAMPLE_CALLCHAIN)
		out->callchain = take_array(c, cursor_u64(c), 8);
	if (has & PERF_SAMPLE_RAW)
		out->raw = cursor_bytes(c, cursor_u32(c));
	if (has & PERF_SAMPLE_BRANCH_STACK)
		skip_branches(c, attr->branch_sample_type);
	parse_user_state(attr, c, out);
}

/* Reads the trailer, and takes it off the end of `body`. */
static void parse_trailer(uint64_t has, struct cursor *body, struct record *out)
{
	size_t size = field_bytes(has & TRAILER_FIELDS);

	if (size > cursor_left(body)) {
		body->bad = true;
		return;
	}
	body->len -= size;

	struct cursor c = cursor_over(body->base + body->len, size);
	if (has & PERF_SAMPLE_TID)
		parse_task(&c, out);
	out->time = word_if(&c, has & PERF_SAMPLE_TIME);
	out->id = word_if(&c, has & PERF_SAMPLE_ID);
	word_if(&c, has & PERF_SAMPLE_STREAM_ID);
	out->cpu = (uint32_t)word_if(&c, has & PERF_SAMPLE_CPU);
	if (has & PERF_SAMPLE_IDENTIFIER)
		out->id = cursor_u64(&c);
}

static void parse_file_identity(struct cursor *c, uint16_t misc, struct mapping *m)
{
	if (misc & PERF_MISC_MMAP_BUILD_ID) {
		uint8_t size = (uint8_t)cursor_u32(c);

		m->build_id = cursor_bytes(c, BUILD_ID_ROOM);
		m->build_id.n = MIN(m->build_id.n, size);
	} else {
		m->major = cursor_u32(c);
		m->minor = cursor_u32(c);
		m->inode = cursor_u64(c);
		cursor_u64(c); /* the inode's generation */
	}
}

static void parse_mapping(struct cursor *c, struct record *out)
{
	struct mapping *m = &out->mapping;

	parse_task(c, out);
	m->start = cursor_u64(c);
	m->length = cursor_u64(c);
	m->offset = cursor_u64(c);
	if (out->type == PERF_RECORD_MMAP2) {
		parse_file_identity(c, out->misc, m);
		m->prot = cursor_u32(c);
		m->flags = cursor_u32(c);
	} else {
		m->prot = PROT_READ | (out->misc & PERF_MISC_MMAP_DATA ? 0 : PROT_EXEC);
		m->flags = MAP_PRIVATE;
	}
	m->path = cursor_string(c);
	out->type = PERF_RECORD_MMAP2;
}

static void parse_side_band(struct cursor *c, struct record *out)
{
	switch (out->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		parse_mapping(c, out);
		break;
	case PERF_RECORD_COMM:
		parse_task(c, out);
		out->comm = cursor_string(c);
		break;
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT: {
		out->pid = cursor_u32(c);
		out->parent_pid = cursor_u32(c);
		out->tid = cursor_u32(c);
		out->parent_tid = cursor_u32(c);

		uint64_t time = cursor_u64(c);
		out->time = out->time ? out->time : time;
		break;
	}
	case PERF_RECORD_LOST:
		out->id = cursor_u64(c);
		out->lost = cursor_u64(c);
		break;
	case PERF_RECORD_LOST_SAMPLES:
		out->lost = cursor_u64(c);
		break;
	default:
		break;
	}
}

/* Leaves the cursor on the record's body. */
static struct cursor open_record(struct bytes bytes, uint32_t *type, uint16_t *misc)
{
	struct cursor c = cursor_at(bytes, 0);

	*type = cursor_u32(&c);
	*misc = cursor_u16(&c);

	uint16_t size = cursor_u16(&c);
	if (size < sizeof(struct perf_record_header) || size > bytes.n)
		c.bad = true;
	else
		c.len = size;
	return c;
}

static bool has_trailer(const struct perf_event_attr *attr, uint32_t type)
{
	return attr->flags & PERF_ATTR_SAMPLE_ID_ALL && type < FIRST_TOOL_RECORD;
}

bool record_parse(const struct perf_event_attr *attr, struct bytes bytes, struct record *out)
{
	*out = (struct record){ 0 };

	struct cursor c = open_record(bytes, &out->type, &out->misc);
	if (c.bad)
		return false;
	if (out->type == PERF_RECORD_SAMPLE) {
		parse_sample(attr, &c, out);
	} else {
		if (has_trailer(attr, out->type))
			parse_trailer(attr->sample_type, &c, out);
		parse_side_band(&c, out);
	}
	return !c.bad;
}

bool record_peek_id(const struct perf_event_attr *attr, struct bytes bytes, uint64_t *id)
{
	const uint64_t before_id =
		PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR;
	uint64_t has = attr->sample_type;
	bool fixed = has & PERF_SAMPLE_IDENTIFIER;
	uint32_t type;
	uint16_t misc;
	struct cursor c = open_record(bytes, &type, &misc);

	if (!fixed && !(has & PERF_SAMPLE_ID))
		return false;
	if (type == PERF_RECORD_SAMPLE) {
		cursor_take(&c, fixed ? 0 : field_bytes(has & before_id));
	} else {
		size_t from_end =
			8 +
			(fixed ? 0 : field_bytes(has & (PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU)));

		if (!has_trailer(attr, type) || from_end > cursor_left(&c))
			return false;
		cursor_seek(&c, c.len - from_end);
	}
	*id = cursor_u64(&c);
	return !c.bad;
}
