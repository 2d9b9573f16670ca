#include "elf/elf.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/parallel.h"
#include "base/progress.h"
#include "base/sort.h"
#include "compress/compress.h"
#include "elf/open_in_root.h"

struct elf_contents {
	bool is_ready;
	bool is_packed;      /* it has its memory, and is still to be unpacked */
	bool has_gnu_header; /* a .zdebug section */
	bool is_zstd;
	uint32_t relocations; /* the index of its SHT_RELA section in an ET_REL file, or 0 */
	const char *damage;   /* or NULL */
	struct bytes packed;
	uint8_t *mapping; /* a decompressed or relocated copy, or NULL */
	struct bytes data;
	struct inflate_index
		*sparse; /* after a sweep, what knows which parts of `data` are there */
};

struct elf_private {
	struct arena arena;
	bool is_mapped;
	struct elf_contents *contents; /* one for each section */
	uint64_t bytes_copied;
	struct bytes dynamic, dynamic_names;
	bool has_read_relocs;
	struct {
		struct elf_reloc *at;
		size_t n, cap;
	} relocs;
};

/* Empty unless all of it lies in the file. */
static inline struct bytes elf_file_bytes(const struct elf *elf, uint64_t offset, uint64_t size)
{
	struct cursor c = cursor_at(elf->file, offset);

	return cursor_bytes(&c, size);
}

/* A little-endian ELF64 file, mapped read-only. */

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
		elf->segments[i] = (struct elf_segment){ .type = raw.p_type,
							 .flags = raw.p_flags,
							 .offset = raw.p_offset,
							 .vaddr = raw.p_vaddr,
							 .file_size = raw.p_filesz,
							 .memory_size = raw.p_memsz };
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
		elf->sections[i] = (struct elf_section){ .name = "",
							 .type = raw.sh_type,
							 .link = raw.sh_link,
							 .info = raw.sh_info,
							 .flags = raw.sh_flags,
							 .vaddr = raw.sh_addr,
							 .offset = raw.sh_offset,
							 .size = raw.sh_size };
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

static void elf_dynamic_read(struct elf *elf);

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

static void elf_data_release(struct elf *elf);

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

	if (s && elf->stand_in_code.n)
		return elf->stand_in_code;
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

/* The contents of sections: decompression, and relocation in object files. */

#define COMPRESS_ZSTD 2 /* older <elf.h> files lack ELFCOMPRESS_ZSTD */
#define MAX_SECTION_SIZE (UINT64_C(4) << 30)
#define MAX_RATIO 1100 /* deflate cannot pass 1032 */
#define SIZE_AT_ANY_RATIO (16 << 20)
#define PIECE_SIZE (1 << 20)
#define WORTH_A_SWEEP (4 << 20)
#define WORTH_A_THREAD (64 << 10)
#define CHANGED_MEANWHILE "it is damaged or changed while it was read, or memory ran out"

static struct elf_contents *contents_of(const struct elf *elf, const struct elf_section *section)
{
	return &elf->private->contents[section - elf->sections];
}

static bool is_plausible(uint64_t size, uint64_t packed_size)
{
	return size <= SIZE_AT_ANY_RATIO + packed_size * MAX_RATIO;
}

/* Gives `c->data` memory of its own. The file as a whole is bounded too, since any number of
 * sections can name the same bytes. */
static const char *reserve(struct elf *elf, struct elf_contents *c, uint64_t size)
{
	if (!is_plausible(elf->private->bytes_copied + size, elf->file.n))
		return "the file's sections together claim an implausible size";

	void *at = pages_alloc(size);
	if (!at)
		return "there is not enough memory for it";
	elf->private->bytes_copied += size;
	c->mapping = at;
	c->data = (struct bytes){ at, size };
	return NULL;
}

static const char *read_compression_header(struct elf *elf, struct elf_contents *c, bool is_gnu)
{
	struct cursor in = cursor_at(c->data, 0);
	uint32_t method = cursor_u32(&in);
	uint64_t size;

	if (is_gnu) {
		method = ELFCOMPRESS_ZLIB;
		size = __builtin_bswap64(cursor_u64(&in));
	} else {
		cursor_u32(&in);
		size = cursor_u64(&in);
		cursor_u64(&in);
	}
	if (in.bad)
		return "its compression header is cut short";
	if (method != ELFCOMPRESS_ZLIB && method != COMPRESS_ZSTD)
		return "it is compressed by a method other than zlib and zstd";
	if (size > MAX_SECTION_SIZE)
		return "it claims to unpack to more than the limit of 4 GB";
	if (!is_plausible(size, cursor_left(&in)))
		return "it claims to unpack to an implausible size";
	c->is_zstd = method == COMPRESS_ZSTD;
	c->packed = cursor_bytes(&in, cursor_left(&in));
	c->data = (struct bytes){ 0 };
	return size ? reserve(elf, c, size) : NULL;
}

/* Does all but the decompression, and says whether that remains. */
static bool prepare(struct elf *elf, const struct elf_section *section)
{
	struct elf_contents *c = contents_of(elf, section);

	if (c->is_ready)
		return c->is_packed;
	c->is_ready = true;
	if (section->type == SHT_NOBITS || section->type == SHT_NULL)
		return false;
	c->data = elf_file_bytes(elf, section->offset, section->size);

	bool is_gnu = c->has_gnu_header && c->data.n >= 4 && memcmp(c->data.at, "ZLIB", 4) == 0;
	if (is_gnu || (section->flags & SHF_COMPRESSED))
		c->damage = read_compression_header(elf, c, is_gnu);
	return c->is_packed = c->mapping != NULL;
}

static void finish_unpacking(const struct elf *elf, struct elf_contents *c, bool is_sound)
{
	c->is_packed = false;
	if (!is_sound)
		c->damage = "its compressed data is damaged";
	if (elf->private->is_mapped)
		inflate_index_release_pages(c->packed);
}

static void unpack(const struct elf *elf, struct elf_contents *c, bool shows_progress)
{
	struct progress progress = { .what = "unpacking", .subject = elf->path };

	finish_unpacking(elf, c,
			 c->is_zstd ? zstd_decode(c->packed, c->mapping, c->data.n)
				    : inflate_zlib(c->packed, c->mapping, c->data.n,
						   shows_progress ? &progress : NULL));
	progress_end(&progress);
}

/* The size of the field that a relocation sets to symbol + addend; 0 for any other kind. */
static size_t absolute_size(unsigned machine, uint32_t type)
{
	static const struct {
		uint16_t machine, type;
		uint8_t size;
	} kinds[] = {
		{ EM_X86_64, R_X86_64_32, 4 },       { EM_X86_64, R_X86_64_64, 8 },
		{ EM_X86_64, R_X86_64_32S, 4 },      { EM_X86_64, R_X86_64_DTPOFF32, 4 },
		{ EM_X86_64, R_X86_64_DTPOFF64, 8 }, { EM_AARCH64, R_AARCH64_ABS32, 4 },
		{ EM_AARCH64, R_AARCH64_ABS64, 8 },
	};

	for (size_t i = 0; i < COUNT(kinds); i++)
		if (kinds[i].machine == machine && kinds[i].type == type)
			return kinds[i].size;
	return 0;
}

static const char *relocate(struct elf *elf, struct elf_contents *c)
{
	const struct elf_section *table = &elf->sections[c->relocations];
	struct bytes original = c->data;

	c->relocations = 0;
	if (table->link >= elf->n_sections)
		return "its relocations name no symbol table";
	if (!c->mapping) {
		const char *failure = reserve(elf, c, original.n);

		if (failure)
			return failure;
		memcpy(c->mapping, original.at, original.n);
	}

	const struct elf_section *symtab = &elf->sections[table->link];
	struct bytes symbols = elf_file_bytes(elf, symtab->offset, symtab->size);
	struct cursor in = cursor_at(elf_file_bytes(elf, table->offset, table->size), 0);
	while (cursor_left(&in) >= sizeof(Elf64_Rela)) {
		uint64_t offset = cursor_u64(&in), info = cursor_u64(&in), addend = cursor_u64(&in);
		size_t size = absolute_size(elf->arch->elf_machine, ELF64_R_TYPE(info));
		struct cursor symbol = cursor_at(symbols, ELF64_R_SYM(info) * sizeof(Elf64_Sym) +
								  offsetof(Elf64_Sym, st_value));
		uint64_t value = cursor_u64(&symbol) + addend;

		if (!size)
			continue;
		if (symbol.bad || offset > c->data.n || size > c->data.n - offset)
			return "one of its relocations is out of bounds";
		memcpy(c->mapping + offset, &value, size);
	}
	return NULL;
}

bool elf_section_part(struct elf *elf, const struct elf_section *section, uint64_t start,
		      uint64_t end, struct err *e)
{
	struct elf_contents *c = contents_of(elf, section);

	if (prepare(elf, section))
		unpack(elf, c, true);
	if (!c->damage && c->sparse && !inflate_index_fill(c->sparse, start, end))
		c->damage = CHANGED_MEANWHILE;
	if (!c->damage && c->relocations && c->data.n)
		c->damage = relocate(elf, c);
	if (!c->damage)
		return true;
	err_set(e, ERR_BAD_FILE, "cannot read section %s of %s: %s", section->name, elf->path,
		c->damage);
	return err_remedy(e, "copy or build the file again");
}

bool elf_section_data(struct elf *elf, const struct elf_section *section, struct bytes *out,
		      struct err *e)
{
	*out = (struct bytes){ 0 };
	if (!section)
		return true;
	if (!elf_section_part(elf, section, 0, UINT64_MAX, e))
		return false;
	*out = contents_of(elf, section)->data;
	return true;
}

struct unpack_queue {
	struct elf *elf;
	struct elf_contents **at;
	size_t n, cap;
	struct elf_contents *swept; /* or NULL */
	uint64_t sweep_end;
	struct sparse_visitor visitor;
};

static struct sparse_source source_of(const struct elf *elf, const struct elf_contents *c)
{
	return (struct sparse_source){ .packed = c->packed,
				       .is_mapped_file = elf->private->is_mapped,
				       .to = c->mapping,
				       .size = c->data.n,
				       .piece_size = PIECE_SIZE };
}

static void run_unpacking(void *context, size_t job, size_t worker)
{
	struct unpack_queue *queue = context;
	struct elf_contents *c = queue->at[job];

	if (c != queue->swept) {
		unpack(queue->elf, c, worker == 0);
		return;
	}
	c->sparse = inflate_index_sweep(source_of(queue->elf, c), queue->sweep_end, queue->visitor);
	finish_unpacking(queue->elf, c, c->sparse);
}

static int largest_first(const void *a, const void *b)
{
	const struct elf_contents *const *x = a, *const *y = b;

	return COMPARE((*y)->packed.n, (*x)->packed.n);
}

static bool is_queued(const struct unpack_queue *queue, const struct elf_contents *c)
{
	for (size_t i = 0; i < queue->n; i++)
		if (queue->at[i] == c)
			return true;
	return false;
}

static void unpack_together(struct unpack_queue *queue, const char *const *names, size_t n)
{
	struct elf *elf = queue->elf;
	size_t n_first = queue->n, n_workers = 1;

	for (size_t i = 0; i < n; i++) {
		const struct elf_section *section = elf_section(elf, names[i]);

		if (section && prepare(elf, section) &&
		    !is_queued(queue, contents_of(elf, section)))
			*ARENA_PUSH(&elf->private->arena, queue) = contents_of(elf, section);
	}
	if (!queue->n)
		return;
	sort(queue->at + n_first, queue->n - n_first, sizeof(struct elf_contents *), largest_first);
	while (n_workers < queue->n && queue->at[n_workers]->packed.n >= WORTH_A_THREAD)
		n_workers++;
	parallel_run(queue->n, n_workers, run_unpacking, queue);
}

void elf_preload(struct elf *elf, const char *const *names, size_t n)
{
	unpack_together(&(struct unpack_queue){ .elf = elf }, names, n);
}

bool elf_can_sweep(struct elf *elf, const struct elf_section *section, struct bytes *room)
{
	const struct elf_contents *c = contents_of(elf, section);

	if (!prepare(elf, section) || c->is_zstd || c->relocations || c->data.n < WORTH_A_SWEEP)
		return false;
	*room = c->data;
	return true;
}

void elf_sweep(struct elf *elf, const struct elf_section *section, uint64_t end,
	       struct sparse_visitor visitor, const char *const *names, size_t n)
{
	struct unpack_queue queue = {
		.elf = elf, .swept = contents_of(elf, section), .sweep_end = end, .visitor = visitor
	};

	*ARENA_PUSH(&elf->private->arena, &queue) = queue.swept;
	unpack_together(&queue, names, n);
}

void elf_sweep_again(struct elf *elf, const struct elf_section *section,
		     struct sparse_visitor visitor)
{
	struct elf_contents *c = contents_of(elf, section);

	if (!c->damage && !inflate_index_revisit(c->sparse, visitor))
		c->damage = CHANGED_MEANWHILE;
}

void elf_unpack_lazily(struct elf *elf, const struct elf_section *section)
{
	struct elf_contents *c = contents_of(elf, section);

	c->sparse = inflate_index_open(source_of(elf, c));
	finish_unpacking(elf, c, c->sparse);
}

void elf_release_pages(const struct elf *elf, struct bytes part)
{
	if (elf->private->is_mapped)
		inflate_index_release_pages(part);
}

static void elf_data_release(struct elf *elf)
{
	for (size_t i = 0; i < elf->n_sections; i++) {
		const struct elf_contents *c = &elf->private->contents[i];

		if (c->mapping)
			pages_free(c->mapping, c->data.n);
		inflate_index_free(c->sparse);
	}
}

/* What the loader reads: the dynamic section, its symbols and its relocations. */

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

/* Fills in the fields of `elf` that come from PT_INTERP and PT_DYNAMIC. */
static void elf_dynamic_read(struct elf *elf)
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
