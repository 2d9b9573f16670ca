/* The kernel has two ways to read another process, and each can do one kind of harm:
 *
 *     process_vm_readv()   refuses a device's registers, but waits for a userfaultfd's handler
 *     /proc/PID/mem        never waits for a handler, but reads devices and PROT_NONE pages
 *
 * So the page table decides. A page that is there is read in the first way. One that is not is
 * read in the second, once its mapping has been seen to be ordinary memory. */
#include "host/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "arch/arch.h"
#include "base/clock.h"
#include "host/proc.h"

#define BLOCK 4096 /* no page is smaller */
#define KEPT_BLOCKS 64
#define PAGEMAP_PRESENT (UINT64_C(1) << 63)
#define PAGEMAP_BATCH 64
/* Pages of files and shared memory take up room once they are read. */
#define MOST_PAGES_BROUGHT_IN 4096

struct kept_block {
	uint64_t address, look;
	uint8_t bytes[BLOCK];
};

struct memory {
	uint32_t tid;
	int mem, pagemap;
	uint64_t page_size, look, deadline_ns;
	size_t n_brought_in;
	struct arena of_this_look;
	struct mapping_list mappings; /* read when a look first meets an absent page */
	struct kept_block *kept;
};

static int open_in_proc(uint32_t id, const char *name)
{
	char path[48];

	snprintf(path, sizeof(path), "/proc/%u/%s", id, name);
	return open(path, O_RDONLY | O_CLOEXEC);
}

/* A main thread that has exited has no memory, though its process runs on. */
static uint32_t living_thread(uint32_t id)
{
	struct id_list tids = { 0 };
	struct arena a = { 0 };
	uint64_t size;

	if (!proc_status(id, "VmSize:", 10, &size))
		proc_threads(id, &a, &tids);
	for (size_t i = 0; i < tids.n && !proc_status(id, "VmSize:", 10, &size); i++)
		id = tids.at[i];
	arena_free(&a);
	return id;
}

struct memory *memory_open(uint32_t id, struct err *e)
{
	uint32_t tid = living_thread(id);
	int mem = open_in_proc(tid, "mem"), pagemap = mem < 0 ? -1 : open_in_proc(tid, "pagemap");

	if (pagemap < 0) {
		int code = errno;

		err_format_errno(e, code, "cannot read the memory of process %u", id);
		if (code == EACCES || code == EPERM)
			err_format_remedy(e, "run as root, or with CAP_SYS_PTRACE");
		if (mem >= 0)
			close(mem);
		return NULL;
	}

	struct memory *m = heap_alloc(sizeof(*m));
	*m = (struct memory){ .tid = tid,
			      .mem = mem,
			      .pagemap = pagemap,
			      .page_size = (uint64_t)sysconf(_SC_PAGESIZE),
			      .look = 1,
			      .kept = heap_alloc(KEPT_BLOCKS * sizeof(*m->kept)) };
	return m;
}

void memory_close(struct memory *m)
{
	if (!m)
		return;
	close(m->mem);
	close(m->pagemap);
	arena_free(&m->of_this_look);
	free(m->kept);
	free(m);
}

void memory_use_thread(struct memory *m, uint32_t tid)
{
	m->tid = tid;
}

void memory_forget(struct memory *m, uint64_t deadline_ns)
{
	m->look++;
	m->deadline_ns = deadline_ns;
	m->mappings = (struct mapping_list){ 0 };
	arena_free(&m->of_this_look);
}

static const struct mapping *mapping_at(struct memory *m, uint64_t address)
{
	struct err ignored;

	if (!m->mappings.n)
		proc_mappings(m->tid, &m->of_this_look, &m->mappings, &ignored);
	for (size_t i = 0; i < m->mappings.n; i++)
		if (address - m->mappings.at[i].start < m->mappings.at[i].length)
			return &m->mappings.at[i];
	return NULL;
}

/* Whether the page table has the first page, and for how many of the `size` bytes the answer is the
 * same. 0 for an address outside user space. */
static size_t count_alike(const struct memory *m, uint64_t address, size_t size, bool *is_present)
{
	uint64_t entries[PAGEMAP_BATCH], first = address / m->page_size;
	size_t n_pages =
		MIN((address % m->page_size + size - 1) / m->page_size + 1, COUNT(entries));
	ssize_t got = pread(m->pagemap, entries, n_pages * sizeof(*entries),
			    (off_t)(first * sizeof(*entries)));
	size_t n = 1;

	if (got < (ssize_t)sizeof(*entries))
		return 0;
	*is_present = entries[0] & PAGEMAP_PRESENT;
	while (n < (size_t)got / sizeof(*entries) && !((entries[n] ^ entries[0]) & PAGEMAP_PRESENT))
		n++;
	return MIN(size, (first + n) * m->page_size - address);
}

static size_t read_present(struct memory *m, uint64_t address, void *to, size_t size,
			   enum value_status *why)
{
	struct iovec here = { .iov_base = to, .iov_len = size };
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the address is another process's */
	struct iovec there = { .iov_base = (void *)address, .iov_len = size };
	ssize_t n = process_vm_readv((pid_t)m->tid, &here, 1, &there, 1, 0);

	if (n > 0)
		return (size_t)n;

	const struct mapping *in = mapping_at(m, address);
	if (in && proc_is_device_mapping(m->tid, in))
		*why = VALUE_SPARED_DEVICE;
	return 0;
}

static size_t read_absent(struct memory *m, uint64_t address, void *to, size_t size,
			  enum value_status *why)
{
	const struct mapping *in = mapping_at(m, address);

	if (!in || !(in->prot & PROT_READ))
		return 0;
	if (proc_is_device_mapping(m->tid, in)) {
		*why = VALUE_SPARED_DEVICE;
		return 0;
	}
	if (in->inode && m->n_brought_in >= MOST_PAGES_BROUGHT_IN) {
		*why = VALUE_SPARED_UNTOUCHED;
		return 0;
	}
	/* A page at a time, since each may have to come from the disk. */
	size = MIN(size, m->page_size - address % m->page_size);
	m->n_brought_in += in->inode != 0;

	ssize_t n = pread(m->mem, to, size, (off_t)address);
	if (n <= 0 && proc_has_userfaultfd(m->tid))
		*why = VALUE_SPARED_USERFAULTFD;
	return n > 0 ? (size_t)n : 0;
}

static size_t read_afresh(struct memory *m, uint64_t address, uint8_t *to, size_t size,
			  enum value_status *why)
{
	size_t done = 0;

	while (done < size) {
		bool is_present = false;

		if (m->deadline_ns && clock_now_ns() > m->deadline_ns) {
			*why = VALUE_OUT_OF_TIME;
			break;
		}
		*why = VALUE_UNREADABLE;

		size_t n = count_alike(m, address + done, size - done, &is_present);
		if (n)
			n = (is_present ? read_present : read_absent)(m, address + done, to + done,
								      n, why);
		if (!n)
			break;
		done += n;
	}
	return done;
}

/* arm64 ignores the top byte of an address, where allocators keep tags. */
static uint64_t without_tag(uint64_t address)
{
	return arch_host() == &arch_arm64 ? bits_low(address, 56) : address;
}

size_t memory_read(struct memory *m, uint64_t address, void *to, size_t size,
		   enum value_status *why)
{
	size_t done = 0;

	address = without_tag(address);
	if (size > BLOCK)
		return read_afresh(m, address, to, size, why);
	while (done < size) {
		uint64_t within = (address + done) % BLOCK, start = address + done - within;
		struct kept_block *block = &m->kept[start / BLOCK % KEPT_BLOCKS];
		size_t part = MIN(size - done, BLOCK - within);

		if (block->look != m->look || block->address != start) {
			block->look = 0;
			if (read_afresh(m, start, block->bytes, BLOCK, why) < BLOCK)
				break;
			block->look = m->look;
			block->address = start;
		}
		bytes_copy((uint8_t *)to + done, block->bytes + within, part);
		done += part;
	}
	return done;
}

enum value_status memory_read_word(struct memory *m, uint64_t address, uint64_t *word)
{
	enum value_status why = VALUE_UNREADABLE;

	return memory_read(m, address, word, sizeof(*word), &why) == sizeof(*word) ? VALUE_OK : why;
}
