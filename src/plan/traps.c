#include "plan/traps.h"

#include <inttypes.h>

#include "base/notice.h"
#include "code/body.h"
#include "code/exits.h"
#include "fetch/lower.h"
#include "fetch/variable.h"
#include "plan/plan.h"
#include "plan/sidestep.h"

/* Moves a probe a few instructions on, where it is hit as often and fetches the same. */

#define MAX_STEPS 12

struct reads {
	uint64_t regs;
	bool memory;
};

static void add_fetch(struct reads *reads, const struct fetch *f)
{
	if (f->root == FETCH_REGISTER)
		reads->regs |= UINT64_C(1) << f->reg;
	reads->memory |= f->root != FETCH_REGISTER || f->depth;
}

/* A hit must also be seen when the very next instruction crashes, so nothing that may fault is
 * passed: no memory but the stack and the file's own, and nothing that the decoder cannot model. */
static bool can_pass(const struct insn *insn, const struct arch *arch, struct reads reads,
		     bool must_move)
{
	bool is_copy = insn->copy_to != ARCH_NO_REG || insn->narrow_size;
	bool is_own_memory = insn->address.known &&
			     (insn->address.base == arch->sp || insn->address.base == ARCH_NO_REG);
	bool only_computes = !insn->address.known && !insn->indexed &&
			     __builtin_popcountll(insn->regs_written) <= 1;

	if (insn->kind == INSN_NOP)
		return true;
	if (insn->kind != INSN_PLAIN || insn->regs_written & reads.regs ||
	    (insn->writes_memory && reads.memory))
		return false;
	return must_move || is_own_memory || ((is_copy || only_computes) && !insn->writes_memory);
}

/* Moves `point` off an instruction that cannot be probed and, with `for_speed`, on to one that the
 * kernel emulates. It stays where it is if there is no such place. */
static void slide_point(const struct body *body, const struct program *program, bool for_speed,
			struct trap *point)
{
	const struct arch *arch = body->module->elf->arch;
	const struct body_insn *at = body_insn_at(body, point->vaddr);
	struct reads reads = { 0 };
	struct err ignored;

	for (size_t i = 0; i < program->n_fetches; i++)
		if (point->roles & (program->fetches[i].at_entry ? TRAP_ENTRY : TRAP_HIT))
			add_fetch(&reads, &program->fetches[i]);
	if (point->frame.size)
		add_fetch(&reads, &point->frame);
	if (reads.regs >> arch->pc & 1)
		return;

	bool must_move = !body_check(body, point->vaddr, &ignored);
	for (unsigned n = 0; at && n < MAX_STEPS && (must_move || for_speed); n++) {
		if ((must_move || at->insn.emulated) && body_check(body, at->vaddr, &ignored)) {
			point->vaddr = at->vaddr;
			if (at->insn.emulated)
				return;
			must_move = false;
		}
		at = can_pass(&at->insn, arch, reads, must_move) ? body_next_in_step(body, at)
								 : NULL;
	}
}

/* The addresses that a plan needs probed: its site, or a function's exits, and the
 * companion at the function's entry. */

static struct trap *point_at(struct plan *plan, uint64_t vaddr, struct arena *a)
{
	for (size_t i = 0; i < plan->traps.n; i++)
		if (plan->traps.at[i].vaddr == vaddr && !plan->traps.at[i].is_kernel_return)
			return &plan->traps.at[i];

	struct trap *point = ARENA_PUSH(a, &plan->traps);
	point->vaddr = vaddr;
	return point;
}

static void frame_by_stack_pointer(struct trap *point, const struct arch *arch, int64_t addend)
{
	point->frame = (struct fetch){ FETCH_REGISTER, arch->sp, .size = 8 };
	point->frame_addend = addend;
}

/* The CFA names a call: it is the same at its entry, in its body and at its return. */
static bool find_frame(const struct points_request *request, struct trap *point)
{
	const struct elf *elf = request->site->module->elf;
	struct arena scratch = { 0 };
	struct builder b = { .arena = &scratch, .elf = elf };
	struct locator l;

	if (point->vaddr == request->body->entry ||
	    (request->site->is_entry && point->vaddr == request->site->vaddr)) {
		frame_by_stack_pointer(point, elf->arch, elf->arch->entry_cfa_offset);
		return true;
	}
	variable_init(&l, &b, request->site, request->body, point->vaddr);
	bool found = lower_as_fetch(&b, variable_cfa(&l), &point->frame, &point->frame_addend);
	builder_free(&b);
	arena_free(&scratch);
	return found;
}

static bool add_sliding(struct points_request *request, struct plan *plan, uint64_t vaddr,
			unsigned roles, bool is_paired, struct arena *a, struct err *e)
{
	struct trap point = { .vaddr = vaddr, .roles = roles };

	if (is_paired && !find_frame(request, &point)) {
		err_set(e, ERR_UNSUPPORTED,
			"no call frame information covers 0x%" PRIx64
			", so its hits cannot be matched with their calls",
			vaddr);
		return err_remedy(e, "probe the function's entry instead");
	}
	/* The kernel's return probe traps at the entry anyway, and a second address would trap
	 * again. */
	bool shares_trap = traps_use_kernel_return(plan) && vaddr == request->body->entry;
	if (request->may_move || roles == TRAP_ENTRY)
		slide_point(request->body, &plan->program,
			    request->options->may_slide && !shares_trap && !plan->is_go, &point);
	if (!request->site->is_exact || request->site->marker || roles == TRAP_ENTRY)
		sidestep_trap(request->body, &plan->program, &point);
	if (!body_check(request->body, point.vaddr, e))
		return false;

	struct trap *merged = point_at(plan, point.vaddr, a);
	point.roles |= merged->roles;
	*merged = point;
	return true;
}

static bool entry_loops(const struct points_request *request)
{
	const struct body_insn *first = body_insn_at(request->body, request->body->entry);

	return !request->site->is_go && first && first->is_target;
}

static const char *return_hazard(const struct points_request *request, struct arena *a)
{
	const struct plan_options *options = request->options;
	struct module *m = request->site->module;
	const char *hazard = exits_function_hazard(request->body, a);
	struct err e;

	if (!hazard)
		hazard = options->process_hazard;
	if (!hazard && m->elf->is_library)
		hazard = "a shared library can be loaded by any program";
	if (!hazard)
		hazard = exits_file_hazard(m, true, a);
	if (!hazard && exits_may_recurse(request->bodies, request->body))
		hazard = "it can come to call itself, and the kernel sees only 64 returns deep";
	if (!hazard && entry_loops(request))
		hazard = "a loop comes back to its first instruction";
	if (!hazard && !body_check(request->body, request->body->entry, &e))
		hazard = "its first instruction cannot be probed";
	return hazard;
}

static bool uses_kernel_return(const struct points_request *request, const struct plan *plan,
			       struct arena *a)
{
	enum plan_returns mode = request->options->returns;
	const char *hazard = mode == PLAN_RETURNS_EXITS ? NULL : return_hazard(request, a);

	if (mode == PLAN_RETURNS_KERNEL && hazard)
		notice_warning(
			"the kernel's return probe on %s may crash the program or miss returns: %s",
			plan->name, hazard);
	if (mode != PLAN_RETURNS_AUTO)
		notice_verbose("%s: %s, as --return-mode asks", plan->name,
			       mode == PLAN_RETURNS_KERNEL ? "the kernel's return probe"
							   : "probes on its exits");
	else if (hazard)
		notice_verbose("%s: probes on its exits, because %s", plan->name, hazard);
	else
		notice_verbose("%s: the kernel's return probe, because nothing suggests danger",
			       plan->name);
	return mode == PLAN_RETURNS_KERNEL || (mode == PLAN_RETURNS_AUTO && !hazard);
}

static bool add_exits(struct points_request *request, struct plan *plan, struct arena *a,
		      struct err *e)
{
	static const struct {
		unsigned kind, role;
	} roles[] = {
		{ EXIT_RETURN, TRAP_HIT },
		{ EXIT_TAIL, TRAP_TAIL },
		{ EXIT_CALLEE, TRAP_CALLEE },
		{ EXIT_CALLEE_RETURN, TRAP_CALLEE_HIT },
	};
	const struct arch *arch = request->site->module->elf->arch;
	struct exits exits = { 0 };

	if (!exits_find(request->bodies, request->body, a, &exits, e))
		return false;
	request->unseen = exits.unseen ? exits.unseen : exits.n ? NULL : "it never returns";
	for (size_t i = 0; i < exits.n; i++) {
		struct trap *point = point_at(plan, exits.at[i].vaddr, a);

		frame_by_stack_pointer(point, arch, arch->entry_cfa_offset);
		for (size_t j = 0; j < COUNT(roles); j++)
			point->roles |= exits.at[i].kinds & roles[j].kind ? roles[j].role : 0;
	}
	return true;
}

static void add_role(struct plan *plan, uint64_t vaddr, unsigned role, struct arena *a)
{
	const struct arch *arch = plan->module->elf->arch;
	struct trap *point = point_at(plan, vaddr, a);

	point->roles |= role;
	if (!point->frame.size)
		frame_by_stack_pointer(point, arch, arch->entry_cfa_offset);
}

/* Where it shows that the jump was not taken, before the stack changes; 0 if nowhere. */
static uint64_t not_taken_at(const struct body *body, const struct body_insn *jump)
{
	const struct body_insn *at = body_fall_through(body, jump);
	struct err ignored;

	while (at && !body_check(body, at->vaddr, &ignored)) {
		bool is_plain = at->insn.kind == INSN_PLAIN || at->insn.kind == INSN_NOP;

		at = is_plain && !(at->insn.regs_written >> body->module->elf->arch->sp & 1)
			     ? body_fall_through(body, at)
			     : NULL;
	}
	return at ? at->vaddr : 0;
}

static bool can_see_turns(const struct body *body)
{
	const struct body_insn *first = body_insn_at(body, body->entry);
	struct err ignored;

	for (const struct body_insn *at = body->at; at < body->at + body->n; at++)
		if (body_jump_target(body, at) == first &&
		    (!body_check(body, at->vaddr, &ignored) ||
		     (at->insn.kind == INSN_BRANCH && !not_taken_at(body, at))))
			return false;
	return !first->is_switch_target;
}

/* Where a function starts with a loop's head, the jumps back tell the next turn from a new call.
 * Its exits would not: longjmp and some tail calls leave unseen. */
static bool add_turns(struct points_request *request, struct plan *plan, struct arena *a,
		      struct err *e)
{
	const struct body *body = request->body;
	const struct body_insn *first = body_insn_at(body, body->entry);
	bool hits_once = request->site->is_entry && request->may_move && !plan->is_return;
	uint64_t last = 0;

	for (size_t i = 0; i < plan->traps.n; i++)
		if (plan->traps.at[i].roles & (TRAP_ENTRY | (hits_once ? TRAP_HIT : 0)))
			last = MAX(last, plan->traps.at[i].vaddr);
	if (!last)
		return true;
	if (!can_see_turns(body)) {
		err_set(e, ERR_UNSUPPORTED,
			"%s starts with a loop whose turns cannot be told from calls", plan->name);
		return err_remedy(e, "probe its address, 0x%" PRIx64 ", to see every turn",
				  body->entry);
	}
	for (size_t i = 0; i < plan->traps.n; i++) {
		struct trap *point = &plan->traps.at[i];

		point->roles |= point->roles & TRAP_ENTRY ? TRAP_ENTRY_ONCE : 0;
		point->roles |= point->roles & TRAP_HIT && hits_once ? TRAP_HIT_ONCE : 0;
	}
	add_role(plan, last, TRAP_STRAIGHT, a);
	for (const struct body_insn *at = body->at; at < body->at + body->n; at++) {
		if (body_jump_target(body, at) != first)
			continue;
		add_role(plan, at->vaddr, TRAP_TURN, a);
		if (at->insn.kind == INSN_BRANCH)
			add_role(plan, not_taken_at(body, at), TRAP_STRAIGHT, a);
	}
	return true;
}

static bool add_return(struct points_request *request, struct plan *plan, struct arena *a,
		       struct err *e)
{
	if (uses_kernel_return(request, plan, a)) {
		struct trap *point = point_at(plan, request->body->entry, a);

		point->roles = TRAP_HIT;
		point->is_kernel_return = true;
		frame_by_stack_pointer(point, request->site->module->elf->arch, 0);
		if (!body_check(request->body, point->vaddr, e))
			return false;
	} else if (!add_exits(request, plan, a, e)) {
		return false;
	}
	return add_sliding(request, plan, request->vaddr, TRAP_ENTRY, true, a, e);
}

static bool add_semaphore(const struct site *site, struct plan *plan, struct err *e)
{
	const struct elf *elf = site->module->elf;
	uint64_t vaddr = site->marker->semaphore_vaddr, offset;
	const struct elf_segment *segment = elf_segment_at(elf, vaddr);

	if (!segment || !(segment->flags & PF_W) || vaddr % 2 ||
	    !elf_vaddr_to_offset(elf, vaddr, &offset)) {
		err_set(e, ERR_UNSAFE,
			"the semaphore of marker %s:%s is not in the file's writable data",
			site->marker->provider, site->marker->name);
		return err_remedy(e, "rebuild with the semaphore in the .probes section");
	}
	for (size_t i = 0; i < plan->traps.n; i++)
		if (plan->traps.at[i].roles & TRAP_HIT)
			plan->traps.at[i].semaphore_offset = offset;
	plan->semaphore_needs_started = marker_semaphore_is_shared(elf, offset);
	return true;
}

static bool find_offsets(struct plan *plan, struct err *e)
{
	for (struct trap *at = plan->traps.at; at < plan->traps.at + plan->traps.n; at++)
		if (!elf_vaddr_to_offset(plan->module->elf, at->vaddr, &at->file_offset))
			return err_set(e, ERR_BAD_FILE, "address 0x%" PRIx64 " lies outside %s",
				       at->vaddr, plan->module->path);
	return true;
}

bool traps_use_kernel_return(const struct plan *plan)
{
	for (size_t i = 0; i < plan->traps.n; i++)
		if (plan->traps.at[i].is_kernel_return)
			return true;
	return false;
}

bool traps_judge_again(struct plan *plan, const struct plan_options *options, struct bodies *cache,
		       struct arena *a, struct err *e)
{
	struct site site = { plan->module, .is_go = plan->is_go };
	struct points_request request = { &site,
					  body_around(cache, plan->module, plan->func_vaddr, e),
					  cache, options };
	struct plan old = *plan;

	if (!request.body)
		return false;
	if (uses_kernel_return(&request, plan, a))
		return true;
	memset(&plan->traps, 0, sizeof(plan->traps));
	for (size_t i = 0; i < old.traps.n; i++)
		if (!old.traps.at[i].is_kernel_return)
			*ARENA_PUSH(a, &plan->traps) = old.traps.at[i];
	if (!add_exits(&request, plan, a, e))
		return false;
	if (request.unseen)
		notice_warning("%s: some returns cannot be seen, and count as unpaired: %s",
			       plan->name, request.unseen);
	return find_offsets(plan, e);
}

bool traps_make(struct points_request *request, struct plan *plan, struct arena *a, struct err *e)
{
	const struct site *site = request->site;
	bool is_paired = program_needs_entry(&plan->program);

	if (plan->is_return) {
		if (!add_return(request, plan, a, e))
			return false;
	} else if (!add_sliding(request, plan, request->vaddr, TRAP_HIT,
				is_paired || (site->is_entry && request->may_move &&
					      entry_loops(request)),
				a, e)) {
		return false;
	} else if (is_paired) {
		/* It stays on the first instruction, so that it cannot slide past the site itself.
		 */
		struct trap first = { .vaddr = request->body->entry, .roles = TRAP_ENTRY };

		sidestep_trap(request->body, &plan->program, &first);

		struct trap *entry = point_at(plan, first.vaddr, a);

		entry->roles |= TRAP_ENTRY;
		frame_by_stack_pointer(entry, site->module->elf->arch,
				       site->module->elf->arch->entry_cfa_offset);
		if (!body_check(request->body, entry->vaddr, e))
			return false;
	}
	if (entry_loops(request) && !add_turns(request, plan, a, e))
		return false;
	return find_offsets(plan, e) &&
	       (!site->marker || !site->marker->semaphore_vaddr || add_semaphore(site, plan, e));
}
