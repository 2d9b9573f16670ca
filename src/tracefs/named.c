#include "tracefs/named.h"

#include "host/kernel_image.h"

#include <inttypes.h>

#define RAW_SUFFIX "_raw"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* One field of the event. */
struct column {
	const char *name;          /* NULL lets the kernel call it argN */
	const struct fetch *fetch; /* or else `operand` */
	const char *operand;
	const char *type; /* NULL is the kernel's default */
	uint32_t size;
	bool is_raw, is_string;
};

struct named_layout {
	const struct plan *plan;
	const struct kernel_limits *limits;
	struct spec spec; /* zeroed if the plan's text is no spec */
	struct {
		struct column *at;
		size_t n, cap;
	} columns;
	struct line_load load;
	bool has_string, is_kernel_return;
	struct arena *arena;
};

const char *named_numbered(const char *name, size_t number, struct arena *a)
{
	const char *suffix = number ? arena_printf(a, "_%zu", number) : "";

	return arena_printf(a, "%.*s%s", (int)(kernel_limits_usual.event_name - strlen(suffix)),
			    name, suffix);
}

/* What the spec says of the field; NULL for one of $params or $vars. */
static const struct spec_value *asked_value(const struct named_layout *l, const struct field *field)
{
	for (size_t i = 0; i < l->spec.values.n; i++) {
		const struct spec_value *asked = &l->spec.values.at[i];

		if ((asked->type.text != NULL) != field->is_typed)
			continue;
		if (str_equal(field->key, asked->alias ? asked->alias : asked->expr->text) ||
		    (!asked->alias && str_equal(field->key, spec_operand_key(asked, l->arena))))
			return asked;
	}
	return NULL;
}

static bool is_word_size(uint32_t size)
{
	return size == 1 || size == 2 || size == 4 || size == 8;
}

static bool is_integer(const struct vtype *type)
{
	return value_type_is_integer(type) && is_word_size(type->size);
}

static bool reads_memory(const struct fetch *f)
{
	return f->depth || f->root != FETCH_REGISTER;
}

/* perf shows unsigned variables in hex, and a marker's arguments in decimal. */
static char type_letter(const struct named_layout *l, const struct field *field,
			const struct vtype *type)
{
	if (value_type_is_signed(type))
		return 's';
	if (type->kind != VT_UNSIGNED && type->kind != VT_CHAR)
		return 'x';
	return field->is_typed || l->plan->is_marker ? 'u' : 'x';
}

static bool set_scalar(struct named_layout *l, struct column *c, char letter, uint32_t size)
{
	c->type = arena_printf(l->arena, "%c%u", letter, size * 8);
	c->size = size;
	return is_word_size(size);
}

static bool set_array(struct named_layout *l, struct column *c, char letter, uint32_t size,
		      uint32_t count)
{
	c->is_raw |= count > l->limits->array_elements;
	count = (uint32_t)MIN(count, l->limits->array_elements);
	c->type = arena_printf(l->arena, "%c%u[%u]", letter, size * 8, count);
	c->size = size * count;
	return count && reads_memory(c->fetch) && l->limits->has_arrays;
}

static bool set_raw(struct named_layout *l, struct column *c, uint32_t size)
{
	uint32_t step = size % 8 ? 1 : 8;

	c->is_raw = true;
	return is_word_size(size) ? set_scalar(l, c, 'x', size)
				  : set_array(l, c, 'x', step, size / step);
}

/* Two long strings can pass the size of the kernel's buffer, so later ones are bounded arrays.
 * With small records, one can. */
static bool has_room_for_string(const struct named_layout *l)
{
	return l->limits->has_strings && !l->has_string;
}

static bool set_string(struct named_layout *l, struct column *c)
{
	if (!has_room_for_string(l))
		return set_array(l, c, 'x', 1, UINT32_MAX);
	c->type = "string";
	c->size = sizeof(uint32_t);
	c->is_string = true;
	return reads_memory(c->fetch);
}

static bool set_bit_field(struct named_layout *l, struct column *c, const struct field *field,
			  const struct direct *direct)
{
	c->size = direct->fetch.size;
	c->type = arena_printf(l->arena, "b%u@%u/%u", direct->bit_size, direct->bit_shift,
			       c->size * 8);
	/* The kernel does not extend the sign. */
	c->is_raw = value_type_is_signed(field->type);
	return is_word_size(c->size);
}

static bool set_direct(struct named_layout *l, struct column *c, const struct field *field,
		       const struct direct *direct)
{
	const struct spec_value *asked = asked_value(l, field);
	const struct vtype *type = field->type;
	bool is_array =
		type->kind == VT_TEXT && (!has_room_for_string(l) || (asked && asked->type.count));

	c->fetch = &direct->fetch;
	if (direct->is_string && !is_array)
		return set_string(l, c);
	if (direct->bit_size)
		return set_bit_field(l, c, field, direct);
	if (type->kind == VT_STRING || type->kind == VT_CODE)
		return set_scalar(l, c, 'x', 8);
	if (is_integer(type))
		return set_scalar(l, c, type_letter(l, field, type), type->size);
	if (type->kind == VT_ARRAY && is_integer(type->element) && reads_memory(c->fetch)) {
		c->is_raw = type->is_cut;
		return set_array(l, c, type_letter(l, field, type->element), type->element->size,
				 type->count);
	}
	if (type->kind == VT_TEXT && reads_memory(c->fetch)) {
		c->is_raw = type->is_cut;
		return set_array(l, c, 'x', 1, type->size);
	}
	return set_raw(l, c, MIN(type->size, direct->fetch.size));
}

/* The thread's name and constants have an operand of their own in the kernel. */
static bool set_operand(struct named_layout *l, struct column *c, const struct field *field,
			const struct program_value *value)
{
	const struct program *p = &l->plan->program;
	const struct step *step = value->n_steps == 1 ? &p->steps[value->first_step] : NULL;
	const struct vtype *type = field->type;

	if (step && step->kind == STEP_COMM) {
		c->operand = "$comm";
		c->size = 20;
		return true;
	}
	if (!step || step->kind != STEP_COPY || step->offset || step->size != type->size ||
	    p->ops[step->op].code != OP_CONSTANT || !is_integer(type) || !l->limits->has_immediates)
		return false;

	uint64_t number = p->ops[step->op].number;
	c->operand =
		value_type_is_signed(type)
			? arena_printf(l->arena, "\\%" PRId64, bits_signed(number, type->size * 8))
			: arena_printf(l->arena, "\\%" PRIu64, bits_low(number, type->size * 8));
	return set_scalar(l, c, type_letter(l, field, type), type->size);
}

static bool is_kernel_form(const struct expr *expr)
{
	switch (expr->kind) {
	case EXPR_RETVAL:
	case EXPR_COMM:
	case EXPR_REGISTER:
	case EXPR_MEMORY:
	case EXPR_STACK:
	case EXPR_STACK_SLOT:
	case EXPR_ABSOLUTE:
	case EXPR_FILE_RELATIVE:
	case EXPR_INTEGER:
		return true;
	default:
		return false;
	}
}

static bool is_name_taken(const struct named_layout *l, const char *name)
{
	for (size_t i = 0; i < l->plan->program.n_fields; i++)
		if (str_equal(l->plan->program.fields[i].name, name))
			return true;
	for (size_t i = 0; i < l->columns.n; i++)
		if (l->columns.at[i].name && str_equal(l->columns.at[i].name, name))
			return true;
	return false;
}

/* perf names a plain variable that has a type after both: memo:string is memo_string. */
static void add_type_to_name(const struct named_layout *l, struct field *field)
{
	const struct spec_value *asked = asked_value(l, field);

	if (!asked || asked->alias || !asked->type.text || asked->expr->kind != EXPR_NAME)
		return;

	const char *name = arena_printf(l->arena, "%s_%s", asked->expr->name, asked->type.text);
	if (strlen(name) <= l->limits->arg_name && !name[strspn(name, NAME_CHARACTERS)] &&
	    !is_name_taken(l, name))
		field->name = name;
}

/* perf hands the kernel's own forms on as they were typed: with no name or type of its own. */
static void keep_as_typed(const struct named_layout *l, struct column *c, const struct field *field)
{
	const struct spec_value *asked = asked_value(l, field);

	if (c->is_raw || !asked || !is_kernel_form(asked->expr))
		return;
	if (!asked->alias && str_equal(c->name, arena_printf(l->arena, "arg%zu", l->columns.n + 1)))
		c->name = NULL;
	/* A register's part, as in %edi, needs its size. */
	if (!field->is_typed && is_integer(field->type) &&
	    (c->size == 8 ||
	     (l->is_kernel_return && asked->expr->kind == EXPR_RETVAL && !asked->alias))) {
		c->type = NULL;
		c->size = 8;
	}
}

static const char *raw_name(const struct named_layout *l, const char *name)
{
	const char *suffix = RAW_SUFFIX;

	for (unsigned n = 2;; n++) {
		const char *raw =
			arena_printf(l->arena, "%.*s%s",
				     (int)(l->limits->arg_name - strlen(suffix)), name, suffix);

		if (!is_name_taken(l, raw))
			return raw;
		suffix = arena_printf(l->arena, RAW_SUFFIX "%u", n);
	}
}

static const char *fetch_text(const struct named_layout *l, const struct fetch *f,
			      const struct trap *trap)
{
	const struct arch *arch = l->plan->module->elf->arch;
	struct out o = { 0 };
	struct fetch_origin origin = { .vaddr = trap->vaddr,
				       .file_offset = trap->file_offset,
				       .is_kernel_return = trap->is_kernel_return };

	program_print_fetch(&o, f, arch, origin, 0);

	const char *text = out_take(&o, l->arena);
	if (!trap->is_kernel_return || f->root != FETCH_REGISTER || f->reg != arch->result_regs[0])
		return text;

	const char *reg = strchr(text, '%');
	return arena_printf(l->arena, "%.*s$retval%s", (int)(reg - text), text,
			    reg + strcspn(reg, ")"));
}

/* FETCH:TYPE */
static const char *column_text(const struct named_layout *l, const struct column *c,
			       const struct trap *trap)
{
	return arena_printf(l->arena, "%s%s%s",
			    c->fetch ? fetch_text(l, c->fetch, trap) : c->operand,
			    c->type ? ":" : "", c->type ? c->type : "");
}

static bool add_if_it_fits(struct named_layout *l, const struct column *c)
{
	size_t longest = 0, name_length = c->name ? strlen(c->name) : 0;

	for (size_t i = 0; i < l->plan->traps.n; i++)
		if (l->plan->traps.at[i].roles & TRAP_HIT)
			longest = MAX(longest, strlen(column_text(l, c, &l->plan->traps.at[i])));

	struct line_load load = { .bytes = l->load.bytes + c->size,
				  .args = l->load.args + 1,
				  .text = l->load.text + name_length + longest + strlen(" =") };
	if (longest > l->limits->fetch_text || name_length > l->limits->arg_name ||
	    !kernel_limits_hold_line(l->limits, load))
		return false;
	*ARENA_PUSH(l->arena, &l->columns) = *c;
	l->load = load;
	l->has_string |= c->is_string;
	return true;
}

static void add_value(struct named_layout *l, size_t index, struct named_event *event)
{
	const struct field *field = &l->plan->program.fields[index];
	const struct program_value *value = &l->plan->program.values[index];
	struct column c = { .name = field->name };

	if (value->never != VALUE_OK)
		return;

	bool has_column = value->direct.exists && !value->direct.fetch.at_entry
				  ? set_direct(l, &c, field, &value->direct)
				  : set_operand(l, &c, field, value);
	if (has_column && c.is_raw)
		c.name = raw_name(l, field->name);
	if (has_column)
		keep_as_typed(l, &c, field);
	if (!has_column || event->stands_at_entry || !add_if_it_fits(l, &c))
		*ARENA_PUSH(l->arena, &event->left_out) = field->key;
	else if (c.is_raw)
		*ARENA_PUSH(l->arena, &event->raw) = field->key;
}

static const char *args_text(const struct named_layout *l, const struct trap *trap)
{
	struct out o = { 0 };

	for (size_t i = 0; i < l->columns.n; i++) {
		const struct column *c = &l->columns.at[i];

		out_printf(&o, "%s%s%s%s", i ? " " : "", c->name ? c->name : "", c->name ? "=" : "",
			   column_text(l, c, trap));
	}
	return out_take(&o, l->arena);
}

bool named_make(const struct plan *plan, const char *name, const struct kernel_limits *limits,
		struct arena *a, struct named_event *out, struct err *e)
{
	struct named_layout l = { .plan = &out->plan, .limits = limits, .arena = a };
	struct err ignored;

	*out = (struct named_event){ .plan = *plan };
	out->plan.name = name;
	if (!plan->spec || !spec_parse(plan->spec, a, &l.spec, &ignored))
		l.spec = (struct spec){ 0 };
	l.is_kernel_return = plan_has_uretprobe(plan);
	out->stands_at_entry = plan->is_return && !plan_has_role(plan, TRAP_HIT);
	out->misses_tail_calls = plan_needs_pairing(plan);
	out->plan.program.fields =
		arena_copy(a, plan->program.fields, plan->program.n_fields * sizeof(struct field));
	for (size_t i = 0; i < plan->n_shown; i++)
		add_type_to_name(&l, &out->plan.program.fields[i]);
	for (size_t i = 0; i < plan->n_shown; i++)
		add_value(&l, i, out);
	for (size_t i = 0; i < plan->traps.n; i++) {
		const struct trap *trap = &plan->traps.at[i];

		out->counts_loops |= (trap->roles & TRAP_HIT_ONCE) != 0;
		if (trap->roles & (out->stands_at_entry ? TRAP_ENTRY : TRAP_HIT))
			*ARENA_PUSH(a, &out->lines) = (struct tracefs_probe){
				.group = plan->group,
				.name = name,
				.is_kprobe = plan->module->kernel != NULL,
				.path = plan->module->kernel
						? kernel_image_place(plan->module,
								     trap->file_offset, a)
						: plan->module->path,
				.offset = trap->file_offset,
				.semaphore_offset = trap->semaphore_offset,
				.is_return = trap->is_kernel_return,
				.args = args_text(&l, trap),
			};
	}
	return out->lines.n ||
	       err_set(e, ERR_BAD_FILE, "the plan for %s:%s has no site", plan->group, name);
}
