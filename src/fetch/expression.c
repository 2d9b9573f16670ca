#include "fetch/expression.h"

#include <inttypes.h>

#include "code/dropped_result.h"
#include "fetch/arithmetic.h"
#include "fetch/classes.h"
#include "fetch/collection.h"
#include "fetch/containers.h"
#include "fetch/convention.h"
#include "fetch/cxx_types.h"
#include "fetch/go_types.h"
#include "fetch/libc_errno.h"
#include "fetch/lookup.h"
#include "fetch/rust_types.h"
#include "fetch/stand_ins.h"

#define MAX_FROZEN_BYTES 512
#define MAX_WRAPPERS 8
#define MAX_OFFERED_TYPES 200

static struct builder *builder_of(const struct resolver *r)
{
	return r->hit.evaluator.builder;
}

static const struct site *site_of(const struct resolver *r)
{
	return r->hit.site;
}

static struct object untyped(struct place place)
{
	return (struct object){ .type = ctype_plain(VT_HEX, 8),
				.place = place,
				.is_untyped = true };
}

static void read_at_entry(struct resolver *r, bool at_entry)
{
	r->current = at_entry && r->is_return ? &r->entry : &r->hit;
	builder_of(r)->at_entry = at_entry && r->is_return;
}

/* The machine's state at the site, although the probe has moved on past the prologue. */
static void read_at_site(struct resolver *r)
{
	read_at_entry(r, false);
	builder_of(r)->at_entry = !r->is_return && r->hit.vaddr != site_of(r)->vaddr &&
				  r->hit.evaluator.entry == ENTRY_BY_COMPANION;
}

/* When the memory behind an operand is read. It must outlast the resolving of other operands. */
struct moment {
	struct locator *locator;
	bool at_entry;
};

static struct moment moment_of(const struct resolver *r)
{
	return (struct moment){ .locator = r->current, .at_entry = builder_of(r)->at_entry };
}

static void go_back_to(struct resolver *r, struct moment moment)
{
	r->current = moment.locator;
	builder_of(r)->at_entry = moment.at_entry;
}

/* Inside after(), a parameter keeps the words that it had at the entry, and what is read through it
 * is read at the return. */
static struct object carry_to_return(struct resolver *r, struct object parameter)
{
	struct builder *b = builder_of(r);
	struct place words = { 0 };
	uint64_t size = 0;

	ctype_size(parameter.type, &size);
	for (uint64_t bit = 0; bit < MIN(size, MAX_FROZEN_BYTES) * 8;) {
		struct place rest = place_after(b, parameter.place, bit);
		unsigned bits = (unsigned)MIN(MIN(size * 8 - bit, rest.at->bits), 64);

		place_append(b, &words, place_in_word(b, place_word(b, rest, bits)), bits);
		bit += bits;
	}
	place_append(b, &words, place_missing(b, VALUE_TOO_LARGE), PLACE_UNBOUNDED);
	if (r->lowering && size == 8)
		stand_ins_offer_for_parameter(r->lowering, &r->entry, parameter.place, r->calls);
	read_at_entry(r, false);
	parameter.place = words;
	return parameter;
}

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

static struct object dereference(struct resolver *r, struct object pointer)
{
	return (struct object){ .type = ctype_target(pointer.type),
				.place = layout_pointee(r->current, pointer.place) };
}

static struct object locate(struct resolver *r, const struct die *variable, bool at_entry)
{
	read_at_entry(r, at_entry);

	struct object object = { .type = ctype_of(variable),
				 .place = variable_locate(r->current, variable) };
	if (rust_types_is_async_argument(variable) && (site_of(r)->is_entry || r->is_return))
		object.place = rust_types_async_argument(r->current, variable);
	if (at_entry && r->is_after)
		object = carry_to_return(r, object);
	/* Go describes a variable that lives on the heap as a pointer named &NAME. */
	if (die_name(variable) && *die_name(variable) == '&' &&
	    ctype_kind(object.type) == CTYPE_POINTER)
		return dereference(r, object);
	return object;
}

struct object resolve_variable(struct resolver *r, const struct die *variable)
{
	struct builder *b = builder_of(r);

	if (!r->is_return || resolve_is_parameter(variable) || lookup_is_static(variable))
		return locate(r, variable, resolve_is_parameter(variable));

	read_at_entry(r, false);
	if (is_go_result(variable))
		return (struct object){ .type = ctype_of(variable),
					.place = convention_go_result(b, site_of(r), variable) };
	return (struct object){ .type = ctype_of(variable),
				.place = place_missing(b, VALUE_NOT_IN_SCOPE) };
}

static struct object without_reference(struct resolver *r, struct object object)
{
	return ctype_kind(object.type) == CTYPE_REFERENCE ? dereference(r, object) : object;
}

static struct object part_of(struct resolver *r, struct object whole, const struct class_path *path)
{
	struct builder *b = builder_of(r);

	for (size_t i = 0; i < path->n; i++) {
		node index = whole.variant_index ? *whole.variant_index : PROGRAM_NONE;
		struct place place =
			cxx_types_member(b, whole.type, whole.place, &path->steps[i], &index);

		whole = (struct object){ .type = ctype_from_die(path->steps[i].type),
					 .place = place,
					 .variant_index =
						 arena_copy(b->arena, &index, sizeof(index)),
					 .bit_size = path->steps[i].bit_size };
	}
	return whole;
}

static bool fail_ambiguous(struct resolver *r, struct ctype type, const char *name,
			   const struct class_path *first, struct err *e)
{
	const char *colon = strrchr(name, ':');

	err_set(e, ERR_NOT_FOUND, "'%s' is ambiguous in %s: several of its base classes have it",
		name, ctype_name(type, builder_of(r)->arena));
	return err_remedy(e, "name the base that you mean, as in %s::%s", first->steps[0].name,
			  colon ? colon + 1 : name);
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
			*out = part_of(r, dereference(r, resolve_variable(r, &all.at[i])), &path);
		if (match == CLASS_AMBIGUOUS)
			fail_ambiguous(r, type, name, &path, e);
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

	read_at_entry(r, false);
	*out = untyped(place_in_memory(b, variable_symbol(r->current, best, name)));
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

static bool resolve_name(struct resolver *r, const char *name, struct object *out, struct err *e)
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
		read_at_entry(r, false);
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

/* For a type that is shown by its content, where "take a member" would lead nowhere. */
static bool advise_on_content(struct resolver *r, const char *text, struct ctype type,
			      struct err *e)
{
	struct builder *b = builder_of(r);
	const char *remedy = content_advice(b, type, text);

	if (remedy)
		err_format_remedy(e, "%s", remedy);
	return remedy;
}

static bool wrong_type(struct resolver *r, const struct expr *expr, struct ctype type,
		       const char *wanted, struct err *e)
{
	err_set(e, ERR_NOT_FOUND, "'%s' is %s, not %s", expr->text,
		ctype_name(type, builder_of(r)->arena), wanted);
	if (advise_on_content(r, expr->text, type, e))
		return false;
	if (ctype_kind(type) == CTYPE_STRUCT)
		return err_remedy(e, "take one of its members; '%s' alone shows them", expr->text);
	return err_remedy(e, "a cast gives it another type: ((struct NAME *)%s)->MEMBER",
			  expr->text);
}

static void offer_members(const struct die *type, struct suggest *near, unsigned *budget,
			  struct arena *a)
{
	struct type_member_list members = { 0 };

	if (!*budget)
		return;
	--*budget;
	types_members(type, a, &members);
	for (size_t i = 0; i < members.n; i++) {
		if (members.at[i].name && !members.at[i].is_base)
			suggest_offer(near, members.at[i].name);
		else
			offer_members(&members.at[i].type, near, budget, a);
	}
}

static struct object object_of_part(struct shape_part part)
{
	return (struct object){ .type = part.type, .place = part.place };
}

/* An atomic is its value, and a smart pointer its pointer. With `opens_optional`, an optional is
 * its value too, which is missing while it is empty. */
static struct object unwrapped(struct resolver *r, struct object object, bool opens_optional)
{
	struct content c;

	for (unsigned i = 0; i < MAX_WRAPPERS && !object.range &&
			     content_open(builder_of(r), object.type, object.place, &c);
	     i++) {
		if (c.kind != CONTENT_WRAPPER && c.kind != CONTENT_POINTER &&
		    c.kind != CONTENT_OWNER && !(c.kind == CONTENT_OPTIONAL && opens_optional))
			break;
		object = object_of_part(content_part(builder_of(r), &c, 0));
	}
	return object;
}

struct object resolve_content(struct resolver *r, struct object object)
{
	struct content c;

	for (unsigned i = 0; i < MAX_WRAPPERS && !object.range; i++) {
		object = without_reference(r, object);
		if (!content_open(builder_of(r), object.type, object.place, &c) ||
		    (c.kind != CONTENT_WRAPPER && c.kind != CONTENT_OWNER &&
		     c.kind != CONTENT_OPTIONAL))
			break;
		object = object_of_part(content_part(builder_of(r), &c, 0));
		if (c.kind == CONTENT_OWNER)
			object = dereference(r, object);
	}
	return object;
}

static bool is_rust(const struct resolver *r)
{
	return site_of(r)->scopes.n && site_of(r)->scopes.at[0].unit->language == DW_LANG_Rust;
}

/* What `*` and `->` lead to. False if the object is no pointer. */
static bool follow(struct resolver *r, struct object pointer, struct object *out)
{
	struct content c;

	pointer = unwrapped(r, pointer, false);
	if (content_open(builder_of(r), pointer.type, pointer.place, &c) &&
	    c.kind == CONTENT_OPTIONAL) {
		*out = object_of_part(content_part(builder_of(r), &c, 0));
		return true;
	}
	if (ctype_kind(pointer.type) != CTYPE_POINTER)
		return false;
	*out = dereference(r, pointer);
	return true;
}

static bool has_variants(struct ctype type)
{
	return ctype_kind(type) == CTYPE_STRUCT && types_has_variants(&type.die);
}

static bool find_variant(struct resolver *r, struct object whole, const char *name,
			 struct suggest *near, struct object *out)
{
	struct shape_part part;

	if (!has_variants(whole.type) ||
	    !layout_variant(builder_of(r), whole.type, whole.place, name, near, r->kept, &part))
		return false;
	*out = (struct object){ .type = part.type, .place = part.place };
	return true;
}

/* One that the type declares or is shown with. `path` is for an ambiguous one. */
static enum class_match find_member(struct resolver *r, struct object whole, const char *name,
				    struct suggest *near, struct class_path *path,
				    struct object *out)
{
	struct builder *b = builder_of(r);
	enum class_match match = CLASS_NO_MATCH;
	struct shape_part part;

	if (ctype_kind(whole.type) == CTYPE_STRUCT) {
		match = classes_find_member(&whole.type.die, name, b->arena, path);
		/* Rust writes t.0 for the member that its debug info calls __0. */
		if (!match && *name <= '9')
			match = classes_find_member(&whole.type.die,
						    arena_printf(b->arena, "__%s", name), b->arena,
						    path);
	}
	if (match == CLASS_MATCH)
		*out = part_of(r, whole, path);
	if (match)
		return match;
	if (find_variant(r, whole, name, near, out))
		return CLASS_MATCH;
	if (!content_member(b, whole.type, whole.place, name, &part))
		return CLASS_NO_MATCH;
	*out = object_of_part(part);
	return CLASS_MATCH;
}

/* As in gdb, . and -> each work on a struct and on a pointer to one. */
/* PACKAGE.NAME. If there is no such global, `e` keeps what it says of PACKAGE as a variable. */
static bool resolve_go_global(struct resolver *r, const char *name, struct object *out,
			      struct err *e)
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
static const struct expr *with_import_path(struct resolver *r, const struct expr *whole,
					   const struct expr *part)
{
	struct arena *a = builder_of(r)->arena;
	struct expr *copy = ARENA_NEW(a, struct expr);
	const struct expr *last = whole;

	if (part->kind == EXPR_BINARY)
		return with_import_path(r, whole, part->right);
	if (part->kind != EXPR_MEMBER && part->kind != EXPR_ARROW && part->kind != EXPR_INDEX &&
	    part->kind != EXPR_RANGE)
		return NULL;
	*copy = *part;
	if (part->kind != EXPR_MEMBER || part->of->kind != EXPR_NAME)
		return (copy->of = with_import_path(r, whole, part->of)) ? copy : NULL;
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

static bool resolve_member(struct resolver *r, const struct expr *expr, struct object *out,
			   struct err *e)
{
	struct arena *a = builder_of(r)->arena;
	struct suggest near = { .wanted = expr->name };
	struct class_path path;
	struct object of;

	if (expr->of->kind == EXPR_RETVAL && r->is_return && site_of(r)->is_go) {
		read_at_entry(r, false);
		*out = (struct object){ 0 };
		if (convention_go_retval(builder_of(r), site_of(r), expr->name, &out->type,
					 &out->place))
			return true;
	}
	if (!resolve_expr(r, expr->of, &of, e))
		return site_of(r)->is_go && expr->of->kind == EXPR_NAME &&
		       resolve_go_global(r, expr->text, out, e);

	struct object whole = without_reference(r, of);
	if (ctype_kind(whole.type) == CTYPE_ARRAY && expr->kind == EXPR_ARROW)
		whole.type = ctype_target(whole.type);
	for (unsigned i = 0; i < MAX_WRAPPERS; i++) {
		enum class_match match = find_member(r, whole, expr->name, &near, &path, out);

		if (match == CLASS_AMBIGUOUS)
			return fail_ambiguous(r, whole.type, expr->name, &path, e);
		if (match)
			return true;
		/* Only Rust looks through a pointer to a pointer. */
		if (i && ctype_kind(whole.type) == CTYPE_POINTER && !is_rust(r))
			break;
		if (!follow(r, whole, &whole)) {
			struct object inner = unwrapped(r, whole, false);

			if (ctype_kind(inner.type) != CTYPE_STRUCT ||
			    die_same(&inner.type.die, &whole.type.die))
				break;
			whole = inner;
		}
	}
	if (ctype_kind(whole.type) != CTYPE_STRUCT)
		return wrong_type(r, expr->of, of.type, "a struct or a pointer to one", e);

	struct die definition = types_complete(&whole.type.die);
	if (die_flag(&definition, DW_AT_declaration)) {
		err_set(e, ERR_NOT_FOUND, "the debug info has no single definition of %s",
			ctype_name(whole.type, a));
		return err_remedy(
			e, "take it from another file with --types FILE, and cast: ((%s *)%s)->%s",
			ctype_name(whole.type, a), expr->of->text, expr->name);
	}
	offer_members(&definition, &near, &(unsigned){ MAX_OFFERED_TYPES }, a);
	err_set(e, ERR_NOT_FOUND, "%s has no member '%s'", ctype_name(whole.type, a), expr->name);
	if (near.n && !go_types_is_interface(whole.type))
		return err_remedy(e, "%s", suggest_text(&near, a));
	return !advise_on_content(r, expr->of->text, whole.type, e) &&
	       err_remedy(e, "ask for the whole struct to see its members");
}

static struct calculator calculator_of(const struct resolver *r)
{
	return (struct calculator){ .builder = builder_of(r) };
}

static struct object object_of(struct resolver *r, struct number x)
{
	struct calculator c = calculator_of(r);

	return (struct object){ .type = { .scalar = x.type },
				.place = place_in_word(c.builder,
						       (node)arithmetic_cast(&c, x, x.type)) };
}

static struct object word_object(struct resolver *r, struct ctype type, node word)
{
	return (struct object){ .type = type, .place = place_in_word(builder_of(r), word) };
}

static bool is_byte_array_symbol(struct object object)
{
	return object.is_symbol && !object.type.scalar;
}

/* As in C, an array stands for the address of its first element. */
static struct object decayed(struct resolver *r, struct object object)
{
	struct ctype element = is_byte_array_symbol(object) ? ctype_plain(VT_UNSIGNED, 1)
							    : ctype_target(object.type);
	node address;

	if ((ctype_kind(object.type) == CTYPE_ARRAY || is_byte_array_symbol(object)) &&
	    place_address(builder_of(r), object.place, 0, &address))
		return word_object(r, ctype_pointer_to(element), address);
	return object;
}

/* Its type as a number or a pointer; NULL if it is neither. */
static const struct vtype *scalar_of(const struct resolver *r, struct object object)
{
	enum ctype_kind kind = ctype_kind(object.type);

	return kind == CTYPE_SCALAR || kind == CTYPE_POINTER
		       ? ctype_scalar(object.type, builder_of(r)->arena)
		       : NULL;
}

/* A name that is no variable. `beside` is the type on the other side of its operator, or NULL. */
static bool find_constant(struct resolver *r, const char *name, const struct vtype *beside,
			  bool takes_function, struct object *out)
{
	struct builder *b = builder_of(r);
	const struct vtype_enumerator *enumerator =
		beside ? value_enumerator_named(beside, name) : NULL;
	uint64_t value = 0;

	if (enumerator)
		*out = word_object(r, (struct ctype){ .scalar = beside },
				   builder_constant(b, enumerator->value));
	else if (spec_is_nil(&(struct expr){ .text = name }) ||
		 lookup_constant(site_of(r), name, b->arena, &value))
		*out = word_object(
			r, ctype_plain(VT_SIGNED, bits_signed(value, 32) == (int64_t)value ? 4 : 8),
			builder_constant(b, value));
	else if (takes_function && lookup_function(site_of(r), name, b->arena, &value))
		*out = word_object(r, ctype_pointer_to((struct ctype){ 0 }),
				   builder_address(b, value));
	else
		return false;
	return true;
}

bool resolve_constant(struct resolver *r, const char *name, struct object *out)
{
	return find_constant(r, name, NULL, true, out);
}

/* An operand, read as a number. */
struct operand {
	struct object object;
	const struct vtype *own_type; /* before C's promotions */
	struct number number;
	struct moment moment;
};

static bool is_pointer(const struct operand *x)
{
	return ctype_kind(x->object.type) == CTYPE_POINTER;
}

static bool fail_no_number(struct resolver *r, const struct expr *expr, struct object object,
			   struct err *e)
{
	err_set(e, ERR_NOT_FOUND, "cannot compute with '%s', which is %s", expr->text,
		ctype_name(object.type, builder_of(r)->arena));
	if (ctype_kind(object.type) == CTYPE_SCALAR)
		return err_remedy(
			e, "operators take numbers of up to 64 bits; :u64 gives the low ones");
	if (advise_on_content(r, expr->text, object.type, e))
		return false;
	return err_remedy(e, "take a member or an element of it, or its len()");
}

/* `outer` is the expression that it is an operand of, and `beside` an earlier operand or NULL. */
static bool resolve_operand(struct resolver *r, const struct expr *expr, const struct expr *outer,
			    const struct operand *beside, struct operand *out, struct err *e)
{
	struct calculator c = calculator_of(r);
	bool is_compared = spec_is_comparison(outer);
	struct object object;
	node handle;

	if (!resolve_expr(r, expr, &object, e) &&
	    ((expr->kind != EXPR_NAME && !(site_of(r)->is_go && expr->kind == EXPR_MEMBER)) ||
	     !find_constant(r, expr->text, beside ? beside->own_type : NULL, is_compared, &object)))
		return false;
	object = without_reference(r, object);

	bool tests_nil = is_compared ? spec_is_nil(outer->of) || spec_is_nil(outer->right)
				     : spec_is_logic(outer) ||
					       (outer->kind == EXPR_CHOICE && outer->of == expr);
	if (tests_nil && content_handle(c.builder, object.type, object.place, &handle))
		object = word_object(r, ctype_plain(VT_HEX, 8), handle);
	object = decayed(r, unwrapped(r, resolve_content(r, object), true));
	if (is_compared)
		find_variant(r, object, LAYOUT_VARIANT, NULL, &object);

	const struct vtype *type = scalar_of(r, object);
	if (!arithmetic_takes(type))
		return fail_no_number(r, expr, object, e);
	*out = (struct operand){ .object = object,
				 .own_type = type,
				 .number = arithmetic_number(
					 &c, type,
					 place_word(c.builder, object.place, type->size * 8)),
				 .moment = moment_of(r) };
	/* C promotes a bit field by its width, and not by its type. */
	if (object.bit_size && object.bit_size < 32)
		out->number.type = value_scalar_type(VT_SIGNED, 4);
	if (type->kind != VT_FLOAT || !(arithmetic_needs_integers(outer->op) ||
					outer->kind == EXPR_INDEX || outer->kind == EXPR_RANGE))
		return true;
	err_set(e, ERR_NOT_FOUND, "'%s' needs an integer, and '%s' is a floating-point number",
		outer->text, expr->text);
	return err_remedy(e, "convert it with a cast: (long)%s", expr->text);
}

/* An index of `outer`. It does not change when the array is read. */
static bool resolve_integer(struct resolver *r, const struct expr *expr, const struct expr *outer,
			    node *word, struct err *e)
{
	struct moment before = moment_of(r);
	struct operand index;

	if (!resolve_operand(r, expr, outer, NULL, &index, e))
		return false;
	if (is_pointer(&index)) {
		err_set(e, ERR_NOT_FOUND, "'%s' is a pointer, and an index must be an integer",
			expr->text);
		return err_remedy(e, "for the elements between two pointers, write p[0..end-p]");
	}
	*word = (node)index.number.word;
	go_back_to(r, before);
	return true;
}

static struct place element_at(struct builder *b, struct place first, node index, uint64_t stride,
			       uint64_t count)
{
	uint64_t known;
	node address;

	if (place_address(b, first, 0, &address) && first.at->bits > PLACE_UNBOUNDED / 2)
		return place_in_memory(
			b, builder_index(b, address, index, stride,
					 count == TYPE_UNKNOWN_COUNT || count < 2 ? 0 : count));
	if (builder_is_constant(b, index, &known) && known <= UINT32_MAX &&
	    stride <= UINT32_MAX / 8)
		return place_after(b, first, known * stride * 8);
	if (first.n == 1 && first.at->kind == PIECE_WORD && builder_status(b, first.at->word))
		return first;
	return place_missing(b, builder_status(b, index) ? builder_status(b, index)
							 : VALUE_OUT_OF_REACH);
}

/* What lies past a vector's length is no element, though it can often be read. */
static struct place only_if(struct builder *b, node is_inside, struct place element)
{
	node address;

	if (!place_address(b, element, 0, &address))
		return element;
	return place_in_memory(
		b, builder_select(b, is_inside, address, builder_missing(b, VALUE_OUTSIDE_WINDOW)));
}

/* In Rust, an index looks through a pointer. */
static bool open_collection(struct resolver *r, struct object of, struct collection_layout *out)
{
	if (collection_open(builder_of(r), of.type, of.place, out))
		return true;
	if (!is_rust(r) || !follow(r, of, &of))
		return false;
	of = resolve_content(r, of);
	return collection_open(builder_of(r), of.type, of.place, out);
}

/* No uprobe can walk. */
static struct object walked_to(struct resolver *r, struct ctype type, struct place place)
{
	return (struct object){ .type = type,
				.place = r->lowering
						 ? place_missing(builder_of(r), VALUE_NEEDS_PAUSE)
						 : place };
}

static bool resolve_key(struct resolver *r, const struct expr *expr,
			const struct collection_layout *c, struct collection_key *key,
			struct err *e)
{
	struct builder *b = builder_of(r);
	struct moment before = moment_of(r);
	const struct expr *index = expr->index;
	struct collection_key own;
	struct object given;

	if (!collection_key_of(b, c->key, place_missing(b, VALUE_UNSUPPORTED), &own)) {
		err_set(e, ERR_NOT_FOUND, "the keys of '%s' are %s, which cannot be looked up",
			expr->of->text, ctype_name(c->key, b->arena));
		return err_remedy(e,
				  "a key must be an integer, a pointer or a string; '%s' alone "
				  "shows the first entries",
				  expr->of->text);
	}
	*key = (struct collection_key){ .is_text = true };
	if (index->kind == EXPR_STRING) {
		key->literal = (struct bytes){ .at = (const uint8_t *)index->name,
					       .n = (size_t)index->number };
	} else {
		if (!resolve_expr(r, index, &given, e) &&
		    (own.is_text || !spec_may_be_constant(index) ||
		     !find_constant(r, index->text, ctype_scalar(c->key, b->arena), false, &given)))
			return false;
		given = resolve_content(r, given);
		if (!collection_key_of(b, given.type, given.place, key))
			key->is_text = !own.is_text;
		/* The walk would read the text at another time than the rest of it. */
		if (key->is_text && b->at_entry != before.at_entry)
			key->word = builder_missing(b, VALUE_UNSUPPORTED);
		go_back_to(r, before);
	}
	if (key->is_text == own.is_text)
		return true;
	err_set(e, ERR_NOT_FOUND, "the keys of '%s' are %s, and %s is none", expr->of->text,
		own.is_text ? "strings" : "integers", index->text);
	return err_remedy(e, "write %s[%s]", expr->of->text, own.is_text ? "\"text\"" : "42");
}

static bool resolve_in_collection(struct resolver *r, const struct expr *expr,
				  const struct collection_layout *c, struct object *out,
				  struct err *e)
{
	struct collection_key key;
	node position;

	if (c->kind == COLLECTION_SEQUENCE) {
		if (!resolve_integer(r, expr->index, expr, &position, e))
			return false;
		*out = walked_to(r, c->value, collection_at(builder_of(r), c, position));
		return true;
	}
	if (!resolve_key(r, expr, c, &key, e))
		return false;
	*out = walked_to(r, c->value, collection_find(builder_of(r), c, &key));
	return true;
}

/* Something that can be indexed. */
struct elements {
	struct object first;
	uint64_t declared; /* an array's length, or TYPE_UNKNOWN_COUNT */
	node length;       /* a container's, or PROGRAM_NONE */
	bool is_text;
	bool is_collection; /* then only `collection` is set */
	struct collection_layout collection;
	struct content bits; /* of a vector<bool>; else it has no parts */
};

/* With `as_bytes`, a pointer that says nothing of its target points to bytes. */
static bool resolve_elements(struct resolver *r, const struct expr *expr, bool as_bytes,
			     struct elements *out, struct err *e)
{
	struct builder *b = builder_of(r);
	struct container container;
	struct content content;
	struct object of;
	uint64_t size;

	if (!resolve_expr(r, expr, &of, e))
		return false;
	of = without_reference(r, of);
	/* An index looks through what a star would stop at. */
	of = as_bytes ? resolve_content(r, of) : unwrapped(r, of, false);
	if (as_bytes && ctype_kind(of.type) == CTYPE_POINTER && is_rust(r) &&
	    container_open(b, resolve_content(r, dereference(r, of)).type, of.place, &container))
		of = resolve_content(r, dereference(r, of));
	*out = (struct elements){ .declared = TYPE_UNKNOWN_COUNT, .length = PROGRAM_NONE };
	if (is_byte_array_symbol(of))
		of = decayed(r, of);

	if (as_bytes && open_collection(r, of, &out->collection)) {
		out->is_collection = true;
		return true;
	}
	if (ctype_kind(of.type) == CTYPE_ARRAY) {
		out->first = (struct object){ .type = ctype_target(of.type), .place = of.place };
		out->declared = ctype_count(of.type);
	} else if (container_open(b, of.type, of.place, &container)) {
		out->first = (struct object){ .type = container.element,
					      .place = place_in_memory(b, container.data) };
		out->length = container.count;
		out->is_text = container.is_text;
	} else if (content_open(b, of.type, of.place, &content) && content.kind == CONTENT_BITS) {
		out->first = object_of_part(content_bit(b, &content, builder_constant(b, 0)));
		out->length = content.length;
		out->bits = content;
	} else if (of.is_untyped ||
		   (as_bytes && of.is_marker_argument && ctype_size(of.type, &size) && size == 8)) {
		out->first = untyped(layout_pointee(r->current, of.place));
	} else if (!follow(r, of, &out->first)) {
		return wrong_type(r, expr, of.type, "a pointer or an array", e);
	}

	bool is_void = ctype_kind(out->first.type) == CTYPE_VOID;
	if (as_bytes && (is_void || out->first.is_untyped))
		out->first = (struct object){ .type = ctype_plain(VT_UNSIGNED, 1),
					      .place = out->first.place };
	else if (is_void)
		return wrong_type(r, expr, of.type, "a pointer to something of known size", e);
	return true;
}

static bool pick_element(struct resolver *r, const struct expr *expr, const struct elements *all,
			 node index, struct object *out, struct err *e)
{
	struct builder *b = builder_of(r);
	uint64_t stride;

	*out = all->first;
	if (all->bits.n) {
		*out = object_of_part(content_bit(b, &all->bits, index));
	} else if (ctype_size(out->type, &stride) ||
		   container_stride(out->type, b->arena, &stride)) {
		out->place = element_at(b, out->place, index, stride, all->declared);
	} else if (ctype_kind(out->type) == CTYPE_ARRAY) {
		out->place = element_at(
			b, out->place,
			builder_binary(b, OP_MUL, index, variable_size(r->current, out->type)), 1,
			TYPE_UNKNOWN_COUNT);
	} else {
		return wrong_type(r, expr->of, ctype_pointer_to(out->type),
				  "a pointer to something of known size", e);
	}
	if (all->length != PROGRAM_NONE)
		out->place = only_if(b, builder_binary(b, OP_LESS_UNSIGNED, index, all->length),
				     out->place);
	return true;
}

static bool resolve_element(struct resolver *r, const struct expr *expr, struct object *out,
			    struct err *e)
{
	struct elements all;
	node index;

	if (!resolve_elements(r, expr->of, expr->kind == EXPR_INDEX, &all, e))
		return false;
	if (all.is_collection)
		return resolve_in_collection(r, expr, &all.collection, out, e);
	if (expr->kind == EXPR_INDEX)
		return resolve_integer(r, expr->index, expr, &index, e) &&
		       pick_element(r, expr, &all, index, out, e);
	*out = all.first;
	return all.length == PROGRAM_NONE ||
	       pick_element(r, expr, &all, builder_constant(builder_of(r), 0), out, e);
}

static struct range_binding *binding_of(const struct resolver *r, const struct expr *range)
{
	struct range_binding *binding = r->bindings;

	while (binding && binding->range != range)
		binding = binding->outer;
	return binding;
}

static const struct expr *open_range(const struct resolver *r, const struct expr *expr,
				     bool is_whole)
{
	if (!expr)
		return NULL;
	if (expr->kind == EXPR_AFTER || expr->kind == EXPR_TYPED || expr->kind == EXPR_LENGTH)
		return open_range(r, expr->of, is_whole || expr->kind == EXPR_LENGTH);

	const struct expr *parts[] = { expr->of, expr->index, expr->end };
	for (size_t i = 0; i < COUNT(parts); i++) {
		const struct expr *inner = open_range(r, parts[i], false);

		if (inner)
			return inner;
	}
	return (expr->kind == EXPR_RANGE || expr->kind == EXPR_LIST) && !is_whole &&
			       !binding_of(r, expr)
		       ? expr
		       : NULL;
}

const struct expr *resolve_open_range(const struct resolver *r, const struct expr *expr)
{
	return open_range(r, expr, true);
}

static bool resolve_range(struct resolver *r, const struct expr *expr, struct object *out,
			  struct err *e)
{
	struct builder *b = builder_of(r);
	struct range_binding *binding = binding_of(r, expr);
	struct elements all;
	node from, to;

	if (!resolve_elements(r, expr->of, true, &all, e) ||
	    !resolve_integer(r, expr->index, expr, &from, e) ||
	    !resolve_integer(r, expr->end, expr, &to, e))
		return false;
	if (all.is_collection && all.collection.kind != COLLECTION_SEQUENCE) {
		err_set(e, ERR_NOT_FOUND, "'%s' has keys, so it has no range of positions",
			expr->of->text);
		return err_remedy(e, "'%s' alone shows its first entries", expr->of->text);
	}
	if (all.is_collection)
		all.length = collection_length(b, &all.collection);
	/* A range ends where its container does, and is empty if it ends before it starts. */
	if (all.length != PROGRAM_NONE)
		to = builder_select(b, builder_binary(b, OP_LESS, all.length, to), all.length, to);
	all.length = PROGRAM_NONE;

	node count = builder_select(b, builder_binary(b, OP_LESS, to, from), builder_constant(b, 0),
				    builder_binary(b, OP_SUB, to, from));
	node index = builder_with(b, OP_ADD, from, binding ? binding->element : 0);
	if (all.is_collection) {
		*out = walked_to(r, all.collection.value, collection_at(b, &all.collection, index));
		count = r->lowering ? builder_missing(b, VALUE_NEEDS_PAUSE) : count;
	} else if (!pick_element(r, expr, &all, index, out, e)) {
		return false;
	}
	if (binding) {
		binding->count = count;
		binding->element_type = out->type;
		return true;
	}
	out->range = expr;
	out->count = count;
	out->is_text = all.is_text || ctype_is_char(out->type, false);
	out->is_scattered = all.is_collection;
	return true;
}

static bool is_same_struct(struct ctype x, struct ctype y, struct arena *a)
{
	struct ctype plain_x = ctype_from_die(types_peel(&x.die)),
		     plain_y = ctype_from_die(types_peel(&y.die));

	return ctype_kind(x) == CTYPE_STRUCT &&
	       str_equal(ctype_name(plain_x, a), ctype_name(plain_y, a));
}

/* The address of the member that `expr` names in `first`, which must point to another such node. */
static bool resolve_link(struct resolver *r, const struct expr *expr, struct object first,
			 node *address, struct err *e)
{
	struct builder *b = builder_of(r);
	struct object link = first;
	struct class_path path;

	for (char *rest = arena_strdup(b->arena, expr->name), *name; (name = strsep(&rest, "."));) {
		if (ctype_kind(link.type) != CTYPE_STRUCT ||
		    classes_find_member(&link.type.die, name, b->arena, &path) != CLASS_MATCH) {
			err_set(e, ERR_NOT_FOUND, "%s has no member '%s'",
				ctype_name(link.type, b->arena), name);
			return err_remedy(e, "write list(FIRST, NEXT), where the member NEXT "
					     "points to the next node");
		}
		link = part_of(r, link, &path);
	}
	link = resolve_content(r, link);

	struct ctype target = ctype_target(link.type);
	if (ctype_kind(link.type) == CTYPE_POINTER && place_address(b, link.place, 0, address) &&
	    (ctype_kind(target) == CTYPE_VOID || is_same_struct(target, first.type, b->arena)))
		return true;
	err_set(e, ERR_NOT_FOUND, "'%s' does not point to another %s", expr->name,
		ctype_name(first.type, b->arena));
	return err_remedy(
		e,
		"for links that lie inside their nodes, list the links, and cast each to its node");
}

static bool resolve_list(struct resolver *r, const struct expr *expr, struct object *out,
			 struct err *e)
{
	struct builder *b = builder_of(r);
	struct range_binding *binding = binding_of(r, expr);
	struct collection_layout c =
		collection_of_shape(b, WALK_LIST, builder_constant(b, WALK_UNCOUNTED));
	node somewhere = builder_constant(b, BUILDER_LEAST_ADDRESS), link;
	struct object first;

	if (!resolve_expr(r, expr->of, &first, e))
		return false;
	first = resolve_content(r, first);
	follow(r, first, &first);
	if (!resolve_link(
		    r, expr,
		    (struct object){ .type = first.type, .place = place_in_memory(b, somewhere) },
		    &link, e))
		return false;
	c.arguments[WALK_LINK] = builder_binary(b, OP_SUB, link, somewhere);
	if (!place_address(b, first.place, 0, &c.arguments[WALK_START]))
		c.arguments[WALK_START] = place_missing_reason(b, first.place);
	if (r->lowering)
		c.arguments[WALK_START] = builder_missing(b, VALUE_NEEDS_PAUSE);

	struct collection_head head = collection_head(b, &c, RESOLVE_LIST_ROOM);
	*out = (struct object){
		.type = first.type,
		.place = collection_item(
			b, &c, head,
			binding ? (uint32_t)MIN(binding->element, RESOLVE_LIST_ROOM - 1) : 0, false)
	};
	if (binding) {
		binding->count = head.length;
		binding->element_type = first.type;
		return true;
	}
	out->range = expr;
	out->count = collection_length(b, &c);
	out->is_scattered = true;
	return true;
}

/* The bytes up to a NUL. `size` is that of an array, or TYPE_UNKNOWN_COUNT. */
static node text_length(struct resolver *r, node address, uint64_t size)
{
	struct builder *b = builder_of(r);
	uint32_t seen = (uint32_t)MIN(size, r->string_size + 1);

	return builder_compute(b, OP_TEXT_LENGTH, builder_peek(b, address, seen), PROGRAM_NONE,
			       seen == size);
}

/* A std::forward_list keeps no count. */
static bool count_by_walking(struct resolver *r, struct object of, node *length)
{
	struct builder *b = builder_of(r);
	struct collection_layout c;

	if (!collection_open(b, of.type, of.place, &c))
		return false;
	*length = r->lowering ? builder_missing(b, VALUE_NEEDS_PAUSE) : collection_length(b, &c);
	return true;
}

static bool resolve_length(struct resolver *r, const struct expr *expr, struct object *out,
			   struct err *e)
{
	struct builder *b = builder_of(r);
	struct container container;
	struct object of, target;
	node length;

	if (!resolve_expr(r, expr->of, &of, e))
		return false;
	const struct spec_type *view = of.view;
	of = resolve_content(r, of);
	/* As p->size() would. */
	if (!of.range && follow(r, of, &target) && !content_length(b, of.type, of.place, &length) &&
	    ctype_kind(target.type) == CTYPE_STRUCT)
		of = resolve_content(r, target);

	enum ctype_kind kind = ctype_kind(of.type);
	bool is_text = (view && view->kind == SPEC_TYPE_STRING) ||
		       ((kind == CTYPE_ARRAY || kind == CTYPE_POINTER) &&
			ctype_is_char(ctype_target(of.type), kind == CTYPE_POINTER));
	if (of.range)
		length = of.count;
	else if (container_open(b, of.type, of.place, &container))
		length = container.count;
	else if (kind == CTYPE_ARRAY && is_text && place_address(b, of.place, 0, &length))
		length = text_length(r, length,
				     ctype_count(of.type) > 1 ? ctype_count(of.type)
							      : TYPE_UNKNOWN_COUNT);
	else if (kind == CTYPE_ARRAY)
		length = is_text ? builder_missing(b, VALUE_OPTIMIZED_OUT)
				 : variable_array_count(r->current, of.type);
	else if (resolve_holds_pointer(r, of) && (is_text || of.is_untyped))
		length = text_length(r, place_word(b, of.place, 64), TYPE_UNKNOWN_COUNT);
	else if (!content_length(b, of.type, of.place, &length) &&
		 !count_by_walking(r, of, &length)) {
		err_set(e, ERR_NOT_FOUND, "'%s' is %s, which has no length", expr->of->text,
			ctype_name(of.type, b->arena));
		return err_remedy(e, "len() takes a string, an array, a range or a container; "
				     "sizeof gives a size in bytes");
	}
	/* Signed, so that len(x)-1 of an empty one is less than 0. */
	*out = word_object(r, ctype_plain(VT_SIGNED, 8), length);
	return true;
}

static bool resolve_type(struct resolver *r, const char *name, int64_t stars, struct ctype *type,
			 struct err *e)
{
	if (!lookup_type(site_of(r), r->types, name, builder_of(r)->arena, type, e))
		return false;
	type->stars = (uint8_t)MIN(stars, UINT8_MAX / 2);
	return true;
}

static bool resolve_sizeof(struct resolver *r, const struct expr *expr, struct object *out,
			   struct err *e)
{
	struct builder *b = builder_of(r);
	struct object of = { 0 };
	struct err ignored;

	if (!expr->of ? !resolve_type(r, expr->name, expr->number, &of.type, e)
		      : !resolve_expr(r, expr->of, &of, e) &&
				(expr->of->kind != EXPR_NAME ||
				 !resolve_type(r, expr->of->name, 0, &of.type, &ignored)))
		return false;

	node size = of.is_symbol ? builder_constant(b, of.symbol_size)
				 : variable_size(r->current, without_reference(r, of).type);
	*out = word_object(r, ctype_plain(VT_UNSIGNED, 8), size);
	return true;
}

static bool resolve_after(struct resolver *r, const struct expr *expr, struct object *out,
			  struct err *e)
{
	bool was_after = r->is_after;

	if (!r->is_return) {
		err_set(e, ERR_USAGE, "after() reads memory where a function returns");
		return err_remedy(e, "probe %s%%return",
				  site_of(r)->func ? site_of(r)->func : "FUNCTION");
	}
	if (r->lowering && !r->has_after)
		stand_ins_offer_at_return(r->lowering, r->takes_any_stand_in);
	r->is_after = r->has_after = true;

	bool ok = resolve_expr(r, expr->of, out, e);
	r->is_after = was_after;
	return ok;
}

bool resolve_holds_pointer(struct resolver *r, struct object object)
{
	uint64_t size;
	node address;

	if (object.is_symbol)
		return object.symbol_size == 8;
	/* To the kernel +0(%di):string is the text at that address, not a pointer found there. */
	if (object.is_untyped)
		return !place_address(builder_of(r), object.place, 0, &address);
	return ctype_kind(object.type) == CTYPE_POINTER ||
	       (ctype_kind(object.type) == CTYPE_SCALAR && ctype_size(object.type, &size) &&
		size == 8);
}

bool resolve_view(struct resolver *r, struct object of, const struct spec_type *view,
		  struct object *out)
{
	struct calculator c = calculator_of(r);
	uint64_t size = 0;

	of = without_reference(r, of);
	if (ctype_kind(of.type) == CTYPE_STRUCT && !is_rust(r))
		of = unwrapped(r, of, true);
	ctype_size(of.type, &size);

	const struct vtype *to = arithmetic_view_type(view, size), *from = scalar_of(r, of);
	if (!to)
		return false;
	/* Raw memory and aggregates have no width of their own to keep to, and a symbol no sign. */
	if (!arithmetic_takes(from) || (of.is_untyped && !of.is_symbol))
		from = to;
	else if (of.is_symbol)
		from = value_scalar_type(to->kind == VT_SIGNED ? VT_SIGNED : VT_UNSIGNED,
					 from->size);
	*out = (struct object){ .type = { .scalar = to }, .place = of.place };
	if (view->kind == SPEC_TYPE_BITS || from->size < to->size ||
	    (from->kind == VT_FLOAT && to->kind == VT_FLOAT && from != to))
		out->place = place_in_word(
			c.builder,
			(node)arithmetic_view(&c, view, from,
					      place_word(c.builder, of.place, from->size * 8)));
	return true;
}

static bool resolve_typed(struct resolver *r, const struct expr *expr, struct object *out,
			  struct err *e)
{
	if (!resolve_expr(r, expr->of, out, e))
		return false;
	if (out->range || expr->type.count || expr->type.kind == SPEC_TYPE_HEX_BYTES ||
	    !resolve_view(r, *out, &expr->type, out))
		out->view = &expr->type;
	return true;
}

/* The size of what a pointer steps over; as in GNU C, a byte for void. */
static bool resolve_stride(struct resolver *r, const struct expr *expr,
			   const struct operand *pointer, uint64_t *stride, struct err *e)
{
	struct ctype target = ctype_target(pointer->object.type);

	*stride = 1;
	return ctype_kind(target) == CTYPE_VOID || (ctype_size(target, stride) && *stride) ||
	       wrong_type(r, expr, pointer->object.type, "a pointer to something of known size", e);
}

/* + or -, with a pointer on at least one side. */
static bool resolve_pointer_sum(struct resolver *r, const struct expr *expr,
				const struct operand *x, const struct operand *y,
				struct object *out, struct err *e)
{
	struct builder *b = builder_of(r);
	const struct operand *pointer = is_pointer(x) ? x : y, *other = is_pointer(x) ? y : x;
	bool subtracts = expr->op == OPERATOR_SUB;
	node address = (node)pointer->number.word, steps = (node)other->number.word;
	uint64_t stride, other_stride;

	if (!resolve_stride(r, is_pointer(x) ? expr->of : expr->right, pointer, &stride, e))
		return false;
	if (subtracts && is_pointer(other) &&
	    resolve_stride(r, expr->right, other, &other_stride, e) && other_stride == stride) {
		*out = word_object(
			r, ctype_plain(VT_SIGNED, 8),
			builder_with(b, OP_DIV, builder_binary(b, OP_SUB, address, steps), stride));
		return true;
	}
	if (is_pointer(other) || other->number.type->kind == VT_FLOAT ||
	    (subtracts && pointer == y)) {
		err_set(e, ERR_NOT_FOUND, "'%s' is no arithmetic that C allows on pointers",
			expr->text);
		return err_remedy(e, "cast a pointer to (long) to compute with its address");
	}
	if (subtracts)
		steps = builder_binary(b, OP_SUB, builder_constant(b, 0), steps);
	go_back_to(r, pointer->moment);
	*out = word_object(r, pointer->object.type, builder_index(b, address, steps, stride, 0));
	return true;
}

static bool is_raw_word(const struct operand *x)
{
	return x->object.is_untyped && !x->object.is_symbol;
}

static bool resolve_binary(struct resolver *r, const struct expr *expr, struct object *out,
			   struct err *e)
{
	struct calculator c = calculator_of(r);
	struct operand x, y;

	if (expr->op == OPERATOR_GLOB || expr->right->kind == EXPR_STRING ||
	    expr->of->kind == EXPR_STRING) {
		err_set(e, ERR_NOT_FOUND, "'%s' compares strings, which a value cannot do",
			expr->text);
		return err_remedy(e, "compare them in the condition, after 'if', or in --by");
	}
	if (!resolve_operand(r, expr->of, expr, NULL, &x, e) ||
	    !resolve_operand(r, expr->right, expr, &x, &y, e))
		return false;
	if ((expr->op == OPERATOR_ADD || expr->op == OPERATOR_SUB) &&
	    (is_pointer(&x) || is_pointer(&y)))
		return resolve_pointer_sum(r, expr, &x, &y, out, e);

	struct number result = arithmetic_binary(&c, expr->op, x.number, y.number);
	*out = object_of(r, result);
	/* $arg1+8 may well be an address. */
	if ((is_raw_word(&x) || is_raw_word(&y)) &&
	    result.type == value_scalar_type(VT_UNSIGNED, 8))
		*out = untyped(out->place);
	if (x.moment.at_entry || is_raw_word(&x))
		go_back_to(r, x.moment);
	return true;
}

static bool resolve_unary(struct resolver *r, const struct expr *expr, struct object *out,
			  struct err *e)
{
	struct calculator c = calculator_of(r);
	struct operand x;

	if (!resolve_operand(r, expr->of, expr, NULL, &x, e))
		return false;
	*out = object_of(r, arithmetic_unary(&c, expr->op, x.number));
	return true;
}

static bool resolve_choice(struct resolver *r, const struct expr *expr, struct object *out,
			   struct err *e)
{
	struct calculator c = calculator_of(r);
	struct operand test, x, y;

	if (!resolve_operand(r, expr->of, expr, NULL, &test, e) ||
	    !resolve_operand(r, expr->if_so, expr, NULL, &x, e) ||
	    !resolve_operand(r, expr->if_not, expr, &x, &y, e))
		return false;

	struct number result = arithmetic_choice(&c, test.number, x.number, y.number);
	const struct operand *pointer = is_pointer(&x) ? &x : &y;
	*out = object_of(r, result);
	if (is_pointer(pointer) && result.type->kind != VT_FLOAT) {
		out->type = pointer->object.type;
		go_back_to(r, is_pointer(&y) && y.moment.at_entry ? y.moment : pointer->moment);
	}
	return true;
}

static bool resolve_address(struct resolver *r, const struct expr *expr, struct object *out,
			    struct err *e)
{
	struct builder *b = builder_of(r);
	struct object of;
	node address;

	if (!resolve_expr(r, expr->of, &of, e)) {
		uint64_t vaddr;

		if (expr->of->kind != EXPR_NAME ||
		    !lookup_function(site_of(r), expr->of->name, b->arena, &vaddr))
			return false;
		of = (struct object){ .place = place_in_memory(b, builder_address(b, vaddr)) };
	}
	of = without_reference(r, of);
	if (!place_address(b, of.place, 0, &address))
		address = place_missing_reason(b, of.place);
	/* As a plain address: `&c` of a char is not the start of a string. */
	*out = (struct object){ .type = ctype_pointer_to(ctype_is_char(of.type, false)
								 ? ctype_plain(VT_UNSIGNED, 1)
								 : of.type),
				.place = place_in_word(b, address) };
	return true;
}

static bool fail_class_cast(const struct expr *expr, const char *why, struct err *e)
{
	err_set(e, ERR_NOT_FOUND, "cannot make the cast '%s': the base class is %s", expr->text,
		why);
	return err_remedy(
		e, "cast one class at a time; a cast to (void *) first keeps the address as it is");
}

/* A base class may lie anywhere inside a derived one. Between other types `object` stays put. */
static bool move_to_class(struct resolver *r, const struct expr *expr, struct ctype to,
			  struct object *object, struct err *e)
{
	struct builder *b = builder_of(r);
	struct class_path path;
	uint64_t offset = 0;
	node address;

	if (ctype_kind(to) != CTYPE_STRUCT || ctype_kind(object->type) != CTYPE_STRUCT)
		return true;

	enum class_match match = classes_find_base(&object->type.die, &to.die, b->arena, &path);
	if (match == CLASS_MATCH) {
		*object = part_of(r, *object, &path);
		return true;
	}
	if (!match)
		match = classes_find_base(&to.die, &object->type.die, b->arena, &path);
	if (match == CLASS_AMBIGUOUS)
		return fail_class_cast(expr, "there more than once", e);
	for (size_t i = 0; match && i < path.n; i++) {
		if (path.steps[i].is_virtual_base)
			return fail_class_cast(expr, "virtual", e);
		offset += path.steps[i].bit_offset / 8;
	}
	if (offset)
		object->place =
			place_address(b, object->place, 0, &address)
				? place_in_memory(b, builder_with(b, OP_SUB, address, offset))
				: place_missing(b, VALUE_OPTIMIZED_OUT);
	return true;
}

static bool cast_pointer(struct resolver *r, const struct expr *expr, struct object of,
			 struct object *out, struct err *e)
{
	struct builder *b = builder_of(r);
	node pointer = place_word(b, of.place, 64), moved;
	struct object target = { .type = ctype_target(of.type),
				 .place = place_in_memory(b, pointer) };

	if (!move_to_class(r, expr, ctype_target(out->type), &target, e))
		return false;
	if (!place_address(b, target.place, 0, &moved))
		moved = place_word(b, target.place, 64);
	/* A null pointer stays null. */
	if (moved != pointer)
		out->place =
			place_in_word(b, builder_select(b, pointer, moved, builder_constant(b, 0)));
	return true;
}

static bool resolve_cast(struct resolver *r, const struct expr *expr, struct object *out,
			 struct err *e)
{
	struct calculator c = calculator_of(r);
	struct object of;
	struct ctype type;
	struct err ignored;

	if (expr->otherwise && resolve_expr(r, expr->otherwise->of, &of, &ignored) &&
	    resolve_expr(r, expr->otherwise, out, &ignored))
		return true;
	if (!resolve_type(r, expr->name, expr->number, &type, e)) {
		if (!expr->number && resolve_name(r, expr->name, &of, &ignored))
			err_format_remedy(e,
					  "(%s) looks like a cast here; if the variable is meant, "
					  "leave out its brackets",
					  expr->name);
		return false;
	}
	if (!resolve_expr(r, expr->of, &of, e) &&
	    (expr->of->kind != EXPR_NAME || !find_constant(r, expr->of->name, NULL, false, &of)))
		return false;
	of = without_reference(r, of);

	struct go_interface interface;
	if (go_types_interface(c.builder, of.type, of.place, &interface)) {
		*out = (struct object){ .type = type,
					.place = go_types_assert(c.builder, &interface, type) };
		return true;
	}
	if (ctype_kind(type) != CTYPE_STRUCT && ctype_kind(of.type) == CTYPE_STRUCT)
		of = unwrapped(r, of, true);
	if (ctype_kind(type) == CTYPE_POINTER)
		of = decayed(r, of);
	*out = (struct object){ .type = type, .place = of.place };
	if (ctype_kind(type) == CTYPE_POINTER && ctype_kind(of.type) == CTYPE_POINTER)
		return cast_pointer(r, expr, of, out, e);
	if (ctype_kind(of.type) == CTYPE_STRUCT) {
		bool ok = move_to_class(r, expr, type, &of, e);

		out->place = of.place;
		return ok;
	}

	/* What has no type is seen as the new one, bit for bit. */
	const struct vtype *from = scalar_of(r, of), *to = scalar_of(r, *out);
	if (of.is_untyped || !from)
		return true;
	if (arithmetic_takes(from)) {
		struct number x = arithmetic_number(
			&c, from, place_word(c.builder, of.place, from->size * 8));

		if (arithmetic_takes(to)) {
			bool only_cuts = from->kind != VT_FLOAT && to->kind != VT_FLOAT &&
					 to->kind != VT_BOOL;

			out->place = place_in_word(
				c.builder, (node)(only_cuts ? x.word : arithmetic_cast(&c, x, to)));
			return true;
		}
		out->place = place_in_word(c.builder, (node)x.word);
	}
	if (from->kind != VT_FLOAT && (!to || to->kind != VT_FLOAT))
		return true;
	err_set(e, ERR_NOT_FOUND, "'%s' would convert a number of more than 64 bits", expr->text);
	return err_remedy(e, "leave the cast out");
}

static bool resolve_argument(struct resolver *r, const struct expr *expr, struct object *out,
			     struct err *e)
{
	const struct sdt_marker *marker = site_of(r)->marker;
	struct builder *b = builder_of(r);

	read_at_entry(r, true);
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
		read_at_site(r);

	struct moment moment = moment_of(r);
	b->at_entry |= r->current->evaluator.entry == ENTRY_BY_COMPANION;
	*out = untyped(site_of(r)->is_go
			       ? convention_go_argument(b, site_of(r), (uint64_t)expr->number)
			       : convention_argument(r->current, (uint64_t)expr->number));
	go_back_to(r, moment);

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
		*out = carry_to_return(r, *out);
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

static bool resolve_result(struct resolver *r, struct object *out, struct err *e)
{
	const struct site *site = site_of(r);

	read_at_entry(r, false);
	if (!r->is_return) {
		err_set(e, ERR_USAGE, "$retval exists only where a function returns");
		return err_remedy(e, "probe %s%%return", site->func ? site->func : "FUNCTION");
	}
	*out = (struct object){ 0 };
	/* No convention applies to an inlined copy. The outermost scope is its host's. */
	if (site->is_inlined) {
		out->type = site->is_go ? ctype_plain(VT_HEX, 8)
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
	*out = untyped(place_in_word(b, word));
	if (size < 8)
		*out = (struct object){ .type = ctype_plain(VT_HEX, size), .place = out->place };
	return true;
}

bool resolve_names_machine_state(const struct expr *expr)
{
	return expr->kind == EXPR_REGISTER || expr->kind == EXPR_STACK ||
	       expr->kind == EXPR_STACK_SLOT || expr->kind == EXPR_ARG;
}

static bool resolve_kernel_form(struct resolver *r, const struct expr *expr, struct object *out,
				struct err *e)
{
	struct builder *b = builder_of(r);
	uint64_t number = (uint64_t)expr->number, file_offset = 0;
	struct calculator c = calculator_of(r);
	node address;

	if (resolve_names_machine_state(expr))
		read_at_site(r);
	else
		read_at_entry(r, false);
	switch (expr->kind) {
	case EXPR_REGISTER:
		return resolve_register(r, expr, out, e);
	case EXPR_STACK:
		*out = untyped(place_in_word(b, builder_register(b, b->elf->arch->sp)));
		return true;
	case EXPR_INTEGER:
	case EXPR_REAL:
		*out = object_of(r, arithmetic_constant(&c, expr));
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
	*out = untyped(place_in_memory(b, address));
	return true;
}

bool resolve_expr(struct resolver *r, const struct expr *expr, struct object *out, struct err *e)
{
	const struct expr *global =
		expr->kind == EXPR_BINARY && site_of(r)->is_go && strchr(expr->text, '/')
			? with_import_path(r, expr, expr)
			: NULL;

	if (global)
		expr = global;
	switch (expr->kind) {
	case EXPR_NAME:
		return resolve_name(r, expr->name, out, e);
	case EXPR_MEMBER:
	case EXPR_ARROW:
		return resolve_member(r, expr, out, e);
	case EXPR_INDEX:
	case EXPR_DEREF:
		return resolve_element(r, expr, out, e);
	case EXPR_RANGE:
		return resolve_range(r, expr, out, e);
	case EXPR_LIST:
		return resolve_list(r, expr, out, e);
	case EXPR_LENGTH:
		return resolve_length(r, expr, out, e);
	case EXPR_SIZEOF:
		return resolve_sizeof(r, expr, out, e);
	case EXPR_AFTER:
		return resolve_after(r, expr, out, e);
	case EXPR_TYPED:
		return resolve_typed(r, expr, out, e);
	case EXPR_UNARY:
		return resolve_unary(r, expr, out, e);
	case EXPR_BINARY:
		return resolve_binary(r, expr, out, e);
	case EXPR_CHOICE:
		return resolve_choice(r, expr, out, e);
	case EXPR_ADDRESS:
		return resolve_address(r, expr, out, e);
	case EXPR_CAST:
		return resolve_cast(r, expr, out, e);
	case EXPR_ARG:
		return resolve_argument(r, expr, out, e);
	case EXPR_RETVAL:
		return resolve_result(r, out, e);
	default:
		return resolve_kernel_form(r, expr, out, e);
	}
}
