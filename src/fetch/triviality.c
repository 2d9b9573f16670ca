/* clang says outright how a class is passed. For gcc it follows from the special members that the
 * class declares, and from those of its members and bases. */
#include "fetch/triviality.h"

#define MAX_VISITS 2000
#define MAX_DEPTH 32

enum declaration {
	UNDECLARED,
	DELETED,
	USABLE,
};

struct class_traits {
	enum triviality triviality; /* leaving aside whether it can be copied or moved at all */
	bool can_copy, can_move;    /* from an lvalue, and from an rvalue */
};

/* The declarations of one special member. From C++20 it can have several, among which constraints
 * choose, and gcc lists them all. */
struct overloads {
	bool has_user_provided, has_defaulted;
};

struct special_members {
	enum declaration copy, move;
	struct overloads copies, moves, destructors;
	bool has_move_assignment, suppresses_implicit_move;
	enum triviality triviality;
};

/* The tag of the first parameter's type, if that is a reference to `class`; else 0. */
static unsigned reference_to(const struct die *class, const struct die *method, bool *has_more)
{
	struct die parameter, first = { 0 };

	*has_more = false;
	DIE_EACH_CHILD(parameter, method)
	{
		if (parameter.tag != DW_TAG_formal_parameter ||
		    die_flag(&parameter, DW_AT_artificial))
			continue;
		*has_more |= first.unit != NULL;
		if (!first.unit)
			first = parameter;
	}
	struct ctype type = ctype_of(&first);
	if (!first.unit || ctype_kind(type) != CTYPE_REFERENCE)
		return 0;

	struct ctype target = ctype_target(type);
	struct die referred = types_complete(&target.die);
	return die_same(&referred, class) ? types_peel(&type.die).tag : 0;
}

static bool is_constructor(const struct die *class, const char *name)
{
	const char *class_name = die_name(class) ? die_name(class) : "";
	size_t length = strcspn(class_name, "<");

	return !strncmp(name, class_name, length) && !name[length];
}

static void note_overload(struct overloads *overloads, bool is_defaulted, bool is_deleted)
{
	overloads->has_defaulted |= is_defaulted && !is_deleted;
	overloads->has_user_provided |= !is_defaulted && !is_deleted;
}

static void note_method(struct special_members *s, const struct die *class,
			const struct die *method)
{
	enum {
		DEFAULTED_IN_CLASS = 1
	};
	const char *name = die_name(method);
	bool is_deleted = die_flag(method, DW_AT_deleted), has_more;
	uint64_t defaulted = 0;

	if (!name || die_flag(method, DW_AT_artificial))
		return;
	die_number(method, DW_AT_defaulted, &defaulted);
	bool is_defaulted = defaulted == DEFAULTED_IN_CLASS;
	bool is_assignment = str_equal(name, "operator=");

	if (*name == '~') {
		s->suppresses_implicit_move = true;
		note_overload(&s->destructors, is_defaulted, is_deleted);
	}
	if (!is_assignment && !is_constructor(class, name))
		return;

	unsigned reference = reference_to(class, method, &has_more);
	bool moves = reference == DW_TAG_rvalue_reference_type;
	if (!reference)
		return;
	if (has_more) {
		s->triviality = MAX(s->triviality, TRIVIAL_IN_DOUBT);
		return;
	}
	s->suppresses_implicit_move = true;
	s->has_move_assignment |= is_assignment && moves;
	if (is_assignment)
		return;

	enum declaration *declared = moves ? &s->move : &s->copy;
	*declared = MAX(*declared, is_deleted ? DELETED : USABLE);
	note_overload(moves ? &s->moves : &s->copies, is_defaulted, is_deleted);
}

/* The standard library's own wrappers, such as optional, take the defaulted overload whenever what
 * they hold is trivial. Of any other class, only the code can tell. */
static enum triviality triviality_by(struct overloads overloads, const struct die *class)
{
	if (!overloads.has_user_provided || !overloads.has_defaulted)
		return overloads.has_user_provided ? NOT_TRIVIAL : TRIVIAL;

	struct arena scratch = { 0 };
	const char *name = die_qualified_name(class, &scratch);
	bool is_standard = name && str_starts(name, "std::");

	arena_free(&scratch);
	return is_standard ? TRIVIAL : TRIVIAL_IN_DOUBT;
}

static struct class_traits traits_of(struct ctype type, unsigned depth, unsigned *visits)
{
	struct class_traits parts = { .can_copy = true, .can_move = true };
	struct special_members own = { 0 };
	uint64_t number;
	struct die child;

	if (depth > MAX_DEPTH || ++*visits > MAX_VISITS)
		return (struct class_traits){ TRIVIAL_IN_DOUBT, true, true };
	if (ctype_kind(type) == CTYPE_ARRAY)
		return traits_of(ctype_target(type), depth + 1, visits);
	parts.can_copy = types_peel(&type.die).tag != DW_TAG_rvalue_reference_type;
	if (ctype_kind(type) != CTYPE_STRUCT)
		return parts;

	struct die class = types_complete(&type.die);
	if (die_number(&class, DW_AT_calling_convention, &number)) {
		parts.triviality = number == DW_CC_pass_by_reference ? NOT_TRIVIAL : TRIVIAL;
		return parts;
	}
	/* gcc leaves out the definition of a class whose vtable is in another unit. */
	if (die_flag(&class, DW_AT_declaration))
		own.triviality = TRIVIAL_IN_DOUBT;
	DIE_EACH_CHILD(child, &class)
	{
		if (die_number(&child, DW_AT_virtuality, &number) && number)
			own.triviality = NOT_TRIVIAL;
		if (child.tag == DW_TAG_subprogram)
			note_method(&own, &class, &child);
		if ((child.tag != DW_TAG_member && child.tag != DW_TAG_inheritance) ||
		    die_flag(&child, DW_AT_declaration))
			continue;

		struct class_traits part = traits_of(ctype_of(&child), depth + 1, visits);
		parts.triviality = MAX(parts.triviality, part.triviality);
		parts.can_copy &= part.can_copy;
		parts.can_move &= part.can_move;
	}

	const struct overloads special[] = { own.copies, own.moves, own.destructors };
	for (size_t i = 0; i < COUNT(special); i++) {
		enum triviality triviality = triviality_by(special[i], &class);

		own.triviality = MAX(own.triviality, triviality);
	}

	bool has_implicit_copy = own.move == UNDECLARED && !own.has_move_assignment;
	bool can_copy = parts.can_copy &&
			(own.copy == USABLE || (own.copy == UNDECLARED && has_implicit_copy));
	bool has_move = parts.can_move && (own.move == USABLE || !own.suppresses_implicit_move);
	return (struct class_traits){ .triviality = MAX(own.triviality, parts.triviality),
				      .can_copy = can_copy,
				      .can_move = has_move || (can_copy && own.move != DELETED) };
}

enum triviality triviality_of(struct ctype type)
{
	unsigned visits = 0;
	struct class_traits traits = traits_of(type, 0, &visits);

	return ctype_kind(type) != CTYPE_STRUCT     ? TRIVIAL
	       : traits.can_copy || traits.can_move ? traits.triviality
						    : NOT_TRIVIAL;
}
