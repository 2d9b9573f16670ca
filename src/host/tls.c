/* An executable's block lies at a fixed distance from the thread pointer. A library's lies where
 * the loader chose, and the library's own code must find it too. So we read the word that the
 * loader filled in for that code, which needs none of the loader's private structures but the
 * thread's vector of blocks (the DTV). */
#include "host/tls.h"

#include <sys/mman.h>

#include "elf/symbols.h"

#define ARM64_CONTROL_BLOCK 16
#define LOWEST_HEAP (4 << 20) /* where executables start; blocks lie nearer the thread pointer */

static uint64_t alignment_of(const struct elf *elf)
{
	struct cursor c = cursor_at(elf->file, offsetof(Elf64_Ehdr, e_phoff));
	uint64_t headers = cursor_u64(&c), alignment = 1;

	for (size_t i = 0; i < elf->n_segments; i++) {
		c = cursor_at(elf->file,
			      headers + i * sizeof(Elf64_Phdr) + offsetof(Elf64_Phdr, p_align));
		alignment = elf->segments[i].type == PT_TLS ? cursor_u64(&c) : alignment;
	}
	return MAX(alignment, 1);
}

static uint64_t offset_in_executable(const struct elf *elf, const struct elf_segment *block)
{
	uint64_t mask = alignment_of(elf) - 1;

	if (elf->arch == &arch_arm64)
		return ARM64_CONTROL_BLOCK + ((block->vaddr - ARM64_CONTROL_BLOCK) & mask);
	return -(block->memory_size + (-(block->vaddr + block->memory_size) & mask));
}

static enum tls_way way_of(const struct elf *elf, uint32_t type)
{
	bool is_arm64 = elf->arch == &arch_arm64;

	if (type == (is_arm64 ? R_AARCH64_TLS_TPREL : R_X86_64_TPOFF64))
		return TLS_BY_OFFSET;
	if (type == (is_arm64 ? R_AARCH64_TLS_DTPMOD : R_X86_64_DTPMOD64))
		return TLS_BY_MODULE;
	return type == (is_arm64 ? R_AARCH64_TLSDESC : R_X86_64_TLSDESC) ? TLS_BY_DESCRIPTOR
									 : TLS_UNKNOWN;
}

static const struct symbol *symbol_of_kind(struct symbols *symbols, const char *name,
					   enum symbol_kind kind)
{
	struct symbol_list named = { 0 };
	const struct symbol *found = NULL;
	struct arena a = { 0 };

	symbols_named(symbols, name, &a, &named);
	for (size_t i = 0; i < named.n; i++)
		found = named.at[i]->kind == kind ? named.at[i] : found;
	arena_free(&a);
	return found;
}

/* A relocation with no symbol is surely about this file, so it is preferred. */
static struct tls_recipe recipe_of(struct elf *elf, struct symbols *symbols)
{
	const struct elf_segment *block = elf_segment_of_type(elf, PT_TLS);
	struct tls_recipe best = { 0 };
	size_t n = 0;

	if (block && !elf->is_library)
		return (struct tls_recipe){ .way = TLS_FIXED,
					    .addend = offset_in_executable(elf, block) };

	const struct elf_reloc *relocs = block ? elf_relocs(elf, &n) : NULL;
	for (size_t i = 0; i < n; i++) {
		const struct elf_reloc *r = &relocs[i];
		enum tls_way way = way_of(elf, r->type);
		bool is_named = r->symbol && *r->symbol;
		const struct symbol *own =
			way && is_named ? symbol_of_kind(symbols, r->symbol, SYMBOL_TLS) : NULL;

		if (!way || (is_named && !own))
			continue;
		best = (struct tls_recipe){
			.way = way,
			.slot = r->vaddr,
			.addend = way == TLS_BY_MODULE
					  ? 0
					  : -((own ? own->vaddr : 0) + (uint64_t)r->addend),
		};
		if (!is_named)
			break;
	}
	return best;
}

struct tls_recipe tls_of_file(struct elf *elf)
{
	struct symbols *symbols = symbols_open(elf, NULL);
	struct tls_recipe recipe = recipe_of(elf, symbols);

	symbols_close(symbols);
	return recipe;
}

/* musl keeps errno in its thread's structure, and __errno_location() is the thread pointer plus a
 * constant. */
static struct tls_recipe recipe_in_code(const struct elf *elf, struct bytes code)
{
	static const uint8_t load_and_add[] = { 0x64, 0x48, 0x8b, 0x04, 0x25, 0,
						0,    0,    0,    0x48, 0x83, 0xc0 };
	const uint32_t read_thread_pointer = 0xd53bd040, subtract = 0xd1000000,
		       constant = 0xfff << 10;

	for (size_t at = 0; at <= 4 && at + 16 <= code.n; at += 4) { /* past a landing pad */
		const uint8_t *first = code.at + at;
		uint32_t second = (uint32_t)load_le(first + 4, 4);

		if (elf->arch == &arch_x86_64 && !memcmp(first, load_and_add, sizeof(load_and_add)))
			return (struct tls_recipe){ .way = TLS_FIXED,
						    .addend = first[sizeof(load_and_add)] };
		if (elf->arch == &arch_arm64 && load_le(first, 4) == read_thread_pointer &&
		    (second & ~constant) == subtract)
			return (struct tls_recipe){
				.way = TLS_FIXED, .addend = -(uint64_t)((second & constant) >> 10)
			};
	}
	return (struct tls_recipe){ 0 };
}

static void find_errno(uint32_t pid, const struct mapping *m, struct arena *a,
		       struct tls_process *out)
{
	const char *path = proc_mapped_file(pid, m, a);
	struct err ignored;
	struct elf *elf = path ? elf_open(path, &ignored) : NULL;

	if (!elf)
		return;

	struct symbols *symbols = symbols_open(elf, NULL);
	const struct symbol *variable = symbol_of_kind(symbols, "errno", SYMBOL_TLS);
	const struct symbol *function =
		symbol_of_kind(symbols, "__errno_location", SYMBOL_FUNCTION);
	if (variable && elf_load_bias(elf, m->start, m->offset, &out->errno_bias)) {
		out->errno_recipe = recipe_of(elf, symbols);
		out->errno_recipe.addend += variable->vaddr;
	} else if (function) {
		out->errno_recipe = recipe_in_code(elf, elf_bytes_at(elf, function->vaddr));
	}
	symbols_close(symbols);
	elf_close(elf);
}

static bool is_musl(const char *path)
{
	return str_starts(path_base(path), "ld-musl-") || str_equal(path_base(path), "libc.so");
}

const struct mapping *tls_c_library(const struct mapping_list *mappings)
{
	const struct mapping *libc = NULL;

	for (size_t i = 0; i < mappings->n; i++) {
		const struct mapping *m = &mappings->at[i];

		if (m->prot & PROT_EXEC && m->inode &&
		    (!libc || is_musl(m->path) || str_starts(path_base(m->path), "libc.so.") ||
		     str_starts(path_base(m->path), "libc-2.")))
			libc = m;
	}
	return libc;
}

static bool is_same_mapping(const struct mapping *a, const struct mapping *b)
{
	return a->start == b->start && a->length == b->length && a->offset == b->offset &&
	       a->inode == b->inode && a->major == b->major && a->minor == b->minor;
}

struct tls_process tls_of_process(uint32_t pid, const struct tls_process *known)
{
	struct mapping_list mappings = { 0 };
	struct tls_process out = { 0 };
	struct arena a = { 0 };
	struct err ignored;

	proc_mappings(pid, &a, &mappings, &ignored);

	const struct mapping *libc = tls_c_library(&mappings);
	if (libc && known->errno_recipe.way && is_same_mapping(libc, &known->library)) {
		out = *known;
	} else if (libc) {
		out = (struct tls_process){ .is_musl = is_musl(libc->path), .library = *libc };
		out.library.path = NULL;
		find_errno(pid, libc, &a, &out);
	}
	arena_free(&a);
	return out;
}

/* glibc gives a thread its block of a dlopen()ed file only on first use. */
static enum value_status block_of_module(uint64_t module, bool is_musl, struct memory *m,
					 uint64_t thread_pointer, uint64_t *block)
{
	uint64_t at = arch_host() == &arch_x86_64 ? 8 : is_musl ? (uint64_t)-8 : 0;
	uint64_t vector = 0, length = 0, stride = is_musl ? 8 : 16;
	enum value_status status = memory_read_word(m, thread_pointer + at, &vector);

	if (!status)
		status = memory_read_word(m, is_musl ? vector : vector - stride, &length);
	if (!status && (!module || module > length))
		return VALUE_NOT_STORED_YET;
	if (!status)
		status = memory_read_word(m, vector + module * stride, block);
	return status ? status : !*block || *block == UINT64_MAX ? VALUE_NOT_STORED_YET : VALUE_OK;
}

/* The second word is an offset from the thread pointer, or points to a module and an offset. */
static enum value_status follow_descriptor(uint64_t slot, bool is_musl, struct memory *m,
					   uint64_t thread_pointer, uint64_t *address)
{
	uint64_t argument = 0, module = 0, offset = 0;
	enum value_status status = memory_read_word(m, slot + 8, &argument);

	*address = thread_pointer + argument;
	if (status || (int64_t)argument < LOWEST_HEAP)
		return status;
	if ((status = memory_read_word(m, argument, &module)) ||
	    (status = memory_read_word(m, argument + 8, &offset)) ||
	    (status = block_of_module(module, is_musl, m, thread_pointer, address)))
		return status;
	*address += offset;
	return VALUE_OK;
}

enum value_status tls_find(const struct tls_recipe *recipe, uint64_t bias, bool is_musl,
			   struct memory *m, uint64_t thread_pointer, uint64_t *address)
{
	enum value_status status = VALUE_OK;
	uint64_t word = 0;

	if (!recipe->way)
		return VALUE_UNSUPPORTED;
	if (!thread_pointer)
		return VALUE_NOT_STORED_YET;
	if (recipe->way == TLS_BY_OFFSET || recipe->way == TLS_BY_MODULE)
		status = memory_read_word(m, bias + recipe->slot, &word);
	*address = thread_pointer + word;
	if (!status && recipe->way == TLS_BY_MODULE)
		status = block_of_module(word, is_musl, m, thread_pointer, address);
	if (recipe->way == TLS_BY_DESCRIPTOR)
		status =
			follow_descriptor(bias + recipe->slot, is_musl, m, thread_pointer, address);
	*address += recipe->addend;
	return status;
}
