/* packed.h - the packed layout of uprobe events, and the kernel's filter for them. */
#pragma once

#include "base/hash.h"
#include "tracefs/janitor.h"
#include "tracefs/probe.h"

/* The part of a condition that the kernel can test, so that it drops hits early.
 * The kernel's test may let too much through, never too little: vartap tests again. */

#define PUSHDOWN_MAX_FIELDS 4
#define PUSHDOWN_TYPES 8

/* Typed copies of the values that the test compares. */
struct pushdown {
	struct pushdown_field {
		const struct fetch *fetch;
		unsigned type, position; /* it is the record's field fTYPE_POSITION */
	} fields[PUSHDOWN_MAX_FIELDS];
	size_t n_fields;
	uint8_t n_of_type[PUSHDOWN_TYPES];
	const char *test; /* in the kernel's syntax, or NULL */
	bool is_partial;  /* it lets through some hits that fail the condition */
};

struct pushdown pushdown_of(const struct live_probe *probe, struct arena *a);

/* The same for an event that is read by its format: its fields are in the record already. */
const char *pushdown_for_format(const struct live_probe *probe, struct arena *a);

/* The packed layout: many sites under few kernel events, since closing one takes about
 * 50 ms. The sites of an event share generic slots, and a constant tells them apart. */

#define PACK_MAX_BLOCKS 128

/* The slots of a record. */
struct pack_shape {
	uint16_t n_words, n_blocks;
	uint16_t block_words[PACK_MAX_BLOCKS]; /* longest first */
	uint8_t n_tested[PUSHDOWN_TYPES];
};

struct pack {
	struct live_trap_list traps;
	struct pack_shape shape;
	size_t least_bytes, most_text; /* of its points' own needs */
	bool is_return, is_numbered, target_only, started_only;
	struct semaphore semaphore; /* with `started_only` */
	enum tap_reading reading;

	/* Set by pack_define(). */
	const char *name; /* unique on the machine even without its group */
	size_t n_defined; /* of its points */
	struct tap_event event;
	uint16_t start; /* where the kernel's own fields end */
	uint16_t ip_at;
};

struct pack_list {
	struct pack **at;
	size_t n, cap;
};

struct packer {
	struct arena *arena;
	struct janitor *scratch;
	bool has_arrays, has_multi_site;
	unsigned n_defined;
	struct pack_list packs;
	struct hash latest; /* by file and offset: the pack that was last given a point there */
};

/* For tap_event.semaphore, from the two file offsets of a marker's site. */
struct semaphore pack_semaphore(const struct module *m, uint64_t site_offset, uint64_t offset);

/* Puts the point into a pack that suits it, or a new one. Points at one address reach the kernel
 * in the order in which they were added, if the packs are opened in theirs. */
void pack_add(struct packer *p, struct live_trap *point);

/* Writes the pack's points to tracefs under a new name, except those of removed probes. */
bool pack_define(struct packer *p, struct pack *pack, struct err *e);
