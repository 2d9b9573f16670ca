#include "value/member_names.h"

#include "base/hash.h"

/* The members of an anonymous struct show among those of the outer one. */
static bool is_taken(const struct hash *taken, const struct vtype_member *member)
{
	if (!value_member_is_flattened(member))
		return hash_get_str(taken, member->name);
	for (uint32_t i = 0; i < member->type->count; i++)
		if (is_taken(taken, &member->type->members[i]))
			return true;
	return false;
}

static void take(struct hash *taken, const struct vtype_member *member)
{
	if (!value_member_is_flattened(member))
		*hash_put_str(taken, member->name) = taken;
	for (uint32_t i = 0; value_member_is_flattened(member) && i < member->type->count; i++)
		take(taken, &member->type->members[i]);
}

void member_names_make_unique(struct vtype_member *members, size_t n, struct arena *a)
{
	struct hash taken = { 0 };
	size_t number = 2;

	for (size_t i = 0; i < n; i++) {
		const char *stem = str_equal(members[i].name, "_") ? "" : members[i].name;

		while (is_taken(&taken, &members[i]))
			members[i].name = arena_printf(a, "%s_%zu", stem, number++);
		take(&taken, &members[i]);
	}
	hash_free(&taken);
}
