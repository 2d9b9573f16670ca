/* program.h - a value plan: what the kernel fetches at a hit, and the finish that turns those
 * words into typed values. It is plain data, and needs no debug info to run.
 *
 * Operations form a list in which each uses only earlier ones. Each gives a 64-bit word and a
 * status; a missing operand makes the result missing. Steps then copy results into the values. */
#pragma once

#include "arch/arch.h"
#include "base/out.h"
#include "value/value.h"

#define FETCH_MAX_DEPTH 7 /* with a global's own read, the 8 that the newest kernels allow */
#define PROGRAM_NONE UINT32_MAX
#define PROGRAM_ERRNO 1
#define PROGRAM_IN_FRAME 1 /* as the `number` of an OP_LOAD: it reads the function's own frame */
#define PROGRAM_X87_AS_DOUBLE 64 /* as the `size` of an OP_REGISTER: its value, rounded */

/* Plan files store the numbers of these enums: add at the end only. */
enum fetch_root {
	FETCH_REGISTER, /* the register's word */
	FETCH_GLOBAL,   /* the word at a link-time address */
	FETCH_ABSOLUTE, /* the word at a run-time address */
};

/* The root's word, then for each offset the word at (the word before + offset). The last read
 * takes `size` bytes. */
struct fetch {
	enum fetch_root root;
	uint8_t reg, depth;
	bool at_entry; /* taken at the call's entry, and kept until the hit */
	uint32_t size;
	uint64_t address;
	int32_t offsets[FETCH_MAX_DEPTH];
};

enum op_code {
	OP_CONSTANT, /* number */
	OP_MISSING,  /* number is the status */
	OP_BIAS,     /* the run-time address minus the link-time address */
	/* `size` bytes at `number` in `fetch`. `a`, if any, is their address, which is checked;
	 * `c`, if any, is the pointer that it came from. With `b`, a window: b is added to
	 * `number`. */
	OP_READ,
	OP_PEEK, /* the same, for a string or slice: its step checks the part that is used */
	OP_ADD,
	OP_SUB,
	OP_MUL,
	OP_MUL_HIGH, /* the upper word of the unsigned product */
	OP_DIV,
	OP_DIV_UNSIGNED,
	OP_MOD,
	OP_MOD_UNSIGNED,
	OP_AND,
	OP_OR,
	OP_XOR,
	OP_SHIFT_LEFT,
	OP_SHIFT_RIGHT,
	OP_SHIFT_RIGHT_SIGNED,
	OP_EQUAL,
	OP_LESS,
	OP_LESS_UNSIGNED,
	OP_SELECT,      /* a ? b : c */
	OP_SIGN_EXTEND, /* the low `number` bits of a */
	OP_ZERO_EXTEND,
	/* On the bits of doubles. A float is widened first and narrowed after, which rounds alike.
	 */
	OP_REAL_ADD,
	OP_REAL_SUB,
	OP_REAL_MUL,
	OP_REAL_DIV,
	OP_REAL_EQUAL,
	OP_REAL_LESS,
	OP_REAL_WIDEN,
	OP_REAL_NARROW,
	OP_REAL_FROM_SIGNED, /* where `number` is 4, rounded as a float */
	OP_REAL_FROM_UNSIGNED,
	OP_REAL_TO_INTEGER,
	/* The bytes before a NUL in the peek `a`. Without one it is missing, unless `number` says
	 * that the peek holds a whole array. */
	OP_TEXT_LENGTH,
	/* The rest are the plain operations, which lowering replaces. They need a live reader. */
	OP_REGISTER,     /* the word that starts `size` bytes into DWARF register `number` */
	OP_LOAD,         /* `size` bytes at the address `a` */
	OP_LOAD_SOME,    /* as many of them as can be read, as for OP_PEEK */
	OP_THREAD_LOCAL, /* the address that lies `a` into the thread's storage for this file, or
			  * with PROGRAM_ERRNO as `number`, that of the C library's errno */
	/* `a` itself, noted as an offset into an array. Its elements have `size` bytes, and all of
	 * them `number`, or 0 if that is unknown. It exists only inside a builder. */
	OP_INDEX,
	/* Walks through containers: see fetch/collection.c. `a` is a list of arguments. */
	OP_ARGUMENT, /* the list that starts with `b`, and goes on with the list `a` */
	/* Keeps the first `size` elements, and gives their count. Where the container has none, it
	 * counts one more at most; or with a `size` of 0, all. */
	OP_WALK,
	OP_WALK_ITEM,   /* where the walk `a` found the key of element `number`; with `size`, its
			   value */
	OP_WALK_CURSOR, /* where the key lies that a search is looking at */
	/* Where the value lies for whose key, as the cursor `c`, the result `b` is 0. With
	 * `number`, the sign of `b` steers through a sorted tree. With no cursor, `b` is a
	 * position. */
	OP_WALK_FIND,
	/* Compares the second of two keys with the first; each is a word and a length, and `size`
	 * is their walk_key_kind. With `number`, the second one's bytes are in the further
	 * arguments. */
	OP_WALK_ORDER,
	OP_CODE_COUNT,
};

struct op {
	enum op_code code;
	uint32_t a, b, c; /* earlier operations, or PROGRAM_NONE */
	uint32_t fetch, size;
	uint64_t number;
	bool at_entry; /* a register or load is read at the call's entry, and kept until the hit */
};

enum step_kind {
	STEP_COPY,     /* op's low `size` bytes; over 8 only from a read */
	STEP_STRING,   /* a value_head and content, up to a NUL, from the peek `op` at `address` */
	STEP_SEQUENCE, /* the same, with `count` elements of `stride` bytes */
	STEP_CODE,     /* a value_head and the name of the function or type at `address` */
	STEP_COMM,     /* the thread's name */
	/* Only the value_head of a sequence. Later steps fill its elements, as far as it goes. */
	STEP_LENGTH,
	STEP_HEX,    /* a sequence of bytes, each as the two digits that `stride` counts */
	STEP_APPEND, /* where `address` is not 0, adds a piece to a string; see append.h */
	STEP_KIND_COUNT,
};

/* Fills `size` bytes at `offset` of a value. */
struct step {
	enum step_kind kind;
	uint32_t offset, size;
	uint32_t op, address, count; /* operations, or PROGRAM_NONE */
	uint32_t stride;
};

/* A value that is one plain fetch, which a named probe's field or a kernel filter can hold. */
struct direct {
	bool exists;
	bool is_string; /* the NUL-terminated text that starts where the last read does */
	uint8_t bit_shift, bit_size; /* a bit field inside the fetch's `size` bytes; else 0 */
	struct fetch fetch;
};

struct program_value {
	uint32_t first_step, n_steps;
	enum value_status never; /* why no hit can give any of it, or VALUE_OK */
	struct direct direct;    /* for a `char *` without :string, the pointer */
};

struct program {
	struct fetch *fetches; /* each a whole number of words */
	struct op *ops;
	struct step *steps;
	struct field *fields;
	struct program_value *values; /* one for each field */
	size_t n_fetches, n_ops, n_steps, n_fields;
};

/* The result of an operation that reads nothing; false where it has none, as for x / 0. */
bool program_compute(enum op_code code, uint64_t a, uint64_t b, uint64_t number, uint64_t *result);

enum value_status program_failure(enum op_code code); /* the mark that such a result gets */

/* Whether every index, offset and size is in bounds. One from a file must pass before it runs. */
bool program_is_sound(const struct program *p, const struct arch *arch);
bool program_is_sound_plain(const struct program *p); /* for one from compile_plain() */
bool program_fetch_is_sound(const struct fetch *f, const struct arch *arch);

bool program_is_plain(enum op_code code);
bool program_needs_entry(const struct program *p);

/* `flags` is by operation; each of the three may be PROGRAM_NONE. */
bool program_any_is_set(const bool *flags, uint32_t x, uint32_t y, uint32_t z);

/* Sets `is_on_entry` in the fields that hold memory as it was at the call's entry, for a return. A
 * parameter itself does not count, but what is read through it does. */
void program_label_entry_values(struct program *p, struct arena *scratch);

/* The probe that a fetch is spelled for. */
struct fetch_origin {
	uint64_t vaddr, file_offset;
	bool is_kernel_return;
};

/* The kernel's spelling, without a type: "+8(+0(%di))". `skip` moves the last read on by so many
 * bytes. */
void program_print_fetch(struct out *o, const struct fetch *f, const struct arch *arch,
			 struct fetch_origin origin, uint32_t skip);
