/* options.h - the option tables that several commands share. A command lists them with
 * OPT_TABLE(), after any row of its own that takes one of their letters or names. */
#pragma once

#include "cmd/cmd.h"
#include "event/select.h"
#include "live/run.h"
#include "stats/groups.h"
#include "stats/intervals.h"
#include "view/view.h"

enum stacks_mode {
	STACKS_NONE,
	STACKS_DWARF,
	STACKS_FRAME_POINTERS,
};

struct stacks_args {
	enum stacks_mode mode;
	uint64_t copy_bytes, max_stack;             /* 0 is the default */
	bool no_lines, no_inlines, names_every_hit; /* for the command: see stack/stage.h */
	bool groups_hits;                           /* --by caller or stack */
};

/* A part of the time from a recording's first hit to its last, each end from 0 to 1. */
struct time_share {
	double from, to;
};

/* All that says which events a command gets. Ready when zeroed. */
struct input_args {
	struct run_options run; /* a recording uses its requests, debug search and `max_hits` too */
	const char *recording, *output;
	const char *file;    /* the latest -x */
	bool file_means_all; /* for the command: with -x and no target, watch every process */
	struct stacks_args stacks;
	struct select_switches switches;
	struct select_scope scope;
	struct {
		struct time_share *at;
		size_t n, cap;
	} time_shares;
	size_t first_unfiltered; /* the requests from here on are those that a --filter follows */
	const char *leading_filter; /* a --filter that follows no request */
};

struct summary_keys {
	struct strings names;
	struct event_key *at; /* one for each name, after input_open_summary() */
};

/* How `stat` and `latency` add hits up. Ready when zeroed. */
struct summary_args {
	struct summary_keys by, histograms;
	uint64_t max_groups, top, interval, interval_count;
	bool json, wall;
	struct global_names *globals; /* the input's, once that is open */
};

/* How hits are shown one by one. Ready when zeroed. */
struct view_args {
	struct view_options options;
	bool json, csv, chrome;
};

/* For a `struct run_options`: where debug info is found, and how specs are compiled. */
extern const struct opt options_plan[];

/* For a `struct input_args`. */
extern const struct opt options_live[];      /* a command that runs probes */
extern const struct opt options_recording[]; /* a command that reads a recording */
extern const struct opt options_either[];    /* one that does both */

extern const struct opt options_tree[];    /* for a `struct run_options` */
extern const struct opt options_summary[]; /* for a `struct summary_args` */
extern const struct opt options_view[];    /* for a `struct view_args` */

/* Adds a spec, for the latest -x. As `word`, it needs the input_args first in the command's. */
opt_call options_add_spec;
opt_call options_add_watch; /* the same for a watchpoint */
opt_call options_add_names; /* NAME[,NAME], to a `struct strings` */
opt_call options_add_keys;  /* the same, for keys, which must differ */

/* Makes `*filter`, which may be NULL, demand `condition` too. */
void options_add_condition(const char **filter, const char *condition, struct arena *a);

/* Appends the specs of a runbook: one a line, with # for comments. */
bool options_read_specs(const char *path, struct arena *a, struct strings *specs, struct err *e);

/* Sets the view's format, which is `usual` unless a flag names another. */
bool options_settle_view(struct view_args *view, enum view_format usual, struct err *e);
