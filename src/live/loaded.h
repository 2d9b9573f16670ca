/* loaded.h - a run's probed files, as the processes that run them have them in memory. */
#pragma once

#include "tracefs/probe.h"

#define LOADED_SITE_BYTES 16 /* enough for any instruction */

struct probed_site {
	struct live_probe *probe;
	const struct trap *trap;
	uint8_t code[LOADED_SITE_BYTES]; /* what the file held there when the run began */
	size_t n_code;
};

struct probed_file {
	struct module *module;
	struct {
		struct probed_site *at;
		size_t n, cap;
	} sites;
};

struct probed_files {
	struct probed_file *at;
	size_t n, cap;
};

struct probed_files loaded_files(const struct live_probe_list *probes, struct arena *a);

/* One probed file in one process. */
struct loaded {
	const struct probed_file *file;
	uint32_t pid;
	struct mapping_list mappings; /* all of the process's */
	uint64_t bias;
	int memory; /* opened on first need */
};

/* Calls `visit` for each probed file in each running process of the target. */
void loaded_visit(const struct target *target, const struct probed_files *files,
		  void (*visit)(void *context, struct loaded *l), void *context);

/* Whether other executable memory has taken the file's place at that link-time address. */
bool loaded_is_copy(const struct loaded *l, uint64_t vaddr);
/* The same for any of the file's code. */
bool loaded_has_copies(const struct loaded *l);

enum loaded_code {
	LOADED_AS_IN_FILE,
	LOADED_BREAKPOINT, /* and the file's code after it */
	LOADED_OTHER,      /* or it cannot be read */
};

enum loaded_code loaded_code_at(struct loaded *l, const struct probed_site *site);

/* Puts the file's instruction back in the place of a breakpoint. */
bool loaded_restore(struct loaded *l, const struct probed_site *site);
