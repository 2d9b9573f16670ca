/* traps.c - the addresses that a plan needs probed, and what each of them is for.
 *
 * Most plans have one trap, at their site. A return needs its entry too, for the arguments and the
 * duration, and then one trap for each exit (code/exits.c). The traps of one call are matched by
 * its CFA, so each says how to work that out from a register. live/calls.c plays their roles. */
#include "plan/traps.h"

#include <inttypes.h>

#include "base/notice.h"
#include "code/address.h"
#include "code/prologue.h"
#include "fetch/lower.h"
#include "fetch/marker.h"
#include "fetch/pausing.h"
#include "fetch/variable.h"
#include "plan/sidestep.h"

/* The search for a function's callers reads all of the file's code. */
#define MAX_SEARCHED_FOR_SPEED (8 << 20)
#define MAX_CALLERS_FOR_SPEED 32

/* Sliding: moving a trap a few instructions on, where it is hit as often and fetches the same */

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

static struct reads reads_of(const struct plan *plan, const struct trap *trap)
{
	const struct arch *arch = plan->module->elf->arch;
	const struct program *program = &plan->program;
	struct reads reads = { 0 };

	for (size_t i = 0; i < program->n_fetches; i++)
		if (trap->roles & (program->fetches[i].at_entry ? TRAP_ENTRY : TRAP_HIT))
			add_fetch(&reads, &program->fetches[i]);
	if (trap->frame.size)
		add_fetch(&reads, &trap->frame);
	if (trap->roles & TRAP_RETURNED) { /* the return address, and what tells calls apart */
		reads.memory = true;
		reads.regs |= plan->has_witness ? arch->callee_saved : 0;
		reads.regs |= arch->link == ARCH_NO_REG ? 0 : UINT64_C(1) << arch->link;
	}
	return reads;
}

/* Moves `trap` off an instruction that cannot be probed and, with `for_speed`, on to one that the
 * kernel emulates. It stays where it is if there is no such place. */
static void slide(const struct body *body, const struct plan *plan, bool for_speed,
		  struct trap *trap)
{
	const struct arch *arch = body->module->elf->arch;
	const struct body_insn *at = body_insn_at(body, trap->vaddr);
	struct reads reads = reads_of(plan, trap);
	struct err ignored;

	if (reads.regs >> arch->pc & 1)
		return;

	bool must_move = !body_check(body, trap->vaddr, &ignored);
	for (unsigned n = 0; at && n < MAX_STEPS && (must_move || for_speed); n++) {
		if ((must_move || at->insn.emulated) && body_check(body, at->vaddr, &ignored)) {
			trap->vaddr = at->vaddr;
			if (at->insn.emulated)
				return;
			must_move = false;
		}
		at = can_pass(&at->insn, arch, reads, must_move) &&
				     !sidestep_disturbs_pause(body, at, &plan->program, trap)
			     ? body_next_in_step(body, at)
			     : NULL;
	}
}

static bool is_emulated(const struct body *body, uint64_t vaddr)
{
	const struct body_insn *at = body_insn_at(body, vaddr);

	return at && at->insn.emulated && !body_avoids(body, at);
}

/* Traps and their frames */

/* What happens after a call belongs to that call, and not to one that starts at the same address.
 */
static bool stands_apart(const struct trap *trap)
{
	return trap->is_kernel_return || trap->roles & (TRAP_RETURNED | TRAP_OUTSIDE);
}

static void add_trap(struct plan *plan, struct trap trap, struct arena *a)
{
	for (struct trap *at = plan->traps.at; at < plan->traps.at + plan->traps.n; at++) {
		if (at->vaddr != trap.vaddr || stands_apart(at) || stands_apart(&trap))
			continue;
		trap.roles |= at->roles;
		if (trap.frame.size &&
		    !(at->frame.size && trap.roles & (TRAP_TURN | TRAP_STRAIGHT)))
			*at = trap;
		at->roles = trap.roles;
		return;
	}
	*ARENA_PUSH(a, &plan->traps) = trap;
}

static void frame_by_stack_pointer(struct trap *trap, const struct arch *arch, int64_t addend)
{
	trap->frame = (struct fetch){ .root = FETCH_REGISTER, .reg = arch->sp, .size = 8 };
	trap->frame_addend = addend;
}

/* The CFA names a call: it is the same at its entry, in its body and at its return. */
static bool find_frame(const struct traps_request *request, struct trap *trap, struct err *e)
{
	const struct elf *elf = request->site->module->elf;
	struct arena scratch = { 0 };
	struct builder b = { .arena = &scratch, .elf = elf };
	struct locator l;

	if (trap->vaddr == request->body->entry ||
	    (request->site->is_entry && trap->vaddr == request->site->vaddr)) {
		frame_by_stack_pointer(trap, elf->arch, elf->arch->entry_cfa_offset);
		return true;
	}
	variable_init(&l, &b, request->site, request->body, trap->vaddr);
	bool found = lower_as_fetch(&b, variable_cfa(&l), &trap->frame, &trap->frame_addend);
	builder_free(&b);
	arena_free(&scratch);
	if (found)
		return true;
	err_set(e, ERR_UNSUPPORTED,
		"no call frame information covers 0x%" PRIx64
		", so its hits cannot be matched with their calls",
		trap->vaddr);
	return err_remedy(e, "probe the function's entry instead");
}

static struct trap trap_of(const struct exit_place *place, const struct arch *arch)
{
	static const struct {
		unsigned kind, role;
	} roles[] = {
		{ EXIT_RETURN, TRAP_HIT },        { EXIT_TAIL, TRAP_TAIL },
		{ EXIT_CALLEE, TRAP_CALLEE },     { EXIT_CALLEE_RETURN, TRAP_CALLEE_HIT },
		{ EXIT_RETURNED, TRAP_RETURNED }, { EXIT_OUTSIDE, TRAP_OUTSIDE },
		{ EXIT_TURN, TRAP_TURN },         { EXIT_STRAIGHT, TRAP_STRAIGHT },
	};
	struct trap trap = { .vaddr = place->vaddr };

	for (size_t i = 0; i < COUNT(roles); i++)
		trap.roles |= place->kinds & roles[i].kind ? roles[i].role : 0;
	frame_by_stack_pointer(&trap, arch, place->frame);
	return trap;
}

static bool add_places(const struct traps_request *request, const struct exits *places,
		       struct plan *plan, struct arena *a, struct err *e)
{
	const struct arch *arch = plan->module->elf->arch;

	for (size_t i = 0; i < places->n; i++) {
		struct trap trap = trap_of(&places->at[i], arch);
		struct frame_row row;

		/* A loop back to a function's first instruction has the stack of the entry. */
		if (trap.frame_addend == EXIT_FRAME_VARIES && !request->site->is_inlined &&
		    !cfi_find(module_frames(plan->module), trap.vaddr, &row))
			trap.frame_addend = arch->entry_cfa_offset;
		if (trap.frame_addend == EXIT_FRAME_VARIES && !find_frame(request, &trap, e))
			return false;
		add_trap(plan, trap, a);
	}
	return true;
}

/* The site itself, or a return's entry. */
static bool add_site(const struct traps_request *request, struct plan *plan, unsigned roles,
		     bool is_paired, struct arena *a, struct err *e)
{
	const struct site *site = request->site;
	struct trap trap = { .vaddr = request->vaddr, .roles = roles };
	/* A uretprobe traps at the entry anyway, and a second address would trap again. An inlined
	 * copy may be over by the next emulated instruction. */
	bool stays = plan->is_return && (site->is_inlined || (request->options->wants_uretprobes &&
							      trap.vaddr == request->body->entry));

	if (is_paired && !find_frame(request, &trap, e))
		return false;
	if (request->may_move || roles == TRAP_ENTRY)
		slide(request->body, plan, request->options->may_slide && !stays && !plan->is_go,
		      &trap);
	if (!site->is_exact || site->marker || roles == TRAP_ENTRY)
		sidestep_trap(request->body, &plan->program, &trap);
	if (!body_check(request->body, trap.vaddr, e))
		return false;
	add_trap(plan, trap, a);
	return true;
}

/* It stays on the first instruction, so that it cannot slide past the site itself. */
static bool add_companion(const struct traps_request *request, struct plan *plan, struct arena *a,
			  struct err *e)
{
	const struct arch *arch = plan->module->elf->arch;
	struct trap entry = { .vaddr = request->body->entry, .roles = TRAP_ENTRY };

	sidestep_trap(request->body, &plan->program, &entry);
	frame_by_stack_pointer(&entry, arch, arch->entry_cfa_offset);
	add_trap(plan, entry, a);
	return body_check(request->body, entry.vaddr, e);
}

/* Loops that come back to where a call starts */

static bool entry_loops(const struct traps_request *request)
{
	const struct body_insn *first = body_insn_at(request->body, request->body->entry);

	return !request->site->is_go && first && first->is_target;
}

/* Only debug info gives one copy several starts. */
static bool is_other_start(const struct site *site, const struct site *other)
{
	return other->is_inlined && other->vaddr != site->vaddr && site->scopes.n &&
	       other->scopes.n &&
	       die_same(&site->scopes.at[site->scopes.n - 1],
			&other->scopes.at[other->scopes.n - 1]);
}

static struct exit_region region_of_copy(const struct traps_request *request, uint64_t start,
					 struct arena *a)
{
	const struct site *site = request->site;
	struct exit_region region = { .body = request->body,
				      .start = start,
				      .ranges = site->ranges,
				      .starts_with_loop = site->repeats };
	struct {
		uint64_t *at;
		size_t n, cap;
	} starts = { 0 };

	for (size_t i = 0; i < request->all_sites->n; i++) {
		const struct site *other = &request->all_sites->at[i];

		if (is_other_start(site, other) && !other->is_rejoined)
			*ARENA_PUSH(a, &starts) = other->vaddr;
	}
	region.other_starts = starts.at;
	region.n_other_starts = starts.n;
	return region;
}

/* The jumps back tell the next turn from a new call. The exits would not, since longjmp and some
 * tail calls leave unseen. `once` has the roles that a further turn passes over. */
static bool add_turns(const struct traps_request *request, const struct exit_region *region,
		      uint64_t head, unsigned once, struct plan *plan, struct arena *a,
		      struct err *e)
{
	struct trap *last = NULL;
	struct exits turns;

	for (struct trap *at = plan->traps.at; at < plan->traps.at + plan->traps.n; at++) {
		at->roles |= at->roles & once & TRAP_ENTRY ? TRAP_ENTRY_ONCE : 0;
		at->roles |= at->roles & once & TRAP_HIT ? TRAP_HIT_ONCE : 0;
		if (at->roles & once && (!last || at->vaddr > last->vaddr))
			last = at;
	}
	if (!last)
		return true;
	last->roles |= TRAP_STRAIGHT;
	if (exits_of_turns(region, head, a, &turns))
		return add_places(request, &turns, plan, a, e);
	err_set(e, ERR_UNSUPPORTED, "%s starts with a loop whose turns cannot be told from calls",
		plan->name);
	return err_remedy(e, "probe its address, 0x%" PRIx64 ", to see every turn", head);
}

/* A call that began at another start passes this one as a loop's turn would. */
static bool add_rejoining(const struct traps_request *request, unsigned once, struct plan *plan,
			  struct arena *a, struct err *e)
{
	struct exit_region region = region_of_copy(request, request->site->vaddr, a);

	for (size_t i = 0; i < request->all_sites->n; i++) {
		region.start = request->all_sites->at[i].vaddr;
		if (is_other_start(request->site, &request->all_sites->at[i]) &&
		    !add_turns(request, &region, request->site->vaddr, once, plan, a, e))
			return false;
	}
	return true;
}

static bool start_is_passed_again(const struct traps_request *request)
{
	return request->site->repeats || request->site->is_rejoined ||
	       (request->site->is_entry && request->may_move && entry_loops(request));
}

static bool add_loops(const struct traps_request *request, struct plan *plan, struct arena *a,
		      struct err *e)
{
	const struct site *site = request->site;
	const struct body *body = request->body;
	/* Of an inlined copy's traps, only a companion lies at the host's entry. */
	unsigned of_site = !start_is_passed_again(request) ? 0
			   : plan->is_return               ? TRAP_ENTRY
							   : TRAP_HIT;
	unsigned of_host = (plan->is_inlined ? 0 : TRAP_ENTRY) | (site->is_inlined ? 0 : of_site);
	struct exit_region region = {
		.body = body, .start = body->entry, .ranges = body->parts, .starts_with_loop = true
	};

	if (entry_loops(request) && !add_turns(request, &region, region.start, of_host, plan, a, e))
		return false;
	if (site->is_rejoined)
		return add_rejoining(request, of_site, plan, a, e);
	if (!site->repeats)
		return true;
	region = region_of_copy(request, site->vaddr, a);
	return add_turns(request, &region, region.start, of_site, plan, a, e);
}

/* Returns */

static bool fetches_at_hit(const struct program *p, enum fetch_root root, uint64_t regs)
{
	for (const struct fetch *f = p->fetches; f < p->fetches + p->n_fetches; f++)
		if (!f->at_entry && f->root == root &&
		    (root != FETCH_REGISTER || regs >> f->reg & 1))
			return true;
	return false;
}

static bool reads_stack_at_hit(const struct plan *plan)
{
	const struct arch *arch = plan->module->elf->arch;
	uint64_t sp = UINT64_C(1) << arch->sp;

	return fetches_at_hit(&plan->program, FETCH_REGISTER, sp) ||
	       pausing_reads(&plan->program, arch, false).regs & sp;
}

/* Go's results may lie on the stack. Otherwise it is only searched for a pointer that is known. */
static struct exit_request search_for(const struct plan *plan, struct exit_request search)
{
	search.reads_stack = plan->is_go && reads_stack_at_hit(plan);
	return search;
}

static const struct trap *entry_of(const struct plan *plan)
{
	for (size_t i = 0; i < plan->traps.n; i++)
		if (plan->traps.at[i].roles & TRAP_ENTRY)
			return &plan->traps.at[i];
	return NULL;
}

/* A call can be suspended on a shared stack only inside another call. The registers that it must
 * preserve tell it from others, as far as the entry's trap still finds them untouched. */
static void choose_witness(const struct body *body, struct plan *plan)
{
	const struct trap *entry = entry_of(plan);
	uint64_t written = 0, saved = 0;
	struct arena scratch = { 0 };

	for (const struct body_insn *at = body->at; at < body->at + body->n; at++) {
		const struct insn *insn = &at->insn;

		plan->has_witness |= insn->kind == INSN_CALL || insn->kind == INSN_INDIRECT_CALL ||
				     (insn->kind == INSN_INDIRECT_JUMP && !at->is_switch) ||
				     (insn->target && !body_covers(body, insn->target));
		written |= __builtin_popcountll(insn->regs_written) == 1 ? insn->regs_written : 0;
		saved |= insn->stored_reg == ARCH_NO_REG ? 0 : UINT64_C(1) << insn->stored_reg;
		saved |= insn->second_stored_reg == ARCH_NO_REG
				 ? 0
				 : UINT64_C(1) << insn->second_stored_reg;
	}
	plan->has_witness &= entry && !plan->is_go;
	plan->kept_regs = 0;
	/* Code that changes such a register without saving it follows another convention. */
	if (!plan->has_witness || plan->is_inlined ||
	    plan_witness_regs(body->module->elf->arch) & written & ~saved)
		return;
	for (unsigned reg = 0; reg < ARCH_MAX_REGS; reg++)
		if (plan_witness_regs(body->module->elf->arch) >> reg & 1 &&
		    (entry->vaddr == body->entry ||
		     prologue_keeps(body, entry->vaddr, reg, &scratch)))
			plan->kept_regs |= UINT64_C(1) << reg;
	arena_free(&scratch);
}

static void note_reentry(const struct body *body, struct plan *plan)
{
	const struct trap *entry = entry_of(plan);

	for (const struct trap *at = plan->traps.at; entry && at < plan->traps.at + plan->traps.n;
	     at++)
		plan->is_reentered |= at->roles & TRAP_CALLEE && !plan->is_inlined &&
				      at->vaddr >= body->entry && at->vaddr <= entry->vaddr;
}

static bool steps_over_any(const struct body *body, const struct exits *exits, uint64_t entry)
{
	for (size_t i = 0; i < exits->n; i++)
		if (exits->at[i].vaddr != entry && !is_emulated(body, exits->at[i].vaddr))
			return true;
	return false;
}

/* The kernel single-steps x86's `ret`, at about three times the cost of a jump or a call, which it
 * emulates. One of those often follows where the function returns to. */
static bool add_cheaper_exits(const struct traps_request *request, const struct exits *own,
			      struct plan *plan, struct arena *a)
{
	struct exit_request search = search_for(plan, request->exits);
	const struct elf *elf = plan->module->elf;
	size_t n_before = plan->traps.n;
	struct exits after;
	struct err ignored;

	/* A pause comes after the instruction, and `ret` changes no result. */
	if (!request->options->may_return_in_callers || pausing_is_needed(&plan->program) ||
	    plan->is_go || reads_stack_at_hit(plan) ||
	    elf_segment_at(elf, request->body->entry)->file_size > MAX_SEARCHED_FOR_SPEED ||
	    !steps_over_any(request->body, own, entry_of(plan)->vaddr) ||
	    !exits_in_callers(&search, request->body, a, &after) || after.n > MAX_CALLERS_FOR_SPEED)
		return false;
	for (size_t i = 0; i < after.n; i++) {
		struct trap trap = trap_of(&after.at[i], elf->arch);
		const struct body *caller =
			body_around(search.bodies, plan->module, trap.vaddr, &ignored);

		slide(caller, plan, true, &trap);
		if (!is_emulated(caller, trap.vaddr)) {
			plan->traps.n = n_before;
			return false;
		}
		add_trap(plan, trap, a);
	}
	return true;
}

static bool add_exits(const struct traps_request *request, struct plan *plan, struct arena *a,
		      struct err *e)
{
	struct exit_request search = search_for(plan, request->exits);
	struct exits exits;

	choose_witness(request->body, plan);
	if (request->site->is_inlined) {
		struct exit_region region = region_of_copy(request, entry_of(plan)->vaddr, a);

		exits_of_inlined(&search, &region, a, &exits);
	} else if (!exits_find(&search, request->body, a, &exits, e)) {
		return false;
	} else if (add_cheaper_exits(request, &exits, plan, a)) {
		return true;
	}
	if (exits.unseen)
		notice_verbose("%s: a return may go unseen: %s", plan->name, exits.unseen);
	plan->misses_returns = exits.unseen != NULL;
	plan->returns_to_other_files = exits.needs_other_files;
	if (!add_places(request, &exits, plan, a, e))
		return false;
	note_reentry(request->body, plan);
	return true;
}

static bool add_uretprobe(const struct traps_request *request, struct plan *plan, struct arena *a,
			  struct err *e)
{
	struct trap trap = { .vaddr = request->body->entry,
			     .roles = TRAP_HIT,
			     .is_kernel_return = true };

	frame_by_stack_pointer(&trap, plan->module->elf->arch, 0);
	add_trap(plan, trap, a);
	return body_check(request->body, trap.vaddr, e);
}

/* Where no value and no duration needs the entry, and each exit stands for itself. */
static void drop_entry_if_unused(struct plan *plan)
{
	size_t n = 0;

	for (size_t i = 0; i < plan->traps.n; i++)
		if (!(plan->traps.at[i].roles & TRAP_HIT) && plan->traps.at[i].roles != TRAP_ENTRY)
			return;
	if (program_needs_entry(&plan->program) || plan->is_go || plan->traps.n < 2)
		return;
	for (size_t i = 0; i < plan->traps.n; i++) {
		struct trap trap = plan->traps.at[i];

		trap.roles &= ~(unsigned)TRAP_ENTRY;
		trap.frame.size = 0;
		if (trap.roles)
			plan->traps.at[n++] = trap;
	}
	plan->traps.n = n;
	plan->has_witness = false;
}

static bool add_return(const struct traps_request *request, struct plan *plan, struct arena *a,
		       struct err *e)
{
	if (request->options->wants_uretprobes && !plan->is_inlined)
		return add_uretprobe(request, plan, a, e) &&
		       add_site(request, plan, TRAP_ENTRY, true, a, e);
	if (!add_site(request, plan, TRAP_ENTRY, true, a, e) || !add_exits(request, plan, a, e))
		return false;
	if (request->options->needs_no_durations && !plan->misses_returns)
		drop_entry_if_unused(plan);
	return true;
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

bool traps_renew(struct plan *plan, const struct plan_options *options, struct exit_request search,
		 struct arena *a, struct err *e)
{
	struct site site = { .module = plan->module, .is_go = plan->is_go };
	struct traps_request request = {
		.site = &site,
		.body = body_around(search.bodies, plan->module, plan->func_vaddr, e),
		.options = options,
		.exits = search,
	};
	struct plan old = *plan;

	if (!request.body)
		return false;
	if (plan_has_uretprobe(plan) && options->wants_uretprobes)
		return true;
	if (!plan_has_uretprobe(plan)) {
		choose_witness(request.body, plan);
		note_reentry(request.body, plan);
		return true;
	}
	notice_verbose("%s: its uretprobe gives way to probes on its exits", plan->name);
	memset(&plan->traps, 0, sizeof(plan->traps));
	for (size_t i = 0; i < old.traps.n; i++)
		if (!old.traps.at[i].is_kernel_return)
			*ARENA_PUSH(a, &plan->traps) = old.traps.at[i];
	if (!add_exits(&request, plan, a, e))
		return false;
	sidestep_plan(plan, search.bodies);
	return find_offsets(plan, e);
}

bool traps_in_other_file(const struct plan *plan, struct module *m, struct exit_request search,
			 struct arena *a, struct plan *out)
{
	struct call_sites sites;
	struct exits after;
	struct err ignored;

	/* The kernel finds a global relative to the file that the trap is in. */
	if (fetches_at_hit(&plan->program, FETCH_GLOBAL, 0) ||
	    pausing_reads(&plan->program, m->elf->arch, false).own_file)
		return false;

	/* A program may get a library's function from dlsym(). */
	bool by_pointer = plan->module->elf->is_library && !m->elf->is_library &&
			  symbols_imports(module_symbols(m), "dlsym");
	if (!call_sites_of_import(search.references, search.bodies, m, plan->module,
				  plan->func_vaddr, by_pointer, a, &sites))
		return false;
	exits_after_calls(search.bodies, m, &sites, a, &after);

	*out = *plan;
	out->module = m;
	memset(&out->traps, 0, sizeof(out->traps));
	for (size_t i = 0; i < after.n; i++)
		add_trap(out, trap_of(&after.at[i], m->elf->arch), a);
	return out->traps.n && find_offsets(out, &ignored);
}

/* The stack pointer before a call is the callee's CFA, and is the same again after it. */
bool traps_of_call(struct bodies *cache, const struct body *body, const struct body_insn *at,
		   struct plan *plan, struct arena *a)
{
	const struct arch *arch = plan->module->elf->arch;
	struct calling_insn call = { .vaddr = at->vaddr, .is_certain = true };
	struct trap start = { .vaddr = at->vaddr,
			      .roles = plan->call.is_tail ? TRAP_HIT : TRAP_ENTRY };
	struct exits after = { 0 };
	struct err ignored;

	if (!plan->call.is_tail) {
		frame_by_stack_pointer(&start, arch, 0);
		exits_after_calls(cache, plan->module, &(struct call_sites){ .at = &call, .n = 1 },
				  a, &after);
		if (!after.n)
			return false;
		plan->has_witness = !plan->is_go;
	}
	sidestep_trap(body, &plan->program, &start);
	if (plan->has_witness && start.vaddr == at->vaddr)
		plan->kept_regs = plan_witness_regs(arch);
	if (!body_check(body, start.vaddr, &ignored))
		return false;
	add_trap(plan, start, a);
	for (size_t i = 0; i < after.n; i++) {
		struct trap trap = trap_of(&after.at[i], arch);

		if (trap.roles == TRAP_RETURNED && !plan->is_go)
			slide(body, plan, true, &trap);
		add_trap(plan, trap, a);
	}
	return find_offsets(plan, &ignored);
}

bool traps_make(const struct traps_request *request, struct plan *plan, struct arena *a,
		struct err *e)
{
	const struct site *site = request->site;
	bool is_paired = program_needs_entry(&plan->program);
	bool ok = plan->is_return ? add_return(request, plan, a, e)
				  : add_site(request, plan, TRAP_HIT,
					     is_paired || start_is_passed_again(request), a, e) &&
					    (!is_paired || add_companion(request, plan, a, e));

	return ok && add_loops(request, plan, a, e) && find_offsets(plan, e) &&
	       (!site->marker || !site->marker->semaphore_vaddr || add_semaphore(site, plan, e));
}
