#include "stack/globals.h"

#include <inttypes.h>
#include <stdlib.h>

#include "demangle/demangle.h"
#include "value/choice.h"

/* Past this many, the offset into a variable is left out. */
#define MAX_NAMES 65536

struct global_names {
	const struct source_info *info;
	struct mapped_files *files; /* made on first use: a run has no tasks before it starts */
	struct hash names;          /* by symbol and offset */
	struct arena arena;
};

struct global_names *globals_new(const struct source_info *info)
{
	struct global_names *g = heap_alloc(sizeof(*g));

	g->info = info;
	return g;
}

void globals_free(struct global_names *g)
{
	if (!g)
		return;
	if (g->files)
		mapped_files_free(g->files);
	hash_free(&g->names);
	arena_free(&g->arena);
	free(g);
}

static const char *name_inside(struct global_names *g, const struct symbol *symbol, uint64_t offset)
{
	uint64_t key[] = { (uintptr_t)symbol, offset };
	struct arena scratch = { 0 };
	struct demangled d;

	if (offset && g->names.n >= MAX_NAMES && !hash_get(&g->names, key, sizeof(key)))
		key[1] = UINT64_MAX;

	void **known = hash_put(&g->names, key, sizeof(key));
	if (!*known) {
		const char *name = demangle(symbol->name, &scratch, &d) ? d.name : symbol->name;

		*known = !offset            ? arena_strdup(&g->arena, name)
			 : key[1] == offset ? arena_printf(&g->arena, "%s+%" PRIu64, name, offset)
					    : arena_printf(&g->arena, "%s+...", name);
		arena_free(&scratch);
	}
	return *known;
}

const char *globals_name(struct global_names *g, uint32_t pid, const struct vtype *type,
			 const struct value *v)
{
	struct image_address at;

	if (!g || !print_is_address(type, v))
		return NULL;
	if (!g->files) {
		g->files = mapped_files_new(g->info->tasks, g->info->modules, g->info->is_live);
		mapped_files_be_quiet(g->files);
	}

	if (!mapped_files_find_data(g->files, pid, load_le(v->bytes, 8), &at))
		return NULL;

	uint64_t vaddr = at.vaddr;
	const struct symbol *symbol = symbols_covering(module_symbols(at.image->module), vaddr);
	if (!symbol || symbol->kind != SYMBOL_DATA || vaddr - symbol->vaddr >= symbol->size)
		return NULL;
	return name_inside(g, symbol, vaddr - symbol->vaddr);
}

static void name_parts(struct global_names *g, uint32_t pid, const struct vtype *type,
		       struct value v, struct address_names *out)
{
	uint8_t room[16];

	/* Nothing smaller holds an address. */
	if (type->size < 8 || out->n == PRINT_MAX_NAMES || value_shown_status(type, &v))
		return;
	type = choice_open(type, &v);
	if (type->kind == VT_STRUCT) {
		for (uint32_t i = 0; !choice_is_transparent(type) && i < type->count; i++)
			name_parts(g, pid, type->members[i].type,
				   value_member(&type->members[i], &v, room), out);
	} else if (type->kind == VT_ARRAY || type->kind == VT_SLICE) {
		size_t n = type->element->size < 8 || value_shown_status(type, &v)
				   ? 0
				   : value_count(type, &v);

		for (size_t i = 0; i < n; i++)
			name_parts(g, pid, type->element, value_element(type, &v, i), out);
	} else if (!print_name_of(out, type, &v) &&
		   (out->at[out->n].name = globals_name(g, pid, type, &v))) {
		out->at[out->n++].address = load_le(v.bytes, 8);
	}
}

void globals_name_all(struct global_names *g, const struct event *event, struct address_names *out)
{
	out->n = 0;
	for (size_t i = 0; g && i < event->desc->n_fields; i++)
		name_parts(g, event->pid, event->desc->fields[i].type, event->values[i], out);
}
