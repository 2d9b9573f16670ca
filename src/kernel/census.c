#include "kernel/census.h"

#include <sys/mman.h>

static bool next_thread(struct census *c, struct record *out)
{
	while (c->next_thread < c->threads.n) {
		uint32_t tid = c->threads.at[c->next_thread++];

		if (!process_comm(tid, c->comm))
			continue;
		*out = (struct record){ .type = PERF_RECORD_COMM,
					.pid = c->pids.at[c->next_pid - 1],
					.tid = tid,
					.comm = c->comm };
		return true;
	}
	return false;
}

static bool next_mapping(struct census *c, struct record *out)
{
	while (c->next_mapping < c->mappings.n) {
		const struct record_mapping *m = &c->mappings.at[c->next_mapping++];
		uint32_t pid = c->pids.at[c->next_pid - 1];
		bool is_data = !(m->prot & PROT_EXEC);

		if (is_data && !c->data_mappings)
			continue;
		*out = (struct record){ .type = PERF_RECORD_MMAP2,
					.misc = PERF_MISC_USER |
						(is_data ? PERF_MISC_MMAP_DATA : 0),
					.pid = pid,
					.tid = pid,
					.mapping = *m };
		if (!m->path[0])
			out->mapping.path = "//anon"; /* as the kernel's records have it */
		return true;
	}
	return false;
}

void census_free(struct census *c)
{
	arena_free(&c->arena);
	*c = (struct census){ c->pids, c->data_mappings, c->next_pid };
}

bool census_next(struct census *c, struct record *out)
{
	struct err ignored; /* a process may be gone, or not ours to read */

	while (!next_thread(c, out) && !next_mapping(c, out)) {
		census_free(c);
		if (c->next_pid == c->pids.n)
			return false;

		uint32_t pid = c->pids.at[c->next_pid++];
		process_threads(pid, &c->arena, &c->threads);
		process_mappings(pid, &c->arena, &c->mappings, &ignored);
	}
	return true;
}
