/* inspect.h - runs a program from compile_plain() on the memory of a live process, and on the
 * registers of one of its threads if there are any. */
#pragma once

#include "fetch/finish.h"
#include "host/memory.h"

/* Only `memory` is required. What a missing callback would give is marked. */
struct inspection {
	struct memory *memory;
	uint64_t bias; /* of the file that the program was compiled for */
	const char *comm;

	void *context; /* what the callbacks take; see struct finish_input and finish_reader */
	const char *(*function_at)(void *context, uint64_t address);
	enum value_status (*read_register)(void *context, const struct op *op, uint64_t *word);
	enum value_status (*find_thread_local)(void *context, const struct op *op, uint64_t offset,
					       uint64_t *address);

	void *loads; /* what `note_load` takes, which is told of all that is read from memory */
	void (*note_load)(void *loads, uint64_t address, struct bytes loaded);
};

/* A value for each field, as from finish_run(). Call memory_forget() first, for a new look. */
const struct value *inspect_run(struct finish *f, struct inspection *how);
