#include "probe/flow.h"

struct flow flow_over(const struct body *b, struct arena *a)
{
	return (struct flow){
		.body = b,
		.visited = arena_array(a, b->n, sizeof(uint32_t)),
		.number = 1,
		.todo = arena_array(a, b->n, sizeof(const struct body_insn *)),
	};
}

void flow_restart(struct flow *f)
{
	f->number++;
	f->n_todo = 0;
	f->took_cases = f->took_pads = false;
}

void flow_add(struct flow *f, const struct body_insn *at)
{
	if (!at || f->visited[at - f->body->at] == f->number)
		return;
	f->visited[at - f->body->at] = f->number;
	f->todo[f->n_todo++] = at;
}

void flow_add_successors(struct flow *f, const struct body_insn *at)
{
	const struct body *b = f->body;
	bool is_call = at->insn.kind == INSN_CALL || at->insn.kind == INSN_INDIRECT_CALL;
	bool cases = at->is_switch && !f->took_cases, pads = is_call && !f->took_pads;

	flow_add(f, body_fall_through(b, at));
	flow_add(f, body_jump_target(b, at));
	f->took_cases |= cases;
	f->took_pads |= pads;
	for (size_t i = 0; (cases || pads) && i < b->n; i++)
		if ((cases && (b->at[i].is_switch_target || b->has_unknown_targets)) ||
		    (pads && b->at[i].is_landing_pad))
			flow_add(f, &b->at[i]);
}

const struct body_insn *flow_next(struct flow *f)
{
	return f->n_todo ? f->todo[--f->n_todo] : NULL;
}
