#include "code/exits.h"

#include "base/sort.h"
#include "code/address.h"

#define MAX_CALLEES 64
#define MAX_MOVES 8

#define THROUGH_POINTER "it ends in a jump through a pointer"

struct exit_search {
	struct bodies *cache;
	struct arena *arena;
	struct exits *out;
	const struct body *callees[MAX_CALLEES];
	size_t n_callees;
};

static void miss(struct exit_search *s, const char *reason)
{
	if (!s->out->unseen)
		s->out->unseen = reason;
}

static bool add(struct exit_search *s, const struct body *b, uint64_t vaddr, unsigned kind)
{
	struct err why;

	if (!body_check(b, vaddr, &why)) {
		miss(s, arena_strdup(s->arena, why.cause));
		return false;
	}
	*ARENA_PUSH(s->arena, s->out) = (struct exit_point){ vaddr, kind };
	return true;
}

static bool moves_stack(const struct body *b, const struct body_insn *at)
{
	return at->insn.regs_written >> b->module->elf->arch->sp & 1;
}

/* The first place from `vaddr` on that takes a probe while the stack is still the same. */
static uint64_t arrival(const struct body *b, uint64_t vaddr)
{
	const struct body_insn *at = body_insn_at(b, vaddr == b->entry ? b->start : vaddr);

	for (int i = 0; at && at->insn.unprobeable && i < MAX_MOVES; i++)
		at = moves_stack(b, at) ? NULL : body_next_in_step(b, at);
	return at ? at->vaddr : vaddr;
}

static void follow(struct exit_search *s, const struct body *b, const struct body_insn *from,
		   uint64_t target)
{
	struct err ignored;
	const struct body *callee = body_around(s->cache, b->module, target, &ignored);
	size_t i = 0;

	if (!callee) {
		miss(s, "it ends in a jump to code whose bounds are not known");
		return;
	}
	while (i < s->n_callees && s->callees[i]->entry != callee->entry)
		i++;
	if (i == MAX_CALLEES) {
		miss(s, "it ends in a chain of tail calls that is too long to follow");
		return;
	}
	if (!add(s, callee, arrival(callee, target), EXIT_CALLEE) ||
	    !add(s, b, from->vaddr, EXIT_TAIL))
		return;
	s->callees[i] = callee;
	s->n_callees = MAX(s->n_callees, i + 1);
}

static bool starts_function(struct exit_search *s, struct module *m, uint64_t vaddr)
{
	struct err ignored;
	const struct body *b = body_around(s->cache, m, vaddr, &ignored);

	return b && b->entry == vaddr && !b->is_fragment;
}

/* Compilers send what cannot happen to the end of the function. */
static bool is_unreachable(struct exit_search *s, const struct body *b,
			   const struct body_insn *jump)
{
	uint64_t target = jump->insn.target;

	return body_covers(b, target - 1) &&
	       (body_holds_frame(b, jump) || !starts_function(s, b->module, target));
}

static void take_jump(struct exit_search *s, const struct body *b, const struct body_insn *jump,
		      unsigned return_kind)
{
	uint64_t target = jump->insn.target;

	if (body_covers(b, target) || is_unreachable(s, b, jump))
		return;

	const char *name = address_callee_name(b->module, target);
	if (address_is_plt(b->module, target))
		miss(s, arena_printf(s->arena, "it ends in a jump to %s, which the loader chooses",
				     name ? name : "a function"));
	else if (name && str_equal(name, "__x86_return_thunk") && jump->insn.kind == INSN_JUMP)
		add(s, b, jump->vaddr, return_kind);
	else if (body_holds_frame(b, jump))
		miss(s, "it jumps to other code without giving up its stack frame");
	else
		follow(s, b, jump, target);
}

/* A retpoline, or a context switch: it returns to an address that it has just stored. */
static bool is_disguised_jump(const struct body *b, const struct body_insn *ret)
{
	const struct arch *arch = b->module->elf->arch;
	const struct insn *before = ret > b->at ? &ret[-1].insn : NULL;

	return before && arch->link == ARCH_NO_REG && before->stored_reg != ARCH_NO_REG &&
	       before->address.known && before->address.base == arch->sp &&
	       before->address.offset == (before->copy_to == arch->sp ? before->copy_addend : 0);
}

static bool is_padding(const struct body *b, const struct body_insn *at)
{
	while (at->insn.kind == INSN_NOP && !at->is_target && at->vaddr != b->entry) {
		if (at == b->at || body_fall_through(b, at - 1) != at)
			return true;
		at--;
	}
	return at->insn.kind == INSN_CALL || at->insn.kind == INSN_INDIRECT_CALL;
}

/* Assembly may run on into the next function, across the padding between them. */
static void take_fall(struct exit_search *s, const struct body *b, const struct body_insn *last)
{
	struct module *m = b->module;
	uint64_t next = last->vaddr + last->insn.length;
	struct insn insn;

	if (is_padding(b, last) || moves_stack(b, last) || address_has_frame(m, last->vaddr))
		return;
	for (int i = 0; i < MAX_CALLEES && !starts_function(s, m, next); i++, next += insn.length)
		if (!m->elf->arch->decode(address_at(m, next), next, &insn) ||
		    insn.kind != INSN_NOP)
			return;
	while (last->insn.kind == INSN_NOP && last->insn.unprobeable && !last->is_target &&
	       last > b->at && body_next_in_step(b, last - 1) == last && !moves_stack(b, last - 1))
		last--;
	follow(s, b, last, next);
}

static void scan(struct exit_search *s, const struct body *b, unsigned return_kind)
{
	if (!b->is_whole)
		miss(s, "some of its bytes are data, or no instructions that vartap knows");
	for (const struct body_insn *at = b->at; at < b->at + b->n; at++) {
		switch (at->insn.kind) {
		case INSN_RETURN:
			if (is_disguised_jump(b, at))
				miss(s, THROUGH_POINTER);
			else
				add(s, b, at->vaddr, return_kind);
			continue;
		case INSN_INDIRECT_JUMP:
			if (!at->is_switch)
				miss(s, THROUGH_POINTER);
			continue;
		case INSN_JUMP:
			take_jump(s, b, at, return_kind);
			continue;
		case INSN_BRANCH:
			take_jump(s, b, at, return_kind);
			break;
		case INSN_TRAP:
			continue;
		default:
			break;
		}
		if (!body_covers(b, at->vaddr + at->insn.length))
			take_fall(s, b, at);
	}
}

static int by_address(const void *a, const void *b)
{
	return COMPARE(((const struct exit_point *)a)->vaddr,
		       ((const struct exit_point *)b)->vaddr);
}

static void merge_points(struct exits *exits)
{
	size_t n = 0;

	SORT_LIST(exits, by_address);
	for (size_t i = 0; i < exits->n; i++) {
		if (n && exits->at[n - 1].vaddr == exits->at[i].vaddr)
			exits->at[n - 1].kinds |= exits->at[i].kinds;
		else
			exits->at[n++] = exits->at[i];
	}
	exits->n = n;
}

bool exits_find(struct bodies *cache, const struct body *b, struct arena *a, struct exits *out,
		struct err *e)
{
	struct exit_search s = { cache, a, out };

	*out = (struct exits){ 0 };
	if (b->is_fragment)
		return err_set(e, ERR_UNSAFE,
			       "%s is a part of a function, and has no return of its own",
			       address_label(b->module, b->entry, a));
	scan(&s, b, EXIT_RETURN);
	for (size_t i = 0; i < s.n_callees; i++)
		scan(&s, s.callees[i], EXIT_CALLEE_RETURN);
	merge_points(out);
	return true;
}
