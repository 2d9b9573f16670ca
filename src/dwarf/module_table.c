#include "dwarf/module_table.h"

static bool is_of_build(const char *debug_file, const struct elf *elf)
{
	struct err ignored;
	struct elf *debug = elf_open(debug_file, &ignored);
	bool is_same = debug && debug->build_id && elf->build_id &&
		       str_equal(debug->build_id, elf->build_id);

	elf_close(debug);
	return is_same;
}

bool module_table_has_debug_files_build(const struct module_table *t)
{
	for (size_t i = 0; i < t->all.n; i++)
		if (is_of_build(t->search.debug_file, t->all.at[i]->elf))
			return true;
	return false;
}

static bool debug_file_serves(const struct module_table *t, struct elf *elf, const char *path,
			      const struct debug_search *search, enum module_use use)
{
	struct elf *debug = NULL;
	struct err ignored;

	if (use != MODULE_MAPPED)
		return is_of_build(search->debug_file, elf) ||
		       (use == MODULE_NAMED && !module_table_has_debug_files_build(t));

	bool fits = (elf->build_id || !elf->is_library) &&
		    debugfile_find(elf, path, search, &debug, &ignored);
	if (debug != elf)
		elf_close(debug);
	return fits;
}

static bool has_root(const struct module *m, const char *root)
{
	return root && module_root(m) ? str_equal(root, module_root(m)) : root == module_root(m);
}

struct module *module_table_adopt(struct module_table *t, struct elf *elf, const char *path,
				  const char *root, enum module_use use, struct err *e)
{
	struct debug_search search = t->search;

	if (!elf)
		return NULL;
	search.root = root;
	if (search.debug_file && !debug_file_serves(t, elf, path, &search, use))
		search.debug_file = NULL;

	uint64_t key[] = { elf->device, elf->inode, search.debug_file != NULL };
	struct module *known = hash_get(&t->by_file, key, sizeof(key));
	if (known && (use != MODULE_MAPPED || has_root(known, root))) {
		elf_close(elf);
		return known;
	}

	struct module *m = module_adopt(elf, path, &search, e);
	if (m)
		*ARENA_PUSH(&t->arena, &t->all) = m;
	if (m && !known)
		*hash_put(&t->by_file, key, sizeof(key)) = m;
	return m;
}

void module_table_free(struct module_table *t)
{
	for (size_t i = 0; i < t->all.n; i++)
		module_close(t->all.at[i]);
	hash_free(&t->by_file);
	arena_free(&t->arena);
}
