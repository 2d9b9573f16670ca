/* exits.c - where a call can be seen to end, without touching the stack.
 *
 * Most calls end at a return instruction of their function. One that leaves by a tail call ends in
 * other code, and there are two ways to see that:
 *
 *     f:  jmp g   EXIT_TAIL              main:  call f
 *     g:  ...     EXIT_CALLEE                   ...       EXIT_RETURNED
 *         ret     EXIT_CALLEE_RETURN
 *
 * Following the jump (left) works for any caller, but only if g is known and in this file, and it
 * slows every other call of g. Probing where f returns to (right) works for any g, and costs
 * nothing until f is called, but needs f's callers. So the callers are used where they are known,
 * the jump is followed where they are not, and both are used where neither is enough.
 *
 * A place that f returns to may also be reached with no call of f: by a jump, or from a call
 * through a pointer that meant another function this time. If longjmp or an exception had left a
 * call of f open in the same frame, that would pass for its return. So those other ways in get
 * EXIT_OUTSIDE.
 *
 * An inlined copy has no return instruction. It ends where control leaves its address ranges. */
#include "code/exits.h"

#include "base/sort.h"
#include "code/address.h"

#define MAX_CALLEES 64
#define MAX_MOVES 8
#define MAX_CHEAP_SITES                                                                    \
	256           /* more callers than this are dearer to set up than following a jump \
		       */
#define MAX_DETOUR 12 /* of the host's instructions that are scheduled into an inlined copy */

#define THROUGH_POINTER "it ends in a jump through a pointer"

struct exit_search {
	struct bodies *cache;
	struct arena *arena;
	struct exits *out;
	const struct body *callees[MAX_CALLEES];
	size_t n_callees;
	const bool *inside; /* for an inlined copy, by instruction */
};

static void miss(struct exit_search *s, const char *reason)
{
	if (!s->out->unseen)
		s->out->unseen = reason;
}

static bool takes_probe(const struct body *b, const struct body_insn *at)
{
	struct err ignored;

	return !body_avoids(b, at) && body_check(b, at->vaddr, &ignored);
}

static void add_place(struct exit_search *s, uint64_t vaddr, unsigned kind, int64_t frame)
{
	*ARENA_PUSH(s->arena, s->out) =
		(struct exit_place){ .vaddr = vaddr, .kinds = kind, .frame = frame };
}

/* Adds a place where the stack is as it was on entry. */
static bool add(struct exit_search *s, const struct body *b, uint64_t vaddr, unsigned kind)
{
	struct err why;

	if (!body_check(b, vaddr, &why)) {
		miss(s, arena_strdup(s->arena, why.cause));
		return false;
	}
	add_place(s, vaddr, kind, b->module->elf->arch->entry_cfa_offset);
	return true;
}

static bool is_call(const struct body_insn *at)
{
	return at->insn.kind == INSN_CALL || at->insn.kind == INSN_INDIRECT_CALL;
}

static bool goes_straight_on(const struct body_insn *at)
{
	return at->insn.kind == INSN_PLAIN || at->insn.kind == INSN_NOP;
}

/* Return instructions and tail calls */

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
	return is_call(at);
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

static void take_insn(struct exit_search *s, const struct body *b, const struct body_insn *at,
		      unsigned return_kind)
{
	switch (at->insn.kind) {
	case INSN_RETURN:
		if (is_disguised_jump(b, at))
			miss(s, THROUGH_POINTER);
		else
			add(s, b, at->vaddr, return_kind);
		return;
	case INSN_INDIRECT_JUMP:
		if (!at->is_switch)
			miss(s, THROUGH_POINTER);
		return;
	case INSN_JUMP:
		take_jump(s, b, at, return_kind);
		return;
	case INSN_BRANCH:
		take_jump(s, b, at, return_kind);
		break;
	case INSN_TRAP:
		return;
	default:
		break;
	}
	if (!body_covers(b, at->vaddr + at->insn.length))
		take_fall(s, b, at);
}

static void scan(struct exit_search *s, const struct body *b, unsigned return_kind)
{
	if (!b->is_whole)
		miss(s, "some of its bytes are data, or no instructions that vartap knows");
	for (const struct body_insn *at = b->at; at < b->at + b->n; at++)
		take_insn(s, b, at, return_kind);
}

/* Where calls return to */

/* Whether control can come to `to` straight from `from`. */
static bool leads_to(const struct body *b, const struct body_insn *from, const struct body_insn *to)
{
	return (from + 1 == to && body_fall_through(b, from)) ||
	       (from->insn.target == to->vaddr && !is_call(from)) ||
	       (from->is_switch && (to->is_switch_target || b->has_unknown_targets));
}

static bool mark_ways_in(struct exit_search *s, const struct body *b, const struct body_insn *to,
			 const struct body_insn *except, int64_t frame, int depth);

/* Puts EXIT_OUTSIDE on `at`, or else on all that leads there. `frame` holds just after `at`. */
static bool mark_outside(struct exit_search *s, const struct body *b, const struct body_insn *at,
			 int64_t frame, int depth)
{
	unsigned sp = b->module->elf->arch->sp;

	if (frame != EXIT_FRAME_VARIES && !is_call(at) && moves_stack(b, at)) {
		if (at->insn.copy_to != sp || at->insn.copy_from != sp)
			return false;
		frame += at->insn.copy_addend;
	}
	if (!takes_probe(b, at))
		return depth < MAX_MOVES && mark_ways_in(s, b, at, NULL, frame, depth + 1);
	add_place(s, at->vaddr, EXIT_OUTSIDE, frame);
	return true;
}

static bool mark_ways_in(struct exit_search *s, const struct body *b, const struct body_insn *to,
			 const struct body_insn *except, int64_t frame, int depth)
{
	bool is_join = to->is_target || b->has_unknown_targets;
	const struct body_insn *first = is_join || to == b->at ? b->at : to - 1;
	const struct body_insn *end = is_join ? b->at + b->n : to;

	if (to->is_landing_pad || (to->vaddr == b->entry && !s->inside))
		return false;
	for (const struct body_insn *from = first; from < end; from++)
		if (from != except && leads_to(b, from, to) &&
		    !(s->inside && s->inside[from - b->at]) &&
		    !mark_outside(s, b, from, frame, depth))
			return false;
	return true;
}

/* False if the place cannot be probed. What was added by then does no harm, and is dropped. */
static bool take_call_site(struct exit_search *s, const struct body *b, struct calling_insn site)
{
	const struct body_insn *from = body_insn_at(b, site.vaddr);

	if (!body_fall_through(b, from))
		return true; /* the compiler knew that this call does not return */
	if (!site.is_certain && !mark_outside(s, b, from, 0, 0))
		return false;
	for (const struct body_insn *at; (at = body_fall_through(b, from)); from = at) {
		if (!mark_ways_in(s, b, at, from, 0, 0))
			return false;
		if (takes_probe(b, at)) {
			add_place(s, at->vaddr, EXIT_RETURNED, 0);
			return true;
		}
		if (at->insn.kind != INSN_NOP)
			break;
	}
	return false;
}

static bool take_call_sites(struct exit_search *s, struct module *m, const struct call_sites *sites)
{
	bool has_all = true;
	struct err ignored;

	for (size_t i = 0; i < sites->n; i++) {
		const struct body *b = body_around(s->cache, m, sites->at[i].vaddr, &ignored);
		size_t n_before = s->out->n;

		if (!b || !take_call_site(s, b, sites->at[i])) {
			s->out->n = n_before;
			has_all = false;
		}
	}
	return has_all;
}

static int by_address(const void *a, const void *b)
{
	const struct exit_place *x = a, *y = b;

	return x->vaddr != y->vaddr ? COMPARE(x->vaddr, y->vaddr) : COMPARE(x->frame, y->frame);
}

static void merge_places(struct exits *exits)
{
	size_t n = 0;

	SORT_LIST(exits, by_address);
	for (size_t i = 0; i < exits->n; i++) {
		if (n && by_address(&exits->at[n - 1], &exits->at[i]) == 0)
			exits->at[n - 1].kinds |= exits->at[i].kinds;
		else
			exits->at[n++] = exits->at[i];
	}
	exits->n = n;
}

void exits_after_calls(struct bodies *cache, struct module *m, const struct call_sites *sites,
		       struct arena *a, struct exits *out)
{
	struct exit_search s = { .cache = cache, .arena = a, .out = out };

	*out = (struct exits){ 0 };
	if (!take_call_sites(&s, m, sites))
		miss(&s, "no probe can go where it returns to");
	merge_places(out);
}

/* A program's exported functions are there for plugins, which seldom call them. */
static bool has_unknown_callers(const struct body *b, const struct call_sites *sites)
{
	return sites->by_pointer || (sites->by_other_files && b->module->elf->is_library);
}

static bool each_pass_is_return(const struct call_sites *sites, const struct exits *after)
{
	for (size_t i = 0; i < after->n; i++)
		if (after->at[i].kinds != EXIT_RETURNED)
			return false;
	return after->n && !after->unseen && !sites->by_pointer && !sites->by_table &&
	       !sites->by_other_files;
}

bool exits_in_callers(const struct exit_request *request, const struct body *b, struct arena *a,
		      struct exits *out)
{
	struct call_sites sites;

	call_sites_find(request->references, request->bodies, b, a, &sites);
	exits_after_calls(request->bodies, b->module, &sites, a, out);
	if (!each_pass_is_return(&sites, out))
		return false;
	for (size_t i = 0; i < out->n; i++)
		out->at[i].kinds |= EXIT_RETURN;
	return true;
}

static void drop_followed_jumps(struct exits *exits)
{
	size_t n = 0;

	for (size_t i = 0; i < exits->n; i++)
		if (!(exits->at[i].kinds & (EXIT_TAIL | EXIT_CALLEE | EXIT_CALLEE_RETURN)))
			exits->at[n++] = exits->at[i];
	exits->n = n;
}

/* Chooses how to see the returns after the tail calls that the search has come across in `b`. */
static void take_tail_calls(struct exit_search *s, const struct exit_request *request,
			    const struct body *b)
{
	struct call_sites sites;
	struct exits after;

	if (!s->n_callees && !s->out->unseen)
		return;
	/* Only the jumps tell a call that comes back to the function from a new one. */
	bool comes_back = false;
	for (size_t i = 0; i < s->n_callees; i++) {
		scan(s, s->callees[i], EXIT_CALLEE_RETURN);
		comes_back |= s->callees[i]->entry == b->entry;
	}
	if (comes_back && !s->out->unseen)
		return;
	if (request->reads_stack)
		return;
	call_sites_find(request->references, request->bodies, b, s->arena, &sites);

	bool knows_callers = !has_unknown_callers(b, &sites) &&
			     (!sites.by_table || request->is_one_of_many) && sites.n;
	if (!s->out->unseen && (!knows_callers || sites.n > MAX_CHEAP_SITES))
		return;
	exits_after_calls(s->cache, b->module, &sites, s->arena, &after);
	if (!s->out->unseen && after.unseen)
		return;
	if (knows_callers && !after.unseen) {
		if (!comes_back)
			drop_followed_jumps(s->out);
		if (sites.by_table || sites.by_other_files)
			miss(s, "it ends in a tail call");
		else
			s->out->unseen = NULL;
	}
	s->out->needs_other_files = sites.by_other_files || sites.by_pointer || sites.by_table;

	/* With no return instruction of its own, a function is counted where it returns to. */
	bool is_counted = !s->inside && !s->out->n && each_pass_is_return(&sites, &after);
	for (size_t i = 0; i < after.n; i++)
		add_place(s, after.at[i].vaddr, after.at[i].kinds | (is_counted ? EXIT_RETURN : 0),
			  after.at[i].frame);
}

bool exits_find(const struct exit_request *request, const struct body *b, struct arena *a,
		struct exits *out, struct err *e)
{
	struct exit_search s = { .cache = request->bodies, .arena = a, .out = out };

	*out = (struct exits){ 0 };
	if (b->is_fragment)
		return err_set(e, ERR_UNSAFE,
			       "%s is a part of a function, and has no return of its own",
			       address_label(b->module, b->entry, a));
	scan(&s, b, EXIT_RETURN);
	take_tail_calls(&s, request, b);
	merge_places(out);
	return true;
}

/* Inlined copies, and loops at a call's start */

static bool is_in_ranges(const struct exit_region *region, const struct body_insn *at)
{
	for (size_t i = 0; i < region->ranges.n; i++)
		if (at->vaddr >= region->ranges.at[i].start && at->vaddr < region->ranges.at[i].end)
			return true;
	return false;
}

static bool starts_call(const struct exit_region *region, const struct body_insn *at)
{
	for (size_t i = 0; i < region->n_other_starts; i++)
		if (region->other_starts[i] == at->vaddr)
			return true;
	return at->vaddr == region->start;
}

/* Whether `at` is the copy's, or a few of the host's instructions lead from there back into it. */
static bool stays_in_copy(const struct exit_region *region, const struct body_insn *at, int steps)
{
	const struct body *b = region->body;

	if (!at || starts_call(region, at))
		return false;
	if (is_in_ranges(region, at) && at->insn.kind != INSN_NOP)
		return true;
	if (at->insn.kind == INSN_NOP && region->starts_with_loop)
		return true;
	return steps && !is_call(at) &&
	       (stays_in_copy(region, body_fall_through(b, at), steps - 1) ||
		stays_in_copy(region, body_jump_target(b, at), steps - 1));
}

/* By instruction, whether a call that began at the region's start can come there. Exceptions are
 * not followed, since they end the call without a return. */
static bool *find_inside(const struct exit_region *region, struct arena *a)
{
	const struct body *b = region->body;
	bool *inside = arena_array(a, b->n, sizeof(*inside));
	int detour = region->starts_with_loop ? 0 : MAX_DETOUR;
	struct flow flow = flow_over(b, a);

	flow.took_pads = true;
	flow_add(&flow, body_insn_at(b, region->start));
	for (const struct body_insn *at; (at = flow_next(&flow));) {
		if (at->vaddr != region->start && !stays_in_copy(region, at, detour))
			continue;
		inside[at - b->at] = true;
		flow_add_successors(&flow, at);
	}
	return inside;
}

/* The first instruction from `at` on that takes a probe, short of any jump or call; or NULL. */
static const struct body_insn *first_to_probe(const struct body *b, const struct body_insn *at)
{
	while (at && !takes_probe(b, at))
		at = goes_straight_on(at) ? body_fall_through(b, at) : NULL;
	return at;
}

static bool mark_ways_past(struct exit_search *s, const struct body *b, const struct body_insn *to,
			   const struct body_insn *probed)
{
	for (const struct body_insn *at = to; at <= probed; at++)
		if (!mark_ways_in(s, b, at, at > to ? at - 1 : NULL, EXIT_FRAME_VARIES, 0))
			return false;
	return true;
}

static void take_way_out(struct exit_search *s, const struct exit_region *region,
			 const struct body_insn *from, const struct body_insn *to, bool makes_calls)
{
	const struct body *b = region->body;

	if (!to ||
	    (s->inside[to - b->at] && (to->vaddr != region->start || region->starts_with_loop)))
		return;

	/* Only a copy that calls something can be left by longjmp or an exception. */
	const struct body_insn *probed = first_to_probe(b, to);
	bool is_seen = probed && (!makes_calls || mark_ways_past(s, b, to, probed));
	/* Failing that, its last instruction stands for its end. */
	if (!is_seen && from->vaddr != region->start && takes_probe(b, from) &&
	    (from->insn.kind == INSN_JUMP ||
	     (goes_straight_on(from) && !from->insn.writes_memory))) {
		probed = from;
		is_seen = true;
	}
	if (is_seen)
		add_place(s, probed->vaddr, EXIT_RETURNED, EXIT_FRAME_VARIES);
	else
		miss(s, "no probe can go where an inlined copy ends");
}

void exits_of_inlined(const struct exit_request *request, const struct exit_region *region,
		      struct arena *a, struct exits *out)
{
	const struct body *b = region->body;
	const struct body_insn *end = b->at + b->n;
	struct arena scratch = { 0 };
	struct exit_search s = { .cache = request->bodies,
				 .arena = a,
				 .out = out,
				 .inside = find_inside(region, &scratch) };
	bool makes_calls = false;

	*out = (struct exits){ 0 };
	/* The host's return instruction may end other paths too, so it counts only after an entry.
	 */
	for (const struct body_insn *at = b->at; at < end; at++) {
		if (s.inside[at - b->at])
			take_insn(&s, b, at,
				  at->vaddr == region->start ? EXIT_RETURN : EXIT_RETURNED);
		makes_calls |= s.inside[at - b->at] && is_call(at);
	}
	take_tail_calls(&s, request, b);
	for (const struct body_insn *at = b->at; at < end; at++) {
		if (!s.inside[at - b->at])
			continue;
		take_way_out(&s, region, at, body_fall_through(b, at), makes_calls);
		take_way_out(&s, region, at, body_jump_target(b, at), makes_calls);
		for (const struct body_insn *to = b->at; at->is_switch && to < end; to++)
			if (to->is_switch_target)
				take_way_out(&s, region, at, to, makes_calls);
	}
	merge_places(out);
	arena_free(&scratch);
}

/* Marks the ways back to `to` from within the call, and the way on where a branch is not taken. */
static bool mark_turns(struct exit_search *s, const struct body *b, const struct body_insn *to,
		       int depth)
{
	for (const struct body_insn *from = b->at; from < b->at + b->n; from++) {
		if (!s->inside[from - b->at] || !leads_to(b, from, to) ||
		    (from->is_switch && !to->is_switch_target))
			continue;
		if (from->is_switch)
			return false;
		if (!takes_probe(b, from)) {
			if (depth == MAX_MOVES || !mark_turns(s, b, from, depth + 1))
				return false;
			continue;
		}
		add_place(s, from->vaddr, EXIT_TURN, EXIT_FRAME_VARIES);
		if (from->insn.kind != INSN_BRANCH)
			continue;

		const struct body_insn *other = first_to_probe(
			b, body_jump_target(b, from) == to ? body_fall_through(b, from)
							   : body_jump_target(b, from));
		if (!other)
			return false;
		add_place(s, other->vaddr, EXIT_STRAIGHT, EXIT_FRAME_VARIES);
	}
	return true;
}

bool exits_of_turns(const struct exit_region *region, uint64_t head, struct arena *a,
		    struct exits *out)
{
	struct arena scratch = { 0 };
	struct exit_search s = { .arena = a, .out = out, .inside = find_inside(region, &scratch) };

	*out = (struct exits){ 0 };

	bool ok = mark_turns(&s, region->body, body_insn_at(region->body, head), 0);
	merge_places(out);
	arena_free(&scratch);
	return ok;
}
