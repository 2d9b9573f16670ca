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

/* Supplies the plain operations of a program from compile_plain(). Each takes
 * finish_input.process, or process_at_entry. */
struct finish_reader {
	/* Gives how many of the first bytes could be read. It may set *why to the mark of the rest,
	 * which is otherwise VALUE_UNREADABLE. */
	size_t (*read_memory)(void *process, uint64_t address, uint8_t *to, size_t size,
			      enum value_status *why);
	/* Each gives VALUE_OK, or the mark. See OP_REGISTER and OP_THREAD_LOCAL. */
	enum value_status (*read_register)(void *process, const struct op *op, uint64_t *word);
	enum value_status (*find_thread_local)(void *process, const struct op *op, uint64_t offset,
					       uint64_t *address);
};

struct finish_input {
	struct fetched hit, entry;
	uint64_t bias;
	const char *comm;
	void *process, *process_at_entry; /* the second is NULL if the entry was not seen */
	const char *(*function_at)(void *process, uint64_t address); /* or NULL if unknown */
	const struct finish_reader *reader; /* NULL if there is no plain operation */
};

/* `p` must be sound or from compile_plain(), and outlive the result. */
struct finish *finish_new(const struct program *p, struct arena *a);

/* A value for each field. They hold until the next run. */
const struct value *finish_run(struct finish *f, const struct finish_input *input);
