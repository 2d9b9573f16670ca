#include "view/columns.h"

size_t columns_place(struct columns *c, const char *name, struct arena *a)
{
	void **known = hash_put_str(&c->places, name);

	if (!*known) {
		*known = arena_copy(a, &c->names.n, sizeof(c->names.n));
		*ARENA_PUSH(a, &c->names) = name;
	}
	return *(size_t *)*known;
}
