/* passing.h - the rules by which C and C++ pass arguments and results, from their types alone:
 * System V's and Microsoft's on x86-64, and the AAPCS64. */
#pragma once

#include "fetch/ctype.h"

#define PASSING_MAX_PARTS 4
#define PASSING_MAX_DOUBTS 4
#define PASSING_ARM64_RESULT_ADDRESS 8 /* the register */
#define PASSING_MS_HOME_BYTES 32       /* where the callee may keep Microsoft's four registers */

enum passing_kind {
	PASSING_UNKNOWN,
	PASSING_REGISTERS, /* an empty struct takes none */
	PASSING_STACK,
};

struct passing {
	enum passing_kind kind;
	bool is_indirect; /* what is passed is its address */
	struct passing_part {
		uint8_t reg; /* ARCH_NO_REG for padding */
		uint8_t size;
	} parts[PASSING_MAX_PARTS];
	size_t n_parts;
	uint64_t stack_offset; /* from the CFA */
};

/* Places a call's result, and then each argument in turn. */
struct passer {
	/* For the caller to set. */
	const struct arch *arch;
	struct arena *arena;
	bool is_ms_abi, is_llvm;
	/* Debug info leaves some facts about a type open, such as whether it is packed. Bit N is
	 * the answer to the Nth such doubt. */
	unsigned guesses;

	struct passing_doubt {
		struct die type;
		int question;
	} doubts[PASSING_MAX_DOUBTS];
	size_t n_doubts;
	size_t n_general, n_vector; /* registers taken */
	uint64_t stack;             /* bytes taken */
	bool is_lost;               /* an earlier value could not be placed, so no later one can */
};

/* An indirect result's one part is the register in which the caller passes its address. */
struct passing passing_result(struct passer *p, struct ctype type);
struct passing passing_argument(struct passer *p, struct ctype type);

/* Where the integer argument at `index` goes, if all before it are integers too. */
struct passing passing_word(const struct arch *arch, bool is_ms_abi, uint64_t index);

bool passing_equal(const struct passing *x, const struct passing *y);
