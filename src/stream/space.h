/* space.h - the mappings of one process. A fork shares them until either side changes. */
#pragma once

#include "kernel/process.h"

struct space_region {
	struct record_mapping mapping; /* its path and build-id are borrowed */
	uint64_t recorded_at;          /* 0 if it came from a snapshot */
	uint64_t readable_from, readable_through;
};

/* NULL is an empty space. The regions are in address order and do not overlap. */
struct space {
	struct space_region *at;
	size_t n, cap;
	size_t owners;
};

struct space *space_share(struct space *s);
void space_release(struct space *s);

const struct space_region *space_find(const struct space *s, uint64_t address);

/* Replaces whatever it overlaps. */
void space_map(struct space **s, const struct record_mapping *mapping, uint64_t time);

/* What /proc showed at some moment between two times. */
struct space_snapshot {
	struct mapping_list mappings;
	uint64_t began, ended;
};

/* Adds what only the snapshot has. What it lacks is unreadable once it has ended, and is forgotten
 * when the events, which have reached `settled`, are past that time. */
void space_compare(struct space **s, const struct space_snapshot *snapshot, uint64_t settled);

static inline bool space_is_readable(const struct space_region *region, uint64_t time)
{
	return region && time >= region->readable_from && time <= region->readable_through;
}
