#include "live/statics.h"

#include <sys/mman.h>

#include "base/notice.h"

/* The programs come first, so it is their failure that is told, unless a library has the name. */
bool statics_plan(const struct statics_search *s, const struct spec_value *value, struct arena *a,
		  struct plan *out, struct err *e)
{
	if (s->file) {
		struct module *named = binaries_named(s->files, s->file, e);

		if (named && named->kernel) {
			err_set(e, ERR_UNSUPPORTED, "only a probe can read the kernel's memory");
			return err_remedy(e,
					  "name the global in a spec of 'vartap trace -x kernel'");
		}
		return named && reading_plan(named, value, s->scope, s->options, a, out, e);
	}

	struct module_list files = binaries_to_search(s->files, e);
	for (size_t i = 0; i < files.n; i++) {
		struct module *m = files.at[i];
		struct err why;

		if (reading_plan(m, value, s->scope, s->options, a, out, &why)) {
			if (m->elf->is_library)
				NOTICE_FEW(notice, "found %s in the library %s", value->expr->text,
					   m->path);
			return true;
		}

		bool has_name = !str_starts(why.cause, "no global ") &&
				(!s->scope || why.kind != ERR_NOT_FOUND);
		if (!i || has_name)
			*e = why;
		if (has_name)
			break;
	}
	return false;
}

bool statics_bias(const struct module *m, uint32_t pid, uint64_t *bias)
{
	struct mapping_list mappings = { 0 };
	struct arena a = { 0 };
	bool found = false;
	struct err ignored;

	proc_mappings(pid, &a, &mappings, &ignored);
	for (size_t i = 0; i < mappings.n && !found; i++) {
		const struct mapping *at = &mappings.at[i];

		found = at->prot & PROT_EXEC && mapping_has_inode(at, m->elf->inode) &&
			elf_load_bias(m->elf, at->start, at->offset, bias);
	}
	arena_free(&a);
	return found;
}
