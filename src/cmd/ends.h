/* ends.h - the options of `latency` that time spans between two probes, and not calls. */
#pragma once

#include "cmd/input.h"

/* One --from or --to. */
struct span_end {
	const char *text;
	size_t request;
	unsigned role; /* SPANS_ bits */
};

struct ends {
	struct input_args *input_args; /* for the command to set before parsing */
	struct {
		struct span_end *at;
		size_t n, cap;
	} list;
	struct summary_keys keys;
	const char *weight;
	bool counts_open;

	/* After ends_prepare(). */
	const char *name; /* of the spans; NULL if there are no ends */
	struct input *input;
	struct event_key weight_key;
	struct source *pairs; /* once started, with --key or --open */
};

extern const struct opt ends_opts[]; /* for a `struct ends` */

/* Before input_open(): checks the options, and asks for the values that they name. */
bool ends_prepare(struct ends *ends, struct input *in, struct arena *a, struct err *e);
/* After it: checks that the ends have those values. */
bool ends_find_keys(struct ends *ends, struct err *e);

/* Takes over `hits`, and gives spans. */
struct source *ends_pair(struct ends *ends, struct source *hits);
