#include "host/kernel_memory.h"

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#define MAX_RANGES 1024

static Elf64_Phdr ranges[MAX_RANGES];
static size_t n_ranges;
static bool has_tried;

/* Only the headers of /proc/kcore are read, and none of the kernel's memory. The ranges with holes,
 * those of vmalloc() and of modules, have no physical address there. */
static void read_ranges(void)
{
	int fd = open("/proc/kcore", O_RDONLY | O_CLOEXEC);
	Elf64_Ehdr header;

	has_tried = true;
	if (fd < 0)
		return;

	size_t n = read(fd, &header, sizeof(header)) == sizeof(header) ? header.e_phnum : 0;
	ssize_t size =
		n ? pread(fd, ranges, MIN(n, MAX_RANGES) * sizeof(*ranges), (off_t)header.e_phoff)
		  : 0;
	for (ssize_t i = 0; i < size / (ssize_t)sizeof(*ranges); i++)
		if (ranges[i].p_type == PT_LOAD && ranges[i].p_paddr != UINT64_MAX)
			ranges[n_ranges++] = ranges[i];
	close(fd);
}

bool kernel_memory_is_known(void)
{
	if (!has_tried)
		read_ranges();
	return n_ranges > 0;
}

bool kernel_memory_is_permanent(uint64_t address)
{
	for (size_t i = 0; kernel_memory_is_known() && i < n_ranges; i++)
		if (address - ranges[i].p_vaddr < ranges[i].p_memsz)
			return true;
	return false;
}
