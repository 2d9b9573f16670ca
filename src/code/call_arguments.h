/* call_arguments.h - where the callers of a function get an argument from. It is a guess from the
 * last instructions before each call, so its users must check it at run time. */
#pragma once

#include "code/call_sites.h"

/* `base` plus `offset`, or with `is_loaded` the word at that address. The base is the stack pointer
 * or a callee-saved register, as the caller has it at the call and so again after it. ARCH_NO_REG
 * makes the offset a link-time address. */
struct argument_source {
	uint8_t base;
	bool is_loaded;
	int64_t offset;
};

#define CALL_ARGUMENTS_MAX_SOURCES 8

/* The first distinct sources of what is passed in each register. */
struct call_arguments {
	struct argument_sources {
		struct argument_source at[CALL_ARGUMENTS_MAX_SOURCES];
		size_t n;
	} by_register[ARCH_MAX_REGS];
};

const struct call_arguments *call_arguments_find(struct references *r, struct bodies *cache,
						 const struct body *callee, struct arena *a);
