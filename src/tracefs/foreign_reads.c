/* foreign_reads.c - such a probe records none of its pointers, so a fault's address does not say
 * which field failed. In a hit that had one, every field that looks like a failure is marked. */
#include "tracefs/foreign_reads.h"

struct foreign_reads {
	const struct field *fields;
	size_t n_fields;
	unsigned *n_pointers; /* for each field, the most that any site follows */
	struct value *values;
};

/* "+8(+0(%di)):s32" follows two. A slot of the stack frame, or a global, takes none. */
static unsigned count_pointers(const char *fetch)
{
	static const char *const frames[] = { "%sp)", "%bp)", "%x29)", "$stack)", "%ip)", "%pc)" };
	const char *end = fetch + strcspn(fetch, " "), *root = fetch;
	unsigned n = 0;

	for (const char *at = fetch; at < end; at++) {
		n += *at == '(';
		root = *at == '(' ? at + 1 : root;
	}
	for (size_t i = 0; n && i < COUNT(frames); i++)
		if (str_starts(root, frames[i]))
			return n - 1;
	return n;
}

/* What follows "NAME=" in a line's arguments, or NULL. */
static const char *fetch_named(const char *args, const char *name)
{
	for (const char *at = args; at && *at; at += strspn(at, " ")) {
		if (str_starts(at, name) && at[strlen(name)] == '=')
			return at + strlen(name) + 1;
		at += strcspn(at, " ");
	}
	return NULL;
}

struct foreign_reads *foreign_reads_new(const struct event_desc *desc,
					const struct tracefs_probe_list *lines, struct arena *a)
{
	struct foreign_reads r = {
		.fields = desc->fields,
		.n_fields = desc->n_fields,
		.n_pointers = arena_array(a, desc->n_fields, sizeof(*r.n_pointers)),
		.values = arena_array(a, desc->n_fields, sizeof(*r.values)),
	};
	bool follows_any = false;

	for (const struct tracefs_probe *line = lines->at; line < lines->at + lines->n; line++) {
		if (!str_equal(line->name, desc->name) || !str_equal(line->group, desc->group))
			continue;
		for (size_t i = 0; i < r.n_fields; i++) {
			const char *fetch = fetch_named(line->args, r.fields[i].name);

			r.n_pointers[i] = MAX(r.n_pointers[i], fetch ? count_pointers(fetch) : 0);
			follows_any |= r.n_pointers[i] != 0;
		}
	}
	return follows_any ? arena_copy(a, &r, sizeof(r)) : NULL;
}

/* A read runs forward into a bad page, so a failure shows at its end. */
static bool ends_in_zero(const struct vtype *type, const struct value *v)
{
	size_t size = type->kind == VT_ARRAY ? type->element->size : type->size;

	return type->kind != VT_TEXT && size <= 8 && !load_le(v->bytes + type->size - size, size);
}

const struct value *foreign_reads_check(struct foreign_reads *r, const struct event *hit)
{
	const struct fetch_faults *faults = &hit->record->faults;

	if (faults->are_complete && !faults->n_failed)
		return hit->values;
	for (size_t i = 0; i < r->n_fields; i++) {
		struct value *v = &r->values[i];

		*v = hit->values[i];
		if (v->status || !r->n_pointers[i])
			continue;
		if (r->n_pointers[i] > 1 && faults->n_failed)
			*v = (struct value){ .status = VALUE_UNKNOWN };
		else if (ends_in_zero(r->fields[i].type, v))
			*v = (struct value){ .status = VALUE_ZERO_OR_UNREADABLE };
	}
	return r->values;
}
