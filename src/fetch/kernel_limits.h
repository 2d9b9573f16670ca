/* kernel_limits.h - what the kernel takes in one line of uprobe_events, and in one record. The
 * compiler and both layouts measure against these. Never touches the kernel. */
#pragma once

#include "fetch/program.h"

struct kernel_limits {
	size_t record_bytes; /* of the fields of one hit */
	size_t args;         /* in a line */
	size_t array_elements;
	/* In characters. `fetch_text` is one FETCH:TYPE. */
	size_t line_text, fetch_text, filter_text, arg_name, event_name;
	bool has_arrays, has_immediates;
	bool has_strings; /* a record can hold a :string, whose length nothing bounds */
};

/* The tightest of any kernel since 5.16. */
extern const struct kernel_limits kernel_limits_usual;

/* For a kernel that may drop a record of over 2048 bytes, with a warning in its log. */
struct kernel_limits kernel_limits_for_small_records(void);

/* A longer path stands in a line as /proc/self/fd/N. */
#define KERNEL_LIMITS_PATH_TEXT 120

/* What the arguments of a line take up. */
struct line_load {
	size_t bytes, args, text;
};

/* Whether the kernel takes a line with these arguments, whatever its names and path. */
bool kernel_limits_hold_line(const struct kernel_limits *limits, struct line_load load);

/* Whether a program's fetches leave room in a line for what the packer adds. */
bool kernel_limits_hold_program(const struct kernel_limits *limits, const struct program *p,
				const struct arch *arch);
size_t kernel_limits_program_bytes(const struct kernel_limits *limits);

/* Whether the fetch stays short enough with any type, and any part of it read by itself. */
bool kernel_limits_hold_fetch(const struct fetch *f, const struct arch *arch);

/* Whether the packer spells the fetch as arrays of words, and not as an argument for each word. */
bool kernel_limits_use_arrays(const struct kernel_limits *limits, const struct fetch *f);

/* How many arrays it takes to fetch so many words. */
size_t kernel_limits_count_arrays(const struct kernel_limits *limits, size_t words);

/* Adds the most that the packer's spelling of the fetch takes up. */
void kernel_limits_add_fetch(const struct kernel_limits *limits, const struct fetch *f,
			     const struct arch *arch, struct line_load *load);
