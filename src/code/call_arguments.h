/* call_arguments.h - where the callers of a function get an argument from. It is a guess from the
 * last instructions before each call, so its users must check it at run time. */
#pragma once

#include "code/call_sites.h"
#include "dwarf/module_table.h"

#define CALL_ARGUMENTS_MAX_LOADS 3

/* `base` plus the first offset; and for each load, the word at that address plus the next offset.
 * The base is the stack pointer or a callee-saved register, as the caller has it at the call and so
 * again after it. ARCH_NO_REG makes the first offset a link-time address of the callee's file. The
 * program counter stands for the return address, which leads to the globals of any other file. */
struct argument_source {
	uint8_t base, n_loads;
	int64_t offsets[CALL_ARGUMENTS_MAX_LOADS + 1];
};

#define CALL_ARGUMENTS_MAX_SOURCES 8

/* The first distinct sources of what is passed in each register. */
struct call_arguments {
	struct argument_sources {
		struct argument_source at[CALL_ARGUMENTS_MAX_SOURCES];
		size_t n;
	} by_register[ARCH_MAX_REGS];
};

/* The calls in the callee's own file, and in those of `files` that import it. */
const struct call_arguments *call_arguments_find(struct references *r, struct bodies *cache,
						 const struct body *callee,
						 struct module_list files, struct arena *a);
