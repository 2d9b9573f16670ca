#include "kernel/census.h"

#include <sys/mman.h>

/* A thread's name, or with `mapping` one of a process's mappings. */
struct census_entry {
	uint32_t pid, tid;
	const struct record_mapping *mapping;
	char comm[16];
};

static void add_mapping(struct census *c, uint32_t pid, struct record_mapping m)
{
	/* Memory with no name has this one in the kernel's records. */
	m.path = m.path[0] ? arena_strdup(&c->arena, m.path) : "//anon";

	const struct record_mapping *kept = arena_copy(&c->arena, &m, sizeof(m));
	*ARENA_PUSH(&c->arena, &c->entries) = (struct census_entry){ pid, pid, kept };
}

void census_add(struct census *c, uint32_t pid, bool data_mappings)
{
	struct arena a = { 0 };
	struct id_list threads = { 0 };
	struct mapping_list mappings = { 0 };
	struct err ignored; /* the process may be gone, or not ours to read */

	process_threads(pid, &a, &threads);
	for (size_t i = 0; i < threads.n; i++) {
		struct census_entry named = { pid, threads.at[i] };

		if (process_comm(named.tid, named.comm))
			*ARENA_PUSH(&c->arena, &c->entries) = named;
	}
	process_mappings(pid, &a, &mappings, &ignored);
	for (size_t i = 0; i < mappings.n; i++)
		if (data_mappings || mappings.at[i].prot & PROT_EXEC)
			add_mapping(c, pid, mappings.at[i]);
	arena_free(&a);
}

bool census_next(struct census *c, struct record *out)
{
	if (c->next == c->entries.n) {
		census_free(c);
		return false;
	}

	const struct census_entry *entry = &c->entries.at[c->next++];
	*out = (struct record){ .pid = entry->pid, .tid = entry->tid };
	if (entry->mapping) {
		out->type = PERF_RECORD_MMAP2;
		out->mapping = *entry->mapping;
		out->misc =
			PERF_MISC_USER | (out->mapping.prot & PROT_EXEC ? 0 : PERF_MISC_MMAP_DATA);
	} else {
		out->type = PERF_RECORD_COMM;
		out->comm = entry->comm;
	}
	return true;
}

void census_free(struct census *c)
{
	arena_free(&c->arena);
	*c = (struct census){ 0 };
}
