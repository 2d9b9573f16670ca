#include "stack/mapped_files.h"

#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/notice.h"
#include "host/proc.h"

#define RECENT 16
#define MAX_HELD_ROOTS 64

/* The tasks intern paths and build-ids, so their addresses tell them apart. */
struct identity {
	const char *path;
	const uint8_t *build_id;
	uint64_t inode, device;
};

struct recent {
	struct identity identity;
	uint64_t start, offset, bias;
	struct image *image;
};

struct mapped_files {
	struct tasks *tasks;
	struct module_table *modules;
	bool is_live, is_quiet;
	struct hash by_identity, warned;
	struct recent recent[RECENT];
	struct {
		struct held_root *at;
		size_t n, cap;
	} roots;
	struct arena arena;
};

struct mapped_files *mapped_files_new(struct tasks *tasks, struct module_table *modules,
				      bool is_live)
{
	struct mapped_files *all = heap_alloc(sizeof(*all));

	all->tasks = tasks;
	all->is_live = is_live;
	all->modules = modules;
	return all;
}

void mapped_files_free(struct mapped_files *all)
{
	struct hash_entry *entry;

	if (!all)
		return;
	for (size_t i = 0; (entry = hash_next(&all->by_identity, &i));) {
		struct image *image = entry->value;

		hash_free(&image->rows);
		hash_free(&image->places);
	}
	for (size_t i = 0; i < all->roots.n; i++)
		proc_release_root(&all->roots.at[i]);
	hash_free(&all->by_identity);
	hash_free(&all->warned);
	arena_free(&all->arena);
	free(all);
}

void mapped_files_be_quiet(struct mapped_files *all)
{
	all->is_quiet = true;
}

static void warn_once(struct mapped_files *all, const char *path, const char *why)
{
	void **slot = hash_put_str(&all->warned, path);

	if (!*slot && !all->is_quiet)
		NOTICE_FEW(notice_warning, "%s %s; its frames stay unnamed%s", path, why,
			   all->is_live ? "" : " (--symfs DIR reads a copy under DIR)");
	*slot = all;
}

/* Recordings pad a short build-id with zeros, and cut a long one at 20 bytes. */
static bool has_build_id(const struct elf *elf, struct bytes id)
{
	static const char digits[] = "0123456789abcdef";
	const char *hex = elf->build_id;

	if (!hex)
		return false;
	for (size_t i = 0; i < id.n; i++) {
		if (!*hex && !id.at[i])
			continue;
		if (hex[0] != digits[id.at[i] >> 4] || hex[1] != digits[id.at[i] & 15])
			return false;
		hex += 2;
	}
	return !*hex || id.n >= 20;
}

struct elf *mapped_files_open_vdso(const struct mapping *m)
{
	uintptr_t address = getauxval(AT_SYSINFO_EHDR);
	const Elf64_Ehdr *header;
	struct err ignored;

	memcpy(&header, &address, sizeof(address));
	if (!header || m->start <= UINT32_MAX) /* a 32-bit process has another */
		return NULL;

	size_t size = header->e_shoff + (size_t)header->e_shnum * header->e_shentsize;
	if (size > m->length)
		return NULL;
	return elf_open_memory((struct bytes){ (const uint8_t *)header, size }, m->path, &ignored);
}

/* The held root of a process that is gone: its own, or else one that has the mapped file, as a
 * child's parent has. */
static const struct held_root *held_root_of(struct mapped_files *all, uint32_t pid,
					    const struct mapping *m)
{
	for (size_t i = 0; i < all->roots.n; i++)
		if (all->roots.at[i].pid == pid)
			return &all->roots.at[i];
	for (size_t i = 0; i < all->roots.n; i++) {
		int fd = proc_open_in_root(&all->roots.at[i], m);

		if (fd >= 0) {
			close(fd);
			return &all->roots.at[i];
		}
	}
	return NULL;
}

/* NULL if --symfs holds no copy of the recorded build. */
static const char *copy_in_symfs(const struct mapped_files *all, const struct mapping *m,
				 struct arena *a)
{
	const char *names[] = { m->path, path_base(m->path) };
	struct err ignored;

	/* Only a build-id can vouch for a file at the top of the folder. */
	for (size_t i = 0; all->modules->search.symfs && i < (m->build_id.n ? 2 : 1); i++) {
		const char *path = arena_printf(a, "%s/%s", all->modules->search.symfs, names[i]);
		struct elf *elf = elf_open(path, &ignored);
		bool fits = elf && (!m->build_id.n || has_build_id(elf, m->build_id));

		elf_close(elf);
		if (fits)
			return path;
	}
	return NULL;
}

static struct elf *open_file(struct mapped_files *all, uint32_t pid, const struct mapping *m,
			     struct arena *a)
{
	const char *path = all->is_live ? proc_mapped_file(pid, m, a) : copy_in_symfs(all, m, a);
	bool is_certain = path || m->build_id.n || !m->inode;
	const struct held_root *root = path ? NULL : held_root_of(all, pid, m);
	int fd = root ? proc_open_in_root(root, m) : -1;
	struct err e;

	if (!path)
		path = m->path;

	struct elf *elf = fd >= 0 ? elf_open_fd(fd, path, &e) : elf_open(path, &e);
	if (!elf) {
		/* Programs also map code that is no ELF file of ours, or has no name on disk. */
		if (e.kind != ERR_BAD_FILE && e.kind != ERR_UNSUPPORTED &&
		    !str_starts(m->path, "/memfd:"))
			warn_once(all, m->path, "cannot be opened");
		return NULL;
	}
	if (is_certain || mapping_has_inode(m, elf->inode))
		return elf;
	warn_once(all, m->path, "is no longer the file that was mapped: its inode differs");
	elf_close(elf);
	return NULL;
}

/* A held root is preferred, since debug files are opened later still. */
static const char *root_for(struct mapped_files *all, uint32_t pid, const struct mapping *m,
			    struct arena *a)
{
	const struct held_root *held = held_root_of(all, pid, m);

	return held ? held->path : proc_root(pid, a);
}

static struct module *open_module(struct mapped_files *all, uint32_t pid, const struct mapping *m,
				  struct arena *a)
{
	struct elf *elf = NULL;
	struct err ignored;

	if (str_equal(m->path, IMAGES_VDSO))
		elf = mapped_files_open_vdso(m);
	else if (m->path[0] == '/' && m->path[1] != '/')
		elf = open_file(all, pid, m, a);
	if (!elf)
		return NULL;
	if (m->build_id.n && !has_build_id(elf, m->build_id)) {
		warn_once(all, m->path, "has changed since it was recorded: its build-id differs");
		elf_close(elf);
		return NULL;
	}
	return module_table_adopt(all->modules, elf, m->path,
				  all->is_live ? root_for(all, pid, m, a) : NULL, MODULE_MAPPED,
				  &ignored);
}

static struct identity identity_of(const struct mapping *m)
{
	return (struct identity){ .path = m->path,
				  .build_id = m->build_id.at,
				  .inode = m->inode,
				  .device = (uint64_t)m->major << 32 | m->minor };
}

static struct image *image_of(struct mapped_files *all, uint32_t pid, const struct mapping *m)
{
	struct identity identity = identity_of(m);
	void **slot = hash_put(&all->by_identity, &identity, sizeof(identity));

	if (!*slot) {
		struct image *image = ARENA_NEW(&all->arena, struct image);
		struct arena a = { 0 };

		image->path = m->path;
		image->is_trampoline = str_starts(m->path, "[uprobes");
		image->module = open_module(all, pid, m, &a);
		arena_free(&a);
		*slot = image;
	}
	return *slot;
}

static void hold_mapping(void *context, const struct record *r)
{
	struct mapped_files *all = context;
	struct held_root root;
	struct arena a = { 0 };

	if (r->type == PERF_RECORD_COMM && r->pid == r->tid && all->roots.n < MAX_HELD_ROOTS &&
	    proc_hold_root(r->pid, &all->arena, &root))
		*ARENA_PUSH(&all->arena, &all->roots) = root;
	if (r->type != PERF_RECORD_MMAP2)
		return;

	/* A file that was deleted or replaced can be reached only while its process lives. */
	const char *path = proc_mapped_file(r->pid, &r->mapping, &a);
	if (path && !str_equal(path, r->mapping.path))
		image_of(all, r->pid, tasks_mapping(all->tasks, r->pid, r->mapping.start));
	arena_free(&a);
}

void mapped_files_hold_running(struct mapped_files *all)
{
	tasks_each(all->tasks, hold_mapping, all);
}

static bool is_remembered(const struct recent *r, const struct mapping *m)
{
	return r->start == m->start && r->offset == m->offset && r->identity.path == m->path &&
	       r->identity.inode == m->inode && r->identity.build_id == m->build_id.at;
}

bool mapped_files_find(struct mapped_files *all, uint32_t pid, uint64_t address,
		       struct image_address *out)
{
	const struct mapping *m = tasks_mapping(all->tasks, pid, address);

	if (!m || (m->prot && !(m->prot & PROT_EXEC)))
		return false;

	struct recent *r = &all->recent[(m->start >> 12) * 0x9e3779b1 / 256 % RECENT];
	if (!is_remembered(r, m)) {
		*r = (struct recent){ .identity = identity_of(m),
				      .start = m->start,
				      .offset = m->offset,
				      .image = image_of(all, pid, m) };
		if (!r->image->module ||
		    !elf_load_bias(r->image->module->elf, m->start, m->offset, &r->bias))
			r->bias = m->start - m->offset;
	}
	*out = (struct image_address){ r->image, address - r->bias };
	return true;
}

/* How far past its code a file's data is looked for. It keeps the heap and the stacks from opening
 * files in vain. */
#define DATA_REACH (UINT64_C(1) << 32)

bool mapped_files_find_data(struct mapped_files *all, uint32_t pid, uint64_t address,
			    struct image_address *out)
{
	uint64_t start = tasks_code_before(all->tasks, pid, address);

	if (!start || address - start > DATA_REACH || !mapped_files_find(all, pid, start, out) ||
	    !out->image->module)
		return false;
	out->vaddr += address - start;
	return elf_segment_at(out->image->module->elf, out->vaddr);
}
