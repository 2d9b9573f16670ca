/* callees.c - plan the probes of a call tree.
 *
 * A callee is timed where it is called, not where it is defined:
 *
 *     handle:  call malloc      TRAP_ENTRY
 *              test %rax,%rax   TRAP_RETURNED
 *              call *8(%rax)    the same, and the pointer is fetched, to name its function
 *              jmp  reply       one trap; the callee lasts until handle() returns
 *
 * So the rest of the program calls malloc() at no cost, and it does not matter which file has the
 * callee or how that returns. The next level is the calls in each callee whose code is known. */
#include "plan/callees.h"

#include <ctype.h>

#include "base/glob.h"
#include "base/hash.h"
#include "base/notice.h"
#include "code/address.h"
#include "demangle/clone_suffix.h"
#include "demangle/demangle.h"
#include "plan/traps.h"

#define NAME_PART 26 /* two of them and a number fit an event's name */
#define TARGET_NAME_BYTES 240

struct tree_function {
	const struct body *body;
	const char *name, *group;
	unsigned depth;
	bool is_inlined; /* into `body`, of which only some calls are its own */
};

struct callee {
	struct module *module;
	uint64_t vaddr;   /* 0 if its code is not known, or not to be probed */
	const char *name; /* NULL for a pointer */
};

struct callee_search {
	const struct callees_request *request;
	struct arena *arena;
	struct plan_list *out;
	struct bodies bodies;
	struct {
		struct tree_function *at;
		size_t n, cap;
	} queue;
	struct hash names;  /* of the functions in the queue, by module and address */
	struct hash calls;  /* the instructions that were seen */
	struct hash events; /* the calls that each event's name stands for */
	size_t n_planned, n_left_out;
};

/* Which function is called */

/* What these do inside tells little, and every thread of the program would pay for it. */
static bool is_runtime_library(const struct module *m)
{
	static const char *const names[] = { "libc.",  "libc-",  "ld-",       "libm.",
					     "libm-",  "libdl",  "librt",     "libpthread",
					     "libc++", "libgcc", "libstdc++", "libunwind" };

	for (size_t i = 0; i < COUNT(names); i++)
		if (str_starts(path_base(m->path), names[i]))
			return true;
	return false;
}

static const char *readable_name(const struct callee_search *s, const struct body *from,
				 const char *symbol)
{
	struct demangled demangled;

	if (from->is_go || s->request->no_demangle)
		return symbol;

	struct symname suffix = clone_suffix_parse(symbol);
	const char *name = demangle(symbol, s->arena, &demangled)
				   ? demangled.name
				   : arena_strndup(s->arena, symbol, suffix.length);
	return suffix.is_part ? arena_printf(s->arena, "%s.part", name) : name;
}

static struct callee imported(const struct callee_search *s, const struct body *from,
			      const char *symbol)
{
	const struct module_list *files = &s->request->files;
	struct callee callee = { .name = readable_name(s, from, symbol) };

	for (size_t i = 0; i < files->n; i++) {
		struct symbol_list found = { 0 };

		symbols_named(module_symbols(files->at[i]), symbol, s->arena, &found);
		for (size_t k = 0; k < found.n; k++) {
			if (!found.at[k]->is_exported || found.at[k]->is_old_version)
				continue;
			callee.module = files->at[i];
			if (found.at[k]->kind == SYMBOL_FUNCTION &&
			    !is_runtime_library(callee.module))
				callee.vaddr = found.at[k]->vaddr;
			return callee;
		}
	}
	return callee;
}

static struct callee at_address(const struct callee_search *s, const struct body *from,
				uint64_t vaddr)
{
	struct module *m = from->module;
	const char *symbol = address_callee_name(m, vaddr);

	if (symbol && address_is_plt(m, vaddr))
		return imported(s, from, symbol);
	return (struct callee){
		.module = m,
		.vaddr = address_is_plt(m, vaddr) ? 0 : vaddr,
		.name = symbol ? readable_name(s, from, symbol) : address_label(m, vaddr, s->arena),
	};
}

/* Rust, and C with -fno-plt, call through the GOT, whose words do not change. */
static struct callee callee_of(const struct callee_search *s, const struct body *from,
			       const struct insn *insn)
{
	struct module *m = from->module;
	uint64_t slot = (uint64_t)insn->address.offset;

	if (insn->kind == INSN_CALL || insn->kind == INSN_JUMP)
		return at_address(s, from, insn->target);

	bool is_fixed = insn->address.known && insn->address.base == ARCH_NO_REG;
	const struct elf_section *section = is_fixed ? elf_section_at(m->elf, slot) : NULL;
	if (!section || !str_starts(section->name, ".got"))
		return (struct callee){ 0 };

	const struct elf_reloc *reloc = address_reloc_at(m, slot);
	if (reloc && reloc->symbol)
		return imported(s, from, reloc->symbol);

	uint64_t vaddr = address_pointer_at(m, slot);
	return vaddr ? at_address(s, from, vaddr) : (struct callee){ 0 };
}

/* Go's runtime switches stacks and goroutines inside its calls. */
static bool is_worth_entering(const struct body *body, const struct body *from, const char *name)
{
	return !body->is_fragment && body->is_go == from->is_go &&
	       !(body->is_go && (str_starts(name, "runtime.") || str_ends(name, ".abi0")));
}

static const char **name_slot(struct callee_search *s, const struct module *m, uint64_t vaddr)
{
	uint64_t key[] = { (uintptr_t)m, vaddr };

	return (const char **)hash_put(&s->names, key, sizeof(key));
}

/* Gives the one name that the function has in the tree, whichever alias it is called by. */
static const char *enqueue(struct callee_search *s, const struct tree_function *from,
			   struct callee callee)
{
	struct err ignored;

	if (!callee.vaddr)
		return callee.name;

	const char **name = name_slot(s, callee.module, callee.vaddr);
	if (*name)
		return *name;
	*name = callee.name;

	const struct body *body =
		from->depth + 1 < s->request->depth
			? body_around(&s->bodies, callee.module, callee.vaddr, &ignored)
			: NULL;
	if (body && body->entry == callee.vaddr && is_worth_entering(body, from->body, callee.name))
		*ARENA_PUSH(s->arena, &s->queue) =
			(struct tree_function){ .body = body,
						.name = callee.name,
						.group = from->group,
						.depth = from->depth + 1 };
	return callee.name;
}

/* The plan of one call */

static bool find_pointer(const struct insn *insn, struct fetch *f)
{
	*f = (struct fetch){ .root = FETCH_REGISTER,
			     .reg = insn->jump_reg,
			     .size = 8,
			     .at_entry = insn->kind == INSN_INDIRECT_CALL };
	if (insn->jump_reg != ARCH_NO_REG)
		return true;
	if (insn->address.base == ARCH_NO_REG) {
		f->root = FETCH_GLOBAL;
		f->reg = 0;
		f->address = (uint64_t)insn->address.offset;
	} else {
		f->reg = insn->address.base;
		f->depth = 1;
		f->offsets[0] = (int32_t)insn->address.offset;
	}
	return insn->address.known;
}

/* Its one value is the function that the instruction goes to. */
static struct program program_of_pointer(const struct fetch *pointer, struct arena *a)
{
	static const struct vtype type = { .kind = VT_CODE,
					   .size = sizeof(struct value_head) + TARGET_NAME_BYTES };
	struct op read = {
		.code = OP_READ, .a = PROGRAM_NONE, .b = PROGRAM_NONE, .c = PROGRAM_NONE, .size = 8
	};
	struct step step = {
		.kind = STEP_CODE, .size = type.size, .op = PROGRAM_NONE, .count = PROGRAM_NONE
	};
	struct field field = { .key = "target", .name = "target", .type = &type };
	struct program_value value = { .n_steps = 1 };

	return (struct program){ .fetches = arena_copy(a, pointer, sizeof(*pointer)),
				 .ops = arena_copy(a, &read, sizeof(read)),
				 .steps = arena_copy(a, &step, sizeof(step)),
				 .fields = arena_copy(a, &field, sizeof(field)),
				 .values = arena_copy(a, &value, sizeof(value)),
				 .n_fetches = 1,
				 .n_ops = 1,
				 .n_steps = 1,
				 .n_fields = 1 };
}

static const char *last_part(const char *name)
{
	const char *colon = strrchr(name, ':');

	if (strlen(name) <= NAME_PART)
		return name;
	return colon ? colon + 1 : path_base(name);
}

/* CALLEE_in_CALLER. The calls that have one name are one probe to the guard. */
static const char *event_name(struct callee_search *s, const struct plan *plan)
{
	char *base = arena_printf(s->arena, "%.*s_in_%.*s", NAME_PART,
				  plan->func ? last_part(plan->func) : "pointer", NAME_PART,
				  last_part(plan->call.caller));
	char *meaning = arena_printf(s->arena, "%s\n%s\n%d", plan->func ? plan->func : "",
				     plan->call.caller, plan->call.is_tail);
	const char *name = base;

	for (char *c = base; *c; c++)
		if (!isalpha((unsigned char)*c) && (c == base || !isdigit((unsigned char)*c)))
			*c = '_';
	for (unsigned n = 1;; n++) {
		void **slot = hash_put_str(&s->events, name);

		if (!*slot)
			*slot = meaning;
		if (str_equal(*slot, meaning))
			return name;
		name = arena_printf(s->arena, "%s_%u", base, n);
	}
}

static bool add_traps(struct callee_search *s, const struct body *body, const struct body_insn *at,
		      struct plan *plan)
{
	struct fetch pointer;

	if (!plan->func && find_pointer(&at->insn, &pointer)) {
		struct plan naming = *plan;

		naming.program = program_of_pointer(&pointer, s->arena);
		naming.n_shown = 1;
		if (traps_of_call(&s->bodies, body, at, &naming, s->arena)) {
			*plan = naming;
			return true;
		}
	}
	return traps_of_call(&s->bodies, body, at, plan, s->arena);
}

/* Most of these never return. What follows their call is on the usual way through the function,
 * and would be probed for nothing. */
static bool is_never_timed(const char *name)
{
	static const char *const patterns[] = {
		"__stack_chk_fail*",
		"__assert_fail",
		"abort",
		"exit",
		"_exit",
		"_Unwind_Resume",
		"__cxa_*throw",
		"std::__throw_*",
		"core::panicking::*",
		"runtime.*[pP]anic*",
		"runtime.morestack*",
		"__x86_return_thunk",
	};

	for (size_t i = 0; i < COUNT(patterns); i++)
		if (glob_match(patterns[i], name))
			return true;
	return false;
}

static void plan_call(struct callee_search *s, const struct tree_function *from,
		      const struct body_insn *at, bool is_tail)
{
	const struct body *body = from->body;
	struct callee callee = callee_of(s, body, &at->insn);
	struct plan plan = {
		.module = body->module,
		.spec = "--tree",
		.group = from->group,
		.func = callee.name,
		.func_vaddr = body->entry,
		.vaddr = at->vaddr,
		.is_return = true,
		.is_go = body->is_go,
		.call = { .caller = from->name, .is_tail = is_tail, .depth = from->depth + 1 },
	};

	if (callee.name && is_never_timed(callee.name))
		return;
	if (s->n_planned == CALLEES_MAX_CALLS) {
		s->n_left_out++;
		return;
	}
	if (!add_traps(s, body, at, &plan)) {
		notice_verbose("--tree: the call at %s cannot be probed",
			       address_label(body->module, at->vaddr, s->arena));
		return;
	}
	plan.func = enqueue(s, from, callee);
	plan.name = event_name(s, &plan);
	*ARENA_PUSH(s->arena, s->out) = plan;
	s->n_planned++;
}

/* The calls of one function */

static bool is_tail_call(const struct body *body, const struct body_insn *at)
{
	const struct insn *insn = &at->insn;

	if (insn->kind == INSN_INDIRECT_JUMP)
		return !at->is_switch && !body_holds_frame(body, at);
	return insn->kind == INSN_JUMP && !body_covers(body, insn->target) &&
	       !body_holds_frame(body, at);
}

static bool lies_in_copy(const struct tree_function *f, uint64_t vaddr)
{
	struct arena scratch = { 0 };
	struct site site;
	bool is_inside = false;

	site_at(f->body->module, vaddr, &scratch, &site);
	for (size_t i = 1; i < site.scopes.n; i++) {
		const char *name = die_name(&site.scopes.at[i]);
		size_t length = name && str_ends(f->name, name) ? strlen(name) : 0;
		const char *start = f->name + strlen(f->name) - length;

		is_inside |= length && (start == f->name || strchr(":.", start[-1]));
	}
	arena_free(&scratch);
	return is_inside;
}

static bool is_new_call(struct callee_search *s, const struct body_insn *at)
{
	void **slot = hash_put_u64(&s->calls, (uintptr_t)at);
	bool is_new = !*slot;

	*slot = s;
	return is_new;
}

static void plan_calls(struct callee_search *s, struct tree_function f)
{
	for (const struct body_insn *at = f.body->at; at < f.body->at + f.body->n; at++) {
		bool is_call = at->insn.kind == INSN_CALL || at->insn.kind == INSN_INDIRECT_CALL;
		bool is_timed = is_call ? body_fall_through(f.body, at) != NULL
					: !f.is_inlined && is_tail_call(f.body, at);

		if (is_timed && (!f.is_inlined || lies_in_copy(&f, at->vaddr)) &&
		    is_new_call(s, at))
			plan_call(s, &f, at, !is_call);
	}
}

static void enqueue_root(struct callee_search *s, const struct plan *root)
{
	struct err ignored;

	if (root->module->kernel)
		return;

	struct tree_function f = {
		.body = body_around(&s->bodies, root->module, root->func_vaddr, &ignored),
		.name = root->func ? root->func : root->name,
		.group = root->group,
		.is_inlined = root->is_inlined,
	};

	for (size_t i = 0; i < s->queue.n; i++)
		if (s->queue.at[i].body == f.body && str_equal(s->queue.at[i].name, f.name))
			return;
	if (!f.is_inlined)
		*name_slot(s, root->module, root->func_vaddr) = f.name;
	if (f.body)
		*ARENA_PUSH(s->arena, &s->queue) = f;
}

void callees_plan(const struct callees_request *request, struct arena *a, struct plan_list *out)
{
	struct callee_search s = {
		.request = request, .arena = a, .out = out, .bodies.is_for_this_host = true
	};

	/* An inlined copy comes before the function around it, to claim its own calls. */
	for (size_t i = request->roots.n; i--;)
		if (request->roots.at[i].is_inlined)
			enqueue_root(&s, &request->roots.at[i]);
	for (size_t i = 0; i < request->roots.n; i++)
		if (!request->roots.at[i].is_inlined)
			enqueue_root(&s, &request->roots.at[i]);
	for (size_t i = 0; i < s.queue.n; i++)
		plan_calls(&s, s.queue.at[i]);
	notice_verbose("--tree: timing %zu calls in %zu functions", s.n_planned, s.queue.n);
	if (s.n_left_out)
		notice_warning("--tree times the %d calls nearest the top, and leaves %zu to their "
			       "callers' own time; give a smaller depth, or start further down",
			       CALLEES_MAX_CALLS, s.n_left_out);
	bodies_free(&s.bodies);
	hash_free(&s.names);
	hash_free(&s.calls);
	hash_free(&s.events);
}
