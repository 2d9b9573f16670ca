/* convention_go.h - where Go puts arguments and results. */
#pragma once

#include "fetch/builder.h"
#include "fetch/ctype.h"

/* The Nth integer register of arguments, from 1. */
struct place convention_go_argument(struct builder *b, uint64_t n);

/* What `$retval` is. False if the function returns nothing. */
bool convention_go_retval(struct builder *b, const struct die *function, struct ctype *type,
			  struct place *place);

struct die_list convention_go_results(const struct die *function, struct arena *a);

/* One of a Go function's results. */
struct place convention_go_result(struct builder *b, const struct die *function,
				  const struct die *result);

/* The pieces of a Go variable at their true offsets. The compiler omits or misplaces padding. */
struct place convention_go_pieces(struct builder *b, const struct die *variable,
				  struct place pieces);
