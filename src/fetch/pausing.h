/* pausing.h - which values of a program need their thread paused, and what the pause reads. Such a
 * value keeps its plain operations, beside the fetches of the others. */
#pragma once

#include "fetch/program.h"

#define PAUSING_MAX_STRING_SIZE (1 << 20)

struct pausing_reads {
	bool any, memory;
	bool own_file;    /* its globals or thread-locals */
	uint64_t regs;    /* bit N is general register N */
	uint32_t vectors; /* see arch/vectors.h */
};

/* What the plain operations read at the hit, or at the call's entry. */
struct pausing_reads pausing_reads(const struct program *p, const struct arch *arch, bool at_entry);

bool pausing_is_needed(const struct program *p);

/* Whether a pause would read what has this mark. */
bool pausing_lifts(enum value_status status);

/* The key of the first field of which some part always has such a mark, or NULL. */
const char *pausing_first_marked(const struct program *p);

/* Compares the same values compiled in both ways. Gives, for each field of `plain`, whether it
 * shows more than the kernel could; NULL if none does. */
const bool *pausing_choose(const struct program *lowered, const struct program *plain,
			   struct arena *a);

/* Whether the instruction that starts `code` may change any of that. */
bool pausing_is_disturbed(const struct pausing_reads *reads, const struct arch *arch,
			  const struct insn *insn, struct bytes code);
