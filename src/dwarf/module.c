#include "dwarf/module.h"

#include <limits.h>
#include <stdlib.h>

#include "dwarf/search.h"
#include "elf/go_runtime.h"

struct module_private {
	struct arena arena;
	struct debug_search search;
	bool has_searched, has_tried_dwarf;
	struct elf *debug; /* the binary itself, another file, or NULL */
	struct err why_no_dwarf;
	struct symbols *symbols;
	struct frames *frames;
	struct dwarf *dwarf;
	bool has_tried_go_table, has_go_table, has_go_register_abi, has_tried_goroutine_id;
	uint32_t goroutine_id_offset;
	struct go_table go_table;
};

static const char *copy_or_null(struct arena *a, const char *text)
{
	return text ? arena_strdup(a, text) : NULL;
}

static bool find_debug_file(struct module *m)
{
	struct module_private *p = m->private;

	if (p->has_searched)
		return true;
	p->has_searched = true;
	return debugfile_find(m->elf, m->path, &p->search, &p->debug, &p->why_no_dwarf);
}

struct module *module_adopt(struct elf *elf, const char *path, const struct debug_search *search,
			    struct err *e)
{
	struct module *m = heap_alloc(sizeof(*m));
	struct module_private *p = heap_alloc(sizeof(*p));
	char real[PATH_MAX];

	if (!path)
		path = realpath(elf->path, real) ? real : elf->path;
	*m = (struct module){ .elf = elf, .path = arena_strdup(&p->arena, path), .private = p };
	if (search) {
		p->search.debug_file = copy_or_null(&p->arena, search->debug_file);
		p->search.symfs = copy_or_null(&p->arena, search->symfs);
		p->search.root = copy_or_null(&p->arena, search->root);
	}
	if (p->search.debug_file && !find_debug_file(m)) {
		*e = p->why_no_dwarf;
		module_close(m);
		return NULL;
	}
	return m;
}

struct module *module_open(const char *open_path, const char *path,
			   const struct debug_search *search, struct err *e)
{
	struct elf *elf = elf_open(open_path, e);

	return elf ? module_adopt(elf, path, search, e) : NULL;
}

void module_close(struct module *m)
{
	if (!m)
		return;

	struct module_private *p = m->private;
	if (p->dwarf)
		dwarf_close(p->dwarf);
	cfi_close(p->frames);
	symbols_close(p->symbols);
	if (p->debug != m->elf)
		elf_close(p->debug);
	elf_close(m->elf);
	arena_free(&p->arena);
	free(p);
	free(m);
}

const char *module_root(const struct module *m)
{
	return m->private->search.root;
}

struct symbols *module_symbols(struct module *m)
{
	struct module_private *p = m->private;

	find_debug_file(m);
	if (!p->symbols)
		p->symbols = symbols_open(m->elf, p->debug);
	return p->symbols;
}

struct frames *module_frames(struct module *m)
{
	struct module_private *p = m->private;

	find_debug_file(m);
	if (!p->frames)
		p->frames = cfi_open(m->elf, p->debug);
	return p->frames;
}

const struct go_table *module_go_table(struct module *m)
{
	struct module_private *p = m->private;

	if (!p->has_tried_go_table) {
		p->has_go_table = go_table_open(m->elf, &p->go_table);
		p->has_go_register_abi = p->has_go_table || go_runtime_has_register_abi(m->elf);
	}
	p->has_tried_go_table = true;
	return p->has_go_table ? &p->go_table : NULL;
}

bool module_go_has_register_abi(struct module *m)
{
	module_go_table(m);
	return m->private->has_go_register_abi;
}

uint32_t module_goroutine_id_offset(struct module *m)
{
	struct module_private *p = m->private;

	if (!p->has_tried_goroutine_id && module_go_has_register_abi(m))
		p->goroutine_id_offset = go_runtime_goroutine_id_offset(m->elf);
	p->has_tried_goroutine_id = true;
	return p->goroutine_id_offset;
}

struct dwarf *module_dwarf(struct module *m, struct err *why)
{
	struct module_private *p = m->private;

	find_debug_file(m);
	if (!p->has_tried_dwarf && p->debug && debugfile_has_dwarf(p->debug))
		p->dwarf = dwarf_open(p->debug, m->path, &p->search, &p->why_no_dwarf);
	p->has_tried_dwarf = true;
	if (!p->dwarf && why)
		*why = p->why_no_dwarf;
	return p->dwarf;
}

struct function_query {
	struct dwarf *dw;
	const char *scope, *name;
	bool is_glob;
	struct arena *arena;
	struct die_list *out;
};

static void search_functions(void *context)
{
	const struct function_query *q = context;

	search_methods(q->dw, q->scope, q->name, q->is_glob, q->arena, q->out);
}

void module_search_methods(struct module *m, const char *scope, const char *name, bool is_glob,
			   struct arena *a, struct die_list *out)
{
	struct module_private *p = m->private;
	struct function_query q = { .dw = module_dwarf(m, NULL),
				    .scope = scope,
				    .name = name,
				    .is_glob = is_glob,
				    .arena = a,
				    .out = out };

	if (p->symbols)
		search_functions(&q);
	else
		p->symbols = symbols_open_beside(
			m->elf, p->debug, (struct symbols_other_work){ search_functions, &q });
}
