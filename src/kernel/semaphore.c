#include "kernel/semaphore.h"

#include <sys/mman.h>

#include "kernel/process.h"

/* Where the first such mapping has that byte of the file, or 0. */
static uint64_t first_address(const struct mapping_list *mappings, uint64_t inode, uint64_t offset,
			      uint32_t prot)
{
	for (size_t i = 0; i < mappings->n; i++) {
		const struct record_mapping *m = &mappings->at[i];

		if (record_maps_inode(m, inode) && m->prot & prot && offset >= m->offset &&
		    offset - m->offset < m->length)
			return m->start + (offset - m->offset);
	}
	return 0;
}

enum semaphore_state semaphore_state_in(const struct semaphore *s, uint32_t pid)
{
	struct arena a = { 0 };
	struct mapping_list mappings = { 0 };
	struct err gone;

	process_mappings(pid, &a, &mappings, &gone);

	uint64_t site = first_address(&mappings, s->inode, s->site_offset, PROT_EXEC),
		 raised = first_address(&mappings, s->inode, s->offset, PROT_WRITE);
	arena_free(&a);
	if (!site)
		return SEMAPHORE_ABSENT;
	return raised == site + s->distance ? SEMAPHORE_READY : SEMAPHORE_MISPLACED;
}
