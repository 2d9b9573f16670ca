#include "binary/elf.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "binary/elf_private.h"
#include "binary/rooted.h"

#define MAX_SEGMENTS 256 /* each look-up of an address walks them */
#define MAX_SECTIONS (1 << 22)
#define MAX_BUILD_ID 64
#define MAX_NOTE_BYTES 4096 /* searched for the build-id, in each section or segment */
#define MAX_PACKED_NAME 64
#define SIZE_AT_ANY_DENSITY (1 << 30)
#define MAX_SPARSENESS 32 /* well above what a compressing file system reaches */
#define SMALLEST_PAGE 4096
#define LARGEST_PAGE 65536

static bool refuse_cut_short(const struct elf *elf, const char *part, struct err *e)
{
	err_set(e, ERR_BAD_FILE, "%s is cut short: it ends after %zu bytes, before the end of %s",
		elf->path, elf->file.n, part);
	return err_remedy(e, "copy or build the file again");
}

static bool refuse_damaged(const struct elf *elf, const char *what, struct err *e)
{
	err_set(e, ERR_BAD_FILE, "%s is damaged: %s", elf->path, what);
	return err_remedy(e, "copy or build the file again");
}

static bool refuse_unsupported(const struct elf *elf, const char *what, struct err *e)
{
	err_set(e, ERR_UNSUPPORTED, "%s is %s", elf->path, what);
	return err_remedy(e, "name a 64-bit, little-endian program or library for x86-64 or arm64");
}

static bool starts_with(struct bytes file, const char *magic)
{
	return file.n >= strlen(magic) && memcmp(file.at, magic, strlen(magic)) == 0;
}

static bool refuse_other_format(const struct elf *elf, struct err *e)
{
	static const struct {
		const char *magic, *what, *remedy;
	} formats[] = {
		{ "#!", "a script", "name the compiled program or library that the script runs" },
		{ "!<arch>", "an archive", "name the program that it was linked into" },
		{ "/* GNU ld", "a linker script", "name the library that it refers to" },
	};

	for (size_t i = 0; i < COUNT(formats); i++) {
		if (starts_with(elf->file, formats[i].magic)) {
			err_set(e, ERR_BAD_FILE, "%s is not an ELF file: it is %s", elf->path,
				formats[i].what);
			return err_remedy(e, "%s", formats[i].remedy);
		}
	}
	err_set(e, ERR_BAD_FILE, "%s is not an ELF file%s", elf->path,
		elf->file.n ? "" : ": it is empty");
	return err_remedy(e, "name a compiled program or shared library");
}

static bool read_header(struct elf *elf, Elf64_Ehdr *header, struct err *e)
{
	if (!starts_with(elf->file, ELFMAG))
		return refuse_other_format(elf, e);
	if (elf->file.n < sizeof(*header))
		return refuse_cut_short(elf, "its header", e);
	memcpy(header, elf->file.at, sizeof(*header));
	if (header->e_ident[EI_CLASS] == ELFCLASS32)
		return refuse_unsupported(elf, "a 32-bit file", e);
	if (header->e_ident[EI_DATA] == ELFDATA2MSB)
		return refuse_unsupported(elf, "a big-endian file", e);
	if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_ident[EI_DATA] != ELFDATA2LSB)
		return refuse_damaged(elf, "its header states no word size or byte order", e);

	elf->arch = arch_by_machine(header->e_machine);
	elf->type = header->e_type;
	elf->entry = header->e_entry;
	if (!elf->arch) {
		char what[64];

		snprintf(what, sizeof(what), "for another processor (ELF machine %u)",
			 header->e_machine);
		return refuse_unsupported(elf, what, e);
	}
	if (elf->type != ET_EXEC && elf->type != ET_DYN && elf->type != ET_REL)
		return refuse_unsupported(
			elf, elf->type == ET_CORE ? "a core dump" : "of an unknown ELF type", e);
	return true;
}

/* A count or index that overflows its header field lies in section 0. */
static Elf64_Shdr first_section(const struct elf *elf, const Elf64_Ehdr *header)
{
	struct bytes raw = elf_file_bytes(elf, header->e_shoff, sizeof(Elf64_Shdr));
	Elf64_Shdr first = { 0 };

	if (header->e_shoff && raw.n)
		memcpy(&first, raw.at, sizeof(first));
	return first;
}

static bool read_segments(struct elf *elf, const Elf64_Ehdr *header, struct err *e)
{
	size_t n =
		header->e_phnum == PN_XNUM ? first_section(elf, header).sh_info : header->e_phnum;

	if (!n)
		return true;
	if (header->e_phentsize != sizeof(Elf64_Phdr) || n > MAX_SEGMENTS)
		return refuse_damaged(elf, "its program headers have a wrong size or number", e);

	struct bytes table = elf_file_bytes(elf, header->e_phoff, n * sizeof(Elf64_Phdr));
	if (!table.n)
		return refuse_cut_short(elf, "its program headers", e);
	elf->segments = arena_array(&elf->private->arena, n, sizeof(*elf->segments));
	elf->n_segments = n;
	for (size_t i = 0; i < n; i++) {
		Elf64_Phdr raw;

		memcpy(&raw, table.at + i * sizeof(raw), sizeof(raw));
		elf->segments[i] = (struct elf_segment){ raw.p_type,  raw.p_flags,  raw.p_offset,
							 raw.p_vaddr, raw.p_filesz, raw.p_memsz };
	}
	return true;
}

struct bytes elf_string_table(struct bytes table)
{
	while (table.n && table.at[table.n - 1])
		table.n--;
	return table;
}

static void name_sections(struct elf *elf, struct bytes table, size_t names_index)
{
	struct bytes names = { 0 };

	if (names_index && names_index < elf->n_sections) {
		const struct elf_section *section = &elf->sections[names_index];

		names = elf_string_table(elf_file_bytes(elf, section->offset, section->size));
	}
	for (size_t i = 0; i < elf->n_sections; i++) {
		const char *name = elf_string(names, load_le(table.at + i * sizeof(Elf64_Shdr), 4));

		if (str_starts(name, ".zdebug_")) {
			name = arena_printf(&elf->private->arena, ".%.*s", MAX_PACKED_NAME,
					    name + 2);
			elf->private->contents[i].has_gnu_header = true;
		}
		elf->sections[i].name = name;
	}
}

static bool read_sections(struct elf *elf, const Elf64_Ehdr *header, struct err *e)
{
	Elf64_Shdr raw = first_section(elf, header);
	uint64_t n = header->e_shnum ? header->e_shnum : raw.sh_size;
	size_t names_index = header->e_shstrndx == SHN_XINDEX ? raw.sh_link : header->e_shstrndx;

	if (!header->e_shoff || !n)
		return true;
	if (header->e_shentsize != sizeof(raw) || n > MAX_SECTIONS)
		return refuse_damaged(elf, "its section headers have a wrong size or number", e);

	struct bytes table = elf_file_bytes(elf, header->e_shoff, n * sizeof(raw));
	if (!table.n)
		return refuse_cut_short(elf, "its section headers", e);

	struct elf_private *p = elf->private;
	elf->sections = arena_array(&p->arena, n, sizeof(*elf->sections));
	p->contents = arena_array(&p->arena, n, sizeof(*p->contents));
	elf->n_sections = n;
	for (size_t i = 0; i < n; i++) {
		memcpy(&raw, table.at + i * sizeof(raw), sizeof(raw));
		if (raw.sh_type != SHT_NULL && raw.sh_type != SHT_NOBITS &&
		    elf_file_bytes(elf, raw.sh_offset, raw.sh_size).n != raw.sh_size)
			return refuse_cut_short(elf, "one of its sections", e);
		elf->sections[i] = (struct elf_section){
			"",           raw.sh_type, raw.sh_link,   raw.sh_info,
			raw.sh_flags, raw.sh_addr, raw.sh_offset, raw.sh_size
		};
		if (elf->type == ET_REL && raw.sh_type == SHT_RELA && raw.sh_info < n)
			p->contents[raw.sh_info].relocations = (uint32_t)i;
	}
	name_sections(elf, table, names_index);
	return true;
}

static bool lacks_its_code(const struct elf *elf)
{
	bool lacks = false;

	for (size_t i = 0; i < elf->n_sections; i++) {
		const struct elf_section *section = &elf->sections[i];

		if (!(section->flags & SHF_EXECINSTR) && !str_equal(section->name, ".dynamic"))
			continue;
		if (section->type != SHT_NOBITS)
			return false;
		lacks = true;
	}
	return lacks;
}

static bool check_segments(const struct elf *elf, struct err *e)
{
	/* eu-strip leaves the binary's own program headers in a debug file. */
	if (elf->is_debug_file)
		return true;
	for (size_t i = 0; i < elf->n_segments; i++) {
		const struct elf_segment *s = &elf->segments[i];

		if (s->type == PT_LOAD &&
		    elf_file_bytes(elf, s->offset, s->file_size).n != s->file_size)
			return refuse_cut_short(elf, "one of its segments", e);
	}
	return true;
}

bool elf_next_note(struct cursor *c, struct elf_note *note)
{
	if (!cursor_left(c))
		return false;

	uint32_t owner_size = cursor_u32(c), data_size = cursor_u32(c);
	note->type = cursor_u32(c);
	struct cursor owner = cursor_sub(c, round_up(owner_size, 4));
	note->owner = cursor_string(&owner);
	note->data = cursor_bytes(c, data_size);
	cursor_take(c, MIN(round_up(data_size, 4) - data_size, cursor_left(c)));
	return !c->bad;
}

static void look_for_build_id(struct elf *elf, uint64_t offset, uint64_t size)
{
	struct cursor c = cursor_at(elf_file_bytes(elf, offset, MIN(size, MAX_NOTE_BYTES)), 0);
	struct elf_note note;

	while (!elf->build_id && elf_next_note(&c, &note)) {
		if (note.type != NT_GNU_BUILD_ID || !str_equal(note.owner, "GNU") ||
		    note.data.n < 2 || note.data.n > MAX_BUILD_ID)
			continue;

		char *hex = arena_alloc(&elf->private->arena, 2 * note.data.n + 1);
		for (size_t i = 0; i < note.data.n; i++)
			snprintf(hex + 2 * i, 3, "%02x", note.data.at[i]);
		elf->build_id = hex;
	}
}

static void read_build_id(struct elf *elf)
{
	for (size_t i = 0; i < elf->n_sections; i++)
		if (elf->sections[i].type == SHT_NOTE)
			look_for_build_id(elf, elf->sections[i].offset, elf->sections[i].size);
	for (size_t i = 0; i < elf->n_segments && !elf->is_debug_file; i++)
		if (elf->segments[i].type == PT_NOTE)
			look_for_build_id(elf, elf->segments[i].offset, elf->segments[i].file_size);
}

static bool read_file(struct elf *elf, struct err *e)
{
	Elf64_Ehdr header;

	if (!read_header(elf, &header, e) || !read_segments(elf, &header, e) ||
	    !read_sections(elf, &header, e))
		return false;
	elf->is_debug_file = lacks_its_code(elf);
	if (!check_segments(elf, e))
		return false;
	read_build_id(elf);
	elf_dynamic_read(elf);
	return true;
}

static bool refuse_unopened(const char *path, int code, struct err *e)
{
	if (code == EISDIR)
		err_set(e, ERR_BAD_FILE, "%s is a folder", path);
	else if (code == EINVAL)
		err_set(e, ERR_BAD_FILE, "%s is not a regular file", path);
	else
		err_errno(e, code, "cannot open %s", path);
	if (e->kind == ERR_PERMISSION)
		return err_remedy(e, "run as a user who may read it");
	return err_remedy(e, "give the path of a program or shared library");
}

static bool map_file(struct elf *elf, struct err *e)
{
	struct stat st;

	if (fstat(elf->fd, &st) != 0)
		return refuse_unopened(elf->path, errno, e);
	if (!S_ISREG(st.st_mode))
		return refuse_unopened(elf->path, S_ISDIR(st.st_mode) ? EISDIR : EINVAL, e);
	/* A terabyte of holes costs its owner nothing, and would take hours to search. */
	if (st.st_size > SIZE_AT_ANY_DENSITY && st.st_size / (512 * MAX_SPARSENESS) > st.st_blocks)
		return refuse_damaged(elf, "it is over 1 GB long, and nearly all holes", e);
	elf->device = st.st_dev;
	elf->inode = st.st_ino;
	if (!st.st_size)
		return true;

	/* Into a mapping that is private and read-only, the kernel would put the breakpoints of any
	 * probe that watches every process. Some file systems cannot share one. */
	void *at = mmap(NULL, (size_t)st.st_size, PROT_READ, MAP_SHARED, elf->fd, 0);
	if (at == MAP_FAILED)
		at = mmap(NULL, (size_t)st.st_size, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_NORESERVE, elf->fd, 0);
	if (at == MAP_FAILED) {
		err_errno(e, errno, "cannot map %s", elf->path);
		return err_remedy(e, "copy it to a local file system");
	}
	elf->file = (struct bytes){ at, (size_t)st.st_size };
	elf->private->is_mapped = true;
	return true;
}

static struct elf *new_elf(int fd, const char *path)
{
	struct elf *elf = heap_alloc(sizeof(*elf));

	elf->private = heap_alloc(sizeof(*elf->private));
	elf->path = arena_strdup(&elf->private->arena, path);
	elf->fd = fd;
	return elf;
}

struct elf *elf_open_fd(int fd, const char *path, struct err *e)
{
	struct elf *elf = new_elf(fd, path);

	if (map_file(elf, e) && read_file(elf, e))
		return elf;
	elf_close(elf);
	return NULL;
}

struct elf *elf_open_memory(struct bytes image, const char *path, struct err *e)
{
	struct elf *elf = new_elf(-1, path);

	elf->file = image;
	if (read_file(elf, e))
		return elf;
	elf_close(elf);
	return NULL;
}

struct elf *elf_open_rooted(const char *root, const char *path, struct err *e)
{
	struct arena a = { 0 };
	struct elf *elf = NULL;
	const char *shown =
		root ? arena_printf(&a, "%s%s%s", root, *path == '/' ? "" : "/", path) : path;
	int fd = rooted_open(root, path);

	if (fd >= 0)
		elf = elf_open_fd(fd, shown, e);
	else
		refuse_unopened(shown, errno, e);
	arena_free(&a);
	return elf;
}

struct elf *elf_open(const char *path, struct err *e)
{
	return elf_open_rooted(NULL, path, e);
}

void elf_close(struct elf *elf)
{
	if (!elf)
		return;
	elf_data_release(elf);
	if (elf->private->is_mapped)
		munmap((void *)elf->file.at, elf->file.n);
	if (elf->fd >= 0)
		close(elf->fd);
	arena_free(&elf->private->arena);
	free(elf->private);
	free(elf);
}

const struct elf_section *elf_section(const struct elf *elf, const char *name)
{
	const struct elf_section *grouped = NULL;

	/* An object file has a .debug_info in a group for each type unit, beside the main one. */
	for (size_t i = 0; i < elf->n_sections; i++) {
		const struct elf_section *section = &elf->sections[i];

		if (!str_equal(section->name, name))
			continue;
		if (!(section->flags & SHF_GROUP))
			return section;
		if (!grouped)
			grouped = section;
	}
	return grouped;
}

const struct elf_section *elf_section_of_type(const struct elf *elf, uint32_t type)
{
	for (size_t i = 0; i < elf->n_sections; i++)
		if (elf->sections[i].type == type)
			return &elf->sections[i];
	return NULL;
}

const struct elf_segment *elf_segment_of_type(const struct elf *elf, uint32_t type)
{
	for (size_t i = 0; i < elf->n_segments; i++)
		if (elf->segments[i].type == type)
			return &elf->segments[i];
	return NULL;
}

static bool is_within(uint64_t value, uint64_t start, uint64_t size)
{
	return value >= start && value - start < size;
}

const struct elf_section *elf_section_at(const struct elf *elf, uint64_t vaddr)
{
	for (size_t i = 0; i < elf->n_sections; i++) {
		const struct elf_section *s = &elf->sections[i];
		/* .tbss has addresses, but they belong to the sections after it. */
		bool takes_no_room = (s->flags & SHF_TLS) && s->type == SHT_NOBITS;

		if ((s->flags & SHF_ALLOC) && !takes_no_room && is_within(vaddr, s->vaddr, s->size))
			return s;
	}
	return NULL;
}

const struct elf_segment *elf_segment_at(const struct elf *elf, uint64_t vaddr)
{
	for (size_t i = 0; i < elf->n_segments; i++) {
		const struct elf_segment *s = &elf->segments[i];

		if (s->type == PT_LOAD && is_within(vaddr, s->vaddr, s->memory_size))
			return s;
	}
	return NULL;
}

struct bytes elf_bytes_at(const struct elf *elf, uint64_t vaddr)
{
	const struct elf_segment *s = elf_segment_at(elf, vaddr);

	if (!s || elf->is_debug_file || !is_within(vaddr, s->vaddr, s->file_size))
		return (struct bytes){ 0 };
	return elf_file_bytes(elf, s->offset + (vaddr - s->vaddr),
			      s->file_size - (vaddr - s->vaddr));
}

bool elf_vaddr_to_offset(const struct elf *elf, uint64_t vaddr, uint64_t *offset)
{
	struct bytes rest = elf_bytes_at(elf, vaddr);

	if (!rest.n)
		return false;
	*offset = (uint64_t)(rest.at - elf->file.at);
	return true;
}

bool elf_offset_to_vaddr(const struct elf *elf, uint64_t offset, uint64_t *vaddr)
{
	const struct elf_segment *best = NULL;

	for (size_t i = 0; i < elf->n_segments && !elf->is_debug_file; i++) {
		const struct elf_segment *s = &elf->segments[i];

		if (s->type == PT_LOAD && is_within(offset, s->offset, s->file_size) &&
		    (!best || (s->flags & ~best->flags & PF_X)))
			best = s;
	}
	if (best)
		*vaddr = best->vaddr + (offset - best->offset);
	return best != NULL;
}

/* How well a mapping from `offset` fits the segment; 0 if not at all. A mapping starts on a page,
 * and lld starts segments anywhere, so it may begin with the bytes of the segment before. */
static int mapping_fit(const struct elf_segment *s, uint64_t offset)
{
	if (s->type != PT_LOAD || !(s->flags & PF_X))
		return 0;
	if (is_within(s->offset, offset, SMALLEST_PAGE))
		return 3;
	if (is_within(offset, s->offset, s->file_size))
		return 2;
	return is_within(s->offset, offset, LARGEST_PAGE);
}

bool elf_load_bias(const struct elf *elf, uint64_t map_start, uint64_t map_offset, uint64_t *bias)
{
	int best = 0;

	for (size_t i = 0; i < elf->n_segments; i++) {
		const struct elf_segment *s = &elf->segments[i];
		int fit = mapping_fit(s, map_offset);

		if (fit > best) {
			best = fit;
			*bias = map_start - map_offset - (s->vaddr - s->offset);
		}
	}
	return best > 0;
}
