#include "tracefs/packed.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/notice.h"
#include "base/sort.h"

/* The part of a condition that the kernel can test, so that it drops hits early. */

#define MAX_TEST 1000

struct translation {
	const struct live_probe *probe;
	struct arena *arena;
	struct pushdown out;
};

/* "u8" to "s64". */
static const char *pushdown_type_name(unsigned type)
{
	static const char *const names[] = { "u8", "u16", "u32", "u64", "s8", "s16", "s32", "s64" };

	return names[type];
}

static bool is_integer(const struct vtype *type)
{
	return type->size <= 8 &&
	       (type->kind <= VT_CHAR || type->kind == VT_POINTER || type->kind == VT_ENUM);
}

/* The kernel would cut a constant to the field's size, and so compare with another number. */
static bool fits(const struct expr *constant, unsigned size, bool is_signed)
{
	bool is_negative = constant->name && *constant->name == '-';

	if (is_signed)
		return is_negative == (constant->number < 0) &&
		       bits_signed((uint64_t)constant->number, size * 8) == constant->number;
	return !is_negative &&
	       bits_low((uint64_t)constant->number, size * 8) == (uint64_t)constant->number;
}

static const char *field_name(struct translation *t, size_t index, bool is_signed)
{
	const struct field *field = &t->probe->full_desc.fields[index];
	struct pushdown *out = &t->out;

	if (!t->probe->plan)
		return field->name;

	const struct direct *direct = &t->probe->plan->program.values[index].direct;
	unsigned type = (unsigned)__builtin_ctz(field->type->size) + (is_signed ? 4 : 0);
	size_t i = 0;

	if (!direct->exists || direct->bit_size || direct->fetch.size != field->type->size ||
	    field->type->size != 1u << type % 4)
		return NULL;
	while (i < out->n_fields && out->fields[i].fetch != &direct->fetch)
		i++;
	if (i == PUSHDOWN_MAX_FIELDS)
		return NULL;
	if (i == out->n_fields)
		out->fields[out->n_fields++] =
			(struct pushdown_field){ &direct->fetch, type, out->n_of_type[type]++ };
	return arena_printf(t->arena, "f%u_%u", type, out->fields[i].position);
}

static const char *comparison(struct translation *t, const struct cond *cond, bool negated)
{
	/* By whether it is negated, and whether the constant stands on the left. */
	static const char *const operators[][2][2] = {
		[COND_TRUE] = { { "!=" }, { "==" } },
		[COND_EQ] = { { "==", "==" }, { "!=", "!=" } },
		[COND_NE] = { { "!=", "!=" }, { "==", "==" } },
		[COND_LT] = { { "<", ">" }, { ">=", "<=" } },
		[COND_LE] = { { "<=", ">=" }, { ">", "<" } },
		[COND_GT] = { { ">", "<" }, { "<=", ">=" } },
		[COND_GE] = { { ">=", "<=" }, { "<", ">" } },
		[COND_BITS] = { { "&", "&" } },
		[COND_GLOB] = { { NULL } },
	};
	static const struct expr zero = { EXPR_INTEGER };
	bool swapped = cond->kind != COND_TRUE && cond->a.expr->kind == EXPR_INTEGER;
	const struct spec_value *value = swapped ? &cond->b : &cond->a;
	const struct expr *constant = cond->kind == COND_TRUE ? &zero
				      : swapped               ? cond->a.expr
							      : cond->b.expr;
	const char *operator= operators[cond->kind][negated][swapped];
	const struct event_desc *desc = &t->probe->full_desc;
	size_t index = event_desc_find(desc, spec_operand_key(value, t->arena));

	if (!operator|| constant->kind != EXPR_INTEGER ||
	     index == desc->n_fields || !is_integer(desc->fields[index].type))
		return NULL;

	const struct vtype *type = desc->fields[index].type;
	bool is_signed = type->kind == VT_SIGNED || type->is_signed;
	/* A format's hex field may be signed to the kernel, which only equality does not notice. */
	bool is_sure = t->probe->plan || type->kind <= VT_UNSIGNED || cond->kind <= COND_NE;
	const char *name = is_sure && fits(constant, type->size, is_signed)
				   ? field_name(t, index, is_signed)
				   : NULL;
	if (!name || (!t->probe->plan && constant->number < 0 && !is_signed))
		return NULL;
	return arena_printf(t->arena, is_signed ? "%s %s %" PRId64 : "%s %s %" PRIu64,
			    name, operator, constant->number);
}

static const char *join(struct translation *t, const char *left, bool needs_both, const char *right)
{
	if (left && right)
		return arena_printf(t->arena, "(%s) %s (%s)", left, needs_both ? "&&" : "||",
				    right);
	return !needs_both ? NULL : left ? left : right;
}

/* NULL stands for a test that everything passes. */
static const char *translate(struct translation *t, const struct cond *cond, bool negated)
{
	if (!cond)
		return NULL;
	if (cond->kind == COND_NOT)
		return translate(t, cond->left, !negated);
	if (cond->kind != COND_AND && cond->kind != COND_OR) {
		const char *test = comparison(t, cond, negated);

		t->out.is_partial |= !test;
		return test;
	}

	const char *left = translate(t, cond->left, negated);
	return join(t, left, (cond->kind == COND_AND) != negated,
		    translate(t, cond->right, negated));
}

struct pushdown pushdown_of(const struct live_probe *probe, struct arena *a)
{
	struct translation t = { probe, a };
	const char *first = translate(&t, probe->conditions[0], false);

	t.out.test = join(&t, first, true, translate(&t, probe->conditions[1], false));
	return t.out.test && strlen(t.out.test) <= MAX_TEST ? t.out : (struct pushdown){ 0 };
}

const char *pushdown_for_format(const struct live_probe *probe, struct arena *a)
{
	return pushdown_of(probe, a).test;
}

/* The packed layout: many sites under few kernel events, since closing one takes about
 * 50 ms. */

#define MAX_RECORD_BYTES 3072
#define MAX_ARGS 128
#define MAX_LINE_ARGS_TEXT 3850
#define MAX_PADDING_TEXT 26
#define MAX_FILTER 3800
/* Two strings' worth of filling costs a hit less than another event costs the run's end. */
#define MAX_PADDING_BYTES 640
#define MAX_PATH_IN_LINE 120
#define GO_STACK_TOP_OFFSET 8 /* g.stack.hi */

struct need {
	struct fetch fetch;
	uint16_t *offset; /* where to note its place in the record */
};

struct needs {
	struct need *at; /* longest first */
	size_t n, cap;
	struct pushdown pushdown;
	struct pack_shape shape;
};

static bool is_block(const struct packer *p, const struct fetch *fetch)
{
	return p->has_arrays && fetch->size / 8 > FETCH_MOST_SINGLE_WORDS;
}

static int longest_first(const void *a, const void *b)
{
	return COMPARE(((const struct need *)b)->fetch.size, ((const struct need *)a)->fetch.size);
}

static void need_word(struct needs *needs, unsigned reg, int offset, uint16_t *at, struct arena *a)
{
	struct fetch fetch = { FETCH_REGISTER, (uint8_t)reg, offset >= 0, .size = 8,
			       .offsets = { MAX(offset, 0) } };

	*ARENA_PUSH(a, needs) = (struct need){ fetch, at };
}

static struct needs needs_of(const struct packer *p, struct live_trap *point, struct arena *a)
{
	const struct plan *plan = point->probe->plan;
	const struct arch *arch = plan->module->elf->arch;
	unsigned roles = point->point->roles;
	bool is_hit = roles & (TRAP_HIT | TRAP_CALLEE_HIT);
	struct needs needs = { 0 };

	for (size_t i = 0; i < plan->program.n_fetches; i++)
		if (plan->program.fetches[i].at_entry ? roles & TRAP_ENTRY : is_hit)
			*ARENA_PUSH(a, &needs) =
				(struct need){ plan->program.fetches[i], &point->offsets[i] };
	if (point->point->frame.size)
		*ARENA_PUSH(a, &needs) = (struct need){ point->point->frame, &point->frame_at };
	if (point->point->frame.size && plan->is_go) {
		need_word(&needs, arch->goroutine_reg, -1, &point->goroutine_at, a);
		need_word(&needs, arch->goroutine_reg, GO_STACK_TOP_OFFSET, &point->stack_top_at,
			  a);
	}
	if (plan->is_return && is_hit && !point->point->is_kernel_return)
		need_word(&needs, arch->link == ARCH_NO_REG ? arch->sp : arch->link,
			  arch->link == ARCH_NO_REG ? 0 : -1, &point->caller_at, a);
	SORT_LIST(&needs, longest_first);

	for (size_t i = 0; i < needs.n; i++) {
		uint16_t words = (uint16_t)(needs.at[i].fetch.size / 8);

		if (is_block(p, &needs.at[i].fetch) && needs.shape.n_blocks < PACK_MAX_BLOCKS)
			needs.shape.block_words[needs.shape.n_blocks++] = words;
		else
			needs.shape.n_words += words;
	}
	/* A return that the kernel dropped would leave its call unpaired. */
	if (roles == TRAP_HIT && !plan->is_return)
		needs.pushdown = pushdown_of(point->probe, a);
	memcpy(needs.shape.n_tested, needs.pushdown.n_of_type, sizeof(needs.shape.n_tested));
	return needs;
}

static size_t shape_bytes(const struct pack_shape *shape)
{
	size_t words = 1 + shape->n_words;

	for (size_t i = 0; i < shape->n_blocks; i++)
		words += shape->block_words[i];
	for (size_t i = 0; i < PUSHDOWN_TYPES; i++)
		words += shape->n_tested[i];
	return words * 8;
}

static size_t shape_args(const struct pack_shape *shape)
{
	size_t args = 1 + shape->n_words;

	for (size_t i = 0; i < shape->n_blocks; i++)
		args += round_up(shape->block_words[i], FETCH_ARRAY_WORDS) / FETCH_ARRAY_WORDS;
	for (size_t i = 0; i < PUSHDOWN_TYPES; i++)
		args += shape->n_tested[i];
	return args;
}

static struct pack_shape shape_union(struct pack_shape shape, const struct pack_shape *other)
{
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
	uint64_t file_shift;
	unsigned n_args;
	uint16_t offset;
};

static void put_fetch(struct uprobe_line *line, const struct fetch *fetch, uint32_t skip)
{
	out_printf(&line->text, " w%u=", line->n_args++);
	program_print_fetch(&line->text, fetch, line->arch, line->file_shift, skip);
}

static void put_block(struct uprobe_line *line, const struct fetch *fetch, unsigned words)
{
	for (unsigned done = 0; done < words; done += FETCH_ARRAY_WORDS) {
		put_fetch(line, fetch, done * 8);
		out_printf(&line->text, ":x64[%u]", MIN(words - done, FETCH_ARRAY_WORDS));
	}
	line->offset += words * 8;
}

static void put_tested(struct uprobe_line *line, const struct pack_shape *shape,
		       const struct pushdown *pushdown)
{
	for (unsigned type = 0; type < PUSHDOWN_TYPES; type++) {
		for (unsigned position = 0; position < shape->n_tested[type]; position++) {
			struct fetch fetch = { FETCH_REGISTER, line->arch->sp };

			for (size_t i = 0; i < pushdown->n_fields; i++)
				if (pushdown->fields[i].type == type &&
				    pushdown->fields[i].position == position)
					fetch = *pushdown->fields[i].fetch;
			out_printf(&line->text, " f%u_%u=", type, position);
			program_print_fetch(&line->text, &fetch, line->arch, line->file_shift, 0);
			out_printf(&line->text, ":%s", pushdown_type_name(type));
		}
	}
}

/* Spells the point's arguments in this shape, and notes where each fetch will lie after the site
 * number. A slot that the point does not need is filled from the stack, which cannot fault. */
static const char *spell(const struct live_trap *point, const struct needs *needs,
			 const struct pack_shape *shape, uint16_t start, struct arena *a)
{
	const struct arch *arch = point->probe->plan->module->elf->arch;
	struct uprobe_line line = { .arch = arch,
				    .file_shift = point->point->vaddr - point->point->file_offset,
				    .offset = start };
	struct fetch stack = { FETCH_REGISTER, arch->sp },
		     top_of_stack = { FETCH_REGISTER, arch->sp, 1 };
	size_t words = 0;

	for (size_t i = needs->shape.n_blocks; i < needs->n; i++) {
		*needs->at[i].offset = line.offset;
		for (uint32_t skip = 0; skip < needs->at[i].fetch.size; skip += 8, words++)
			put_fetch(&line, &needs->at[i].fetch, skip);
		line.offset += needs->at[i].fetch.size;
	}
	for (; words < shape->n_words; words++, line.offset += 8)
		put_fetch(&line, &stack, 0);
	for (size_t i = 0; i < shape->n_blocks; i++) {
		if (i < needs->shape.n_blocks)
			*needs->at[i].offset = line.offset;
		put_block(&line, i < needs->shape.n_blocks ? &needs->at[i].fetch : &top_of_stack,
			  shape->block_words[i]);
	}
	put_tested(&line, shape, &needs->pushdown);
	return out_take(&line.text, a);
}

static bool can_join(const struct pack *pack, const struct pack *own)
{
	struct pack_shape both = shape_union(pack->shape, &own->shape);
	size_t bytes = shape_bytes(&both), args = shape_args(&both);

	/* Whether a process is ready is a question about one file. */
	if (own->started_only && pack->semaphore.inode != own->semaphore.inode)
		return false;
	return pack->is_numbered && pack->reading == own->reading &&
	       pack->is_return == own->is_return && pack->target_only == own->target_only &&
	       pack->started_only == own->started_only && bytes <= MAX_RECORD_BYTES &&
	       args <= MAX_ARGS &&
	       bytes - MIN(pack->least_bytes, own->least_bytes) <= MAX_PADDING_BYTES &&
	       MAX(pack->most_text, own->most_text) + args * MAX_PADDING_TEXT <= MAX_LINE_ARGS_TEXT;
}

struct semaphore pack_semaphore(const struct module *m, uint64_t site_offset, uint64_t offset)
{
	uint64_t site = 0, vaddr = 0;

	elf_offset_to_vaddr(m->elf, site_offset, &site);
	elf_offset_to_vaddr(m->elf, offset, &vaddr);
	return (struct semaphore){ m->path, m->elf->inode, offset, site_offset, vaddr - site };
}

void pack_add(struct packer *p, struct live_trap *point)
{
	struct arena scratch = { 0 };
	struct needs needs = needs_of(p, point, &scratch);
	bool started_only =
		point->point->semaphore_offset && point->probe->plan->semaphore_needs_started;
	struct pack own = {
		.shape = needs.shape,
		.least_bytes = shape_bytes(&needs.shape),
		.most_text = strlen(spell(point, &needs, &needs.shape, 0, &scratch)),
		.is_return = point->point->is_kernel_return,
		.is_numbered = p->has_multi_site,
		.target_only = point->point->is_kernel_return || started_only,
		.started_only = started_only,
		.reading = point->point->roles & (TRAP_HIT | TRAP_CALLEE_HIT)
				   ? point->probe->counter.reading
				   : TAP_READ_SOON,
	};
	uint64_t address[] = { point->probe->plan->module->elf->inode, point->point->file_offset };
	void **latest = hash_put(&p->latest, address, sizeof(address));
	struct pack *pack = NULL;
	size_t first = 0;

	if (started_only)
		own.semaphore =
			pack_semaphore(point->probe->plan->module, point->point->file_offset,
				       point->point->semaphore_offset);
	while (*latest && p->packs.at[first] != *latest)
		first++;
	for (size_t i = first; i < p->packs.n && !pack && p->has_multi_site; i++)
		if (can_join(p->packs.at[i], &own))
			pack = p->packs.at[i];
	if (!pack)
		pack = *ARENA_PUSH(p->arena, &p->packs) = arena_copy(p->arena, &own, sizeof(own));
	*latest = pack;
	pack->shape = shape_union(pack->shape, &own.shape);
	pack->least_bytes = MIN(pack->least_bytes, own.least_bytes);
	pack->most_text = MAX(pack->most_text, own.most_text);
	*ARENA_PUSH(p->arena, &pack->traps) = point;
	arena_free(&scratch);
}

static bool add_line(struct packer *p, const struct pack *pack, const struct live_trap *point,
		     const char *args, struct arena *a, struct err *e)
{
	const struct module *m = point->probe->plan->module;
	struct tracefs_probe line = {
		p->scratch->group,
		pack->name,
		m->path,
		point->point->file_offset,
		point->point->semaphore_offset,
		pack->is_return,
		pack->is_numbered ? arena_printf(a, "s=\\%u:u32%s", point->number, args)
				  : args + (*args == ' '),
	};

	if (strlen(line.path) > MAX_PATH_IN_LINE)
		line.path = arena_printf(a, "/proc/self/fd/%d", m->elf->fd);
	notice_verbose("%s: %s", point->probe->desc->name, tracefs_line(&line, a));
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

static void place_fetches(const struct pack *pack, struct live_trap *point,
			  const struct needs *needs)
{
	uint16_t start = (uint16_t)(pack->start + (pack->is_numbered ? 4 : 0));

	point->ip_at = pack->ip_at;
	point->size = start;
	point->kernel_hits = 0;
	for (size_t i = 0; i < needs->n; i++) {
		*needs->at[i].offset += start;
		point->size =
			(uint16_t)MAX(point->size, *needs->at[i].offset + needs->at[i].fetch.size);
	}
}

bool pack_define(struct packer *p, struct pack *pack, struct err *e)
{
	struct out filter = { 0 };
	bool ok = true;

	/* The group's name ends in the process and its start time. */
	pack->name =
		arena_printf(p->arena, "v%s_%u",
			     strchr(strchr(p->scratch->group, '_') + 1, '_') + 1, p->n_defined++);
	pack->n_defined = 0;
	for (size_t i = 0; ok && i < pack->traps.n; i++) {
		struct live_trap *point = pack->traps.at[i];
		struct arena scratch = { 0 };

		if (point->probe->is_removed)
			continue;
		struct needs needs = needs_of(p, point, &scratch);
		ok = add_line(p, pack, point, spell(point, &needs, &pack->shape, 0, &scratch),
			      &scratch, e) &&
		     (pack->n_defined++ || read_layout(p, pack, &scratch, e));
		place_fetches(pack, point, &needs);

		if (needs.pushdown.test && !pack->is_numbered)
			out_str(&filter, needs.pushdown.test);
		else if (needs.pushdown.test &&
			 filter.len + strlen(needs.pushdown.test) < MAX_FILTER)
			out_printf(&filter, "%s(s != %u || (%s))", filter.len ? " && " : "",
				   point->number, needs.pushdown.test);
		arena_free(&scratch);
	}

	const char *test = out_take(&filter, p->arena);
	const struct live_probe *first = pack->traps.at[0]->probe;
	pack->event = (struct tap_event){
		first->desc->name,
		PERF_TYPE_TRACEPOINT,
		pack->event.config,
		.filter = *test ? test : NULL,
		.is_uprobe = true,
		.target_only = pack->target_only,
		.wants_stack = true,
		.started_only = pack->started_only,
		.semaphore = pack->semaphore,
		.reading = pack->reading,
	};
	if (*test)
		notice_verbose("the kernel keeps only: %s", test);
	return ok;
}
