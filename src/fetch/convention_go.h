/* convention_go.h - where Go puts arguments and results. */
#pragma once

#include "code/body.h"
#include "fetch/builder.h"
#include "fetch/ctype.h"
#include "site/site.h"

/* The Nth word of arguments, from 1, as the function starts. */
struct place convention_go_argument(struct builder *b, const struct site *site, uint64_t n);

/* Where a parameter is as the function starts. False unless the function table confirms that the
 * debug info lists all of them. */
bool convention_go_parameter(struct builder *b, const struct site *site,
			     const struct die *parameter, struct place *place);

/* A function's results in order, each once. */
struct die_list convention_go_results(const struct die *function, struct arena *a);

/* As the source has it; r0, r1... for one that has none. */
const char *convention_go_result_name(const struct die_list *results, size_t index,
				      struct arena *a);

/* One of those results, as the function returns. */
struct place convention_go_result(struct builder *b, const struct site *site,
				  const struct die *result);

/* The result of that name, or with NULL the first. False if there is none. Without debug info, the
 * first is a plain word. */
bool convention_go_retval(struct builder *b, const struct site *site, const char *name,
			  struct ctype *type, struct place *place);

/* Corrects a variable that the debug info gives in pieces at `vaddr`. The compiler omits or
 * misplaces padding, and around `append` it mixes the pieces of two values. */
struct place convention_go_pieces(struct builder *b, const struct body *body, uint64_t vaddr,
				  const struct die *variable, struct place pieces);
