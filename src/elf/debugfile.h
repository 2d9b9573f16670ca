/* debugfile.h - finds the files that hold a binary's debug info. Never uses the network. */
#pragma once

#include "elf/elf.h"

struct debug_search {
	const char *debug_file; /* --debug-file, or NULL */
	const char *symfs;      /* --symfs, or NULL */
	/* The process's root (/proc/PID/root) if it is not ours, or NULL. It is searched before the
	 * host, and no link or ".." in it leads out of it. */
	const char *root;
	const char *vmlinux; /* --vmlinux, or NULL */
};

/* `path` is where the binary lies in its own root. *debug is `binary` itself if that has DWARF,
 * a newly opened file, or NULL with `e` saying where was looked, which files belong to another
 * build, and what to install. False only if `debug_file` was named and cannot be used.
 * A file with only symbols is the last resort; then both *debug and `e` are set. */
bool debugfile_find(struct elf *binary, const char *path, const struct debug_search *search,
		    struct elf **debug, struct err *e);

bool debugfile_has_dwarf(const struct elf *elf);

/* The dwz file that .gnu_debugaltlink or .debug_sup names; NULL with `e` set if it is missing or
 * belongs to another build, and with e->kind == ERR_NONE if none is named. */
struct elf *debugfile_find_alternate(struct elf *debug, const struct debug_search *search,
				     struct err *e);

/* Split DWARF: PATH.dwp, and one unit's .dwo. NULL if absent. The caller checks the unit's id. */
struct elf *debugfile_find_package(const struct elf *debug, const char *path,
				   const struct debug_search *search);
struct elf *debugfile_find_dwo(const char *path, const char *comp_dir, const char *dwo_name,
			       const struct debug_search *search);
