/* module.h - one binary with its symbols, frame information and debug info, each opened when it
 * is first needed. */
#pragma once

#include "dwarf/cfi.h"
#include "dwarf/dwarf.h"
#include "elf/go_table.h"
#include "elf/symbols.h"

struct module {
	struct elf *elf;
	const char *path; /* absolute and free of links, in the file's own root */
	struct module_private *private;
	const struct kernel_image *kernel; /* NULL unless it is the running kernel */
	uint64_t slide; /* the kernel's run-time addresses minus those of the file */
};

/* Reads `open_path`, which for a running process may be a link under /proc. `path` is where the
 * file lies in its own root, or NULL for the real path of `open_path`. `search` is copied.
 * A named debug file is checked at once. NULL on failure. */
struct module *module_open(const char *open_path, const char *path,
			   const struct debug_search *search, struct err *e);
/* The same for a file that is open already. Takes over `elf`, on failure too. */
struct module *module_adopt(struct elf *elf, const char *path, const struct debug_search *search,
			    struct err *e);
void module_close(struct module *m);

/* The root of the container that the file came from, for rooted_open(); or NULL. */
const char *module_root(const struct module *m);

struct symbols *module_symbols(struct module *m);
struct frames *module_frames(struct module *m);
const struct go_table *module_go_table(struct module *m); /* or NULL */

/* The answers of go_runtime.h, kept. */
bool module_go_has_register_abi(struct module *m);
uint32_t module_goroutine_id_offset(struct module *m);

/* NULL if there is no debug info; then `why`, unless NULL, says what to do about it. */
struct dwarf *module_dwarf(struct module *m, struct err *why);
/* search_methods(), for a module with debug info. Whoever looks for a function needs the symbols
 * next, so another processor reads them meanwhile. */
void module_search_methods(struct module *m, const char *scope, const char *name, bool is_glob,
			   struct arena *a, struct die_list *out);
