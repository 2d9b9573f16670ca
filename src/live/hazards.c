/* hazards.c - userfaultfd and device mappings.
 *
 * A fetch from a page that a userfaultfd has yet to fill waits for the handler, under a lock that
 * every uprobe on that CPU needs. If the handler is the thread that hit, or hits a probe itself, it
 * waits for ever, and nothing can remove the probe any more. A program can set one up and use it
 * within microseconds, sooner than any report could reach us. So the main evidence is its code: to
 * register memory it must name ioctls whose numbers no other program has a use for. Its open
 * descriptors are the second line, for code that is made at run time.
 *
 * A read from a device's registers can acknowledge an interrupt or drain a queue. */
#include "live/hazards.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"

#define UFFDIO_TYPE 0xaa /* the second byte of each ioctl's number */

/* With any register, of either width. */
#define ARM64_MOVE_MASK UINT32_C(0x7fffffe0)
#define ARM64_MOVZ UINT32_C(0x52800000)
#define ARM64_MOVK_16 UINT32_C(0x72a00000)
#define ARM64_REGISTER_MASK 31
#define MOVK_REACH 64 /* in bytes after the movz */

#define CHUNK_BYTES (256 << 10)
#define MOST_REMEMBERED_FILES 4096
#define LEAST_POLL_INTERVAL (50 * NS_PER_MS)
#define POLL_INTERVAL_PER_COST 50
#define SWEEP_SLICE (3 * NS_PER_MS)
#define SWEEP_INTERVAL_PER_COST 10

struct hazards {
	struct arena arena;
	const struct target *target;
	uint32_t launcher; /* the parent of a launched command */
	struct module_list probed;
	struct hash exposed; /* the processes that map a probed file: a set of ids */
	struct hash scanned; /* the parts of files that have no such code */
	uint64_t next_poll;
	struct hazard found;
	struct {
		struct arena arena;
		struct id_list pids; /* that are left */
	} sweep;
};

/* API, REGISTER, COPY, ZEROPAGE, WRITEPROTECT and CONTINUE. One is enough, since clang works out
 * the others of a function by adding to it. */
static const uint32_t ioctls[] = { 0xc018aa3f, 0xc020aa00, 0xc028aa03,
				   0xc020aa04, 0xc018aa06, 0xc020aa07 };

static bool is_ioctl(uint64_t number)
{
	for (size_t i = 0; i < COUNT(ioctls); i++)
		if (number == ioctls[i])
			return true;
	return false;
}

/* Whether a `mov $imm32` ends its opcode just before `immediate`: to a register, or to a slot of
 * the frame. Four bytes alone could turn up by chance in a big program. */
static bool follows_x86_64_move(const uint8_t *immediate)
{
	return (immediate[-1] & 0xf8) == 0xb8 || immediate[-2] == 0xc7 || immediate[-3] == 0xc7 ||
	       immediate[-4] == 0xc7;
}

static bool x86_64_names_ioctl(struct bytes code)
{
	const uint8_t *end = code.at + code.n - 2;

	for (const uint8_t *at = code.at + 5;
	     at < end && (at = memchr(at, UFFDIO_TYPE, (size_t)(end - at))); at++)
		if (is_ioctl(load_le(at - 1, 4)) && follows_x86_64_move(at - 1))
			return true;
	return false;
}

/* A movz gives the lower half of the number, and a movk to the same register the upper. */
static bool arm64_names_ioctl(struct bytes code)
{
	for (size_t at = 0; at + 4 <= code.n; at += 4) {
		uint32_t movz = (uint32_t)load_le(code.at + at, 4), low = movz >> 5 & 0xffff;

		if (low >> 8 != UFFDIO_TYPE || (movz & ARM64_MOVE_MASK) != (ARM64_MOVZ | low << 5))
			continue;
		for (size_t next = at + 4; next + 4 <= MIN(code.n, at + MOVK_REACH); next += 4) {
			uint32_t movk = (uint32_t)load_le(code.at + next, 4),
				 high = movk >> 5 & 0xffff;

			if ((movk & ARM64_MOVE_MASK) == (ARM64_MOVK_16 | high << 5) &&
			    !((movk ^ movz) & ARM64_REGISTER_MASK) && is_ioctl(high << 16 | low))
				return true;
		}
	}
	return false;
}

static bool names_userfaultfd_ioctl(int fd, uint64_t offset, uint64_t size)
{
	uint8_t *chunk = heap_alloc(CHUNK_BYTES + MOVK_REACH);
	bool is_found = false;

	/* Chunks overlap, for a number that lies across two. */
	for (uint64_t done = 0; !is_found && done < size; done += CHUNK_BYTES) {
		ssize_t n = pread(fd, chunk, MIN(size - done, CHUNK_BYTES + MOVK_REACH),
				  (off_t)(offset + done));
		struct bytes code = { .at = chunk, .n = (size_t)n };

		if (n < 8)
			break;
		is_found = arch_host() == &arch_arm64 ? arm64_names_ioctl(code)
						      : x86_64_names_ioctl(code);
	}
	free(chunk);
	return is_found;
}

static void note(struct hazards *h, enum value_status reason, const char *evidence)
{
	if (!h->found.reason)
		h->found = (struct hazard){ .reason = reason, .evidence = evidence };
}

/* False if that part of the file is new, which it then is no longer. */
static bool was_scanned(struct hazards *h, uint64_t device, uint64_t inode, uint64_t offset)
{
	uint64_t key[] = { device, inode, offset / (uint64_t)sysconf(_SC_PAGESIZE) };

	if (hash_get(&h->scanned, key, sizeof(key)))
		return true;
	if (h->scanned.n == MOST_REMEMBERED_FILES) {
		hash_free(&h->scanned);
		h->scanned = (struct hash){ 0 };
	}
	*hash_put(&h->scanned, key, sizeof(key)) = h;
	return false;
}

static void scan(struct hazards *h, const char *path, int fd, uint64_t offset, uint64_t size)
{
	if (!h->found.reason && names_userfaultfd_ioctl(fd, offset, size))
		note(h, VALUE_SPARED_USERFAULTFD,
		     arena_printf(&h->arena, "%s has code that sets up a userfaultfd", path));
}

static void examine_module(struct hazards *h, const struct module *m)
{
	const struct elf *elf = m->elf;

	for (const struct elf_segment *s = elf->segments; s < elf->segments + elf->n_segments; s++)
		if (s->type == PT_LOAD && s->flags & PF_X &&
		    !was_scanned(h, elf->device, elf->inode, s->offset))
			scan(h, m->path, elf->fd, s->offset, s->file_size);
}

static void examine_code(struct hazards *h, uint32_t pid, const struct mapping *m)
{
	struct arena a = { 0 };

	if (!m->inode || was_scanned(h, makedev(m->major, m->minor), m->inode, m->offset))
		return;

	/* The process may be gone already, but another may run the same file. */
	const char *mapped = proc_mapped_file(pid, m, &a), *path = mapped ? mapped : m->path;
	struct stat st;
	int fd =
		stat(path, &st) == 0 && S_ISREG(st.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
	if (fd >= 0) {
		scan(h, m->path, fd, m->offset, m->length);
		close(fd);
	}
	arena_free(&a);
}

static void examine_mapping(struct hazards *h, uint32_t pid, const struct mapping *m)
{
	if (proc_is_device_mapping(pid, m))
		note(h, VALUE_SPARED_DEVICE,
		     arena_printf(&h->arena, "process %u has mapped the device %s", pid, m->path));
	else if (m->prot & PROT_EXEC)
		examine_code(h, pid, m);
}

static void examine_descriptors(struct hazards *h, uint32_t pid)
{
	if (!h->found.reason && proc_has_userfaultfd(pid))
		note(h, VALUE_SPARED_USERFAULTFD,
		     arena_printf(&h->arena, "process %u has a userfaultfd", pid));
}

static bool is_probed(const struct hazards *h, const struct mapping *m)
{
	for (size_t i = 0; m->prot & PROT_EXEC && i < h->probed.n; i++)
		if (mapping_has_inode(m, h->probed.at[i]->elf->inode))
			return true;
	return false;
}

static void expose(struct hazards *h, uint32_t pid)
{
	*hash_put_u64(&h->exposed, pid) = h;
}

/* Only a process that runs a probed file makes fetches. */
static void examine_process(struct hazards *h, uint32_t pid)
{
	struct mapping_list mappings = { 0 };
	struct arena a = { 0 };
	struct err ignored;
	bool is_exposed = false;

	proc_mappings(pid, &a, &mappings, &ignored);
	for (size_t i = 0; i < mappings.n; i++)
		is_exposed |= is_probed(h, &mappings.at[i]);
	if (is_exposed) {
		expose(h, pid);
		examine_descriptors(h, pid);
	}
	for (size_t i = 0; is_exposed && !h->found.reason && i < mappings.n; i++)
		examine_mapping(h, pid, &mappings.at[i]);
	arena_free(&a);
}

static struct id_list running_processes(const struct target *target, struct arena *a)
{
	struct id_list pids = { 0 }, descendants = { 0 };

	if (target->user || (!target->pids.n && !target->tids.n &&
			     (target->all || target->cgroup || !target->command)))
		proc_all(a, &pids);
	for (size_t i = 0; i < target->pids.n; i++)
		*ARENA_PUSH(a, &pids) = target->pids.at[i];
	if (target->pids.n && !target->no_inherit)
		proc_descendants_of_all(target->pids, a, &descendants);
	for (size_t i = 0; i < descendants.n; i++)
		*ARENA_PUSH(a, &pids) = descendants.at[i];
	proc_of_threads(target->tids, a, &pids);
	return pids;
}

struct hazards *hazards_new(const struct target *target, struct module_list probed)
{
	struct hazards *h = heap_alloc(sizeof(*h));

	*h = (struct hazards){ .target = target, .launcher = (uint32_t)getpid(), .probed = probed };
	return h;
}

struct hazards *hazards_open(const struct target *target, struct binaries *files,
			     struct module_list probed)
{
	struct hazards *h = hazards_new(target, probed);
	struct id_list pids = running_processes(target, &h->arena);
	struct module_list launched =
		pids.n ? (struct module_list){ 0 } : binaries_of_target(files, false);

	for (size_t i = 0; i < pids.n && !h->found.reason; i++)
		examine_process(h, pids.at[i]);
	for (size_t i = 0; i < probed.n; i++)
		examine_module(h, probed.at[i]);
	for (size_t i = 0; i < launched.n; i++)
		examine_module(h, launched.at[i]);
	return h;
}

void hazards_close(struct hazards *h)
{
	if (!h)
		return;
	hash_free(&h->exposed);
	hash_free(&h->scanned);
	arena_free(&h->sweep.arena);
	arena_free(&h->arena);
	free(h);
}

void hazards_follow(struct hazards *h, const struct record *r)
{
	bool is_exposed = hash_get_u64(&h->exposed, r->pid);

	if (h->found.reason)
		return;
	if (r->type == PERF_RECORD_MMAP2 && is_exposed)
		examine_mapping(h, r->pid, &r->mapping);
	else if (r->type == PERF_RECORD_MMAP2 && is_probed(h, &r->mapping))
		examine_process(h, r->pid);
	else if (r->type == PERF_RECORD_FORK && hash_get_u64(&h->exposed, r->parent_pid))
		expose(h, r->pid);
	else if (r->type == PERF_RECORD_COMM && r->misc & PERF_MISC_COMM_EXEC)
		hash_remove_u64(&h->exposed, r->pid);
}

void hazards_poll(struct hazards *h)
{
	uint64_t began = clock_now_ns();
	struct hash alive = { 0 };
	const struct hash_entry *entry;

	if (h->found.reason || began < h->next_poll)
		return;
	for (size_t position = 0; (entry = hash_next(&h->exposed, &position));) {
		uint32_t pid = (uint32_t)load_le(entry->key.near, sizeof(uint64_t)), owner;

		if (!proc_owner(pid, &owner))
			continue;
		*hash_put_u64(&alive, pid) = h;
		examine_descriptors(h, pid);
	}
	hash_free(&h->exposed);
	h->exposed = alive;
	h->next_poll =
		began + MAX(LEAST_POLL_INTERVAL, (clock_now_ns() - began) * POLL_INTERVAL_PER_COST);
}

static struct id_list current_processes(struct hazards *h, struct arena *a)
{
	struct id_list pids = running_processes(h->target, a);

	if (target_is_launched(h->target))
		proc_descendants_of_all((struct id_list){ .at = &h->launcher, .n = 1 }, a, &pids);
	return pids;
}

void hazards_look_again(struct hazards *h)
{
	struct arena a = { 0 };
	struct id_list pids = current_processes(h, &a);

	for (size_t i = 0; i < pids.n && !h->found.reason; i++)
		examine_process(h, pids.at[i]);
	arena_free(&a);
}

bool hazards_sweep(struct hazards *h)
{
	uint64_t began = clock_now_ns();
	struct id_list *pids = &h->sweep.pids;

	if (began < h->next_poll)
		return false;
	if (!pids->n) {
		arena_free(&h->sweep.arena);
		h->sweep.arena = (struct arena){ 0 };
		*pids = current_processes(h, &h->sweep.arena);
	}

	uint64_t until = clock_now_ns() + SWEEP_SLICE;
	while (pids->n && !h->found.reason && clock_now_ns() < until)
		examine_process(h, pids->at[--pids->n]);
	h->next_poll = began + (clock_now_ns() - began) * SWEEP_INTERVAL_PER_COST;

	bool has_found = h->found.reason != VALUE_OK;
	h->found = (struct hazard){ 0 };
	return has_found;
}

struct hazard hazards_found(const struct hazards *h)
{
	return h->found;
}
