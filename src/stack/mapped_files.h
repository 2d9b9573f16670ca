/* mapped_files.h - the binaries behind the mappings of traced processes, each opened once. A file
 * that is not the one that was mapped is never read. */
#pragma once

#include "base/hash.h"
#include "dwarf/module_table.h"
#include "event/tasks.h"

#define IMAGES_VDSO "[vdso]"

struct image {
	const char *path;      /* as the mapping has it */
	struct module *module; /* NULL if it is no file, is gone or has changed */
	bool is_trampoline;    /* the kernel's page for return probes and single steps */
	/* For its users, by link-time address; what they hold must live elsewhere. */
	struct hash rows, places;
};

struct image_address {
	struct image *image;
	uint64_t vaddr; /* link-time if there is a module, and otherwise the offset in the file */
};

/* `tasks` and `modules` must last for as long as addresses are looked up. */
struct mapped_files *mapped_files_new(struct tasks *tasks, struct module_table *modules,
				      bool is_live);
void mapped_files_free(struct mapped_files *all);

/* No warning for a file that is gone or has changed: for names that may never be looked at. */
void mapped_files_be_quiet(struct mapped_files *all);

/* A stack may be read after its process has gone, and its container with it. This keeps within
 * reach the files of the processes that `tasks` knows now. */
void mapped_files_hold_running(struct mapped_files *all);

/* False if no code is mapped there. The image holds until mapped_files_free(). */
bool mapped_files_find(struct mapped_files *all, uint32_t pid, uint64_t address,
		       struct image_address *out);

/* The same for a file's data. Only the mappings of code are known, but the data lies a fixed way
 * after the code. The image has a module. */
bool mapped_files_find_data(struct mapped_files *all, uint32_t pid, uint64_t address,
			    struct image_address *out);

/* Every process gets the same vDSO from one kernel, so ours stands in for the mapped one. NULL if
 * it cannot. */
struct elf *mapped_files_open_vdso(const struct mapping *m);
