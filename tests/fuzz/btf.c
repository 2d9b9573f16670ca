/* btf.c - the target whose input is a kernel's BTF. */
#include "dwarf/btf_units.h"
#include "fuzz.h"

#define MAX_FUNCTIONS 100

static void restate(struct btf_units *units, const struct btf *btf, struct arena *a)
{
	struct btf_function functions[MAX_FUNCTIONS];
	size_t n = 0;

	for (uint32_t i = 0; i < btf->starts.n; i++) {
		struct btf_type type = btf_type(btf, btf->first_type + i);

		DEMAND(type.kind != BTF_VOID);
		fuzz_touch(btf_string(btf, type.name));
		if (type.kind != BTF_FUNCTION || n == MAX_FUNCTIONS)
			continue;
		functions[n] = (struct btf_function){ .vaddr = 16 * n,
						      .size = 16,
						      .type = btf->first_type + i };
		n++;
	}
	btf_units_add(units, btf, functions, n, a);
}

/* The input stands for the kernel's BTF, and then for a module's on top of it. */
void fuzz_btf(struct bytes input, struct arena *a)
{
	struct btf_units units = { .arch = &arch_x86_64, .producer = "GNU C11" };
	struct btf base, module;
	struct err e;

	if (!btf_parse(input, "kernel", NULL, a, &base, &e))
		return;
	restate(&units, &base, a);
	DEMAND(btf_parse(input, "module", &base, a, &module, &e));
	restate(&units, &module, a);

	/* The units' lengths must lead exactly to the end. */
	struct cursor info = cursor_over(units.info.buffer, units.info.len);
	while (cursor_left(&info))
		cursor_take(&info, cursor_u32(&info));
	DEMAND(!info.bad);
	free(units.info.buffer);
	free(units.abbreviations.buffer);
	free(units.strings.buffer);
}
