/* choice.h - values that hold one of several things: optionals, variants, Rust's enums and Go's
 * interfaces. See enum vtype_form for how each is stored. */
#pragma once

#include "value/value.h"

/* The member in which a Go interface has an error's text, in place of its value. */
#define CHOICE_ERROR_TEXT "error"

/* Whether it stands for what it holds, as an optional or a variant does. */
static inline bool choice_is_transparent(const struct vtype *type)
{
	return type->form == FORM_OPTIONAL || type->form == FORM_VARIANT;
}

/* Whether its live member is all that any view shows of its content. */
static inline bool choice_hides_others(const struct vtype *type)
{
	return choice_is_transparent(type) || type->form == FORM_INTERFACE;
}

/* The status of the first member, which says what is held. */
enum value_status choice_status(const struct vtype *type, const struct value *v);

/* The member that is live. NULL if nothing is held, or that is unknown. */
const struct vtype_member *choice_live(const struct vtype *type, const struct value *v,
				       struct value *part);

/* Replaces an optional or a variant with what it holds, if anything. Gives the new type. */
const struct vtype *choice_open(const struct vtype *type, struct value *v);

/* Whether a type from a file has the members that its form needs. */
bool choice_is_sound(const struct vtype *type);
