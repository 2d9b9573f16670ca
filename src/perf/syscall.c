#include "perf/syscall.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "base/cursor.h"
#include "host/features.h"

#define FLAG_CGROUP 4
#define FLAG_CLOSE_ON_EXEC 8
#define MAX_READ_BYTES 16384 /* the kernel's limit on a group */

#define IOCTL_ENABLE 0x2400
#define IOCTL_DISABLE 0x2401
#define IOCTL_SET_OUTPUT 0x2405
#define IOCTL_SET_FILTER 0x40082406
#define IOCTL_ID 0x80082407

struct perf_event_attr perf_dummy_attr(void)
{
	return (struct perf_event_attr){
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(struct perf_event_attr),
		.config = PERF_SOFTWARE_DUMMY,
		.flags = PERF_ATTR_DISABLED | PERF_ATTR_EXCLUDE_KERNEL | PERF_ATTR_EXCLUDE_HV,
	};
}

int perf_open(const struct perf_event_attr *attr, int tid, int cpu, int leader, bool is_cgroup)
{
	struct perf_event_attr copy = *attr; /* the kernel may write to it */

	return (int)syscall(SYS_perf_event_open, &copy, (long)tid, (long)cpu, (long)leader,
			    (long)(FLAG_CLOSE_ON_EXEC | (is_cgroup ? FLAG_CGROUP : 0)));
}

bool perf_can_open(const struct perf_event_attr *attr)
{
	int fd = perf_open(attr, 0, -1, -1, false);

	if (fd >= 0)
		close(fd);
	return fd >= 0;
}

bool perf_has(enum perf_feature feature)
{
	static const struct {
		const char *name;
		uint64_t flags, sample_type, read_format;
	} features[] = {
		[PERF_LOST_COUNT] = { "lost-count", .read_format = PERF_FORMAT_LOST },
		[PERF_INHERIT_READ] = { "inherit-read", PERF_ATTR_INHERIT,
					PERF_SAMPLE_READ | PERF_SAMPLE_TID },
		[PERF_INHERIT_THREAD] = { "inherit-thread",
					  PERF_ATTR_INHERIT | PERF_ATTR_INHERIT_THREAD },
		[PERF_REMOVE_ON_EXEC] = { "remove-on-exec", PERF_ATTR_REMOVE_ON_EXEC },
		[PERF_WRITE_BACKWARD] = { "write-backward", PERF_ATTR_WRITE_BACKWARD },
	};
	static bool tried[COUNT(features)], found[COUNT(features)];

	if (!tried[feature]) {
		struct perf_event_attr attr = perf_dummy_attr();

		attr.flags |= features[feature].flags;
		attr.sample_type = features[feature].sample_type;
		attr.read_format = features[feature].read_format;
		found[feature] =
			!features_is_disabled(features[feature].name) && perf_can_open(&attr);
		tried[feature] = true;
	}
	return found[feature];
}

/* Not ioctl(), whose request is an int in one libc and unsigned in the next. */
static bool control(int fd, unsigned long request, uintptr_t argument)
{
	return syscall(SYS_ioctl, (long)fd, request, argument) == 0;
}

void perf_enable(int fd, bool on)
{
	control(fd, on ? IOCTL_ENABLE : IOCTL_DISABLE, 0);
}

bool perf_set_output(int fd, int ring_fd)
{
	return control(fd, IOCTL_SET_OUTPUT, (uintptr_t)ring_fd);
}

bool perf_set_filter(int fd, const char *filter)
{
	return control(fd, IOCTL_SET_FILTER, (uintptr_t)filter);
}

bool perf_id(int fd, uint64_t *id)
{
	return control(fd, IOCTL_ID, (uintptr_t)id);
}

static bool find_member(struct cursor *c, uint64_t id, struct perf_reading *out)
{
	for (uint64_t left = cursor_u64(c); left && !c->bad; left--) {
		out->count = cursor_u64(c);
		if (cursor_u64(c) == id)
			return true;
	}
	return false;
}

bool perf_read(int fd, uint64_t format, uint64_t id, struct perf_reading *out)
{
	uint8_t bytes[MAX_READ_BYTES];
	ssize_t got = read(fd, bytes, sizeof(bytes));
	struct cursor c = cursor_over(bytes, got > 0 ? (size_t)got : 0);

	*out = (struct perf_reading){ 0 };
	if (format & PERF_FORMAT_GROUP)
		return find_member(&c, id, out);
	out->count = cursor_u64(&c);
	if (format & PERF_FORMAT_TIME_RUNNING) {
		uint64_t enabled = cursor_u64(&c), running = cursor_u64(&c);

		if (running && running < enabled)
			out->count =
				(uint64_t)((double)out->count * (double)enabled / (double)running);
	}
	if (format & PERF_FORMAT_LOST)
		out->lost = cursor_u64(&c);
	return !c.bad;
}
