#include "dwarf/go_index.h"

#include "dwarf/private.h"

/* The entries of `definitions` that are made here are lists, and their keys start so. */
#define BY_NAME "go "
#define BY_SHORT_NAME "go short "
#define BY_PACKAGE "go package "

static struct die_list *list_at(struct dwarf *dw, const char *key)
{
	void **slot = hash_put_str(&dw->definitions, key);

	if (!*slot)
		*slot = ARENA_NEW(&dw->arena, struct die_list);
	return *slot;
}

/* A named struct is there twice, as itself and as a typedef. Only the first has a runtime type. */
static void add_once(struct dwarf *dw, const char *key, const struct die *type)
{
	struct die_list *list = list_at(dw, key);

	if (!list->n)
		*list = (struct die_list){ .at = arena_copy(&dw->arena, type, sizeof(*type)),
					   .n = 1,
					   .cap = 1 };
	else if (!str_equal(die_name(&list->at[list->n - 1]), die_name(type)))
		*ARENA_PUSH(&dw->arena, list) = *type;
}

static void add_type(struct dwarf *dw, const struct die *type, const char *name, struct arena *a)
{
	int stars = (int)strspn(name, "*");
	const char *dot = strrchr(name, '.'), *base = path_base(name + stars);

	if (stars > 1 || strpbrk(name + (str_starts(name, "[]") ? 2 : 0), "[ (<"))
		return;
	add_once(dw, arena_printf(a, BY_NAME "%s", name), type);
	if (*name == '[')
		return;
	if (base != name + stars)
		add_once(dw, arena_printf(a, BY_SHORT_NAME "%.*s%s", stars, name, base), type);
	if (dot && !stars)
		add_once(dw, arena_printf(a, BY_PACKAGE "%.*s", (int)(dot - name), name), type);
}

static struct die_list look_up(struct dwarf_unit *unit, const char *prefix, const char *name)
{
	struct dwarf *dw = unit->dwarf;
	struct arena scratch = { 0 };
	struct die root = unit->private->root, type;

	if (!hash_get_str(&dw->definitions, BY_NAME)) {
		list_at(dw, BY_NAME);
		DIE_EACH_CHILD(type, &root)
		{
			struct attr attr;

			if (die_own_attr(&type, DW_AT_go_runtime_type, &attr) && die_name(&type))
				add_type(dw, &type, die_name(&type), &scratch);
		}
	}

	const struct die_list *found =
		hash_get_str(&dw->definitions, arena_printf(&scratch, "%s%s", prefix, name));
	arena_free(&scratch);
	return found ? *found : (struct die_list){ 0 };
}

bool go_index_find(struct dwarf_unit *unit, const char *name, struct die *out)
{
	struct die_list found = look_up(unit, BY_NAME, name);

	if (!found.n)
		found = look_up(unit, BY_SHORT_NAME, name);
	if (found.n == 1)
		*out = found.at[0];
	return found.n == 1;
}

struct die_list go_index_package(struct dwarf_unit *unit, const char *package)
{
	return look_up(unit, BY_PACKAGE, package);
}
