/* elf_data.c - the contents of sections: decompression, and relocation in object files. */
#include "base/parallel.h"
#include "base/progress.h"
#include "base/sort.h"
#include "binary/decompress.h"
#include "binary/elf_private.h"

#define COMPRESS_ZSTD 2 /* older <elf.h> files lack ELFCOMPRESS_ZSTD */
#define MAX_SECTION_SIZE (UINT64_C(4) << 30)
#define MAX_RATIO 1100 /* deflate cannot pass 1032 */
#define SIZE_AT_ANY_RATIO (16 << 20)
#define PIECE_SIZE (1 << 20)
#define WORTH_A_SWEEP (4 << 20)
#define WORTH_A_THREAD (64 << 10)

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

static bool inflate_in_stages(const struct elf_contents *c, struct progress *progress)
{
	struct inflate_place place;
	bool is_sound = inflate_begin(c->packed, &place);

	while (is_sound && !place.is_end) {
		if (progress)
			progress_step(progress, place.size, c->data.n);
		is_sound = inflate_more(c->packed, &place, c->mapping + place.size, PIECE_SIZE,
					c->data.n - place.size);
	}
	return is_sound && place.size == c->data.n;
}

static void finish_unpacking(const struct elf *elf, struct elf_contents *c, bool is_sound)
{
	c->is_packed = false;
	if (!is_sound)
		c->damage = "its compressed data is damaged";
	if (elf->private->is_mapped)
		sparse_release_pages(c->packed);
}

static void unpack(const struct elf *elf, struct elf_contents *c, bool shows_progress)
{
	struct progress progress = { "unpacking", elf->path };

	finish_unpacking(elf, c,
			 c->is_zstd ? zstd_decode(c->packed, c->mapping, c->data.n)
				    : inflate_in_stages(c, shows_progress ? &progress : NULL));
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
	if (!c->damage && c->sparse && !sparse_fill(c->sparse, start, end))
		c->damage = "it changed while it was read, or memory ran out";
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
	struct sparse_visitor visitor;
};

static void run_unpacking(void *context, size_t job, size_t worker)
{
	struct unpack_queue *queue = context;
	struct elf_contents *c = queue->at[job];

	if (c != queue->swept) {
		unpack(queue->elf, c, worker == 0);
		return;
	}
	struct sparse_source source = { c->packed, queue->elf->private->is_mapped, c->mapping,
					c->data.n, PIECE_SIZE };
	c->sparse = sparse_sweep(source, queue->visitor);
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
	unpack_together(&(struct unpack_queue){ elf }, names, n);
}

bool elf_can_sweep(struct elf *elf, const struct elf_section *section, struct bytes *room)
{
	const struct elf_contents *c = contents_of(elf, section);

	if (!prepare(elf, section) || c->is_zstd || c->relocations || c->data.n < WORTH_A_SWEEP)
		return false;
	*room = c->data;
	return true;
}

void elf_sweep(struct elf *elf, const struct elf_section *section, struct sparse_visitor visitor,
	       const char *const *names, size_t n)
{
	struct unpack_queue queue = { elf, .swept = contents_of(elf, section), .visitor = visitor };

	*ARENA_PUSH(&elf->private->arena, &queue) = queue.swept;
	unpack_together(&queue, names, n);
}

void elf_data_release(struct elf *elf)
{
	for (size_t i = 0; i < elf->n_sections; i++) {
		const struct elf_contents *c = &elf->private->contents[i];

		if (c->mapping)
			pages_free(c->mapping, c->data.n);
		sparse_free(c->sparse);
	}
}
