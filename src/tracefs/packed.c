/* packed.c - put many sites under few kernel events.
 *
 * Closing a kernel event takes about 50 ms, so an event for each of 2,000 sites would take 100 s to
 * remove. One event may have many sites, but they must all give arguments of the same names and
 * types. So an event, called a pack here, has numbered slots that mean something else at each site,
 * and a constant `s` that says which site was hit. With `n` in rdi and `p` in rsi,
 *
 *     resize n if n > 100        and        move p->x
 *
 * become two lines of one event, and a filter:
 *
 *     p:G/v7_0 /app:0x1130 s=\0:u32 w0=%di w1=%sp f6_0=%di:s32
 *     p:G/v7_0 /app:0x1160 s=\1:u32 w0=%si w1=+0(%si) f6_0=%sp:s32
 *     (s != 0 || (f6_0 > 100))
 *
 * A short fetch takes single words, and a long one, such as a string, a block of arrays. The kernel
 * can compare only typed fields, so a value that the filter tests is fetched again with its type
 * (f6_0; see pushdown.h). A site fills the words that it does not need with the stack pointer,
 * which reads no memory. An array can be filled only from memory, at 0.1 us a word. So sites with
 * different blocks get different packs, until there are too many.
 *
 * pack_add() chooses a pack for each trap and widens its shape. Once all are added, pack_define()
 * writes the lines, and notes in each trap where its fetches lie in the kernel's record. */
#include "tracefs/packed.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/notice.h"
#include "base/sort.h"
#include "fetch/pausing.h"
#include "host/kernel_image.h"

/* What a slot that a site does not need adds to its line: " w100=+512(%sp):x64[64]". */
#define MAX_PADDING_TEXT 26
#define TREE_LEVELS_APART 3 /* each event takes its time to close */
#define MAX_PADDING_BYTES 640
/* Each pack adds 50 ms to the run's end, so beyond this many, blocks are padded too. */
#define MAX_EXACT_PACKS 8
#define FEW_PACKS 6
#define MAX_SHORT_WORDS 8
/* A proof may be a symbol's whole name. Seven fit beside the largest fields in a record of 8 KB. */
#define PROOF_BYTES 680
#define MAX_PROOFS 7
#define FILTER_FRAME " && (s != 4294967295 || ())"
#define GO_STACK_TOP_OFFSET 8 /* g.stack.hi */

struct need {
	struct fetch fetch;
	uint16_t *offset; /* where to note its place in the record */
	bool is_block;
	bool is_own;        /* the packer's, and no fetch of the program */
	bool may_be_spared; /* see struct spared_fetch */
};

struct needs {
	struct need *at; /* the blocks, and then the rest; each longest first */
	size_t n, cap;
	/* Those that lie within one of the above, and so take no slot. */
	struct {
		struct need *at;
		size_t n, cap;
	} repeats;
	struct pushdown pushdown;
	struct fetch proofs[MAX_PROOFS];
	struct pack_shape shape;
	struct line_load load;
};

static int blocks_first(const void *a, const void *b)
{
	const struct need *x = a, *y = b;

	return x->is_block != y->is_block ? COMPARE(y->is_block, x->is_block)
					  : COMPARE(y->fetch.size, x->fetch.size);
}

static void need_own(struct needs *needs, struct fetch fetch, uint16_t *at, struct arena *a)
{
	*ARENA_PUSH(a, needs) = (struct need){ .fetch = fetch, .offset = at, .is_own = true };
}

static void need_word(struct needs *needs, unsigned reg, int offset, uint16_t *at, struct arena *a)
{
	struct fetch fetch = { .root = FETCH_REGISTER,
			       .reg = (uint8_t)reg,
			       .depth = offset >= 0,
			       .size = 8,
			       .offsets = { MAX(offset, 0) } };

	need_own(needs, fetch, at, a);
}

/* Where a function returns to, x86's return address still lies just below the stack pointer. */
static void need_caller(struct needs *needs, struct live_trap *trap, struct arena *a)
{
	const struct arch *arch = trap->probe->plan->module->elf->arch;
	struct fetch fetch = { .root = FETCH_REGISTER, .reg = arch->link, .size = 8 };

	if (arch->link == ARCH_NO_REG) {
		fetch.reg = arch->sp;
		fetch.depth = 1;
		fetch.offsets[0] =
			trap->planned->roles & TRAP_RETURNED ? -arch->entry_cfa_offset : 0;
	}
	need_own(needs, fetch, &trap->caller_at, a);
}

static void need_witness(struct needs *needs, struct live_trap *trap, struct arena *a)
{
	const struct plan *plan = trap->probe->plan;
	const struct arch *arch = plan->module->elf->arch;
	struct fetch words = trap->planned->frame;
	size_t n = 0;

	if (!plan->has_witness || words.root != FETCH_REGISTER || words.depth)
		return;
	words.depth = 1;
	words.size = PLAN_WITNESS_WORDS * 8;
	words.offsets[0] = (int32_t)(trap->planned->frame_addend - arch->entry_cfa_offset);
	need_own(needs, words, &trap->witness_words_at, a);
	for (uint64_t left = plan->kept_regs; left && n < PLAN_WITNESS_REGS; left &= left - 1)
		need_word(needs, (unsigned)__builtin_ctzll(left), -1, &trap->witness_regs_at[n++],
			  a);
}

/* Its stack's top pairs a return with its call, and its number ties a hit to earlier ones. */
static void need_goroutine(struct needs *needs, struct live_trap *trap, struct arena *a)
{
	struct module *m = trap->probe->plan->module;
	unsigned reg = m->elf->arch->goroutine_reg;
	uint32_t id_offset =
		trap->planned->roles & TRAP_MAY_HIT ? module_goroutine_id_offset(m) : 0;

	if (trap->planned->frame.size || id_offset)
		need_word(needs, reg, -1, &trap->goroutine_at, a);
	if (trap->planned->frame.size)
		need_word(needs, reg, GO_STACK_TOP_OFFSET, &trap->stack_top_at, a);
	if (id_offset)
		need_word(needs, reg, (int)id_offset, &trap->goroutine_id_at, a);
}

/* How far into `whole` all of `part` lies; negative if it does not. */
static int64_t place_within(const struct fetch *whole, const struct fetch *part)
{
	size_t last = part->depth ? part->depth - 1u : 0;
	int64_t skip = part->depth ? (int64_t)part->offsets[last] - whole->offsets[last] : 0;

	if (whole->root != part->root || whole->reg != part->reg || whole->depth != part->depth ||
	    whole->address != part->address || skip + part->size > whole->size ||
	    memcmp(whole->offsets, part->offsets, last * sizeof(*part->offsets)) != 0)
		return -1;
	return skip;
}

/* One that always gives the bytes of `fetch`. A need's own fetch does not find that need. */
static const struct need *find_need(const struct needs *needs, const struct fetch *fetch)
{
	for (const struct need *need = needs->at; need < needs->at + needs->n; need++)
		if (&need->fetch != fetch && !need->may_be_spared &&
		    place_within(&need->fetch, fetch) >= 0)
			return need;
	return NULL;
}

static void set_repeats_aside(struct needs *needs, struct arena *a)
{
	for (size_t i = needs->n; i--;) {
		if (!needs->at[i].is_own || !find_need(needs, &needs->at[i].fetch))
			continue;
		*ARENA_PUSH(a, &needs->repeats) = needs->at[i];
		memmove(needs->at + i, needs->at + i + 1, (--needs->n - i) * sizeof(*needs->at));
	}
}

/* Spelled as single words, it reads no more memory than as an array. */
static bool is_short(const struct fetch *f)
{
	return f->size <= MAX_SHORT_WORDS * 8 && f->depth == (f->root == FETCH_REGISTER);
}

/* Decides which needs are blocks, and measures the line. */
static void choose_slots(const struct packer *p, struct needs *needs, const struct arch *arch,
			 bool splits_short)
{
	needs->shape = (struct pack_shape){ 0 };
	needs->load = (struct line_load){ .bytes = 8, .args = 1, .text = MAX_PADDING_TEXT };
	for (struct need *need = needs->at; need < needs->at + needs->n; need++) {
		struct kernel_limits limits = p->limits;

		limits.has_arrays &= !(splits_short && is_short(&need->fetch));
		need->is_block = kernel_limits_use_arrays(&limits, &need->fetch);
		kernel_limits_add_fetch(&limits, &need->fetch, arch, &needs->load);
	}
	SORT_LIST(needs, blocks_first);
	for (const struct need *need = needs->at; need < needs->at + needs->n; need++) {
		uint16_t words = (uint16_t)(need->fetch.size / 8);

		if (need->is_block && needs->shape.n_blocks < PACK_MAX_BLOCKS)
			needs->shape.block_words[needs->shape.n_blocks++] = words;
		else
			needs->shape.n_words += words;
	}
	for (size_t i = 0; i < needs->pushdown.n_fields; i++) {
		struct fetch word = *needs->pushdown.fields[i].fetch;

		word.size = 8;
		kernel_limits_add_fetch(&p->limits, &word, arch, &needs->load);
	}
	memcpy(needs->shape.n_tested, needs->pushdown.n_of_type, sizeof(needs->shape.n_tested));
}

static bool pauses(const struct live_trap *trap)
{
	const struct plan *plan = trap->probe->plan;
	const struct arch *arch = plan->module->elf->arch;
	unsigned roles = trap->planned->roles;

	return (roles & TRAP_ENTRY && pausing_reads(&plan->program, arch, true).any) ||
	       (roles & TRAP_MAY_HIT && pausing_reads(&plan->program, arch, false).any);
}

/* A return that the kernel dropped would leave its call unpaired. And a dropped hit has followed
 * its pointers all the same: vartap must see it, to tell which reads failed or did harm. */
static bool may_be_dropped(const struct live_trap *trap)
{
	const struct plan *plan = trap->probe->plan;

	if (reads_follows_any_pointer(&plan->program))
		return false;
	return plan->is_return ? !plan_has_role(plan, TRAP_ENTRY)
			       : trap->planned->roles == TRAP_HIT;
}

/* A trap outside its own function, where those of other functions may lie too. */
static bool may_share(const struct live_trap *trap)
{
	const struct plan *plan = trap->probe->plan;

	for (size_t i = 0; trap->planned->roles & TRAP_MAY_HIT && i < plan->program.n_fetches; i++)
		if (!plan->program.fetches[i].at_entry &&
		    (plan->program.fetches[i].root != FETCH_REGISTER ||
		     plan->program.fetches[i].depth))
			return false;
	return plan->is_return && !plan->is_inlined && !plan->call.caller && !pauses(trap) &&
	       trap->probe->request->role == REQUEST_SHOWN &&
	       !(trap->planned->roles & (TRAP_ENTRY | TRAP_HIT | TRAP_TURN | TRAP_STRAIGHT));
}

/* Registers cost next to nothing, so a line that others may share has all that they may need. */
static void need_for_sharers(struct needs *needs, const struct arch *arch, struct arena *a)
{
	uint64_t regs = plan_witness_regs(arch) | UINT64_C(1) << arch->result_regs[0] |
			UINT64_C(1) << arch->result_regs[1];

	for (; regs; regs &= regs - 1) {
		struct fetch fetch = { .root = FETCH_REGISTER,
				       .reg = (uint8_t)__builtin_ctzll(regs),
				       .size = 8 };

		if (!find_need(needs, &fetch))
			need_word(needs, fetch.reg, -1, ARENA_NEW(a, uint16_t), a);
	}
}

/* NULL unless the trap takes that fetch of the program's, through a pointer. */
static const struct need *pointer_need(const struct needs *needs, const struct live_trap *trap,
				       size_t index)
{
	for (const struct need *need = needs->at; need < needs->at + needs->n; need++)
		if (need->offset == &trap->offsets[index] && need->may_be_spared)
			return need;
	return NULL;
}

static bool holds_line(const struct packer *p, struct line_load load, size_t n_proofs)
{
	load.bytes += p->limits.has_strings ? 0 : n_proofs * PROOF_BYTES;
	return kernel_limits_hold_line(&p->limits, load);
}

static void need_proof(const struct packer *p, struct needs *needs, struct fetch word,
		       uint32_t skip)
{
	size_t n = needs->shape.n_proofs, n_fields = n ? 1 : 2;
	struct line_load load = { .bytes = needs->load.bytes + 8 * n_fields,
				  .args = needs->load.args + n_fields,
				  .text = needs->load.text +
					  n_fields * (p->limits.fetch_text + strlen(" p0=")) };

	word.size = 8;
	if (word.depth)
		word.offsets[word.depth - 1] += (int32_t)skip;
	else
		word.address += skip;
	for (size_t i = 0; i < n; i++)
		if (place_within(&needs->proofs[i], &word) >= 0)
			return;
	if (n == MAX_PROOFS || !holds_line(p, load, n + 1))
		return;
	needs->proofs[needs->shape.n_proofs++] = word;
	needs->load = load;
}

static bool leads_to_proof(const struct needs *needs, const struct fetch *pointer)
{
	for (size_t i = 0; i < needs->shape.n_proofs; i++) {
		struct fetch step = needs->proofs[i];

		step.depth = pointer->depth;
		if (needs->proofs[i].depth > pointer->depth && place_within(pointer, &step) >= 0)
			return true;
	}
	return false;
}

/* Texts come first, since they often lie in a process or a module. A long read may end in a second
 * page. A pointer on the way needs a proof of its own only when the read through it fails. */
static void need_proofs(const struct packer *p, struct needs *needs, const struct live_trap *trap)
{
	static const struct {
		enum op_code code;
		bool is_last_word, takes_pointers;
	} turns[] = {
		{ .code = OP_PEEK },
		{ .code = OP_READ },
		{ .code = OP_PEEK, .is_last_word = true },
		{ .code = OP_READ, .is_last_word = true },
		{ .code = OP_READ, .takes_pointers = true },
	};
	const struct program *program = &trap->probe->plan->program;

	for (size_t turn = 0; p->has_symstr && turn < COUNT(turns); turn++) {
		for (size_t i = program->n_ops; i--;) {
			const struct need *need =
				program->ops[i].code == turns[turn].code
					? pointer_need(needs, trap, program->ops[i].fetch)
					: NULL;

			if (need &&
			    (turns[turn].takes_pointers || !leads_to_proof(needs, &need->fetch)))
				need_proof(p, needs, need->fetch,
					   turns[turn].is_last_word ? need->fetch.size - 8 : 0);
		}
	}
}

static struct needs needs_of(const struct packer *p, struct live_trap *trap, struct arena *a)
{
	const struct plan *plan = trap->probe->plan;
	const struct arch *arch = plan->module->elf->arch;
	unsigned roles = trap->planned->roles;
	bool is_hit = roles & TRAP_MAY_HIT;
	struct needs needs = { 0 };

	for (size_t i = 0; i < plan->program.n_fetches; i++)
		if (plan->program.fetches[i].at_entry ? roles & TRAP_ENTRY : is_hit)
			*ARENA_PUSH(a, &needs) = (struct need){
				.fetch = plan->program.fetches[i],
				.offset = &trap->offsets[i],
				.may_be_spared = reads_follows_pointer(&plan->program,
								       &plan->program.fetches[i]),
			};
	if (trap->planned->frame.size)
		need_own(&needs, trap->planned->frame, &trap->frame_at, a);
	if (plan->is_go)
		need_goroutine(&needs, trap, a);
	if (plan->is_return && is_hit && !trap->planned->is_kernel_return && !plan->is_inlined)
		need_caller(&needs, trap, a);
	if (trap->planned->frame.size && (is_hit || roles & TRAP_ENTRY))
		need_witness(&needs, trap, a);
	if (is_hit && may_share(trap))
		need_for_sharers(&needs, arch, a);
	if (plan->module->kernel && reads_follows_any_pointer(&plan->program))
		need_word(&needs, arch->sp, -1, ARENA_NEW(a, uint16_t), a);
	set_repeats_aside(&needs, a);
	if (may_be_dropped(trap) || (!(is_hit && roles & TRAP_ENTRY) && pauses(trap)))
		needs.pushdown = pushdown_of(trap->probe, !is_hit, a);
	choose_slots(p, &needs, arch, true);
	if (!kernel_limits_hold_line(&p->limits, needs.load))
		choose_slots(p, &needs, arch, false);
	if (!kernel_limits_hold_line(&p->limits, needs.load)) {
		needs.pushdown = (struct pushdown){ 0 };
		choose_slots(p, &needs, arch, false);
	}
	if (plan->module->kernel)
		need_proofs(p, &needs, trap);
	return needs;
}

static size_t count_proof_fields(const struct pack_shape *shape)
{
	return shape->n_proofs ? shape->n_proofs + 1u : 0;
}

static size_t shape_bytes(const struct pack_shape *shape)
{
	size_t words = 1 + shape->n_words + count_proof_fields(shape);

	for (size_t i = 0; i < shape->n_blocks; i++)
		words += shape->block_words[i];
	for (size_t i = 0; i < PUSHDOWN_TYPES; i++)
		words += shape->n_tested[i];
	return words * 8;
}

static size_t shape_args(const struct packer *p, const struct pack_shape *shape)
{
	size_t args = 1 + shape->n_words + count_proof_fields(shape);

	for (size_t i = 0; i < shape->n_blocks; i++)
		args += kernel_limits_count_arrays(&p->limits, shape->block_words[i]);
	for (size_t i = 0; i < PUSHDOWN_TYPES; i++)
		args += shape->n_tested[i];
	return args;
}

static struct pack_shape shape_union(struct pack_shape shape, const struct pack_shape *other)
{
	shape.n_proofs = MAX(shape.n_proofs, other->n_proofs);
	shape.n_words = MAX(shape.n_words, other->n_words);
	shape.n_blocks = MAX(shape.n_blocks, other->n_blocks);
	for (size_t i = 0; i < other->n_blocks; i++)
		shape.block_words[i] = MAX(shape.block_words[i], other->block_words[i]);
	for (size_t i = 0; i < PUSHDOWN_TYPES; i++)
		shape.n_tested[i] = MAX(shape.n_tested[i], other->n_tested[i]);
	return shape;
}

struct uprobe_line {
	struct out text;
	const struct arch *arch;
	struct fetch_origin origin;
	unsigned n_args;
	uint16_t offset;
	const struct live_trap *trap;
	struct kernel_argument_list *arguments; /* those that are no filler */
	struct arena *arena;
};

/* Which of the program's fetches it is, or PROGRAM_NONE. */
static uint32_t index_of(const struct live_trap *trap, const struct need *need)
{
	return need->is_own ? PROGRAM_NONE : (uint32_t)(need->offset - trap->offsets);
}

static bool is_followed(const struct spared_fetch *spared)
{
	return !spared->reason || spared->is_resumed;
}

/* False if the fetch is spared. */
static bool note_argument(struct uprobe_line *line, const struct need *need, uint32_t skip,
			  uint32_t size)
{
	const struct spared_fetch *spared = line->trap->probe->spared;
	struct kernel_argument argument = { .fetch = need->fetch,
					    .offset = line->offset,
					    .index = index_of(line->trap, need) };
	struct fetch *part = &argument.fetch;

	if (!spared)
		return true;
	part->size = size;
	if (part->depth)
		part->offsets[part->depth - 1] += (int32_t)skip;
	else
		part->address += skip;
	*ARENA_PUSH(line->arena, line->arguments) = argument;
	return argument.index == PROGRAM_NONE || is_followed(&spared[argument.index]);
}

/* `size` bytes from `skip` on. With no `need`, or one that is spared, it is `filler`. */
static void put_fetch(struct uprobe_line *line, const struct need *need, const struct fetch *filler,
		      uint32_t skip, uint32_t size)
{
	bool is_fetched = need && note_argument(line, need, skip, size);

	out_printf(&line->text, " w%u=", line->n_args++);
	program_print_fetch(&line->text, is_fetched ? &need->fetch : filler, line->arch,
			    line->origin, is_fetched ? skip : 0);
	line->offset += size;
}

static void put_block(struct uprobe_line *line, const struct need *need, unsigned words)
{
	unsigned most = (unsigned)kernel_limits_usual.array_elements;
	struct fetch top_of_stack = { .root = FETCH_REGISTER, .reg = line->arch->sp, .depth = 1 };

	for (unsigned done = 0; done < words; done += most) {
		put_fetch(line, need, &top_of_stack, done * 8, MIN(words - done, most) * 8);
		out_printf(&line->text, ":x64[%u]", MIN(words - done, most));
	}
}

/* They come before every read that may fail: some kernels add its error number to the place of the
 * next string, which then overwrites other fields. */
static void put_proofs(struct uprobe_line *line, const struct pack_shape *shape,
		       const struct needs *needs)
{
	struct fetch stack = { .root = FETCH_REGISTER, .reg = line->arch->sp };

	for (unsigned i = 0; i < shape->n_proofs; i++, line->offset += sizeof(uint32_t)) {
		bool is_used = i < needs->shape.n_proofs;

		out_printf(&line->text, " p%u=", i);
		program_print_fetch(&line->text, is_used ? &needs->proofs[i] : &stack, line->arch,
				    line->origin, 0);
		out_str(&line->text, ":symstr");
		if (is_used)
			*ARENA_PUSH(line->arena, line->arguments) =
				(struct kernel_argument){ .fetch = needs->proofs[i],
							  .offset = line->offset,
							  .index = PROGRAM_NONE,
							  .is_proof = true };
	}
	if (shape->n_proofs) {
		out_str(&line->text, " end=$comm:string");
		line->offset += sizeof(uint32_t);
	}
}

/* A tested value is read a second time, and so is spared along with the first. Its test may then go
 * either way: a condition that holds with a part unknown holds whatever that part is. */
static bool note_tested(struct uprobe_line *line, const struct needs *needs,
			const struct fetch *fetch)
{
	const struct spared_fetch *spared = line->trap->probe->spared;
	bool is_fetched = true;

	if (!spared || !reads_follows_pointer(&line->trap->probe->plan->program, fetch))
		return true;
	for (const struct need *need = needs->at; need < needs->at + needs->n; need++)
		if (need->may_be_spared && place_within(&need->fetch, fetch) >= 0)
			is_fetched &= is_followed(&spared[index_of(line->trap, need)]);
	if (is_fetched)
		*ARENA_PUSH(line->arena, line->arguments) =
			(struct kernel_argument){ .fetch = *fetch,
						  .offset = line->offset,
						  .index = PROGRAM_NONE,
						  .is_repeat = true };
	return is_fetched;
}

static void put_tested(struct uprobe_line *line, const struct pack_shape *shape,
		       const struct needs *needs)
{
	const struct pushdown *pushdown = &needs->pushdown;

	for (unsigned type = 0; type < PUSHDOWN_TYPES; type++) {
		for (unsigned position = 0; position < shape->n_tested[type]; position++) {
			struct fetch fetch = { .root = FETCH_REGISTER, .reg = line->arch->sp };

			for (size_t i = 0; i < pushdown->n_fields; i++)
				if (pushdown->fields[i].type == type &&
				    pushdown->fields[i].position == position &&
				    note_tested(line, needs, pushdown->fields[i].fetch))
					fetch = *pushdown->fields[i].fetch;
			out_printf(&line->text, " f%u_%u=", type, position);
			program_print_fetch(&line->text, &fetch, line->arch, line->origin, 0);
			out_printf(&line->text, ":%s", pushdown_type_name(type));
			line->offset += 1u << type % 4;
		}
	}
}

/* Spells the trap's arguments in this shape, and notes where each fetch will lie after the site
 * number. A slot that the trap does not need is filled from the stack, which cannot fault. */
static const char *spell(const struct live_trap *trap, const struct needs *needs,
			 const struct pack_shape *shape, struct kernel_argument_list *arguments,
			 struct arena *a)
{
	const struct arch *arch = trap->probe->plan->module->elf->arch;
	struct uprobe_line line = { .arch = arch,
				    .origin = { .vaddr = trap->planned->vaddr,
						.file_offset = trap->planned->file_offset,
						.is_kernel_return =
							trap->planned->is_kernel_return },
				    .trap = trap,
				    .arguments = arguments,
				    .arena = a };
	struct fetch stack = { .root = FETCH_REGISTER, .reg = arch->sp };
	size_t words = 0;

	put_proofs(&line, shape, needs);
	for (size_t i = needs->shape.n_blocks; i < needs->n; i++) {
		*needs->at[i].offset = line.offset;
		for (uint32_t skip = 0; skip < needs->at[i].fetch.size; skip += 8, words++)
			put_fetch(&line, &needs->at[i], &stack, skip, 8);
	}
	for (; words < shape->n_words; words++)
		put_fetch(&line, NULL, &stack, 0, 8);
	for (size_t i = 0; i < shape->n_blocks; i++) {
		if (i < needs->shape.n_blocks)
			*needs->at[i].offset = line.offset;
		put_block(&line, i < needs->shape.n_blocks ? &needs->at[i] : NULL,
			  shape->block_words[i]);
	}
	put_tested(&line, shape, needs);
	return out_take(&line.text, a);
}

static bool can_join(const struct packer *p, const struct pack *pack, const struct pack *own)
{
	struct pack_shape both = shape_union(pack->shape, &own->shape);
	struct line_load load = { .bytes = shape_bytes(&both), .args = shape_args(p, &both) };

	load.text = MAX(pack->most_text, own->most_text) + load.args * MAX_PADDING_TEXT;

	/* Whether a process is ready is a question about one file. */
	if (own->started_only && pack->semaphore.inode != own->semaphore.inode)
		return false;
	return pack->is_numbered && pack->traps.n < PACK_USUAL_SITES + p->extra_sites &&
	       pack->tree_level == own->tree_level && pack->is_in_kernel == own->is_in_kernel &&
	       pack->reading == own->reading && pack->is_return == own->is_return &&
	       pack->target_only == own->target_only && pack->started_only == own->started_only &&
	       pack->pauses == own->pauses &&
	       pack->filters_only_pauses == own->filters_only_pauses &&
	       holds_line(p, load, both.n_proofs) &&
	       load.bytes - MIN(pack->least_bytes, own->least_bytes) <= MAX_PADDING_BYTES;
}

static bool has_same_blocks(const struct pack_shape *a, const struct pack_shape *b)
{
	return a->n_blocks == b->n_blocks && a->n_proofs == b->n_proofs &&
	       memcmp(a->block_words, b->block_words, a->n_blocks * sizeof(*a->block_words)) == 0;
}

/* Among those from `first` on; NULL if a new one is better. */
static struct pack *find_pack(const struct packer *p, size_t first, const struct pack *own)
{
	struct pack *padded = NULL;

	for (size_t i = first; i < p->packs.n && p->has_multi_site; i++) {
		if (!can_join(p, p->packs.at[i], own))
			continue;
		if (has_same_blocks(&p->packs.at[i]->shape, &own->shape))
			return p->packs.at[i];
		padded = p->packs.at[i];
	}
	return p->packs.n < MAX_EXACT_PACKS ? NULL : padded;
}

struct semaphore pack_semaphore(const struct module *m, uint64_t site_offset, uint64_t offset)
{
	uint64_t site = 0, vaddr = 0;

	elf_offset_to_vaddr(m->elf, site_offset, &site);
	elf_offset_to_vaddr(m->elf, offset, &vaddr);
	return (struct semaphore){ .path = m->path,
				   .inode = m->elf->inode,
				   .offset = offset,
				   .site_offset = site_offset,
				   .distance = vaddr - site };
}

static bool has_all(const struct needs *needs, const struct needs *wanted)
{
	for (size_t i = 0; i < wanted->n; i++)
		if (!find_need(needs, &wanted->at[i].fetch))
			return false;
	return true;
}

/* Lets the trap read the records of another at its address, if one fetches all that it needs. */
static bool share_line(struct packer *p, struct live_trap *trap, const struct needs *needs,
		       struct arena *scratch)
{
	uint64_t address[] = { (uintptr_t)trap->probe->plan->module, trap->planned->file_offset };
	void **slot = may_share(trap) ? hash_put(&p->shareable, address, sizeof(address)) : NULL;

	if (!slot)
		return false;
	if (!*slot)
		*slot = ARENA_NEW(p->arena, struct live_trap_list);

	struct live_trap_list *lines = *slot;
	for (size_t i = 0; i < lines->n; i++) {
		struct needs others = needs_of(p, lines->at[i], scratch);

		if (has_all(&others, needs)) {
			trap->sharer = lines->at[i]->sharer;
			lines->at[i]->sharer = trap;
			return true;
		}
	}
	*ARENA_PUSH(p->arena, lines) = trap;
	return false;
}

void pack_allow_large(struct packer *p, size_t n_traps)
{
	size_t wanted = n_traps / FEW_PACKS + 1;

	p->extra_sites = MIN(MAX(wanted, PACK_USUAL_SITES), PACK_MAX_SITES) - PACK_USUAL_SITES;
}

void pack_add(struct packer *p, struct live_trap *trap)
{
	struct arena scratch = { 0 };
	struct needs needs = needs_of(p, trap, &scratch);

	if (share_line(p, trap, &needs, &scratch)) {
		arena_free(&scratch);
		return;
	}

	bool started_only =
		trap->planned->semaphore_offset && trap->probe->plan->semaphore_needs_started;
	struct pack own = {
		.shape = needs.shape,
		.least_bytes = shape_bytes(&needs.shape),
		.most_text = needs.load.text,
		.is_return = trap->planned->is_kernel_return,
		.is_in_kernel = trap->probe->plan->module->kernel != NULL,
		.tree_level = MIN(trap->probe->plan->call.depth, TREE_LEVELS_APART),
		.is_numbered = p->has_multi_site,
		.target_only = trap->planned->is_kernel_return || started_only,
		.started_only = started_only,
		.pauses = pauses(trap),
		.filters_only_pauses = needs.pushdown.test && !may_be_dropped(trap),
		.reading = trap->planned->roles & TRAP_MAY_HIT ? trap->probe->counter.reading
							       : TAP_READ_SOON,
	};
	uint64_t address[] = { trap->probe->plan->module->elf->inode, trap->planned->file_offset };
	void **latest = hash_put(&p->latest, address, sizeof(address));
	size_t first = 0;

	if (started_only)
		own.semaphore =
			pack_semaphore(trap->probe->plan->module, trap->planned->file_offset,
				       trap->planned->semaphore_offset);
	while (*latest && p->packs.at[first] != *latest)
		first++;

	struct pack *pack = find_pack(p, first, &own);
	if (!pack)
		pack = *ARENA_PUSH(p->arena, &p->packs) = arena_copy(p->arena, &own, sizeof(own));
	*latest = pack;
	pack->shape = shape_union(pack->shape, &own.shape);
	pack->least_bytes = MIN(pack->least_bytes, own.least_bytes);
	pack->most_text = MAX(pack->most_text, own.most_text);
	*ARENA_PUSH(p->arena, &pack->traps) = trap;
	arena_free(&scratch);
}

static bool add_line(struct packer *p, const struct pack *pack, const struct live_trap *trap,
		     const char *args, struct arena *a, struct err *e)
{
	const struct module *m = trap->probe->plan->module;
	struct tracefs_probe line = {
		.group = p->scratch->group,
		.name = pack->name,
		.path = m->path,
		.offset = trap->planned->file_offset,
		.semaphore_offset = trap->planned->semaphore_offset,
		.is_return = pack->is_return,
		.args = args,
		.is_kprobe = pack->is_in_kernel,
	};

	if (line.is_kprobe)
		line.path = kernel_image_place(m, line.offset, a);
	else if (strlen(line.path) > KERNEL_LIMITS_PATH_TEXT)
		line.path = arena_printf(a, "/proc/self/fd/%d", m->elf->fd);
	notice_verbose("%s: %s", trap->probe->desc->name, tracefs_line(&line, a));
	return tracefs_add(p->scratch->tracefs, &line, m->elf->fd, e);
}

/* Some kernels put more than the usual 8 bytes before the probe's address. */
static bool read_layout(struct packer *p, struct pack *pack, struct arena *a, struct err *e)
{
	struct tracefs *t = p->scratch->tracefs;
	const char *format = tracefs_read(
		t, arena_printf(a, "events/%s/%s/format", p->scratch->group, pack->name), a, e);
	const char *field = format ? strstr(format, " __probe_") : NULL,
		   *offset = field ? strstr(field, "offset:") : NULL;

	if (!format)
		return false;
	if (!offset)
		return err_set(
			e, ERR_UNSUPPORTED,
			"this kernel describes uprobe records in a way that vartap does not know");
	pack->ip_at = (uint16_t)strtoul(offset + strlen("offset:"), NULL, 10);
	pack->start = (uint16_t)(pack->ip_at + (pack->is_return ? 16 : 8));
	return tracefs_event_id(t, p->scratch->group, pack->name, &pack->event.config, e);
}

static void place_among(const struct needs *placed, const struct need *needs, size_t n)
{
	for (const struct need *need = needs; need < needs + n; need++) {
		const struct need *whole = find_need(placed, &need->fetch);

		*need->offset =
			(uint16_t)(*whole->offset + place_within(&whole->fetch, &need->fetch));
	}
}

/* Moves the offsets that pack_spell() gave past the kernel's own fields and the site's number. */
static void place_fetches(const struct packer *p, const struct pack *pack, struct live_trap *trap,
			  struct arena *a)
{
	struct needs needs = needs_of(p, trap, a);
	uint16_t start = (uint16_t)(pack->start + (pack->is_numbered ? 4 : 0));

	if (trap->probe->spared && !trap->reads) {
		struct kernel_argument_list arguments = { 0 };

		spell(trap, &needs, &pack->shape, &arguments, a);
		trap->reads = reads_new(&trap->probe->plan->program, arguments, start, p->arena);
		if (pack->is_in_kernel)
			reads_move_to_kernel(trap->reads);
	}
	trap->ip_at = pack->ip_at;
	trap->size += start;
	for (size_t i = 0; i < needs.n; i++)
		*needs.at[i].offset += start;
	place_among(&needs, needs.repeats.at, needs.repeats.n);
	trap->records_read = 0;
	for (struct live_trap *sharer = trap->sharer; sharer; sharer = sharer->sharer) {
		struct needs own = needs_of(p, sharer, a);

		sharer->ip_at = trap->ip_at;
		place_among(&needs, own.at, own.n);
		place_among(&needs, own.repeats.at, own.repeats.n);
	}
}

const char *pack_spell(const struct packer *p, const struct pack *pack, struct live_trap *trap,
		       struct out *filter, struct arena *a)
{
	struct needs needs = needs_of(p, trap, a);
	const char *args =
		spell(trap, &needs, &pack->shape, &(struct kernel_argument_list){ 0 }, a);
	const char *test = needs.pushdown.test;

	trap->size = 0;
	for (size_t i = 0; i < needs.n; i++)
		trap->size =
			(uint16_t)MAX(trap->size, *needs.at[i].offset + needs.at[i].fetch.size);
	if (test && !pack->is_numbered)
		out_str(filter, test);
	else if (test && filter->len + strlen(FILTER_FRAME) + strlen(test) < p->limits.filter_text)
		out_printf(filter, "%s(s != %u || (%s))", filter->len ? " && " : "", trap->number,
			   test);
	return pack->is_numbered ? arena_printf(a, "s=\\%u:u32%s", trap->number, args)
				 : args + (*args == ' ');
}

/* How far the writing of a pack's lines has come. */
struct definition {
	struct pack *pack;
	size_t next_trap;
	struct out filter;
};

static struct definition begin_definition(struct packer *p, struct pack *pack)
{
	/* The group's name ends in the process and its start time. */
	pack->name =
		arena_printf(p->arena, "v%s_%u",
			     strchr(strchr(p->scratch->group, '_') + 1, '_') + 1, p->n_defined++);
	pack->n_defined = 0;
	return (struct definition){ .pack = pack };
}

/* Until the pack has `most` lines. */
static bool write_lines(struct packer *p, struct definition *d, size_t most, struct err *e)
{
	struct pack *pack = d->pack;
	bool ok = true;

	while (ok && d->next_trap < pack->traps.n && pack->n_defined < most) {
		struct live_trap *trap = pack->traps.at[d->next_trap++];
		struct arena scratch = { 0 };

		if (!live_trap_in_use(trap))
			continue;

		const char *args = pack_spell(p, pack, trap, &d->filter, &scratch);
		trap->n_words = tracefs_count_words(args);
		ok = add_line(p, pack, trap, args, &scratch, e) &&
		     (pack->n_defined++ || read_layout(p, pack, &scratch, e));
		place_fetches(p, pack, trap, &scratch);
		arena_free(&scratch);
	}
	return ok;
}

static void end_definition(struct packer *p, struct definition *d)
{
	struct pack *pack = d->pack;
	const char *test = out_take(&d->filter, p->arena);
	const struct live_probe *first = pack->traps.at[0]->probe;
	pack->event = (struct tap_event){
		.name = first->desc->name,
		.type = PERF_TYPE_TRACEPOINT,
		.config = pack->event.config,
		.filter = *test && !pack->filters_only_pauses ? test : NULL,
		.is_uprobe = !pack->is_in_kernel,
		.is_kprobe = pack->is_in_kernel,
		.target_only = pack->target_only && !pack->is_in_kernel,
		.wants_stack = true,
		.started_only = pack->started_only,
		.semaphore = pack->semaphore,
		.reading = pack->reading,
	};
	pack->pause_filter = *test ? test : NULL;
	if (*test)
		notice_verbose("the kernel %s only: %s",
			       pack->filters_only_pauses ? "pauses" : "keeps", test);
}

bool pack_define(struct packer *p, struct pack *pack, struct err *e)
{
	struct definition d = begin_definition(p, pack);
	bool ok = write_lines(p, &d, SIZE_MAX, e);

	end_definition(p, &d);
	return ok;
}

/* For each line, the kernel compares names along its list of all lines until it finds the event.
 * So every pack's first line goes first. */
bool pack_define_all(struct packer *p, struct err *e)
{
	struct definition *all = arena_array(p->arena, p->packs.n, sizeof(*all));
	bool ok = true;

	for (size_t i = 0; i < p->packs.n; i++) {
		all[i] = begin_definition(p, p->packs.at[i]);
		ok = ok && write_lines(p, &all[i], 1, e);
	}
	for (size_t i = 0; i < p->packs.n; i++) {
		ok = ok && write_lines(p, &all[i], SIZE_MAX, e);
		end_definition(p, &all[i]);
	}
	return ok;
}
