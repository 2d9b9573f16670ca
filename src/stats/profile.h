/* profile.h - hits summed by their stack and their labels, for the report, folded stacks and the
 * flame graph. Its texts are safe for a terminal, and equal texts are the same pointer. */
#pragma once

#include "base/hash.h"
#include "base/out.h"
#include "stats/series.h"

#define PROFILE_MAX_KEYS 16

enum profile_key_kind {
	PROFILE_LABEL, /* of the whole hit: comm, pid, a captured value... */
	PROFILE_DSO,
	PROFILE_SYMBOL,
	PROFILE_SRCLINE,
	PROFILE_SRCFILE,
	PROFILE_KEY_KINDS,
};

struct profile_key {
	enum profile_key_kind kind;
	const char *heading;
	struct event_key value; /* for a label */
	bool is_task;           /* the label is TID:COMM */
};

struct profile_frame {
	const char *texts[PROFILE_KEY_KINDS]; /* a cell for each kind of key but the label */
	const char *tree_name;                /* "f", "f (inlined)" or an address */
	const char *flame_name;               /* "f" or "[libc.so.6]" */
	bool is_inlined, is_kernel;
	uint32_t number; /* below the profile's frames.n */
};

struct profile_stack {
	double weight;
	uint64_t hits;
	bool is_cut;
	const char **labels;                 /* by key; NULL where the key is no label */
	const struct profile_frame **frames; /* innermost first; at least one */
	size_t n_frames;
	const struct profile_section *section;
};

/* The hits of one event. */
struct profile_section {
	const char *name;
	double weight;
	uint64_t hits;
	bool has_stacks;
	struct {
		struct profile_stack **at;
		size_t n, cap;
	} stacks;
};

struct profile {
	/* For the caller to set. */
	struct profile_key keys[PROFILE_MAX_KEYS];
	size_t n_keys;
	bool lines_in_tree;

	struct {
		struct profile_section **at;
		size_t n, cap;
	} sections;

	struct hash texts, frames, frames_by_source, stacks;
	struct series_list series; /* the data of each is its section */
	struct out scratch, identity;
	struct arena arena;
};

/* The hit needs at least one frame, whose strings must hold for as long as hits are added. */
void profile_add(struct profile *p, const struct event *hit, double weight);
void profile_free(struct profile *p);

/* The frame of the function that was running, which inlined copies are part of. */
size_t profile_self_index(const struct profile_stack *stack);

/* A whole number if it is one. */
void profile_print_weight(struct out *o, double weight);
