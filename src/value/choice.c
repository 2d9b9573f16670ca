#include "value/choice.h"

static struct value member_of(const struct vtype_member *member, const struct value *v)
{
	return value_member(member, v, NULL);
}

enum value_status choice_status(const struct vtype *type, const struct value *v)
{
	if (v->status)
		return v->status;

	struct value selector = member_of(type->members, v);
	return value_shown_status(type->members->type, &selector);
}

/* A Rust variant without fields has no member. */
static const struct vtype_member *variant_member(const struct vtype *type, uint64_t index)
{
	const struct vtype *names = type->members->type;

	for (uint32_t i = 1; index < names->count && i < type->count; i++)
		if (str_equal(type->members[i].name, names->enumerators[index].name))
			return &type->members[i];
	return NULL;
}

const struct vtype_member *choice_live(const struct vtype *type, const struct value *v,
				       struct value *part)
{
	const struct vtype_member *live;

	if (choice_status(type, v))
		return NULL;

	const uint8_t *selector = v->bytes + type->members->offset;
	if (type->form == FORM_INTERFACE)
		live = value_head_at(selector).address ? &type->members[1] : NULL;
	else if (type->form == FORM_RUST_ENUM)
		live = variant_member(type, *selector);
	else
		live = *selector + 1u < type->count ? &type->members[*selector + 1] : NULL;
	if (live)
		*part = member_of(live, v);
	return live;
}

const struct vtype *choice_open(const struct vtype *type, struct value *v)
{
	const struct vtype_member *live;

	while (choice_is_transparent(type) && (live = choice_live(type, v, v)))
		type = live->type;
	return type;
}

bool choice_is_sound(const struct vtype *type)
{
	if (!choice_hides_others(type) && type->form != FORM_RUST_ENUM)
		return true;
	for (uint32_t i = 0; i < type->count; i++)
		if (type->members[i].bit_size)
			return false;
	if (!type->count)
		return false;

	const struct vtype *selector = type->members->type;
	if (type->form == FORM_INTERFACE)
		return type->count == 2 && selector->kind == VT_CODE;
	return selector->size == 1 && (type->form != FORM_OPTIONAL || type->count == 2) &&
	       selector->kind == (type->form == FORM_RUST_ENUM ? VT_ENUM : VT_UNSIGNED);
}
