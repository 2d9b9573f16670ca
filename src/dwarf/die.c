/* An entry's attributes, with those that it inherits, and its names. */
#include "dwarf/internal.h"

#define MAX_QUALIFIERS 64
#define MAX_QUALIFIED_NAME 65536

/* What a split unit's root leaves to its skeleton. */
static bool is_in_skeleton(unsigned name)
{
	return name == DW_AT_low_pc || name == DW_AT_high_pc || name == DW_AT_ranges ||
	       name == DW_AT_stmt_list || name == DW_AT_comp_dir;
}

bool die_own_attr(const struct die *die, unsigned name, struct attr *out)
{
	if (!die->unit)
		return false;
	const struct dwarf_unit_private *p = die->unit->private;

	if (p->skeleton && die->offset == p->root_offset && is_in_skeleton(name) &&
	    die_own_attr(&p->skeleton->private->root, name, out))
		return true;
	for (size_t i = 0; i < die->abbrev->n_attrs; i++)
		if (die->abbrev->attrs[i].name == name)
			return tree_attr(die, i, out);
	return false;
}

static bool find_in_unit(struct dwarf_unit *unit, uint64_t offset, struct die *out)
{
	return unit && units_load(unit) && tree_entry_at(unit, offset, out);
}

static bool find_target(const struct attr *reference, struct die *out)
{
	struct dwarf_unit *unit = reference->unit;
	struct dwarf_file *alternate;

	switch (reference->form) {
	case DW_FORM_ref_addr:
		return dwarf_die_in_section(unit, reference->number, out);
	case DW_FORM_GNU_ref_alt:
	case DW_FORM_ref_sup4:
	case DW_FORM_ref_sup8:
		alternate = units_alternate(unit->dwarf);
		return alternate && find_in_unit(units_holding(alternate, reference->number),
						 reference->number, out);
	case DW_FORM_ref_sig8:
		unit = units_with_signature(unit, reference->number);
		return unit &&
		       find_in_unit(unit, unit->private->start + unit->private->type_offset, out);
	default:
		return dwarf_die_in_unit(unit, reference->number, out);
	}
}

static bool follow_once(const struct attr *reference, struct die *out)
{
	if (reference->class != ATTR_REFERENCE)
		return false;
	if (!find_target(reference, out))
		return dwarf_unit_damaged(reference->unit, "a reference to no entry");
	/* dwz's partial units state no language. */
	if (!out->unit->language)
		out->unit->language = reference->unit->language;
	return true;
}

static void follow_signature(struct die *die)
{
	struct attr signature;

	if (die->abbrev->has_signature && die_own_attr(die, DW_AT_signature, &signature))
		follow_once(&signature, die);
}

bool die_follow(const struct attr *reference, struct die *out)
{
	if (!follow_once(reference, out))
		return false;
	follow_signature(out);
	return true;
}

bool die_step_to_origin(const struct die *die, struct die *out)
{
	struct attr origin;

	return die->unit && die->abbrev->origin &&
	       tree_attr(die, die->abbrev->origin - 1u, &origin) && follow_once(&origin, out);
}

bool die_attr(const struct die *die, unsigned name, struct attr *out)
{
	struct die holder = *die;

	for (int hops = 0; hops < MAX_ORIGIN_HOPS; hops++) {
		if (die_own_attr(&holder, name, out))
			return true;
		if (name == DW_AT_declaration || name == DW_AT_sibling ||
		    !die_step_to_origin(&holder, &holder))
			break;
	}
	return false;
}

bool die_number(const struct die *die, unsigned name, uint64_t *out)
{
	struct attr attr;

	if (!die_attr(die, name, &attr) || attr.class == ATTR_STRING || attr.class == ATTR_BLOCK ||
	    attr.class == ATTR_REFERENCE)
		return false;
	*out = attr.number;
	return true;
}

bool die_flag(const struct die *die, unsigned name)
{
	uint64_t value;

	return die_number(die, name, &value) && value;
}

const char *die_string(const struct die *die, unsigned name)
{
	struct attr attr;

	return die_attr(die, name, &attr) ? attr.string : NULL;
}

bool die_ref(const struct die *die, unsigned name, struct die *out)
{
	struct attr attr;

	return die_attr(die, name, &attr) && die_follow(&attr, out);
}

struct die die_origin(const struct die *die)
{
	struct die origin = *die;
	struct attr attr;

	for (int hops = 0; hops < MAX_ORIGIN_HOPS; hops++)
		if (!die_own_attr(&origin, DW_AT_abstract_origin, &attr) ||
		    !follow_once(&attr, &origin))
			break;
	return origin;
}

const char *die_name(const struct die *die)
{
	struct die holder = *die;
	struct attr name;

	for (int hops = 0; holder.unit && hops < MAX_ORIGIN_HOPS; hops++) {
		if (holder.abbrev->name)
			return tree_attr(&holder, holder.abbrev->name - 1u, &name) ? name.string
										   : NULL;
		if (!die_step_to_origin(&holder, &holder))
			break;
	}
	return NULL;
}

const char *die_linkage_name(const struct die *die)
{
	const char *name = die_string(die, DW_AT_linkage_name);

	return name ? name : die_string(die, DW_AT_MIPS_linkage_name);
}

/* In C, a struct that is defined inside another is still named without it. */
static bool is_c(const struct dwarf_unit *unit)
{
	unsigned language = unit->language;

	return language == DW_LANG_C89 || language == DW_LANG_C || language == DW_LANG_C99 ||
	       language == DW_LANG_C11 || language == DW_LANG_C17 || language == DW_LANG_C23;
}

/* A definition may stand anywhere; it is its declaration that lies in the right scope. */
static bool declaring_scope(struct die *die)
{
	for (int hops = 0; hops < MAX_ORIGIN_HOPS && die_step_to_origin(die, die); hops++)
		continue;
	if (is_c(die->unit) || !die_parent(die, die))
		return false;
	if (!die->abbrev->name)
		follow_signature(die);
	switch (die->tag) {
	case DW_TAG_namespace:
	case DW_TAG_module:
	case DW_TAG_class_type:
	case DW_TAG_structure_type:
	case DW_TAG_union_type:
	case DW_TAG_interface_type:
	case DW_TAG_enumeration_type:
		return true;
	default:
		return false;
	}
}

static const char *qualifier_of(const struct die *scope)
{
	const char *name = die_name(scope);

	if (scope->tag == DW_TAG_enumeration_type && !die_flag(scope, DW_AT_enum_class))
		return NULL;
	return !name && scope->tag == DW_TAG_namespace ? "(anonymous namespace)" : name;
}

const char *die_qualified_name(const struct die *die, struct arena *a)
{
	const char *name = die_name(die);
	struct die scope = *die;

	for (int depth = 0; name && depth < MAX_QUALIFIERS && declaring_scope(&scope); depth++) {
		const char *qualifier = qualifier_of(&scope);

		if (strlen(name) > MAX_QUALIFIED_NAME)
			break;
		if (qualifier)
			name = arena_printf(a, "%s::%s", qualifier, name);
	}
	return name;
}
