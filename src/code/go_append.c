/* go_append.c - follows a slice's words from runtime.growslice to a probe.
 *
 * Go compiles `s = append(s, x)` in line: it adds to the length, calls growslice if the capacity is
 * short, and then stores x. The debug info tracks the three words of `s` one by one, and often
 * moves on to the new array some instructions before it moves on to the new length.
 *
 * The call shows which is which. It returns the new words in the first result registers and
 * clobbers all others, so afterwards a word is either new, or an old one from a stack slot. The
 * way without the call joins this one with the same words in the same places. */
#include "code/go_append.h"

#include "code/address.h"

#define MAX_CALLS 64
#define MAX_SLOTS 128
#define MAX_STRAIGHT_STEPS 200

enum age {
	AGE_OTHER, /* computed since the call */
	AGE_OLD,
	AGE_NEW,
};

struct ages {
	const struct arch *arch;
	enum age regs[ARCH_MAX_REGS];
	struct {
		int64_t offset; /* from the stack pointer, which stays put in a Go function's body
				 */
		enum age age;
	} written[MAX_SLOTS];
	size_t n_written;
	bool has_stored_elements;
};

static enum age age_of_slot(const struct ages *s, int64_t offset)
{
	for (size_t i = s->n_written; i--;)
		if (s->written[i].offset == offset)
			return s->written[i].age;
	return s->n_written < MAX_SLOTS ? AGE_OLD : AGE_OTHER;
}

static enum age age_of_register(const struct ages *s, unsigned reg)
{
	return reg < ARCH_MAX_REGS ? s->regs[reg] : AGE_OTHER;
}

static enum age age_of(const struct ages *s, struct go_home home)
{
	if (!home.is_slot)
		return age_of_register(s, home.reg);
	return home.reg == s->arch->sp ? age_of_slot(s, home.offset) : AGE_OTHER;
}

static void store(struct ages *s, const struct insn *insn)
{
	for (unsigned at = 0; at < MAX(insn->store_size, 1) && s->n_written < MAX_SLOTS; at += 8) {
		s->written[s->n_written].offset = insn->address.offset + at;
		s->written[s->n_written++].age =
			age_of_register(s, at ? insn->second_stored_reg : insn->stored_reg);
	}
}

/* Of what the instruction leaves in the registers that it writes. */
static enum age age_of_output(const struct ages *s, const struct insn *insn, bool uses_slot)
{
	if (insn->copy_to != ARCH_NO_REG)
		return age_of_register(s, insn->copy_from);
	if (!uses_slot || insn->writes_memory || insn->regs_read & insn->regs_written)
		return AGE_OTHER;

	enum age age = age_of_slot(s, insn->address.offset);
	bool is_pair = insn->regs_written & (insn->regs_written - 1);
	return is_pair && age != age_of_slot(s, insn->address.offset + 8) ? AGE_OTHER : age;
}

static void step(struct ages *s, const struct insn *insn)
{
	bool uses_slot = insn->address.known && insn->address.base == s->arch->sp;
	bool is_call = insn->kind == INSN_CALL || insn->kind == INSN_INDIRECT_CALL;
	enum age output = is_call ? AGE_OTHER : age_of_output(s, insn, uses_slot);

	if (is_call || (insn->writes_memory && !uses_slot))
		s->has_stored_elements = true;
	else if (insn->writes_memory)
		store(s, insn);
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++)
		if (is_call || insn->regs_written >> reg & 1)
			s->regs[reg] = output;
}

/* For each instruction, the next one on a shortest way to `goal`; NULL where there is no way. */
static const struct body_insn **ways_to(const struct body *b, const struct body_insn *goal,
					struct arena *a)
{
	const struct body_insn **next = arena_array(a, b->n, sizeof(*next));
	const struct body_insn **queue = arena_array(a, b->n, sizeof(*queue));
	/* The jumps to each instruction, chained by index plus 1. */
	size_t *first_jump = arena_array(a, b->n, sizeof(*first_jump));
	size_t *other_jump = arena_array(a, b->n, sizeof(*other_jump)), n = 0;

	for (size_t i = 0; i < b->n; i++) {
		const struct body_insn *target = body_jump_target(b, &b->at[i]);

		if (target) {
			other_jump[i] = first_jump[target - b->at];
			first_jump[target - b->at] = i + 1;
		}
	}
	next[goal - b->at] = queue[n++] = goal;
	for (size_t done = 0; done < n; done++) {
		const struct body_insn *to = queue[done];
		size_t index = (size_t)(to - b->at);

		if (index && !next[index - 1] && body_fall_through(b, to - 1) == to) {
			next[index - 1] = to;
			queue[n++] = to - 1;
		}
		for (size_t link = first_jump[index]; link; link = other_jump[link - 1]) {
			if (!next[link - 1]) {
				next[link - 1] = to;
				queue[n++] = &b->at[link - 1];
			}
		}
	}
	return next;
}

static bool grows_slice(const struct body *b, const struct body_insn *at)
{
	const char *callee =
		at->insn.kind == INSN_CALL ? address_callee_name(b->module, at->insn.target) : NULL;

	return callee && str_starts(callee, "runtime.growslice");
}

bool go_append_is_unfinished(const struct body *b, uint64_t vaddr, struct go_home array,
			     struct go_home length, struct arena *a)
{
	const struct arch *arch = b->module->elf->arch;
	const struct body_insn *goal = body_insn_at(b, vaddr), **next = NULL;
	size_t n_calls = 0;

	for (size_t i = 0; goal && i + 1 < b->n && n_calls < MAX_CALLS; i++) {
		if (!grows_slice(b, &b->at[i]))
			continue;
		if (!next)
			next = ways_to(b, goal, a);
		if (!next[i + 1])
			continue;
		n_calls++;

		struct ages s = { .arch = arch };
		for (size_t word = 0; word < 3; word++)
			s.regs[arch->go_regs[word]] = AGE_NEW;
		for (const struct body_insn *at = &b->at[i + 1]; at != goal; at = next[at - b->at])
			step(&s, &at->insn);

		enum age of_array = age_of(&s, array), of_length = age_of(&s, length);
		if ((of_array == AGE_NEW && of_length == AGE_OLD) ||
		    (of_length == AGE_NEW && (of_array == AGE_OLD || !s.has_stored_elements)))
			return true;
	}
	return false;
}

/* Whether control goes from `at` to `goal` with no choice and no call on the way. */
static bool runs_straight_to(const struct body *b, const struct body_insn *at,
			     const struct body_insn *goal)
{
	for (int steps = 0; at && at != goal && steps < MAX_STRAIGHT_STEPS; steps++) {
		if (at->insn.kind == INSN_JUMP)
			at = body_jump_target(b, at);
		else if (at->insn.kind == INSN_PLAIN || at->insn.kind == INSN_NOP)
			at = body_fall_through(b, at);
		else
			return false;
	}
	return at == goal;
}

/* Whether the ways from `at` lead to `goal` and not back to `test`, and one calls growslice. */
static bool grows_on_the_way(const struct body *b, const struct body_insn *test,
			     const struct body_insn *at, const struct body_insn *goal,
			     struct arena *a)
{
	struct flow flow = flow_over(b, a);
	bool grows = false;
	int steps = 0;

	flow_add(&flow, at);
	while ((at = flow_next(&flow))) {
		if (at == goal)
			continue;
		if (++steps > MAX_STRAIGHT_STEPS || at == test || at->insn.kind == INSN_RETURN)
			return false;
		grows |= grows_slice(b, at);
		flow_add_successors(&flow, at);
	}
	return grows;
}

static bool is_on_every_way(const struct body *b, const struct body_insn *test,
			    const struct body_insn *goal, struct arena *a)
{
	struct flow flow = flow_over(b, a);

	flow_add(&flow, body_insn_at(b, b->entry));
	for (const struct body_insn *at; (at = flow_next(&flow));) {
		if (at == goal)
			return false;
		if (at != test)
			flow_add_successors(&flow, at);
	}
	return true;
}

const struct body_insn *go_append_start(const struct body *b, uint64_t vaddr, struct arena *a)
{
	const struct body_insn *goal = body_insn_at(b, vaddr);

	for (const struct body_insn *at = b->at; goal && at < b->at + b->n; at++) {
		const struct body_insn *ways[] = { body_fall_through(b, at),
						   body_jump_target(b, at) };

		for (size_t i = 0; at->insn.kind == INSN_BRANCH && i < COUNT(ways); i++)
			if (runs_straight_to(b, ways[i], goal) &&
			    grows_on_the_way(b, at, ways[!i], goal, a) &&
			    is_on_every_way(b, at, goal, a))
				return at;
	}
	return NULL;
}
