#include "stream/perfdata_frames.h"

#include "binary/debugfile.h"
#include "binary/demangle.h"
#include "binary/symbols.h"

#define MAX_FILES 256 /* each keeps a descriptor open */

struct file {
	struct elf *binary, *debug;
	struct symbols *symbols;
	struct hash names; /* demangled, by symbol */
};

static struct file *file_of(struct perfdata_frames *f, const char *path)
{
	struct file *file = hash_get_u64(&f->files, (uintptr_t)path);
	struct err ignored;

	if (file || *path != '/' || f->files.n == MAX_FILES)
		return file;
	file = ARENA_NEW(&f->arena, struct file);
	*hash_put_u64(&f->files, (uintptr_t)path) = file;
	file->binary = elf_open(path, &ignored);
	if (!file->binary)
		return file;
	debugfile_find(file->binary, path, &(struct debug_search){ 0 }, &file->debug, &ignored);
	if (file->debug == file->binary)
		file->debug = NULL;
	file->symbols = symbols_open(file->binary, file->debug);
	return file;
}

static bool is_mapped_file(const struct elf *binary, const struct record_mapping *mapping)
{
	static const char digits[] = "0123456789abcdef";
	const char *id = binary->build_id;

	if (!mapping->build_id.n)
		return !mapping->inode || mapping->inode == binary->inode;
	for (size_t i = 0; id && i < mapping->build_id.n; i++)
		if (*id++ != digits[mapping->build_id.at[i] >> 4] ||
		    *id++ != digits[mapping->build_id.at[i] & 15])
			return false;
	return id != NULL;
}

static const char *name_of(struct perfdata_frames *f, struct file *file,
			   const struct symbol *symbol)
{
	void **name = hash_put_u64(&file->names, (uintptr_t)symbol);
	struct demangled parts;

	if (!*name)
		*name = (void *)(demangle(symbol->name, &f->arena, &parts) ? parts.name
									   : symbol->name);
	return *name;
}

static void add_frame(struct perfdata_frames *f, uint32_t pid, uint64_t address, bool as_offset)
{
	const struct record_mapping *mapping = tasks_mapping(f->tasks, pid, address);
	struct event_frame *frame = ARENA_PUSH(&f->arena, &f->stack);
	uint64_t vaddr;

	*frame = (struct event_frame){ address, .dso = address >> 63 ? "[kernel.kallsyms]" : NULL };
	if (!mapping || frame->dso)
		return;

	uint64_t offset = address - mapping->start + mapping->offset;
	struct file *file = file_of(f, mapping->path);
	frame->address = as_offset ? offset : address;
	frame->dso = mapping->path;
	if (!file || !file->symbols || !is_mapped_file(file->binary, mapping) ||
	    !elf_offset_to_vaddr(file->binary, offset, &vaddr))
		return;

	const struct symbol *symbol = symbols_covering(file->symbols, vaddr);
	if (symbol) {
		frame->func = name_of(f, file, symbol);
		frame->func_offset = vaddr - symbol->vaddr;
	}
}

void perfdata_frames_of_ip(struct perfdata_frames *f, struct event *event)
{
	f->stack.n = 0;
	add_frame(f, event->pid, event->record->ip, false);
	event->stack = f->stack.at;
	event->n_stack = f->stack.n;
}

void perfdata_frames_of_callchain(struct perfdata_frames *f, struct event *event)
{
	struct bytes chain = event->record->callchain;

	f->stack.n = 0;
	for (size_t at = 0; at + 8 <= chain.n; at += 8)
		if (load_le(chain.at + at, 8) < PERF_CONTEXT_LEAST)
			add_frame(f, event->pid, load_le(chain.at + at, 8), true);
	event->stack = f->stack.at;
	event->n_stack = f->stack.n;
}

void perfdata_frames_free(struct perfdata_frames *f)
{
	struct hash_entry *entry;

	for (size_t position = 0; (entry = hash_next(&f->files, &position));) {
		struct file *file = entry->value;

		if (file->symbols)
			symbols_close(file->symbols);
		if (file->debug)
			elf_close(file->debug);
		if (file->binary)
			elf_close(file->binary);
		hash_free(&file->names);
	}
	hash_free(&f->files);
	arena_free(&f->arena);
}
