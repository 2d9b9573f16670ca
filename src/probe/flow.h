/* flow.h - walks the ways that control can take through a function. It errs towards more ways: a
 * switch may lead to any case, and a call to any landing pad. */
#pragma once

#include "probe/body.h"

struct flow {
	const struct body *body;
	uint32_t *visited; /* by instruction: the number of the last walk that came there */
	uint32_t number;
	const struct body_insn **todo;
	size_t n_todo;
	bool took_cases, took_pads;
};

/* Ready for a first walk. */
struct flow flow_over(const struct body *b, struct arena *a);
void flow_restart(struct flow *f);

/* A walk gives each instruction at most once. `at` may be NULL. */
void flow_add(struct flow *f, const struct body_insn *at);
void flow_add_successors(struct flow *f, const struct body_insn *at);
const struct body_insn *flow_next(struct flow *f); /* NULL at the end */
