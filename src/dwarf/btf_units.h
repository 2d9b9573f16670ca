/* btf_units.h - restates BTF as DWARF, so that one reader and one compiler serve both. */
#pragma once

#include "arch/arch.h"
#include "base/out.h"
#include "dwarf/btf.h"

struct btf_function {
	uint64_t vaddr, size;
	uint32_t type; /* the number of its BTF_FUNCTION */
	bool is_global;
};

/* Ready with `arch` and `producer`. The caller takes the three sections. */
struct btf_units {
	const struct arch *arch;
	const char *producer;
	struct out info, abbreviations, strings;
	const uint32_t *base_entries; /* where each of the kernel's own types lies in `info` */
};

/* Adds the types, and the functions, which come in address order. The kernel's own BTF comes first,
 * and then those of its modules. `a` must last through all the calls. */
void btf_units_add(struct btf_units *u, const struct btf *btf, const struct btf_function *functions,
		   size_t n_functions, struct arena *a);
