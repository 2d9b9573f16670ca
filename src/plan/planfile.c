/* Version 2, which only adds to version 1, as lines of words. "-" stands for no operation, and ""
 * for no text.
 *
 *   vartap-plan 2
 *   binary PATH ARCH BUILD_ID CHECKSUM       for the probes after it
 *   probe GROUP NAME SPEC                    the lines after it describe this one site
 *   place FUNC FILE LINE FUNC_VADDR VADDR
 *   is FLAG...
 *   point VADDR OFFSET SEMAPHORE ROLES KERNEL_RETURN FRAME_ADDEND [FETCH]
 *   fetch FETCH                              ROOT REG ADDRESS SIZE AT_ENTRY DEPTH OFFSET...
 *   op CODE A B C FETCH SIZE NUMBER [AT_ENTRY]
 *   step KIND OFFSET SIZE OP ADDRESS COUNT STRIDE
 *   value FIELD FIRST_STEP STEPS NEVER [IS_STRING BIT_SHIFT BIT_SIZE FETCH]
 *   shown COUNT [CONDITION]
 *   end                                      so that a file that was cut short is noticed
 */
#include "plan/planfile.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/number.h"
#include "compress/compress.h"
#include "plan/sidestep.h"

#define MAGIC "vartap-plan"
#define VERSION 2
#define MAX_BINARIES 1024
#define MAX_PLANS 65536
#define AHEAD_TRAP 2   /* after 0 for a plain one, and 1 for a uretprobe */
#define MAX_ROWS 65536 /* of each kind, in one plan */
#define MAX_VALUES 1024
#define MAX_VALUE_BYTES (16u << 20)

static const struct {
	const char *name;
	size_t offset;
} flags[] = {
	{ "return", offsetof(struct plan, is_return) },
	{ "inlined", offsetof(struct plan, is_inlined) },
	{ "missing-returns", offsetof(struct plan, misses_returns) },
	{ "returning-to-other-files", offsetof(struct plan, returns_to_other_files) },
	{ "reading", offsetof(struct plan, is_reading) },
	{ "go", offsetof(struct plan, is_go) },
	{ "marker", offsetof(struct plan, is_marker) },
	{ "semaphore-needs-started", offsetof(struct plan, semaphore_needs_started) },
};

/* Tells builds apart where there is no build-id. Stripping rewrites the ELF header, not the code.
 */
static uint32_t code_checksum(const struct elf *elf)
{
	uint32_t sum = 0;

	for (size_t i = 0; !elf->build_id && i < elf->n_segments; i++) {
		const struct elf_segment *segment = &elf->segments[i];
		uint64_t skip = segment->offset ? 0 : MIN(sizeof(Elf64_Ehdr), segment->file_size);
		struct cursor c = cursor_at(elf->file, segment->offset + skip);

		if (segment->type == PT_LOAD && (segment->flags & PF_X))
			sum = crc32_update(sum, cursor_bytes(&c, segment->file_size - skip));
	}
	return sum;
}

static void put_optional(struct out *o, const char *text)
{
	wordfile_put(o, text ? text : "");
}

static void put_address(struct out *o, uint64_t address)
{
	out_printf(o, " 0x%" PRIx64, address);
}

static void put_index(struct out *o, uint32_t index)
{
	if (index == PROGRAM_NONE)
		wordfile_put(o, "-");
	else
		wordfile_put_number(o, index);
}

static void put_fetch(struct out *o, const struct fetch *f)
{
	wordfile_put_number(o, f->root);
	wordfile_put_number(o, f->reg);
	put_address(o, f->address);
	wordfile_put_number(o, f->size);
	wordfile_put_number(o, f->at_entry);
	wordfile_put_number(o, f->depth);
	for (size_t i = 0; i < f->depth; i++)
		wordfile_put_signed(o, f->offsets[i]);
}

static void put_trap(struct out *o, const struct trap *trap)
{
	out_str(o, "\n  point");
	put_address(o, trap->vaddr);
	put_address(o, trap->file_offset);
	put_address(o, trap->semaphore_offset);
	wordfile_put_number(o, trap->roles);
	wordfile_put_number(o, trap->is_ahead ? AHEAD_TRAP : trap->is_kernel_return);
	wordfile_put_signed(o, trap->frame_addend);
	if (trap->frame.size)
		put_fetch(o, &trap->frame);
}

static void put_op(struct out *o, const struct op *op)
{
	out_str(o, "\n  op");
	wordfile_put_number(o, op->code);
	put_index(o, op->a);
	put_index(o, op->b);
	put_index(o, op->c);
	put_index(o, op->fetch);
	wordfile_put_number(o, op->size);
	wordfile_put_number(o, op->number);
	if (op->at_entry && program_is_plain(op->code))
		wordfile_put_number(o, 1);
}

static void put_step(struct out *o, const struct step *step)
{
	out_str(o, "\n  step");
	wordfile_put_number(o, step->kind);
	wordfile_put_number(o, step->offset);
	wordfile_put_number(o, step->size);
	put_index(o, step->op);
	put_index(o, step->address);
	put_index(o, step->count);
	wordfile_put_number(o, step->stride);
}

static void put_value(struct out *o, const struct field *field, const struct program_value *value)
{
	out_str(o, "\n  value");
	wordfile_put_field(o, field);
	wordfile_put_number(o, value->first_step);
	wordfile_put_number(o, value->n_steps);
	wordfile_put_number(o, value->never);
	if (!value->direct.exists)
		return;
	wordfile_put_number(o, value->direct.is_string);
	wordfile_put_number(o, value->direct.bit_shift);
	wordfile_put_number(o, value->direct.bit_size);
	put_fetch(o, &value->direct.fetch);
}

static void put_program(struct out *o, const struct program *p)
{
	for (size_t i = 0; i < p->n_fetches; i++) {
		out_str(o, "\n  fetch");
		put_fetch(o, &p->fetches[i]);
	}
	for (size_t i = 0; i < p->n_ops; i++)
		put_op(o, &p->ops[i]);
	for (size_t i = 0; i < p->n_steps; i++)
		put_step(o, &p->steps[i]);
	for (size_t i = 0; i < p->n_fields; i++)
		put_value(o, &p->fields[i], &p->values[i]);
}

static void put_plan(struct out *o, const struct plan *plan)
{
	out_str(o, "\nprobe");
	wordfile_put(o, plan->group);
	wordfile_put(o, plan->name);
	put_optional(o, plan->spec);
	out_str(o, "\n  place");
	put_optional(o, plan->func);
	put_optional(o, plan->file);
	wordfile_put_number(o, plan->line);
	put_address(o, plan->func_vaddr);
	put_address(o, plan->vaddr);
	for (size_t i = 0; i < plan->shared_with.n; i++)
		wordfile_put(o, plan->shared_with.at[i]);
	for (size_t i = 0; i < COUNT(flags); i++)
		if (*(const bool *)((const char *)plan + flags[i].offset))
			out_printf(o, "\n  is %s", flags[i].name);
	for (size_t i = 0; i < plan->traps.n; i++)
		put_trap(o, &plan->traps.at[i]);
	put_program(o, &plan->program);
	out_str(o, "\n  shown");
	wordfile_put_number(o, plan->n_shown);
	if (plan->condition)
		wordfile_put(o, plan->condition);
}

static void put_binary(struct out *o, const struct module *m)
{
	out_str(o, "\nbinary");
	wordfile_put(o, m->path);
	wordfile_put(o, m->elf->arch->name);
	put_optional(o, m->elf->build_id);
	put_address(o, code_checksum(m->elf));
}

void planfile_write(struct out *o, const struct plan_list *plans)
{
	out_printf(o, MAGIC " %d", VERSION);
	for (size_t i = 0; i < plans->n; i++) {
		if (!i || plans->at[i].module != plans->at[i - 1].module)
			put_binary(o, plans->at[i].module);
		put_plan(o, &plans->at[i]);
	}
	out_str(o, "\nend\n");
}

struct planned_binary {
	const char *path, *arch, *build_id;
	uint32_t checksum;
	size_t first_plan;
};

struct planfile_reader {
	struct words words;
	struct plan_list plans;
	struct {
		struct planned_binary *at;
		size_t n, cap;
	} binaries;
	struct plan *plan; /* the one being read, or NULL */
	struct {
		size_t fetches, ops, steps, fields, values;
	} room; /* in its program's arrays */
};

/* Appends to one of the program's arrays, which keep their count and capacity elsewhere. */
#define APPEND(r, array, n)                                                                  \
	((r)->plan->program.array =                                                          \
		 arena_grow((r)->words.arena, (r)->plan->program.array, n, &(r)->room.array, \
			    sizeof(*(r)->plan->program.array)),                              \
	 &(r)->plan->program.array[n])

static void require(struct words *w, bool holds)
{
	w->bad |= !holds;
}

static const char *get_optional(struct words *w)
{
	const char *text = wordfile_get(w);

	return *text ? text : NULL;
}

static uint32_t get_u32(struct words *w)
{
	return (uint32_t)wordfile_get_number(w, UINT32_MAX);
}

static uint32_t get_index(struct words *w)
{
	const char *word = wordfile_get(w);
	uint64_t index = PROGRAM_NONE;

	require(w, str_equal(word, "-") || (number_parse(word, &index) && index < PROGRAM_NONE));
	return (uint32_t)index;
}

static bool is_identifier(const char *name)
{
	size_t n = 0;

	while (isalnum((uint8_t)name[n]) || name[n] == '_')
		n++;
	return n && n <= kernel_limits_usual.event_name && !name[n] && !isdigit((uint8_t)name[0]);
}

static void get_fetch(struct words *w, struct fetch *f)
{
	f->root = (enum fetch_root)wordfile_get_number(w, FETCH_ABSOLUTE);
	f->reg = (uint8_t)wordfile_get_number(w, UINT8_MAX);
	f->address = wordfile_get_number(w, UINT64_MAX);
	f->size = get_u32(w);
	f->at_entry = wordfile_get_number(w, 1);
	f->depth = (uint8_t)wordfile_get_number(w, FETCH_MAX_DEPTH);
	require(w, f->size);
	for (size_t i = 0; i < f->depth; i++) {
		int64_t offset = wordfile_get_signed(w);

		require(w, offset >= INT32_MIN && offset <= INT32_MAX);
		f->offsets[i] = (int32_t)offset;
	}
}

static void read_binary(struct planfile_reader *r)
{
	struct words *w = &r->words;
	struct planned_binary *binary = ARENA_PUSH(w->arena, &r->binaries);

	binary->path = wordfile_get(w);
	binary->arch = wordfile_get(w);
	binary->build_id = wordfile_get(w);
	binary->checksum = get_u32(w);
	binary->first_plan = r->plans.n;
	r->plan = NULL;
	require(w, binary->path[0] == '/' && r->binaries.n <= MAX_BINARIES &&
			   !binary->build_id[strspn(binary->build_id, "0123456789abcdef")]);
}

static void read_probe(struct planfile_reader *r)
{
	struct words *w = &r->words;

	r->plan = ARENA_PUSH(w->arena, &r->plans);
	memset(&r->room, 0, sizeof(r->room));
	r->plan->group = wordfile_get(w);
	r->plan->name = wordfile_get(w);
	r->plan->spec = wordfile_get(w);
	require(w, r->binaries.n && r->plans.n <= MAX_PLANS && is_identifier(r->plan->group) &&
			   is_identifier(r->plan->name));
}

static void read_place(struct planfile_reader *r)
{
	r->plan->func = get_optional(&r->words);
	r->plan->file = get_optional(&r->words);
	r->plan->line = get_u32(&r->words);
	r->plan->func_vaddr = wordfile_get_number(&r->words, UINT64_MAX);
	r->plan->vaddr = wordfile_get_number(&r->words, UINT64_MAX);
	while (!r->words.bad && wordfile_line_has_more(&r->words))
		*ARENA_PUSH(r->words.arena, &r->plan->shared_with) = wordfile_get(&r->words);
}

static void read_flag(struct planfile_reader *r)
{
	const char *name = wordfile_get(&r->words);

	for (size_t i = 0; i < COUNT(flags); i++) {
		if (str_equal(name, flags[i].name)) {
			*(bool *)((char *)r->plan + flags[i].offset) = true;
			return;
		}
	}
	r->words.bad = true;
}

static void read_trap(struct planfile_reader *r)
{
	struct words *w = &r->words;
	struct trap *trap = ARENA_PUSH(w->arena, &r->plan->traps);

	trap->vaddr = wordfile_get_number(w, UINT64_MAX);
	trap->file_offset = wordfile_get_number(w, UINT64_MAX);
	trap->semaphore_offset = wordfile_get_number(w, UINT64_MAX);
	trap->roles = (unsigned)wordfile_get_number(w, TRAP_ALL_ROLES);

	uint64_t kind = wordfile_get_number(w, AHEAD_TRAP);
	trap->is_kernel_return = kind == 1;
	trap->is_ahead = kind == AHEAD_TRAP;
	trap->frame_addend = wordfile_get_signed(w);
	if (wordfile_line_has_more(w))
		get_fetch(w, &trap->frame);
	require(w, trap->roles && r->plan->traps.n <= MAX_ROWS);
}

static void read_fetch(struct planfile_reader *r)
{
	size_t *n = &r->plan->program.n_fetches;

	get_fetch(&r->words, APPEND(r, fetches, *n));
	require(&r->words, ++*n <= MAX_ROWS);
}

static void read_op(struct planfile_reader *r)
{
	struct words *w = &r->words;
	size_t *n = &r->plan->program.n_ops;
	struct op *op = APPEND(r, ops, *n);

	op->code = (enum op_code)wordfile_get_number(w, OP_CODE_COUNT - 1);
	op->a = get_index(w);
	op->b = get_index(w);
	op->c = get_index(w);
	op->fetch = get_index(w);
	op->size = get_u32(w);
	op->number = wordfile_get_number(w, UINT64_MAX);
	op->at_entry = wordfile_line_has_more(w) && wordfile_get_number(w, 1);
	require(w, ++*n <= MAX_ROWS);
}

static void read_step(struct planfile_reader *r)
{
	struct words *w = &r->words;
	size_t *n = &r->plan->program.n_steps;
	struct step *step = APPEND(r, steps, *n);

	step->kind = (enum step_kind)wordfile_get_number(w, STEP_KIND_COUNT - 1);
	step->offset = get_u32(w);
	step->size = get_u32(w);
	step->op = get_index(w);
	step->address = get_index(w);
	step->count = get_index(w);
	step->stride = get_u32(w);
	require(w, ++*n <= MAX_ROWS);
}

static void get_direct(struct words *w, struct direct *direct)
{
	direct->exists = true;
	direct->is_string = wordfile_get_number(w, 1);
	direct->bit_shift = (uint8_t)wordfile_get_number(w, 63);
	direct->bit_size = (uint8_t)wordfile_get_number(w, 64);
	get_fetch(w, &direct->fetch);
	require(w, direct->bit_shift + direct->bit_size <= MIN(direct->fetch.size, 8) * 8);
}

static void read_value(struct planfile_reader *r)
{
	struct words *w = &r->words;
	size_t *n = &r->plan->program.n_fields;
	struct field *field = APPEND(r, fields, *n);
	struct program_value *value = APPEND(r, values, *n);

	wordfile_get_field(w, field);
	value->first_step = get_u32(w);
	value->n_steps = get_u32(w);
	value->never = (enum value_status)wordfile_get_number(w, VALUE_STATUS_COUNT - 1);
	if (wordfile_line_has_more(w))
		get_direct(w, &value->direct);
	require(w, ++*n <= MAX_VALUES && is_identifier(field->name));
}

static void read_shown(struct planfile_reader *r)
{
	r->plan->n_shown = wordfile_get_number(&r->words, r->plan->program.n_fields);
	if (wordfile_line_has_more(&r->words))
		r->plan->condition = wordfile_get(&r->words);
}

static const struct {
	const char *keyword;
	void (*read)(struct planfile_reader *r);
	bool in_probe;
} rows[] = {
	{ "op", read_op, true },       { "step", read_step, true },   { "fetch", read_fetch, true },
	{ "value", read_value, true }, { "point", read_trap, true },  { "place", read_place, true },
	{ "is", read_flag, true },     { "shown", read_shown, true }, { "probe", read_probe },
	{ "binary", read_binary },
};

static void read_row(struct planfile_reader *r, const char *keyword)
{
	for (size_t i = 0; i < COUNT(rows); i++) {
		if (str_equal(keyword, rows[i].keyword) && (r->plan || !rows[i].in_probe)) {
			rows[i].read(r);
			return;
		}
	}
	r->words.bad = true;
}

static bool advise_export(struct err *e)
{
	return err_remedy(e, "make the plan again with: vartap probe -x BINARY --export PLAN SPEC");
}

static bool read_text(struct planfile_reader *r, const char *name, struct err *e)
{
	struct words *w = &r->words;

	if (w->rest.n >= 2 &&
	    (!memcmp(w->rest.at, "\xff\xfe", 2) || !memcmp(w->rest.at, "\xfe\xff", 2))) {
		err_set(e, ERR_BAD_FILE, "%s is in UTF-16", name);
		return err_remedy(e, "save it as UTF-8, as with: iconv -f UTF-16 -t UTF-8");
	}

	const char *keyword = wordfile_next_line(w);
	if (!keyword || !str_equal(keyword, MAGIC)) {
		err_set(e, ERR_BAD_FILE, "%s is not a vartap plan", name);
		return err_remedy(e, "'vartap probe --export' writes plans; for a file of specs, "
				     "use --specs");
	}

	uint32_t version = get_u32(w);
	if (!w->bad && (!version || version > VERSION)) {
		err_set(e, ERR_UNSUPPORTED,
			"%s is a plan of version %u, and this vartap reads up to %d", name, version,
			VERSION);
		return err_remedy(e, "export and use a plan with the same version of vartap");
	}
	while ((keyword = wordfile_next_line(w)) && !str_equal(keyword, "end"))
		read_row(r, keyword);
	if (!keyword && !w->bad)
		err_set(e, ERR_BAD_FILE, "the plan %s is cut short", name);
	else if (wordfile_next_line(w) || w->bad)
		err_set(e, ERR_BAD_FILE, "the plan %s is damaged at line %u", name, w->line_number);
	else if (!r->plans.n)
		err_set(e, ERR_BAD_FILE, "the plan %s holds no probe", name);
	else
		return true;
	return advise_export(e);
}

static bool check_build(const struct planned_binary *binary, const struct module *m,
			const char *name, struct err *e)
{
	const char *build_id = m->elf->build_id ? m->elf->build_id : "";

	if (!str_equal(binary->arch, m->elf->arch->name))
		err_set(e, ERR_BAD_FILE, "the plan %s is for %s, and %s is for %s", name,
			binary->arch, m->path, m->elf->arch->name);
	else if (!str_equal(binary->build_id, build_id))
		err_set(e, ERR_BAD_FILE,
			"the plan %s is for another build of %s: build-id %s, not %s", name,
			m->path, *binary->build_id ? binary->build_id : "none",
			*build_id ? build_id : "none");
	else if (binary->checksum != code_checksum(m->elf))
		err_set(e, ERR_BAD_FILE,
			"the plan %s is for another build of %s: it has no build-id, and its code "
			"differs",
			name, m->path);
	else
		return true;
	return advise_export(e);
}

static bool fields_are_sound(const struct program *p)
{
	struct hash names = { 0 };
	uint64_t bytes = 0;

	for (size_t i = 0; i < p->n_fields; i++) {
		*hash_put_str(&names, p->fields[i].name) = &p->fields[i];
		bytes += p->fields[i].type->size;
	}

	bool unique = names.n == p->n_fields;
	hash_free(&names);
	return unique && bytes <= MAX_VALUE_BYTES;
}

static bool fit_and_check(struct plan *plan, struct bodies *cache, struct err *e)
{
	sidestep_plan(plan, cache);
	return plan_check(plan, cache, e);
}

static bool check_plan(struct plan *plan, const char *name, struct bodies *cache, struct arena *a,
		       struct err *e)
{
	const char *part = NULL;

	if (!plan->traps.n)
		part = "addresses";
	else if (!fields_are_sound(&plan->program) ||
		 !program_is_sound(&plan->program, plan->module->elf->arch))
		part = "values";
	else if (plan->condition &&
		 !spec_parse_condition(plan->condition, a, &plan->condition_tree, e))
		part = "condition";
	if (part)
		err_set(e, ERR_BAD_FILE, "the plan %s is damaged, in the %s of %s:%s", name, part,
			plan->group, plan->name);
	else if (!fit_and_check(plan, cache, e))
		err_set(e, e->kind, "the plan %s cannot be used: %s", name, e->cause);
	else
		return true;
	return advise_export(e);
}

static bool check_reading(const struct plan *plan, const char *name, struct err *e)
{
	if (plan->program.n_fields == 1 && fields_are_sound(&plan->program) &&
	    program_is_sound_plain(&plan->program))
		return true;
	err_set(e, ERR_BAD_FILE, "the plan %s is damaged, in the value %s", name, plan->name);
	return err_remedy(e, "make it again with: vartap print -x BINARY --export PLAN EXPR");
}

static bool check_kind(const struct plan_list *plans, bool wants_readings, const char *name,
		       struct err *e)
{
	for (size_t i = 0; i < plans->n; i++) {
		if (plans->at[i].is_reading == wants_readings)
			continue;
		err_set(e, ERR_USAGE, "the plan %s holds %s", name,
			wants_readings ? "probes" : "globals to print, not probes");
		return err_remedy(e, "use it with 'vartap %s --plan'",
				  wants_readings ? "trace" : "print");
	}
	return true;
}

static bool read_plans(struct bytes text, const char *name, bool wants_readings,
		       planfile_opener *open, void *context, struct arena *a, struct plan_list *out,
		       struct err *e)
{
	struct planfile_reader r = { .words = { .rest = text, .arena = a } };
	struct bodies cache = { 0 };
	bool ok = read_text(&r, name, e) && check_kind(&r.plans, wants_readings, name, e);

	for (size_t i = 0; ok && i < r.binaries.n; i++) {
		const struct planned_binary *binary = &r.binaries.at[i];
		size_t end = i + 1 < r.binaries.n ? binary[1].first_plan : r.plans.n;
		struct module *m = open(context, binary->path, binary->build_id, e);

		ok = m && check_build(binary, m, name, e);
		for (size_t j = binary->first_plan; ok && j < end; j++) {
			r.plans.at[j].module = m;
			ok = wants_readings ? check_reading(&r.plans.at[j], name, e)
					    : check_plan(&r.plans.at[j], name, &cache, a, e);
			/* Version 1 did not say which values are from the entry. */
			if (ok && r.plans.at[j].is_return)
				program_label_entry_values(&r.plans.at[j].program, a);
		}
	}
	for (size_t i = 0; ok && i < r.plans.n; i++)
		*ARENA_PUSH(a, out) = r.plans.at[i];
	bodies_free(&cache);
	return ok;
}

bool planfile_read(struct bytes text, const char *name, planfile_opener *open, void *context,
		   struct arena *a, struct plan_list *out, struct err *e)
{
	return read_plans(text, name, false, open, context, a, out, e);
}

bool planfile_read_readings(struct bytes text, const char *name, planfile_opener *open,
			    void *context, struct arena *a, struct plan_list *out, struct err *e)
{
	return read_plans(text, name, true, open, context, a, out, e);
}

static bool load_text(const char *path, struct arena *a, struct bytes *text, struct err *e)
{
	text->at = (const uint8_t *)(str_equal(path, "-")
					     ? file_read_fd(a, STDIN_FILENO, PLANFILE_MAX_BYTES,
							    &text->n)
					     : file_read(a, path, PLANFILE_MAX_BYTES, &text->n));
	return text->at || err_errno(e, errno, "cannot read the plan %s", path);
}

bool planfile_load(const char *path, planfile_opener *open, void *context, struct arena *a,
		   struct plan_list *out, struct err *e)
{
	struct bytes text;

	return load_text(path, a, &text, e) && planfile_read(text, path, open, context, a, out, e);
}

bool planfile_load_readings(const char *path, planfile_opener *open, void *context, struct arena *a,
			    struct plan_list *out, struct err *e)
{
	struct bytes text;

	return load_text(path, a, &text, e) &&
	       planfile_read_readings(text, path, open, context, a, out, e);
}
