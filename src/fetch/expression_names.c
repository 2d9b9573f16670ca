/* expression_names.c - what a name means in an expression: a variable, a global, $argN, $retval or
 * a register. */
#include <inttypes.h>

#include "code/dropped_result.h"
#include "fetch/arithmetic.h"
#include "fetch/classes.h"
#include "fetch/convention.h"
#include "fetch/go_types.h"
#include "fetch/libc_errno.h"
#include "fetch/lookup.h"
#include "fetch/marker.h"
#include "fetch/private.h"
#include "fetch/rust_types.h"

static bool is_go_result(const struct die *variable)
{
	return variable->unit->language == DW_LANG_Go &&
	       die_flag(variable, DW_AT_variable_parameter);
}

bool resolve_is_parameter(const struct die *variable)
{
	return (variable->tag == DW_TAG_formal_parameter && !is_go_result(variable)) ||
	       rust_types_is_async_argument(variable);
}

void resolve_visible(const struct site *site, bool locals, struct arena *a, struct die_list *out)
{
	struct die_list all = lookup_locals(site, a, NULL);

	/* What the compiler made up, such as __func__ or Go's .dict, is no variable of the user's.
	 */
	for (size_t i = 0; i < all.n; i++)
		if (resolve_is_parameter(&all.at[i]) && *die_name(&all.at[i]) != '.')
			*ARENA_PUSH(a, out) = all.at[i];
	for (size_t i = 0; locals && i < all.n; i++)
		if (!resolve_is_parameter(&all.at[i]) && !die_flag(&all.at[i], DW_AT_artificial) &&
		    !strchr("~.", *die_name(&all.at[i])))
			*ARENA_PUSH(a, out) = all.at[i];
}

struct object resolver_dereference(struct resolver *r, struct object pointer)
{
	return (struct object){ .type = ctype_target(pointer.type),
				.place = layout_pointee(r->current, pointer.place) };
}

static struct object locate(struct resolver *r, const struct die *variable, bool at_entry)
{
	resolver_read_at_entry(r, at_entry);

	struct object object = { .type = ctype_of(variable),
				 .place = variable_locate(r->current, variable) };
	if (rust_types_is_async_argument(variable) && (site_of(r)->is_entry || r->is_return))
		object.place = rust_types_async_argument(r->current, variable);
	if (at_entry && r->is_after)
		object = resolver_carry_to_return(r, object);
	/* Go describes a variable that lives on the heap as a pointer named &NAME. */
	if (die_name(variable) && *die_name(variable) == '&' &&
	    ctype_kind(object.type) == CTYPE_POINTER)
		return resolver_dereference(r, object);
	return object;
}

struct object resolve_variable(struct resolver *r, const struct die *variable)
{
	struct builder *b = builder_of(r);

	if (!r->is_return || resolve_is_parameter(variable) || lookup_is_static(variable))
		return locate(r, variable, resolve_is_parameter(variable));

	resolver_read_at_entry(r, false);
	if (is_go_result(variable))
		return (struct object){ .type = ctype_of(variable),
					.place = convention_go_result(b, site_of(r), variable) };
	return (struct object){ .type = ctype_of(variable),
				.place = place_missing(b, VALUE_NOT_IN_SCOPE) };
}

/* A constant of a class may be described nowhere else. */
static bool find_class_constant(struct resolver *r, struct ctype type, const char *name,
				struct object *out)
{
	struct die class = types_complete(&type.die), child;
	struct attr constant;

	DIE_EACH_CHILD(child, &class)
	{
		if (die_name(&child) && str_equal(die_name(&child), name) &&
		    die_own_attr(&child, DW_AT_const_value, &constant)) {
			*out = locate(r, &child, false);
			return true;
		}
	}
	return false;
}

/* Only for an ambiguous member of `this` is `e` set. */
static enum class_match find_local(struct resolver *r, const char *name, struct suggest *near,
				   struct object *out, struct err *e)
{
	struct die_list all = lookup_locals(site_of(r), builder_of(r)->arena, NULL);
	struct class_path path;

	for (size_t i = 0; i < all.n; i++) {
		const char *own = die_name(&all.at[i]);

		suggest_offer(near, own + (*own == '&'));
		if (str_equal(own + (*own == '&'), name)) {
			*out = resolve_variable(r, &all.at[i]);
			return CLASS_MATCH;
		}
	}
	for (size_t i = 0; i < all.n; i++) {
		struct ctype type = ctype_of(&all.at[i]);

		if (!str_equal(die_name(&all.at[i]), "this") || ctype_kind(type) != CTYPE_POINTER)
			continue;
		type = ctype_target(type);
		if (ctype_kind(type) != CTYPE_STRUCT)
			continue;

		enum class_match match =
			classes_find_member(&type.die, name, builder_of(r)->arena, &path);
		if (match == CLASS_MATCH)
			*out = resolver_part_of(
				r, resolver_dereference(r, resolve_variable(r, &all.at[i])), &path);
		if (match == CLASS_AMBIGUOUS)
			resolver_fail_ambiguous(r, type, name, &path, e);
		if (match)
			return match;
		if (find_class_constant(r, type, name, out))
			return CLASS_MATCH;
	}
	return CLASS_NO_MATCH;
}

static bool find_symbol(struct resolver *r, const char *name, struct object *out,
			bool *is_ambiguous)
{
	struct builder *b = builder_of(r);
	const struct symbol *best = lookup_symbol(site_of(r), name, b->arena, is_ambiguous);

	if (!best)
		return false;

	resolver_read_at_entry(r, false);
	*out = resolver_untyped(place_in_memory(b, variable_symbol(r->current, best, name)));
	out->is_symbol = true;
	out->symbol_size = best->size;
	if (best->size <= 8 && value_scalar_type(VT_SIGNED, (unsigned)best->size))
		out->type = ctype_plain(VT_SIGNED, (unsigned)best->size);
	else
		out->type = (struct ctype){ 0 };
	return true;
}

static const char *place_name(const struct resolver *r)
{
	const struct site *site = site_of(r);
	struct arena *a = builder_of(r)->arena;
	const char *func = site->func ? site->func : arena_printf(a, "0x%" PRIx64, site->vaddr);

	return site->file && !site->is_entry
		       ? arena_printf(a, "%s (%s:%u)", func, path_base(site->file), site->line)
		       : func;
}

/* For a value that is read at no place in the code. */
static bool fail_no_global(struct module *m, const char *name, bool is_ambiguous, struct arena *a,
			   struct err *e)
{
	struct suggest near = { .wanted = name };
	struct err why;
	size_t n;

	if (is_ambiguous) {
		err_set(e, ERR_NOT_FOUND, "several variables in %s are named '%s'", m->path, name);
		return err_remedy(e, "name a function beside the one you mean with --scope FUNC");
	}

	const struct symbol *symbols = symbols_all(module_symbols(m), &n);
	for (size_t i = 0; i < n; i++)
		if (symbols[i].kind == SYMBOL_DATA)
			suggest_offer(&near, symbols[i].name);
	err_set(e, ERR_NOT_FOUND, "no global '%s' in %s", name, m->path);
	if (near.n)
		return err_remedy(e, "%s", suggest_text(&near, a));
	if (!module_dwarf(m, &why))
		return err_remedy(e, "%s; %s", why.cause, why.remedy);
	return err_remedy(e, "a function's static needs --scope FUNC, and a local needs a probe");
}

bool resolve_name(struct resolver *r, const char *name, struct object *out, struct err *e)
{
	const struct site *site = site_of(r);
	struct arena *a = builder_of(r)->arena;
	struct suggest near = { .wanted = name };
	bool is_ambiguous = false;
	struct err why;

	enum class_match local = find_local(r, name, &near, out, e);
	if (local)
		return local == CLASS_MATCH;
	if (str_equal(name, "errno") && !site->is_go && !site->module->kernel) {
		resolver_read_at_entry(r, false);
		*out = (struct object){ .type.scalar = &libc_errno_type,
					.place = libc_errno_place(builder_of(r)) };
		return true;
	}

	const struct die *global = lookup_global(site, name, a, &near, &is_ambiguous);
	if (!global && site->is_go && site->func && !strchr(name, '.')) {
		const char *dot = strchr(path_base(site->func), '.');

		if (dot)
			global = lookup_global(site,
					       arena_printf(a, "%.*s.%s", (int)(dot - site->func),
							    site->func, name),
					       a, &near, &is_ambiguous);
	}
	if (!global && resolver_is_rust(r))
		global = lookup_rust_thread_local(site, name, a, &is_ambiguous);
	if (global)
		*out = locate(r, global, false);
	if ((global || find_symbol(r, name, out, &is_ambiguous)) && !is_ambiguous)
		return true;
	if (!site->vaddr)
		return fail_no_global(site->module, name, is_ambiguous, a, e);
	if (is_ambiguous) {
		err_set(e, ERR_NOT_FOUND, "several variables outside %s are named '%s'",
			place_name(r), name);
		return err_remedy(e, "probe a function in the file that defines the one you mean");
	}

	if (!module_dwarf(site->module, &why)) {
		err_set(e, ERR_NOT_FOUND, "cannot find '%s': %s", name, why.cause);
		return err_remedy(e, "%s; or use $arg1, $arg2... and $retval, which need none",
				  why.remedy);
	}
	if (!site->scopes.n) {
		err_set(e, ERR_NOT_FOUND,
			"cannot find '%s': %s has no debug info, though other code in %s has", name,
			place_name(r), site->module->path);
		return err_remedy(e, "use $arg1, $arg2... and $retval, which need none");
	}
	err_set(e, ERR_NOT_FOUND, "no variable '%s' in %s", name, place_name(r));
	if (near.n)
		return err_remedy(e, "%s", suggest_text(&near, a));
	if (dwarf_damage(module_dwarf(site->module, NULL)))
		return err_remedy(e, "%s", dwarf_damage(module_dwarf(site->module, NULL)));
	return err_remedy(e,
			  "'vartap probe -x %s -V POINT --externs' lists the variables at a point",
			  site->module->path);
}

/* As in gdb, . and -> each work on a struct and on a pointer to one. */
/* PACKAGE.NAME. If there is no such global, `e` keeps what it says of PACKAGE as a variable. */
bool resolve_go_global(struct resolver *r, const char *name, struct object *out, struct err *e)
{
	struct strings names = lookup_go_globals(site_of(r), name, builder_of(r)->arena);
	struct err ignored;

	if (names.n > 1) {
		err_set(e, ERR_NOT_FOUND, "several packages have a global '%s'", name);
		return err_remedy(e, "give the import path, as in %s or %s", names.at[0],
				  names.at[1]);
	}
	/* Where no local can be meant, the whole name makes for the better suggestion. */
	return resolve_name(r, names.n ? names.at[0] : name, out, site_of(r)->vaddr ? &ignored : e);
}

/* The parser takes net/http.DefaultClient.Timeout for a division, and a dash in an import path for
 * a subtraction. This gives the last operand with the global's whole name at its root, or NULL. */
const struct expr *resolver_with_import_path(struct resolver *r, const struct expr *whole,
					     const struct expr *part)
{
	struct arena *a = builder_of(r)->arena;
	struct expr *copy = ARENA_NEW(a, struct expr);
	const struct expr *last = whole;

	if (part->kind == EXPR_BINARY)
		return resolver_with_import_path(r, whole, part->right);
	if (part->kind != EXPR_MEMBER && part->kind != EXPR_ARROW && part->kind != EXPR_INDEX &&
	    part->kind != EXPR_RANGE)
		return NULL;
	*copy = *part;
	if (part->kind != EXPR_MEMBER || part->of->kind != EXPR_NAME)
		return (copy->of = resolver_with_import_path(r, whole, part->of)) ? copy : NULL;
	while (last->kind == EXPR_BINARY)
		last = last->right;

	size_t brackets = strspn(whole->text, "(");
	const char *path = whole->text + brackets;
	int path_length = (int)strlen(path) - (int)(strlen(last->text) + brackets);
	if (path_length <= 0)
		return NULL;

	struct strings names = lookup_go_globals(
		site_of(r), arena_printf(a, "%.*s%s", path_length, path, part->text), a);
	if (names.n != 1)
		return NULL;
	*copy = (struct expr){ .kind = EXPR_NAME, .text = names.at[0], .name = names.at[0] };
	return copy;
}

static bool resolve_interface(struct resolver *r, const struct expr *expr, struct go_interface *out)
{
	struct object object;
	struct err ignored;

	return !resolve_open_range(r, expr) && resolve_expr(r, expr, &object, &ignored) &&
	       !object.range && go_types_interface(builder_of(r), object.type, object.place, out);
}

/* Each side is read at its own moment, which at a return may be the entry. */
static bool equals_interface(struct resolver *r, const struct expr *left, const struct expr *right,
			     node *out)
{
	struct builder *b = builder_of(r);
	struct go_interface x, y;
	struct ctype type;
	uint64_t value;

	if (!resolve_interface(r, left, &x))
		return false;

	struct go_identity own = go_types_identity(b, &x);
	if (resolve_interface(r, right, &y)) {
		*out = go_types_equal(b, own, go_types_identity(b, &y));
		return true;
	}

	struct object variable;
	struct err ignored;
	return spec_may_be_constant(right) && !resolve_expr(r, right, &variable, &ignored) &&
	       lookup_constant(site_of(r), right->text, b->arena, &value, &type) &&
	       go_types_equals_constant(b, own, type, value, out);
}

bool resolve_interface_equality(struct resolver *r, const struct expr *expr, struct object *out)
{
	node is_equal;

	/* Operands are resolved again if this fails, so nested operators must not come here. */
	if (!site_of(r)->is_go || !spec_is_equality(expr) ||
	    spec_any_part(expr->of, spec_is_equality) ||
	    spec_any_part(expr->right, spec_is_equality) ||
	    (!equals_interface(r, expr->of, expr->right, &is_equal) &&
	     !equals_interface(r, expr->right, expr->of, &is_equal)))
		return false;
	*out = resolver_word_object(
		r, ctype_plain(VT_SIGNED, 4),
		builder_with(builder_of(r), OP_XOR, is_equal, expr->op == OPERATOR_NE));
	return true;
}

bool resolve_argument(struct resolver *r, const struct expr *expr, struct object *out,
		      struct err *e)
{
	const struct sdt_marker *marker = site_of(r)->marker;
	struct builder *b = builder_of(r);

	resolver_read_at_entry(r, true);
	if (marker && (uint64_t)expr->number > marker->n_args) {
		err_set(e, ERR_NOT_FOUND, "marker %s:%s has %zu arguments, so no %s",
			marker->provider, marker->name, marker->n_args, expr->text);
		return err_remedy(e, "'vartap list -x %s' shows the markers and their arguments",
				  site_of(r)->module->path);
	}
	if (marker) {
		*out = (struct object){ .is_marker_argument = true };
		out->place =
			marker_argument(r->current, &marker->args[expr->number - 1], &out->type);
		return true;
	}

	bool is_inlined = site_of(r)->is_inlined;
	bool is_known = r->current->evaluator.entry != ENTRY_UNKNOWN;
	for (size_t i = 0; i < site_of(r)->scopes.n; i++)
		is_inlined |= site_of(r)->scopes.at[i].tag == DW_TAG_inlined_subroutine;
	if (!r->is_return)
		resolver_read_at_site(r);

	struct moment moment = resolver_moment_of(r);
	b->at_entry |= r->current->evaluator.entry == ENTRY_BY_COMPANION;
	*out = resolver_untyped(
		site_of(r)->is_go ? convention_go_argument(b, site_of(r), (uint64_t)expr->number)
				  : convention_argument(r->current, (uint64_t)expr->number));
	resolver_go_back_to(r, moment);

	/* Past the prologue, the register may still hold it. */
	unsigned reg;
	int64_t addend;
	if (!is_known && site_of(r)->is_entry &&
	    builder_as_register(b, out->place.at->word, &reg, &addend))
		is_known = prologue_keeps(r->current->body, r->current->vaddr, reg, b->arena);
	/* Nothing was passed to an inlined copy, and a clone takes what the compiler chose. */
	if (is_inlined || !is_known || variable_is_clone(r->current))
		out->place = place_missing(b, VALUE_OPTIMIZED_OUT);
	if (r->is_after)
		*out = resolver_carry_to_return(r, *out);
	return true;
}

static bool is_in_two_registers(const struct resolver *r, struct place result)
{
	for (size_t i = 0; i < result.n; i++)
		if (builder_status(builder_of(r), result.at[i].word) ||
		    builder_is_vector(builder_of(r), result.at[i].word))
			return false;
	return result.n == 2;
}

/* Each register of a result needs evidence of its own, since LLVM drops them one by one. */
static bool is_result_dropped(const struct resolver *r, struct place result)
{
	struct builder *b = builder_of(r);
	struct bodies cache = { 0 };
	bool has_floats = false, has_others = false, lacks_float = false;

	for (const struct piece *p = result.at; p < result.at + result.n && !lacks_float; p++) {
		if (builder_is_vector(b, p->word)) {
			has_floats = true;
			lacks_float = !dropped_result_keeps_float(
				&cache, r->hit.body, (unsigned)b->nodes.at[p->word].op.number);
		} else {
			has_others |= !builder_status(b, p->word);
		}
	}
	bodies_free(&cache);
	return lacks_float || (r->has_lost_result && (has_others || !has_floats)) ||
	       (r->lacks_second_word && is_in_two_registers(r, result));
}

bool resolve_result(struct resolver *r, struct object *out, struct err *e)
{
	const struct site *site = site_of(r);

	resolver_read_at_entry(r, false);
	if (!r->is_return) {
		err_set(e, ERR_USAGE, "$retval exists only where a function returns");
		return err_remedy(e, "probe %s%%return", site->func ? site->func : "FUNCTION");
	}
	*out = (struct object){ 0 };
	/* No convention applies to an inlined copy. The outermost scope is its host's. */
	if (site->is_inlined) {
		out->type = site->is_go || !site->scopes.n
				    ? ctype_plain(VT_HEX, 8)
				    : ctype_of(&site->scopes.at[site->scopes.n - 1]);
		out->place = place_missing(builder_of(r), VALUE_OPTIMIZED_OUT);
	}
	if (site->is_inlined ? ctype_kind(out->type) == CTYPE_VOID
	    : site->is_go
		    ? !convention_go_retval(builder_of(r), site, NULL, &out->type, &out->place)
		    : !convention_result(r->current, &out->type, &out->place)) {
		err_set(e, ERR_NOT_FOUND, "%s returns nothing, so it has no $retval",
			place_name(r));
		return err_remedy(e, "leave $retval out");
	}
	out->is_untyped = out->type.scalar != NULL;
	if (site->is_inlined || convention_result_is_checked(r->current, out->place))
		return true;
	if (is_result_dropped(r, out->place))
		out->place = place_missing(builder_of(r), VALUE_OPTIMIZED_OUT);
	return true;
}

static bool resolve_register(struct resolver *r, const struct expr *expr, struct object *out,
			     struct err *e)
{
	struct builder *b = builder_of(r);
	unsigned size, shift, reg = b->elf->arch->reg_parse(expr->name, &size, &shift);

	if (reg == ARCH_NO_REG) {
		err_set(e, ERR_USAGE, "%s is no register that a probe can read on %s", expr->text,
			b->elf->arch->name);
		return err_remedy(e, "the general registers go by names such as %%%s and %%%s",
				  b->elf->arch->reg_name(b->elf->arch->arg_regs[0]),
				  b->elf->arch->reg_name(b->elf->arch->sp));
	}
	node word =
		builder_extend(b, builder_with(b, OP_SHIFT_RIGHT, builder_register(b, reg), shift),
			       size * 8, false);
	*out = resolver_untyped(place_in_word(b, word));
	if (size < 8)
		*out = (struct object){ .type = ctype_plain(VT_HEX, size), .place = out->place };
	return true;
}

bool resolve_names_machine_state(const struct expr *expr)
{
	return expr->kind == EXPR_REGISTER || expr->kind == EXPR_STACK ||
	       expr->kind == EXPR_STACK_SLOT || expr->kind == EXPR_ARG;
}

bool resolve_kernel_form(struct resolver *r, const struct expr *expr, struct object *out,
			 struct err *e)
{
	struct builder *b = builder_of(r);
	uint64_t number = (uint64_t)expr->number, file_offset = 0;
	struct calculator c = resolver_calculator_of(r);
	node address;

	if (resolve_names_machine_state(expr))
		resolver_read_at_site(r);
	else
		resolver_read_at_entry(r, false);
	switch (expr->kind) {
	case EXPR_REGISTER:
		return resolve_register(r, expr, out, e);
	case EXPR_STACK:
		*out = resolver_untyped(place_in_word(b, builder_register(b, b->elf->arch->sp)));
		return true;
	case EXPR_INTEGER:
	case EXPR_REAL:
		*out = resolver_object_of(r, arithmetic_constant(&c, expr));
		return true;
	case EXPR_MEMORY:
		if (!resolve_expr(r, expr->of, out, e))
			return false;
		address = builder_with(b, OP_ADD, place_word(b, out->place, 64), number);
		break;
	case EXPR_STACK_SLOT:
		address =
			builder_with(b, OP_ADD, builder_register(b, b->elf->arch->sp), number * 8);
		break;
	case EXPR_ABSOLUTE:
		address = builder_constant(b, number);
		break;
	case EXPR_FILE_RELATIVE:
		elf_vaddr_to_offset(b->elf, site_of(r)->vaddr, &file_offset);
		address = builder_address(b, number + site_of(r)->vaddr - file_offset);
		break;
	default:
		err_set(e, ERR_USAGE, "'%s' cannot stand inside an expression", expr->text);
		return err_remedy(e, expr->kind == EXPR_STRING
					     ? "a string can only be compared, after 'if'"
					     : "name it as a value of its own");
	}
	*out = resolver_untyped(place_in_memory(b, address));
	return true;
}
