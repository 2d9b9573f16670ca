/* finish.h - runs a value plan on the words that the kernel fetched. Nothing is allocated per hit.
 */
#pragma once

#include "fetch/program.h"

/* A kernel record, and where each of the program's fetches lies in it. */
struct fetched {
	const uint8_t *raw; /* NULL for an entry that was not seen */
	const uint16_t *offsets;
	const uint8_t *marks; /* a value_status for each byte of `raw`; NULL if all were read */
};

struct finish_input {
	struct fetched hit, entry;
	uint64_t bias;
	const char *comm;
	void *process;
	const char *(*function_at)(void *process, uint64_t address); /* or NULL if unknown */
};

/* `p` must be sound, and outlive the result. */
struct finish *finish_new(const struct program *p, struct arena *a);

/* A value for each field. They hold until the next run. */
const struct value *finish_run(struct finish *f, const struct finish_input *input);
