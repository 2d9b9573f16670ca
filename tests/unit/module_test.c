/* Reads this very program, which has debug info. */
#include "dwarf/module.h"

#include "check.h"

TEST(parts_open_once_and_agree)
{
	struct err e;
	struct module *m = module_open("/proc/self/exe", NULL, NULL, &e);
	struct symbol_list found = { 0 };
	struct frame_row row;
	struct die root;

	if (!CHECK(t, "open", m))
		return;
	CHECK_STR(t, "real path", path_base(m->path), "module_test");
	symbols_named(module_symbols(m), "check_register", &t->arena, &found);
	CHECK(t, "imported", symbols_imports(module_symbols(m), "__libc_start_main"));
	CHECK(t, "defined", !symbols_imports(module_symbols(m), "check_register"));

	struct dwarf *dw = module_dwarf(m, NULL);
	CHECK(t, "once", dw == module_dwarf(m, &e));
	if (CHECK(t, "symbol", found.n == 1) && CHECK(t, "dwarf", dw)) {
		const struct symbol *function = found.at[0];

		if (CHECK(t, "frame", cfi_find(module_frames(m), function->vaddr, &row)))
			CHECK_EQ(t, "extent", row.function_end, function->vaddr + function->size);
		if (CHECK(t, "unit", dwarf_unit_at(dw, function->vaddr, &root)))
			CHECK_HAS(t, "unit", root.unit->name, "check.c");
	}
	module_close(m);
}

TEST(a_named_debug_file_is_checked_at_once)
{
	struct debug_search search = { .debug_file = "/bin/sh" };
	struct err e;

	CHECK(t, "refused", !module_open("/proc/self/exe", NULL, &search, &e));
	CHECK_HAS(t, "cause", e.cause, "/bin/sh belongs to another build");
}
