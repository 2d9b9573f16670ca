/* tls.h - finds a file's thread-local storage in a thread of another process, without calling
 * anything there. It knows glibc and musl. */
#pragma once

#include "elf/elf.h"
#include "host/memory.h"
#include "host/proc.h"

enum tls_way {
	TLS_UNKNOWN,
	TLS_FIXED,         /* `addend` from the thread pointer */
	TLS_BY_OFFSET,     /* the loader wrote such an offset into `slot` */
	TLS_BY_MODULE,     /* it wrote the file's index in the thread's vector of blocks */
	TLS_BY_DESCRIPTOR, /* it wrote either, behind a function */
};

/* What a file says of its own block, or of errno. */
struct tls_recipe {
	enum tls_way way;
	uint64_t slot; /* a link-time address */
	uint64_t addend;
};

struct tls_recipe tls_of_file(struct elf *elf);

/* With no shared C library, that is the executable, which comes first. NULL if there is no code. */
const struct mapping *tls_c_library(const struct mapping_list *mappings);

/* What depends on a process's C library. */
struct tls_process {
	bool is_musl;
	struct tls_recipe errno_recipe;
	uint64_t errno_bias;
	struct mapping library; /* with no path */
};

/* `known` is that of any process, or zero. It saves reading the library again for a forked one. */
struct tls_process tls_of_process(uint32_t pid, const struct tls_process *known);

enum value_status tls_find(const struct tls_recipe *recipe, uint64_t bias, bool is_musl,
			   struct memory *m, uint64_t thread_pointer, uint64_t *address);
