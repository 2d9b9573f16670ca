/* loader.h - finds commands and shared libraries as the loader would, without running anything.
 */
#pragma once

#include "elf/elf.h"

/* `name` itself if it holds a slash, or else its place in $PATH; NULL if there is none. */
const char *loader_find_command(const char *name, struct arena *a);

/* For a "#!" script, its interpreter (through env too); otherwise `path`. */
const char *loader_program_of(const char *path, struct arena *a);

/* Appends the paths of what `program` loads at its start, in the loader's order: $LD_PRELOAD,
 * then DT_NEEDED breadth first, by rpath, $LD_LIBRARY_PATH, runpath, ld.so.cache and defaults.
 * Which build of a library glibc picks depends on its version, its tunables and the processor, so
 * every build that it might pick is given. */
void loader_needed(const struct elf *program, struct arena *a, struct strings *paths);

/* Appends the builds of FOLDER/NAME for particular processors, which glibc prefers to it. */
void loader_processor_builds(const char *folder, const char *name, struct arena *a,
			     struct strings *paths);

/* Whether `name` is a short name of `path`: "libc", "c" and "libc.so.6" are, of /lib/libc.so.6
 * and the first two of /lib/libc-2.28.so, but not of /lib/libcap.so.2. */
bool loader_name_matches(const char *name, const char *path);

/* The installed library with this short name, for this host's architecture; or NULL. */
const char *loader_find_installed(const char *name, struct arena *a);
