#include "host/inspect.h"

static size_t read_memory(void *process, uint64_t address, uint8_t *to, size_t size,
			  enum value_status *why)
{
	const struct inspection *how = process;
	size_t n = memory_read(how->memory, address, to, size, why);

	if (how->note_load)
		how->note_load(how->loads, address, (struct bytes){ .at = to, .n = n });
	return n;
}

static enum value_status read_register(void *process, const struct op *op, uint64_t *word)
{
	const struct inspection *how = process;

	return how->read_register ? how->read_register(how->context, op, word) : VALUE_NOT_IN_SCOPE;
}

static enum value_status find_thread_local(void *process, const struct op *op, uint64_t offset,
					   uint64_t *address)
{
	const struct inspection *how = process;

	return how->find_thread_local ? how->find_thread_local(how->context, op, offset, address)
				      : VALUE_THREAD_LOCAL;
}

static const char *function_at(void *process, uint64_t address)
{
	const struct inspection *how = process;

	return how->function_at ? how->function_at(how->context, address) : NULL;
}

const struct value *inspect_run(struct finish *f, struct inspection *how)
{
	static const struct finish_reader reader = { .read_memory = read_memory,
						     .read_register = read_register,
						     .find_thread_local = find_thread_local };

	return finish_run(f, &(struct finish_input){ .bias = how->bias,
						     .comm = how->comm ? how->comm : "",
						     .process = how,
						     .function_at = function_at,
						     .reader = &reader });
}
