#include "perfdata/stamps.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "host/kallsyms.h"
#include "host/proc.h"
#include "stack/symbolize.h"

#define MOST_KEPT_IDS 4096 /* a long run may map any number of files */
/* Searches through /proc get a twentieth of the time, and may save up for this long. */
#define TIME_PER_SEARCH_TIME 20
#define MOST_SAVED_NS (5 * NS_PER_SECOND)

struct stamps {
	struct source source, *below;
	struct hash ids; /* a `struct bytes` for each version of a file */
	uint64_t searches_paid_at;
	struct record record;
	bool has_told_kernel, has_waiting;
	struct event waiting; /* the first hit in the kernel, while the kernel's mapping is given */
	struct arena arena;
};

/* Closes `elf`, which may be NULL. */
static struct bytes *take_build_id(struct elf *elf, struct arena *a)
{
	const char *hex = elf && elf->build_id ? elf->build_id : "";
	struct bytes *id = ARENA_NEW(a, struct bytes);
	uint8_t *bytes = arena_alloc(a, strlen(hex) / 2);

	for (; hex[0] && hex[1]; hex += 2)
		bytes[id->n++] = (uint8_t)strtoul((char[]){ hex[0], hex[1], '\0' }, NULL, 16);
	id->at = bytes;
	elf_close(elf);
	return id;
}

static bool is_mapped_file(const char *path, const struct mapping *m, struct stat *st)
{
	return path && stat(path, st) == 0 && S_ISREG(st->st_mode) &&
	       mapping_has_inode(m, st->st_ino);
}

/* A file that its name does not lead to is searched for among all the process's mappings. In a
 * flood of those, as from a JIT compiler, the reading would fall ever further behind. */
static const char *find_file(struct stamps *s, const struct record *r, struct stat *st,
			     struct arena *a)
{
	const char *path = arena_printf(a, "/proc/%u/root%s", r->pid, r->mapping.path);
	uint64_t now = clock_now_ns();

	if (is_mapped_file(path, &r->mapping, st))
		return path;
	if (r->time && now < s->searches_paid_at)
		return is_mapped_file(r->mapping.path, &r->mapping, st) ? r->mapping.path : NULL;

	uint64_t cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
	path = proc_mapped_file(r->pid, &r->mapping, a);
	cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
	s->searches_paid_at = MAX(s->searches_paid_at, now - MIN(now, MOST_SAVED_NS)) +
			      cpu_ns * TIME_PER_SEARCH_TIME;
	return path && stat(path, st) == 0 ? path : NULL;
}

static struct bytes build_id_of(struct stamps *s, const struct record *r, struct arena *a)
{
	bool is_vdso = str_equal(r->mapping.path, IMAGES_VDSO);
	struct stat st = { 0 };
	const char *path = r->mapping.inode ? find_file(s, r, &st, a) : NULL;
	struct err ignored;

	if (is_vdso ? r->mapping.start <= UINT32_MAX : !path)
		return (struct bytes){ 0 };

	/* A file that is built again often gets its old inode. */
	const uint64_t version[] = { st.st_dev, st.st_ino, (uint64_t)st.st_ctim.tv_sec,
				     (uint64_t)st.st_ctim.tv_nsec };
	void **slot = hash_put(&s->ids, version, sizeof(version));
	if (!*slot)
		*slot = take_build_id(path ? elf_open(path, &ignored)
					   : mapped_files_open_vdso(&r->mapping),
				      &s->arena);
	return *(const struct bytes *)*slot;
}

static void stamp(struct stamps *s, struct event *event)
{
	struct arena a = { 0 };

	if (s->ids.n >= MOST_KEPT_IDS) {
		hash_free(&s->ids);
		arena_free(&s->arena);
	}
	s->record = *event->record;
	s->record.mapping.build_id = build_id_of(s, &s->record, &a);
	event->record = &s->record;
	arena_free(&a);
}

/* As perf writes it: named after a symbol, with that symbol's address as its offset. */
static void tell_kernel(struct stamps *s, struct event *event)
{
	uint64_t text = kallsyms_text_address();

	s->has_told_kernel = true;
	if (!text)
		return;
	s->waiting = *event;
	s->has_waiting = true;
	s->record = (struct record){
		.type = PERF_RECORD_MMAP2,
		.misc = PERF_MISC_KERNEL,
		.pid = KALLSYMS_PID,
		.mapping = { .start = text,
			     .length = UINT64_MAX - text,
			     .offset = text,
			     .prot = PROT_READ | PROT_EXEC,
			     .build_id = kallsyms_build_id(&s->arena),
			     .path = SYMBOLIZER_KERNEL "_stext" },
	};
	*event = (struct event){ .kind = EVENT_TASK, .pid = KALLSYMS_PID, .record = &s->record };
}

static bool stamps_next(struct source *source, struct event *event, struct err *e)
{
	struct stamps *s = (struct stamps *)source;

	if (s->has_waiting) {
		s->has_waiting = false;
		*event = s->waiting;
		return true;
	}
	if (!s->below->next(s->below, event, e))
		return false;

	const struct record *r = event->record;
	if (event->kind == EVENT_HIT && !s->has_told_kernel && kallsyms_owns(event->ip))
		tell_kernel(s, event);
	else if (event->kind == EVENT_TASK && r->type == PERF_RECORD_MMAP2 &&
		 (r->mapping.prot & PROT_EXEC) && !r->mapping.build_id.n)
		stamp(s, event);
	return true;
}

static void stamps_close(struct source *source)
{
	struct stamps *s = (struct stamps *)source;

	s->below->close(s->below);
	hash_free(&s->ids);
	arena_free(&s->arena);
	free(s);
}

struct source *stamps_wrap(struct source *source)
{
	struct stamps *s = heap_alloc(sizeof(*s));

	s->source =
		(struct source){ .info = source->info, .next = stamps_next, .close = stamps_close };
	s->below = source;
	return &s->source;
}
