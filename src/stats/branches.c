#include "stats/branches.h"

#include <stdlib.h>

#include "value/print.h"

#define MAX_BRANCHES 200000
/* Calls of one function that differ in their values get this many lines, besides those that take a
 * telling part of the root's time. The rest share a line without values. */
#define MAX_VALUE_LINES 5
#define TELLING_PART 20

/* A further function shows even if the calls that lead to it lie too deep. */
void branches_each_callee(const struct nested_call *call, struct branches_place place,
			  unsigned depth, branches_visitor *visit, void *context)
{
	struct branches_place below = { .depth_left = place.depth_left ? place.depth_left - 1 : 0,
					.level = place.level + 1 };

	if (below.level > NESTING_MAX_LEVELS || (!place.depth_left && !call->holds_further))
		return;
	for (const struct nested_call *at = call->last_callee; at; at = at->earlier) {
		if (at->hit && !at->is_root)
			visit(context, at,
			      (struct branches_place){ .depth_left = depth, .level = below.level });
		else if (place.depth_left)
			visit(context, at, below);
		else
			branches_each_callee(at, below, depth, visit, context);
	}
}

static void begin_key(struct branches *b, const void *parent, const struct nested_call *call)
{
	const void *path[] = { parent, call->func, call->via };

	b->key.len = 0;
	out_bytes(&b->key, path, sizeof(path));
	if (call->is_by_pointer)
		out_char(&b->key, '*');
}

/* The line of the current key, which is made if there is room. */
static struct tree_line *line_of_key(struct branches *b, struct tree_line *parent,
				     const struct nested_call *call)
{
	struct tree_line *line = hash_get(&b->index, b->key.buffer, b->key.len);

	if (line || b->index.n >= MAX_BRANCHES)
		return line;
	line = *ARENA_PUSH(&b->arena, &parent->callees) = ARENA_NEW(&b->arena, struct tree_line);
	*line = (struct tree_line){ .func = call->func,
				    .via = call->via,
				    .is_by_pointer = call->is_by_pointer,
				    .first_start = UINT64_MAX };
	return *hash_put(&b->index, b->key.buffer, b->key.len) = line;
}

struct summing {
	struct branches *branches;
	struct tree_line *line;
	uint64_t sign; /* 1 or -1 */
	uint64_t root_ns;
};

static struct tree_line *line_for(const struct summing *s, const struct nested_call *call)
{
	struct branches *b = s->branches;
	const struct event *hit = call->hit ? &call->hit->event : NULL;

	begin_key(b, s->line, call);

	struct tree_line *plain = line_of_key(b, s->line, call);
	if (!plain || !b->keeps_values || !hit || !hit->desc->n_fields)
		return plain;
	for (size_t i = 0; i < hit->desc->n_fields; i++) {
		out_char(&b->key, '\n');
		print_value(&b->key, hit->desc->fields[i].type, &hit->values[i]);
	}
	if (!hash_get(&b->index, b->key.buffer, b->key.len) &&
	    plain->n_value_lines++ >= MAX_VALUE_LINES &&
	    call->end - call->start < s->root_ns / TELLING_PART)
		return plain;

	struct tree_line *line = line_of_key(b, s->line, call);
	if (line)
		line->hit = hit;
	return line ? line : plain;
}

static void sum(struct summing s, const struct nested_call *call, struct branches_place place);

static void sum_callee(void *context, const struct nested_call *callee, struct branches_place place)
{
	const struct summing *outer = context;
	struct summing inner = *outer;

	inner.line = line_for(outer, callee);
	if (!inner.line)
		return;
	outer->line->self_ns -= outer->sign * (callee->end - callee->start);
	sum(inner, callee, place);
}

static void sum(struct summing s, const struct nested_call *call, struct branches_place place)
{
	uint64_t duration = call->end - call->start;

	s.line->calls += s.sign;
	s.line->total_ns += s.sign * duration;
	s.line->self_ns += s.sign * duration;
	s.line->probe_ns += s.sign * MIN(call->probe_ns, duration);
	s.line->first_start = MIN(s.line->first_start, call->start);
	branches_each_callee(call, place, s.branches->depth, sum_callee, &s);
}

static void sum_root(struct branches *b, struct tree_line *top, const struct nested_call *root,
		     uint64_t sign)
{
	sum((struct summing){ .branches = b,
			      .line = top,
			      .sign = sign,
			      .root_ns = root->end - root->start },
	    root, (struct branches_place){ .depth_left = b->depth });
}

void branches_add(struct branches *b, struct tree_line *top, const struct nested_call *root)
{
	sum_root(b, top, root, 1);
}

void branches_subtract(struct branches *b, struct tree_line *top, const struct nested_call *root)
{
	sum_root(b, top, root, UINT64_MAX);
}

struct tree_line *branches_find_top(const struct branches *b, const void *label)
{
	return hash_get_u64(&b->index, (uintptr_t)label);
}

struct tree_line *branches_top(struct branches *b, const void *label, const char *func)
{
	void **slot = hash_put_u64(&b->index, (uintptr_t)label);

	if (!*slot)
		*slot = arena_copy(&b->arena, &(struct tree_line){ .func = func },
				   sizeof(struct tree_line));
	return *slot;
}

void branches_reset(struct branches *b)
{
	hash_free(&b->index);
	arena_free(&b->arena);
	free(b->key.buffer);
	*b = (struct branches){ .depth = b->depth, .keeps_values = b->keeps_values };
}
