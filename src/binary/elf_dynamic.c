/* elf_dynamic.c - what the loader reads: the dynamic section, its symbols and its relocations. */
#include "base/sort.h"
#include "binary/elf_private.h"

#define TAG_RELR_SIZE 35 /* older <elf.h> files lack DT_RELRSZ and DT_RELR */
#define TAG_RELR 36
#define ARM64_IRELATIVE 1032 /* musl lacks R_AARCH64_IRELATIVE */
#define MAX_ENTRIES 4096
#define MAX_RELOCS (1 << 23)

static bool find_tag(const struct elf *elf, uint64_t wanted, uint64_t *value)
{
	struct cursor c = cursor_at(elf->private->dynamic, 0);

	for (uint64_t tag = cursor_u64(&c); tag != DT_NULL; tag = cursor_u64(&c)) {
		*value = cursor_u64(&c);
		if (tag == wanted)
			return !c.bad;
	}
	return false;
}

static struct bytes first_bytes(struct bytes all, uint64_t n)
{
	return (struct bytes){ all.at, MIN(all.n, n) };
}

static struct bytes table_at(const struct elf *elf, uint64_t tag)
{
	uint64_t vaddr;

	return find_tag(elf, tag, &vaddr) ? elf_bytes_at(elf, vaddr) : (struct bytes){ 0 };
}

static struct bytes sized_table(const struct elf *elf, uint64_t tag, uint64_t size_tag)
{
	uint64_t size;

	return first_bytes(table_at(elf, tag), find_tag(elf, size_tag, &size) ? size : 0);
}

static struct bytes segment_bytes(const struct elf *elf, uint32_t type)
{
	const struct elf_segment *s = elf_segment_of_type(elf, type);

	if (!s || elf->is_debug_file)
		return (struct bytes){ 0 };
	return elf_file_bytes(elf, s->offset, s->file_size);
}

static const char *string_of(const struct elf *elf, uint64_t tag)
{
	uint64_t offset;

	return find_tag(elf, tag, &offset) ? elf_string(elf->private->dynamic_names, offset) : NULL;
}

static bool is_executable(const struct elf *elf)
{
	uint64_t value;

	if (elf->type == ET_EXEC || (find_tag(elf, DT_FLAGS_1, &value) && (value & DF_1_PIE)))
		return true;
	/* Older linkers set no flag. An interpreter alone proves nothing: libc has one. */
	return elf->interpreter && find_tag(elf, DT_DEBUG, &value);
}

void elf_dynamic_read(struct elf *elf)
{
	struct elf_private *p = elf->private;
	struct bytes interpreter = elf_string_table(segment_bytes(elf, PT_INTERP));

	if (interpreter.n)
		elf->interpreter = elf_string(interpreter, 0);
	p->dynamic = first_bytes(segment_bytes(elf, PT_DYNAMIC), MAX_ENTRIES * sizeof(Elf64_Dyn));
	p->dynamic_names = elf_string_table(sized_table(elf, DT_STRTAB, DT_STRSZ));
	elf->soname = string_of(elf, DT_SONAME);
	elf->rpath = string_of(elf, DT_RPATH);
	elf->runpath = string_of(elf, DT_RUNPATH);
	elf->is_library = elf->type == ET_DYN && !is_executable(elf);

	struct cursor c = cursor_at(p->dynamic, 0);
	for (uint64_t tag = cursor_u64(&c); tag != DT_NULL; tag = cursor_u64(&c)) {
		const char *name = elf_string(p->dynamic_names, cursor_u64(&c));

		if (tag == DT_NEEDED && *name && !c.bad)
			*ARENA_PUSH(&p->arena, &elf->needed) = name;
	}
}

/* The last symbol ends the chain of the bucket that starts last. 0 if no symbol is hashed. */
static uint64_t count_by_gnu_hash(struct bytes table)
{
	struct cursor c = cursor_at(table, 0);
	uint64_t n_buckets = cursor_u32(&c), first = cursor_u32(&c), n_bloom = cursor_u32(&c);
	uint64_t last = 0;

	cursor_take(&c, 4 + n_bloom * 8);
	for (uint64_t i = 0; i < n_buckets && !c.bad; i++) {
		uint32_t start = cursor_u32(&c);

		last = MAX(last, start);
	}
	if (!last || last < first)
		return 0;
	cursor_take(&c, (last - first) * 4);
	while (!(cursor_u32(&c) & 1) && !c.bad)
		last++;
	return c.bad ? 0 : last + 1;
}

/* No tag states the size of the symbol table. */
static uint64_t symbol_table_size(const struct elf *elf)
{
	static const uint64_t neighbours[] = { DT_STRTAB,   DT_VERSYM, DT_VERNEED,
					       DT_GNU_HASH, DT_RELA,   DT_JMPREL };
	const struct elf_section *section = elf_section_of_type(elf, SHT_DYNSYM);
	struct cursor hash = cursor_at(table_at(elf, DT_HASH), 4);
	uint64_t n = cursor_u32(&hash), start, next, gap = UINT64_MAX;

	if (section)
		return section->size;
	if (!n)
		n = count_by_gnu_hash(table_at(elf, DT_GNU_HASH));
	if (n || !find_tag(elf, DT_SYMTAB, &start))
		return n * sizeof(Elf64_Sym);
	for (size_t i = 0; i < COUNT(neighbours); i++)
		if (find_tag(elf, neighbours[i], &next) && next > start)
			gap = MIN(gap, next - start);
	return gap == UINT64_MAX ? 0 : gap;
}

struct elf_dynamic_symbols elf_dynamic_symbols(const struct elf *elf)
{
	return (struct elf_dynamic_symbols){
		.symbols = first_bytes(table_at(elf, DT_SYMTAB), symbol_table_size(elf)),
		.names = elf->private->dynamic_names,
		.version_indexes = table_at(elf, DT_VERSYM),
		.versions_defined = table_at(elf, DT_VERDEF),
		.versions_needed = table_at(elf, DT_VERNEED),
	};
}

static const struct {
	uint16_t machine, type;
	uint8_t kind;
} reloc_kinds[] = {
	{ EM_X86_64, R_X86_64_RELATIVE, ELF_RELOC_RELATIVE },
	{ EM_X86_64, R_X86_64_GLOB_DAT, ELF_RELOC_GOT },
	{ EM_X86_64, R_X86_64_JUMP_SLOT, ELF_RELOC_PLT },
	{ EM_X86_64, R_X86_64_COPY, ELF_RELOC_COPY },
	{ EM_X86_64, R_X86_64_IRELATIVE, ELF_RELOC_IFUNC },
	{ EM_AARCH64, R_AARCH64_RELATIVE, ELF_RELOC_RELATIVE },
	{ EM_AARCH64, R_AARCH64_GLOB_DAT, ELF_RELOC_GOT },
	{ EM_AARCH64, R_AARCH64_JUMP_SLOT, ELF_RELOC_PLT },
	{ EM_AARCH64, R_AARCH64_COPY, ELF_RELOC_COPY },
	{ EM_AARCH64, ARM64_IRELATIVE, ELF_RELOC_IFUNC },
};

static bool has_room(const struct elf *elf)
{
	return elf->private->relocs.n < MAX_RELOCS;
}

static void add_relocs(struct elf *elf, struct bytes table)
{
	struct elf_private *p = elf->private;
	struct bytes symbols = table_at(elf, DT_SYMTAB);
	struct cursor c = cursor_at(table, 0);

	while (cursor_left(&c) >= sizeof(Elf64_Rela) && has_room(elf)) {
		struct elf_reloc *r = ARENA_PUSH(&p->arena, &p->relocs);

		r->vaddr = cursor_u64(&c);
		r->type = cursor_u32(&c);
		struct cursor symbol = cursor_at(symbols, cursor_u32(&c) * sizeof(Elf64_Sym));
		const char *name = elf_string(p->dynamic_names, cursor_u32(&symbol));
		r->symbol = *name ? name : NULL;
		r->addend = (int64_t)cursor_u64(&c);
		for (size_t i = 0; i < COUNT(reloc_kinds); i++)
			if (reloc_kinds[i].machine == elf->arch->elf_machine &&
			    reloc_kinds[i].type == r->type)
				r->kind = reloc_kinds[i].kind;
	}
}

static void add_packed_reloc(struct elf *elf, uint64_t vaddr)
{
	struct cursor slot = cursor_at(elf_bytes_at(elf, vaddr), 0);
	struct elf_reloc *r = ARENA_PUSH(&elf->private->arena, &elf->private->relocs);

	r->vaddr = vaddr;
	r->kind = ELF_RELOC_RELATIVE;
	r->addend = (int64_t)cursor_u64(&slot);
	for (size_t i = 0; i < COUNT(reloc_kinds); i++)
		if (reloc_kinds[i].machine == elf->arch->elf_machine &&
		    reloc_kinds[i].kind == r->kind)
			r->type = reloc_kinds[i].type;
}

/* DT_RELR: an even word is a slot's address; an odd one is a bit map of the next 63 slots. */
static void add_packed_relocs(struct elf *elf, struct bytes table)
{
	struct cursor c = cursor_at(table, 0);
	uint64_t next = 0;

	while (cursor_left(&c) >= 8 && has_room(elf)) {
		uint64_t word = cursor_u64(&c);

		if (!(word & 1)) {
			add_packed_reloc(elf, word);
			next = word + 8;
			continue;
		}
		for (unsigned bit = 1; bit < 64; bit++, next += 8)
			if (word >> bit & 1)
				add_packed_reloc(elf, next);
	}
}

static void read_relocs(struct elf *elf)
{
	struct bytes plain = sized_table(elf, DT_RELA, DT_RELASZ);
	struct bytes plt = sized_table(elf, DT_JMPREL, DT_PLTRELSZ);

	add_relocs(elf, plain);
	/* Some linkers count the PLT's relocations among the others too. */
	if (!plain.n || !plt.n || plt.at < plain.at || plt.at >= plain.at + plain.n)
		add_relocs(elf, plt);
	add_packed_relocs(elf, sized_table(elf, TAG_RELR, TAG_RELR_SIZE));

	/* A static program resolves its IFUNCs itself, from a table that only a section names. */
	for (size_t i = 0; i < elf->n_sections && !elf->private->dynamic.n; i++) {
		const struct elf_section *s = &elf->sections[i];

		if (s->type == SHT_RELA && (s->flags & SHF_ALLOC))
			add_relocs(elf, elf_file_bytes(elf, s->offset, s->size));
	}
}

static int by_slot(const void *a, const void *b)
{
	const struct elf_reloc *x = a, *y = b;

	return COMPARE(x->vaddr, y->vaddr);
}

const struct elf_reloc *elf_relocs(struct elf *elf, size_t *n)
{
	struct elf_private *p = elf->private;

	if (!p->has_read_relocs) {
		p->has_read_relocs = true;
		read_relocs(elf);
		SORT_LIST(&p->relocs, by_slot);
	}
	*n = p->relocs.n;
	return p->relocs.at;
}
