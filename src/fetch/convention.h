/* convention.h - where calling conventions put arguments and results. */
#pragma once

#include "fetch/builder.h"
#include "fetch/convention_go.h"
#include "fetch/ctype.h"

/* The Nth integer argument, from 1, as the function starts. */
struct place convention_argument(struct builder *b, uint64_t n);

/* Where a parameter of a C or C++ function is as the function starts. False unless it comes in
 * general registers, and all that comes before it is plain enough to be sure of that. */
bool convention_parameter(struct builder *b, const struct die *function,
			  const struct die *parameter, struct place *place);

/* The result as the function returns. With no `function`, it is the result register's word.
 * False if it returns nothing. */
bool convention_result(struct builder *b, const struct die *function, struct ctype *type,
		       struct place *place);

/* Where an argument is that the debug info puts in `slot`, among those passed on the stack. Of one
 * that is passed by its address, LLVM describes the address's slot as the argument itself. */
struct place convention_stack_argument(struct builder *b, const struct die *variable,
				       struct place slot);

/* A result of this type, by the C convention. */
struct place convention_c_result(struct builder *b, struct ctype type);

/* A result that is written to memory which the caller provides. */
struct place convention_result_in_memory(struct builder *b);
