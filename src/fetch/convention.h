/* convention.h - reads arguments and results by the calling convention, where debug info says
 * nothing or is known to err. */
#pragma once

#include "fetch/convention_go.h"
#include "fetch/variable.h"

/* The Nth integer argument, from 1, as the function starts. */
struct place convention_argument(struct locator *l, uint64_t n);

/* Where a parameter is as its function starts, given where the debug info puts it. */
struct place convention_parameter(struct locator *l, const struct die *parameter,
				  struct place described);

/* Where an argument is that the debug info puts in `slot`, among those passed on the stack. */
struct place convention_stack_argument(struct locator *l, const struct die *variable,
				       struct place slot);

/* What can be trusted of a C++ object that is passed by its address. Where gcc compiles a caller
 * with the function's code in view, the caller does not store the members that it never reads. */
struct place convention_filled_members(struct locator *l, const struct die *parameter,
				       struct place object);

/* The result as the function returns. With no debug info, it is the result register's word.
 * False if it returns nothing. */
bool convention_result(struct locator *l, struct ctype *type, struct place *place);

/* A result of this type, by the C convention. */
struct place convention_c_result(struct locator *l, struct ctype type);

/* A result that is written to memory which the caller provides. */
struct place convention_result_in_memory(struct locator *l);

/* Whether convention_result() has itself made sure that the result is there. LLVM always fills in
 * a result in memory, so only its address can be in doubt. */
bool convention_result_is_checked(struct locator *l, struct place result);
