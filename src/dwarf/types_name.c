/* Spells a type from the outside in: each step wraps the declarator, until a named type ends it. */
#include <inttypes.h>

#include "dwarf/internal.h"
#include "dwarf/types.h"

#define MAX_STEPS 200
#define MAX_NAME 4096

struct speller {
	struct arena scratch;
	int steps;
};

static const char *spell(struct speller *s, struct die type);

static const char *spaced(struct speller *s, const char *left, const char *right)
{
	return arena_printf(&s->scratch, "%s%s%s", left, *left && *right ? " " : "", right);
}

static const char *qualifier_word(unsigned tag)
{
	switch (tag) {
	case DW_TAG_const_type:
		return "const";
	case DW_TAG_volatile_type:
		return "volatile";
	case DW_TAG_restrict_type:
		return "restrict";
	case DW_TAG_atomic_type:
		return "_Atomic";
	default:
		return NULL;
	}
}

static const char *keyword_of(unsigned tag)
{
	switch (tag) {
	case DW_TAG_structure_type:
		return "struct";
	case DW_TAG_class_type:
		return "class";
	case DW_TAG_union_type:
		return "union";
	case DW_TAG_enumeration_type:
		return "enum";
	default:
		return "";
	}
}

static bool has_own_names(const struct dwarf_unit *unit)
{
	return unit->language == DW_LANG_Rust || unit->language == DW_LANG_Go;
}

static const char *spell_named(struct speller *s, const struct die *type)
{
	if (!type->unit)
		return "void";
	const char *name = die_qualified_name(type, &s->scratch), *keyword = keyword_of(type->tag);

	if (!name)
		return *keyword ? spaced(s, keyword, "{...}") : "?";
	name = arena_strndup(&s->scratch, name, MAX_NAME);
	return types_is_cxx(type->unit) || has_own_names(type->unit) ? name
								     : spaced(s, keyword, name);
}

/* NULL if the type is no kind of pointer. */
static const char *pointer_sign(struct speller *s, const struct die *type)
{
	struct die owner = { 0 };

	switch (type->tag) {
	case DW_TAG_pointer_type:
		return "*";
	case DW_TAG_reference_type:
		return "&";
	case DW_TAG_rvalue_reference_type:
		return "&&";
	case DW_TAG_ptr_to_member_type:
		die_ref(type, DW_AT_containing_type, &owner);
		return arena_printf(&s->scratch, "%s::*", spell_named(s, &owner));
	default:
		return NULL;
	}
}

static const char *spell_dimensions(struct speller *s, const struct die *array)
{
	uint64_t counts[TYPE_MAX_DIMENSIONS];
	const char *text = "";

	for (size_t i = 0, n = types_dimensions(array, counts); i < n; i++)
		text = counts[i] == TYPE_UNKNOWN_COUNT
			       ? arena_printf(&s->scratch, "%s[]", text)
			       : arena_printf(&s->scratch, "%s[%" PRIu64 "]", text, counts[i]);
	return text;
}

static const char *spell_parameters(struct speller *s, const struct die *function)
{
	bool is_prototyped = die_flag(function, DW_AT_prototyped);
	const char *list = "";
	struct die child;

	DIE_EACH_CHILD(child, function)
	{
		const char *item;

		if (++s->steps > MAX_STEPS)
			break;
		if (child.tag == DW_TAG_formal_parameter && !die_flag(&child, DW_AT_artificial))
			item = spell(s, types_of(&child));
		else if (child.tag == DW_TAG_unspecified_parameters &&
			 (is_prototyped || types_is_cxx(child.unit)))
			item = "...";
		else
			continue;
		list = arena_printf(&s->scratch, "%s%s%s", list, *list ? ", " : "", item);
	}
	return arena_printf(&s->scratch, "(%s)", !*list && is_prototyped ? "void" : list);
}

static const char *spell(struct speller *s, struct die type)
{
	const char *declarator = "", *qualifiers = "", *part;
	bool is_pointer = false;

	for (; type.unit; type = types_of(&type)) {
		if (++s->steps > MAX_STEPS)
			return "...";
		if (has_own_names(type.unit) && die_name(&type))
			break;
		if ((part = qualifier_word(type.tag))) {
			/* gcc qualifies both an array and its elements. */
			if (strstr(qualifiers, part))
				continue;
			qualifiers = type.tag == DW_TAG_const_type ? spaced(s, part, qualifiers)
								   : spaced(s, qualifiers, part);
		} else if ((part = pointer_sign(s, &type))) {
			declarator =
				arena_printf(&s->scratch, "%s%s%s", part, *qualifiers ? " " : "",
					     spaced(s, qualifiers, declarator));
			qualifiers = "";
			is_pointer = true;
		} else if (type.tag == DW_TAG_array_type || type.tag == DW_TAG_subroutine_type ||
			   type.tag == DW_TAG_subprogram) {
			part = type.tag == DW_TAG_array_type ? spell_dimensions(s, &type)
							     : spell_parameters(s, &type);
			declarator = is_pointer
					     ? arena_printf(&s->scratch, "(%s)%s", declarator, part)
					     : arena_printf(&s->scratch, "%s%s", declarator, part);
			is_pointer = false;
		} else {
			break;
		}
	}
	return spaced(s, spaced(s, qualifiers, spell_named(s, &type)), declarator);
}

const char *types_name(const struct die *type, struct arena *a)
{
	struct speller s = { 0 };
	const char *name = arena_strdup(a, spell(&s, *type));

	arena_free(&s.scratch);
	return name;
}
