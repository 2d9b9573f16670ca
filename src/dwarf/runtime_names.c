#include "dwarf/runtime_names.h"

#include "demangle/demangle.h"
#include "elf/go_runtime.h"

#define VTABLE_FOR "vtable for "

static const char *text_of(struct bytes bytes, struct arena *a)
{
	return bytes.n ? arena_strndup(a, (const char *)bytes.at, bytes.n) : NULL;
}

/* A class without virtual functions of its own has its pointer at its vtable's very end, so this
 * looks at the byte before. */
const char *runtime_names_at(struct module *m, uint64_t vaddr, struct arena *a)
{
	struct go_module go;
	struct demangled d;
	bool is_go = go_runtime_module(m->elf, &go);

	if (is_go && vaddr >= go.types_start && vaddr < go.types_end)
		return text_of(go_runtime_type_name(m->elf, &go, vaddr), a);

	const struct symbol *symbol = symbols_covering(module_symbols(m), vaddr - 1);
	if (!symbol || vaddr - symbol->vaddr > symbol->size)
		return NULL;
	if (is_go && str_equal(symbol->name, GO_ERRNO_TABLE))
		return text_of(go_runtime_string(m->elf, vaddr), a);
	return demangle(symbol->name, a, &d) && str_starts(d.full, VTABLE_FOR)
		       ? d.full + strlen(VTABLE_FOR)
		       : NULL;
}
