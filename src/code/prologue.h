/* prologue.h - what a function's first instructions do with its arguments.
 *
 * Debug info often gives a variable one frame slot for its whole life, though the slot holds an
 * earlier call's leftovers until the prologue has filled it. */
#pragma once

#include "code/body.h"

/* A stack address: a register's value at the time plus an offset, or the CFA plus one. */
struct slot {
	uint8_t base; /* ARCH_NO_REG for the CFA */
	int64_t offset;
};

struct prologue_store {
	struct slot slot;
	bool has_cfa_offset;
	int64_t cfa_offset;
	uint8_t size;
	uint8_t entry_reg; /* it stores what this register held at the start; or ARCH_NO_REG */
	uint64_t next;     /* the instruction after it */
};

struct prologue {
	uint64_t start;
	uint64_t end;          /* by the line table */
	uint64_t last_in_step; /* up to here, each instruction runs once when `start` does */
	bool end_is_in_step;
	/* Along the path that takes no branch. */
	struct {
		struct prologue_store *at;
		size_t n, cap;
	} stores;
};

/* `start` is the function's entry, or an inlined copy's. */
struct prologue prologue_read(const struct body *body, const struct die *function, uint64_t start,
			      struct arena *a);

/* Whether `store` writes into `size` bytes at `slot`, and where it starts from there. */
bool prologue_store_hits(const struct prologue_store *store, struct slot slot, uint64_t size,
			 int64_t *offset);

/* Whether control can come to `vaddr` before the frame has grown to hold the slot at the CFA plus
 * `offset`, as on the early way out of a function that sets up its frame only when it must. */
bool prologue_is_ahead(const struct body *body, uint64_t vaddr, int64_t offset, struct arena *a);

/* Whether `reg` at `vaddr` surely holds what it did at the entry. */
bool prologue_keeps(const struct body *body, uint64_t vaddr, unsigned reg, struct arena *a);
