/* packed.h - the packed layout of uprobe events: many sites under few events. */
#pragma once

#include "base/hash.h"
#include "fetch/kernel_limits.h"
#include "tracefs/janitor.h"
#include "tracefs/pushdown.h"

#define PACK_MAX_BLOCKS 128
/* Arming or disarming an event cannot be interrupted, and takes the longer the more it has. */
#define PACK_USUAL_SITES 1024
/* The kernel compares each new line with all of its event's, which beyond this many takes longer
 * than closing another event. */
#define PACK_MAX_SITES 3200

/* The slots of a record. */
struct pack_shape {
	uint16_t n_words, n_blocks;
	uint16_t block_words[PACK_MAX_BLOCKS]; /* longest first */
	uint8_t n_tested[PUSHDOWN_TYPES];
	uint8_t n_proofs; /* that a kprobe's reads succeeded: see reads.c */
};

struct pack {
	struct live_trap_list traps;
	struct pack_shape shape;
	size_t least_bytes, most_text; /* of its traps' own needs */
	/* Of --tree. The guard may disarm a whole event for one dear site, and the calls above that
	 * site must be seen to end. */
	unsigned tree_level;
	bool is_in_kernel;
	bool is_return, is_numbered, target_only, started_only;
	struct semaphore semaphore; /* with `started_only` */
	enum tap_reading reading;
	bool pauses;              /* each of its traps does */
	bool filters_only_pauses; /* every hit is recorded, whatever its condition */

	/* Set by pack_define(). */
	const char *name; /* unique on the machine even without its group */
	size_t n_defined; /* of its traps */
	struct tap_event event;
	const char *pause_filter; /* or NULL */
	uint16_t start;           /* where the kernel's own fields end */
	uint16_t ip_at;
};

struct pack_list {
	struct pack **at;
	size_t n, cap;
};

struct packer {
	struct arena *arena;
	struct janitor *scratch;
	struct kernel_limits limits;
	bool has_multi_site, has_symstr;
	size_t extra_sites; /* that a pack may have beyond the usual */
	unsigned n_defined;
	struct pack_list packs;
	struct hash shareable; /* by file and offset: the traps there whose lines can be shared */
	struct hash latest;    /* by file and offset: the pack that was last given a trap there */
};

/* For tap_event.semaphore, from the two file offsets of a marker's site. */
struct semaphore pack_semaphore(const struct module *m, uint64_t site_offset, uint64_t offset);

/* Before any trap is added, where nothing needs events to be quick to swap: lets a great many
 * traps share a few large packs, since each takes its time to close. */
void pack_allow_large(struct packer *p, size_t n_traps);

/* Puts the trap into a pack that suits it, or a new one. Traps at one address reach the kernel
 * in the order in which they were added, if the packs are opened in theirs. */
void pack_add(struct packer *p, struct live_trap *trap);

/* The arguments of the trap's line. Appends its test, if any, to the pack's `filter`, and sets its
 * offsets as counted from the first slot. Never touches the kernel. */
const char *pack_spell(const struct packer *p, const struct pack *pack, struct live_trap *trap,
		       struct out *filter, struct arena *a);

/* Writes the pack's traps to tracefs under a new name, except those of removed probes. */
bool pack_define(struct packer *p, struct pack *pack, struct err *e);
bool pack_define_all(struct packer *p, struct err *e);
