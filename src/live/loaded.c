#include "live/loaded.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/sort.h"

struct probed_files loaded_files(const struct live_probe_list *probes, struct arena *a)
{
	struct probed_files files = { 0 };

	for (size_t i = 0; i < probes->n; i++) {
		const struct plan *plan = probes->at[i]->plan;
		size_t f = 0;

		if (!plan || plan->module->kernel)
			continue;
		while (f < files.n && files.at[f].module != plan->module)
			f++;
		if (f == files.n)
			ARENA_PUSH(a, &files)->module = plan->module;
		for (size_t j = 0; j < plan->traps.n; j++) {
			struct probed_site *site = ARENA_PUSH(a, &files.at[f].sites);
			struct bytes code =
				elf_bytes_at(plan->module->elf, plan->traps.at[j].vaddr);

			*site = (struct probed_site){ .probe = probes->at[i],
						      .trap = &plan->traps.at[j],
						      .n_code = MIN(code.n, sizeof(site->code)) };
			bytes_copy(site->code, code.at, site->n_code);
		}
	}
	return files;
}

static const struct mapping *mapping_at(const struct loaded *l, uint64_t address)
{
	const struct mapping *all = l->mappings.at;
	size_t i = SORT_COUNT_BEFORE(k, l->mappings.n, all[k].start + all[k].length <= address);

	return i < l->mappings.n && all[i].start <= address ? &all[i] : NULL;
}

static bool is_copy(const struct loaded *l, const struct mapping *m)
{
	return m && m->prot & PROT_EXEC && !mapping_has_inode(m, l->file->module->elf->inode);
}

bool loaded_is_copy(const struct loaded *l, uint64_t vaddr)
{
	return is_copy(l, mapping_at(l, l->bias + vaddr));
}

bool loaded_has_copies(const struct loaded *l)
{
	const struct elf_segment *text =
		elf_segment_at(l->file->module->elf, l->file->sites.at[0].trap->vaddr);

	for (const struct mapping *m = l->mappings.at; text && m < l->mappings.at + l->mappings.n;
	     m++)
		if (is_copy(l, m) && m->start < l->bias + text->vaddr + text->file_size &&
		    l->bias + text->vaddr < m->start + m->length)
			return true;
	return false;
}

static int open_memory(const struct loaded *l, int flags)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%u/mem", l->pid);
	return open(path, flags | O_CLOEXEC);
}

/* int3, or arm64's brk with any number. */
static size_t breakpoint_size(const struct arch *arch, const uint8_t *code)
{
	if (arch == &arch_arm64)
		return (load_le(code, 4) & 0xffe0001f) == 0xd4200000 ? 4 : 0;
	return code[0] == 0xcc;
}

enum loaded_code loaded_code_at(struct loaded *l, const struct probed_site *site)
{
	const struct arch *arch = l->file->module->elf->arch;
	uint8_t code[LOADED_SITE_BYTES + 4] = { 0 };

	if (l->memory < 0)
		l->memory = open_memory(l, O_RDONLY);
	if (pread(l->memory, code, site->n_code, (off_t)(l->bias + site->trap->vaddr)) !=
	    (ssize_t)site->n_code)
		return LOADED_OTHER;
	/* The next instructions may have breakpoints too. */
	for (size_t at = 0, size; at < site->n_code; at += MAX(size, 1)) {
		size = breakpoint_size(arch, code + at);
		if (!size && code[at] != site->code[at])
			return LOADED_OTHER;
	}
	return breakpoint_size(arch, code) ? LOADED_BREAKPOINT : LOADED_AS_IN_FILE;
}

bool loaded_restore(struct loaded *l, const struct probed_site *site)
{
	size_t size = l->file->module->elf->arch == &arch_arm64 ? 4 : 1;
	int memory = open_memory(l, O_WRONLY);
	bool ok = pwrite(memory, site->code, size, (off_t)(l->bias + site->trap->vaddr)) ==
		  (ssize_t)size;

	if (memory >= 0)
		close(memory);
	return ok;
}

/* Where all the code was moved, only the file's data still tells where it was loaded. A process
 * may also have mapped the file just to read it, so the code must be found there. */
static bool find_bias_by_data(struct loaded *l, const struct mapping *m)
{
	const struct elf *elf = l->file->module->elf;
	const struct probed_site *site = &l->file->sites.at[0];

	for (const struct elf_segment *s = elf->segments; s < elf->segments + elf->n_segments;
	     s++) {
		l->bias = m->start - m->offset + s->offset - s->vaddr;
		if (s->type == PT_LOAD && loaded_is_copy(l, site->trap->vaddr) &&
		    loaded_code_at(l, site) != LOADED_OTHER)
			return true;
	}
	return false;
}

static bool find_bias(struct loaded *l)
{
	const struct elf *elf = l->file->module->elf;
	const struct mapping *end = l->mappings.at + l->mappings.n;

	for (const struct mapping *m = l->mappings.at; m < end; m++)
		if (mapping_has_inode(m, elf->inode) && m->prot & PROT_EXEC &&
		    elf_load_bias(elf, m->start, m->offset, &l->bias))
			return true;
	for (const struct mapping *m = l->mappings.at; m < end; m++)
		if (mapping_has_inode(m, elf->inode) && find_bias_by_data(l, m))
			return true;
	return false;
}

static struct id_list processes_of(const struct target *target, struct arena *a)
{
	struct id_list pids = { 0 };

	if (target->all || target->user || target->cgroup) {
		proc_all(a, &pids);
		return pids;
	}
	proc_of_threads(target->pids, a, &pids);
	proc_of_threads(target->tids, a, &pids);
	if (!target->no_inherit)
		proc_descendants_of_all(target->pids, a, &pids);
	if (target->command)
		proc_own_descendants(a, &pids);
	return pids;
}

void loaded_visit(const struct target *target, const struct probed_files *files,
		  void (*visit)(void *context, struct loaded *l), void *context)
{
	struct arena a = { 0 };
	struct id_list pids = files->n ? processes_of(target, &a) : (struct id_list){ 0 };
	struct err gone;

	for (size_t i = 0; i < pids.n; i++) {
		struct arena scratch = { 0 };
		struct loaded l = { .pid = pids.at[i], .memory = -1 };

		proc_mappings(l.pid, &scratch, &l.mappings, &gone);
		for (l.file = files->at; l.mappings.n && l.file < files->at + files->n; l.file++)
			if (l.file->sites.n && find_bias(&l))
				visit(context, &l);
		if (l.memory >= 0)
			close(l.memory);
		arena_free(&scratch);
	}
	arena_free(&a);
}
