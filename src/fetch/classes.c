#include "fetch/classes.h"

#define MAX_VISITS 2000 /* damaged types can hold themselves many times over */

/* One base class object inside the whole. A virtual base is there once, however it is reached. */
struct subobject {
	struct die type;
	const char *virtual_root; /* the innermost virtual base that holds it, or "" */
	uint64_t bit_offset;      /* from there, or from the whole */
	struct class_path path;
};

/* For the classes that declare `member`, or else for those named `class_name`. */
struct class_search {
	const char *member, *class_name;
	bool takes_short_name; /* without namespaces or template arguments */
	struct arena *arena;
	unsigned visits;
	struct {
		struct subobject *at;
		size_t n, cap;
	} found;
};

static const char *name_of(const struct die *type, struct arena *a)
{
	struct die complete = types_complete(type);
	const char *name = die_qualified_name(&complete, a);

	return name ? name : "";
}

static bool ends_in_name(const char *full, const char *name)
{
	return str_ends(full, name) &&
	       (strlen(full) == strlen(name) || full[strlen(full) - strlen(name) - 1] == ':');
}

static bool is_named(const struct class_search *s, const struct die *type)
{
	const char *full = name_of(type, s->arena);

	if (!s->takes_short_name)
		return *full && str_equal(full, s->class_name);
	return ends_in_name(full, s->class_name) ||
	       ends_in_name(arena_strndup(s->arena, full, strcspn(full, "<")), s->class_name);
}

static bool declares(const struct type_member_list *members, const char *name,
		     struct type_member *out)
{
	for (const struct type_member *m = members->at; m < members->at + members->n; m++) {
		if (m->is_base ||
		    !(m->name ? str_equal(m->name, name) : types_find_member(&m->type, name, out)))
			continue;
		if (m->name)
			*out = *m;
		else
			out->bit_offset += m->bit_offset;
		return true;
	}
	return false;
}

/* A match hides what lies in its own bases. */
static void search(struct class_search *s, struct subobject *at)
{
	struct type_member_list members = { 0 };

	if (++s->visits > MAX_VISITS)
		return;
	types_members(&at->type, s->arena, &members);
	if (s->member ? declares(&members, s->member, &at->path.steps[at->path.n])
		      : is_named(s, &at->type)) {
		at->path.n += s->member != NULL;
		*ARENA_PUSH(s->arena, &s->found) = *at;
		return;
	}
	for (size_t i = 0; i < members.n && at->path.n < CLASSES_MAX_DEPTH; i++) {
		const struct type_member *base = &members.at[i];

		if (!base->is_base)
			continue;
		struct subobject inner = *at;
		inner.type = base->type;
		inner.bit_offset = base->is_virtual_base ? 0 : at->bit_offset + base->bit_offset;
		if (base->is_virtual_base)
			inner.virtual_root = name_of(&base->type, s->arena);
		inner.path.steps[inner.path.n++] = *base;
		search(s, &inner);
	}
}

static bool is_same(const struct subobject *x, const struct subobject *y, struct arena *a)
{
	return x->bit_offset == y->bit_offset && str_equal(x->virtual_root, y->virtual_root) &&
	       str_equal(name_of(&x->type, a), name_of(&y->type, a));
}

/* A member of a virtual base is also hidden by a class that shares that base, on another path. */
static bool is_hidden(const struct class_search *s, const struct subobject *x)
{
	for (size_t i = 0; s->member && *x->virtual_root && i < s->found.n; i++) {
		struct class_search bases = { .class_name = x->virtual_root, .arena = s->arena };

		search(&bases,
		       &(struct subobject){ .type = s->found.at[i].type, .virtual_root = "" });
		for (size_t j = 0; j < bases.found.n; j++)
			if (str_equal(bases.found.at[j].virtual_root, x->virtual_root))
				return true;
	}
	return false;
}

/* Searches `within`, and makes it the match. */
static enum class_match find(struct class_search s, struct subobject *within)
{
	enum class_match match = CLASS_NO_MATCH;

	search(&s, within);
	for (size_t i = 0; i < s.found.n; i++) {
		if (is_hidden(&s, &s.found.at[i]))
			continue;
		if (match && !is_same(within, &s.found.at[i], s.arena))
			return CLASS_AMBIGUOUS;
		if (!match)
			*within = s.found.at[i];
		match = CLASS_MATCH;
	}
	return match;
}

enum class_match classes_find_member(const struct die *type, const char *name, struct arena *a,
				     struct class_path *out)
{
	struct subobject at = { .type = *type, .virtual_root = "" };
	const char *colon = strrchr(name, ':');
	struct class_search by_class = { .class_name = name, .takes_short_name = true, .arena = a };
	enum class_match match = CLASS_MATCH;

	if (colon && colon > name) {
		by_class.class_name = arena_strndup(a, name, (size_t)(colon - 1 - name));
		match = find(by_class, &at);
	}
	if (match == CLASS_MATCH)
		match = find(
			(struct class_search){ .member = colon ? colon + 1 : name, .arena = a },
			&at);
	/* A base goes by its name too, as it does where the whole object is shown. */
	if (!match && !colon) {
		match = find(by_class, &at);
		match = at.path.n ? match : CLASS_NO_MATCH;
	}
	*out = at.path;
	return match;
}

enum class_match classes_find_base(const struct die *type, const struct die *base, struct arena *a,
				   struct class_path *out)
{
	struct subobject at = { .type = *type, .virtual_root = "" };
	enum class_match match =
		find((struct class_search){ .class_name = name_of(base, a), .arena = a }, &at);

	*out = at.path;
	return match;
}
