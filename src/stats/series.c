#include "stats/series.h"

struct series *series_of(struct series_list *list, const struct event_desc *desc)
{
	struct series *known = hash_get_u64(&list->by_desc, (uintptr_t)desc);
	struct arena *a = &list->arena;

	if (known)
		return known;

	const char *name =
		arena_printf(a, "%s%s%s", desc->group, *desc->group ? ":" : "", desc->name);
	const char *func = list->by_function && desc->func ? desc->func : "";
	void **slot = hash_put_str(&list->by_name, arena_printf(a, "%s\n%s", name, func));
	if (!*slot) {
		struct series series = { .desc = desc, .name = name, .index = list->n };

		*slot = *ARENA_PUSH(a, list) = arena_copy(a, &series, sizeof(series));
	}
	return *hash_put_u64(&list->by_desc, (uintptr_t)desc) = *slot;
}

void series_free(struct series_list *list)
{
	hash_free(&list->by_desc);
	hash_free(&list->by_name);
	arena_free(&list->arena);
}
