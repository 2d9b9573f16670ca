/* trees.h - `latency --tree`: prints the tree of each call that is chosen, and merges them all. */
#pragma once

#include "cmd/input.h"
#include "stats/timings.h"
#include "view/latency.h"
#include "view/tree.h"

struct trees_args {
	const char *flame;
	bool chrome;
};

extern const struct opt trees_opts[]; /* for a `struct trees_args` */

struct trees {
	/* For the command to set before trees_begin(). */
	const struct trees_args *args;
	struct input *input;
	struct timings *timings; /* gets the roots */
	const struct view_options *options;
	struct out *out;
	uint64_t least_ns; /* of a call that is printed */

	struct view *view; /* for a root's line of text */
	struct nesting nesting;
	struct branches merged;
	uint64_t merged_from; /* the roots that ended earlier are in an earlier summary */
	struct hash roots;    /* whether a desc is one */
	struct chrome *chrome;
	struct wall wall;
	struct out flame_file;
	struct calltree flame;
	struct hash flame_names;
	uint64_t latest_end, n_partial;
	bool knows_probes;
};

bool trees_check(const struct trees_args *args, unsigned depth, bool json, struct err *e);
bool trees_open_files(struct trees *t, struct err *e);

/* The first spec's functions; in a recording, those of the first word, or else the first event. */
bool trees_is_root(const struct input *in, const struct event_desc *desc);

void trees_begin(struct trees *t, struct view *view);
void trees_add(struct trees *t, struct event *event);
/* Prints the tree that may be waiting. */
void trees_flush(struct trees *t);

/* Around the printing of the timings, whose rows get the merged trees. */
void trees_begin_summary(struct trees *t, uint64_t time, struct latency_style *style);
void trees_end_summary(struct trees *t);

/* Completes the output, and frees all. It may be called without trees_begin(). */
bool trees_end(struct trees *t, struct err *e);
