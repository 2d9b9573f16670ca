/* elf_data.c - the contents of sections: decompression, and relocation in object files. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/sort.h"
#include "binary/decompress.h"
#include "binary/elf_private.h"

#define COMPRESS_ZSTD 2 /* older <elf.h> files lack ELFCOMPRESS_ZSTD */
#define MAX_SECTION_SIZE (UINT64_C(4) << 30)
#define MAX_RATIO 1100 /* deflate cannot pass 1032 */
#define SIZE_AT_ANY_RATIO (16 << 20)
#define HUGE_PAGE (2 << 20)
#define MAX_HELPERS 7
#define HELPER_STACK (1 << 20)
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

	void *at = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (at == MAP_FAILED)
		return "there is not enough memory for it";
	if (size >= 4 * HUGE_PAGE)
		madvise(at, size, MADV_HUGEPAGE);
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
		return false;
	c->is_ready = true;
	if (section->type == SHT_NOBITS || section->type == SHT_NULL)
		return false;
	c->data = elf_file_bytes(elf, section->offset, section->size);

	bool is_gnu = c->has_gnu_header && c->data.n >= 4 && memcmp(c->data.at, "ZLIB", 4) == 0;
	if (is_gnu || (section->flags & SHF_COMPRESSED))
		c->damage = read_compression_header(elf, c, is_gnu);
	return c->mapping != NULL;
}

static void unpack(struct elf_contents *c)
{
	if (!(c->is_zstd ? zstd_decode : inflate_zlib)(c->packed, c->mapping, c->data.n))
		c->damage = "its compressed data is damaged";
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

bool elf_section_data(struct elf *elf, const struct elf_section *section, struct bytes *out,
		      struct err *e)
{
	*out = (struct bytes){ 0 };
	if (!section)
		return true;

	struct elf_contents *c = contents_of(elf, section);
	if (prepare(elf, section))
		unpack(c);
	if (!c->damage && c->relocations && c->data.n)
		c->damage = relocate(elf, c);
	if (c->damage) {
		err_set(e, ERR_BAD_FILE, "cannot read section %s of %s: %s", section->name,
			elf->path, c->damage);
		return err_remedy(e, "copy or build the file again");
	}
	*out = c->data;
	return true;
}

struct unpack_queue {
	struct elf_contents **at;
	size_t n, cap;
	atomic_size_t next;
};

static void *drain_queue(void *shared)
{
	struct unpack_queue *queue = shared;

	for (size_t i = queue->next++; i < queue->n; i = queue->next++)
		unpack(queue->at[i]);
	return NULL;
}

static int largest_first(const void *a, const void *b)
{
	const struct elf_contents *const *x = a, *const *y = b;

	return COMPARE((*y)->packed.n, (*x)->packed.n);
}

/* The helpers block every signal, so that the caller's handling of them is not disturbed. */
static size_t start_helpers(struct unpack_queue *queue, pthread_t *helpers)
{
	long processors = sysconf(_SC_NPROCESSORS_ONLN);
	size_t wanted = MIN((size_t)MAX(processors, 1) - 1, MAX_HELPERS), n = 0;
	sigset_t all, before;
	pthread_attr_t attributes;

	sigfillset(&all);
	sigdelset(&all, SIGBUS); /* blocked, it would kill without a word if the file shrank */
	pthread_sigmask(SIG_SETMASK, &all, &before);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, HELPER_STACK);
	while (n < wanted && n + 1 < queue->n && queue->at[n + 1]->packed.n >= WORTH_A_THREAD &&
	       pthread_create(&helpers[n], &attributes, drain_queue, queue) == 0)
		n++;
	pthread_attr_destroy(&attributes);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return n;
}

void elf_preload(struct elf *elf, const char *const *names, size_t n)
{
	struct unpack_queue queue = { 0 };
	pthread_t helpers[MAX_HELPERS];

	for (size_t i = 0; i < n; i++) {
		const struct elf_section *section = elf_section(elf, names[i]);

		if (section && prepare(elf, section))
			*ARENA_PUSH(&elf->private->arena, &queue) = contents_of(elf, section);
	}
	if (!queue.n)
		return;
	SORT_LIST(&queue, largest_first);

	size_t n_helpers = start_helpers(&queue, helpers);
	drain_queue(&queue);
	while (n_helpers)
		pthread_join(helpers[--n_helpers], NULL);
}

void elf_data_release(struct elf *elf)
{
	for (size_t i = 0; i < elf->n_sections; i++) {
		const struct elf_contents *c = &elf->private->contents[i];

		if (c->mapping)
			munmap(c->mapping, c->data.n);
	}
}
