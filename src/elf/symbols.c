#include "elf/symbols.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/parallel.h"
#include "base/scan.h"
#include "base/sort.h"
#include "compress/compress.h"
#include "elf/go_table.h"

#define MAX_SYMBOLS (1 << 24) /* in one table */
#define MAX_NAME (1 << 16)
#define MAX_MINI_DEBUG_INFO (256 << 20)
#define MAX_PROBES 256   /* of the table that finds duplicates */
#define MAX_NESTING 4096 /* symbols that may start between another's start and an address in it */
#define SEARCHES_BEFORE_INDEX 8
#define WORTH_A_THREAD 4096 /* symbols */
#define VERSION_HIDDEN 0x8000

struct placed {
	uint64_t vaddr;
	uint64_t reach; /* the highest end of the symbols that start here or before */
	const struct symbol *symbol;
};

struct symbols {
	struct arena arena;
	struct elf *mini;
	struct symbol *all;
	size_t n;
	struct strings imports;

	/* Links are indexes into `all` plus 1, so that 0 ends a chain. */
	uint32_t *buckets, *next_in_bucket;
	size_t bucket_mask, n_searches;

	struct placed *by_address;
	size_t n_placed;
};

struct symbol_table {
	const struct elf *elf;
	struct bytes entries, names, version_indexes;
	bool is_dynamic;
};

struct symbol_merge {
	struct symbols *into;
	uint32_t *seen; /* links, by name and address */
	size_t mask;
	const char **versions; /* by index; NULL if the file has none */
	size_t name_budget; /* entries may share one long name, which would take quadratic time */
};

static size_t table_length(const struct symbol_table *t)
{
	return MIN(t->entries.n / sizeof(Elf64_Sym), MAX_SYMBOLS);
}

static size_t mask_for(size_t n)
{
	size_t slots = 16;

	while (slots < n)
		slots *= 2;
	return slots - 1;
}

static struct symbol_table static_table(struct elf *elf)
{
	const struct elf_section *section = elf ? elf_section_of_type(elf, SHT_SYMTAB) : NULL;
	struct symbol_table t = { .elf = elf };
	struct err ignored;

	if (section && section->link < elf->n_sections &&
	    elf_section_data(elf, &elf->sections[section->link], &t.names, &ignored))
		elf_section_data(elf, section, &t.entries, &ignored);
	t.names = elf_string_table(t.names);
	return t;
}

static struct elf *open_mini_debug_info(struct elf *binary, struct arena *a)
{
	struct bytes packed, image;
	struct err ignored;

	if (!elf_section_data(binary, elf_section(binary, ".gnu_debugdata"), &packed, &ignored) ||
	    !packed.n || !xz_decode(packed, MAX_MINI_DEBUG_INFO, a, &image))
		return NULL;
	return elf_open_memory(image, binary->path, &ignored);
}

static void read_defined_versions(const struct elf_dynamic_symbols *d, const char **versions)
{
	uint64_t at = 0;

	for (unsigned i = 0; i < VERSION_HIDDEN; i++) {
		struct cursor c =
			cursor_at(d->versions_defined, at + offsetof(Elf64_Verdef, vd_ndx));
		unsigned index = cursor_u16(&c) % VERSION_HIDDEN;

		cursor_take(&c, 6); /* the count of names, and their hash */
		struct cursor name = cursor_at(d->versions_defined, at + cursor_u32(&c));
		uint32_t step = cursor_u32(&c);
		if (!c.bad && index > VER_NDX_GLOBAL)
			versions[index] = elf_string(d->names, cursor_u32(&name));
		if (!step)
			break;
		at += step;
	}
}

/* A program defines what it copies from a library, under that library's version. */
static void read_needed_versions(const struct elf_dynamic_symbols *d, const char **versions)
{
	uint64_t file = 0;

	for (unsigned budget = VERSION_HIDDEN; budget;) {
		struct cursor c =
			cursor_at(d->versions_needed, file + offsetof(Elf64_Verneed, vn_aux));
		uint64_t at = file + cursor_u32(&c);
		uint32_t next_file = cursor_u32(&c);

		for (uint32_t step = 1; step && budget; at += step, budget--) {
			c = cursor_at(d->versions_needed, at + offsetof(Elf64_Vernaux, vna_other));
			unsigned index = cursor_u16(&c) % VERSION_HIDDEN;
			const char *name = elf_string(d->names, cursor_u32(&c));

			step = cursor_u32(&c);
			if (!c.bad && index > VER_NDX_GLOBAL)
				versions[index] = name;
		}
		if (!next_file)
			break;
		file += next_file;
	}
}

static enum symbol_kind kind_of(const struct elf *elf, const Elf64_Sym *raw)
{
	/* Neither absolute symbols nor those of sections that are never loaded have an address. */
	if (raw->st_shndx == SHN_ABS || raw->st_shndx == SHN_COMMON ||
	    (raw->st_shndx < MIN(elf->n_sections, SHN_LORESERVE) &&
	     !(elf->sections[raw->st_shndx].flags & SHF_ALLOC)))
		return SYMBOL_OTHER;
	switch (ELF64_ST_TYPE(raw->st_info)) {
	case STT_FUNC:
		return SYMBOL_FUNCTION;
	case STT_GNU_IFUNC:
		return SYMBOL_IFUNC;
	case STT_OBJECT:
		return SYMBOL_DATA;
	case STT_TLS:
		return SYMBOL_TLS;
	default:
		return SYMBOL_OTHER;
	}
}

static bool repeats(struct symbol_merge *m, const struct symbol *new, const struct symbol *old)
{
	if (new->vaddr != old->vaddr || new->name_length != old->name_length)
		return false;
	m->name_budget -= MIN(new->name_length / 16, m->name_budget);
	return bytes_equal(new->name, old->name, new->name_length) &&
	       (!new->version || (old->version && str_equal(new->version, old->version)));
}

/* Hashing whole names would take longer than all the rest. */
static size_t slot_of(const struct symbol *symbol)
{
	size_t n_last = MIN(symbol->name_length, 8);
	uint64_t tail = load_le(symbol->name + symbol->name_length - n_last, n_last);
	uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);

	return ((symbol->vaddr * odd + tail + (tail >> 32)) * odd) >> 32;
}

static void add_symbol(struct symbol_merge *m, const struct symbol *symbol)
{
	struct symbols *s = m->into;
	size_t slot = slot_of(symbol);

	for (unsigned i = 0; i < MAX_PROBES; i++) {
		uint32_t *link = &m->seen[(slot + i) & m->mask];

		if (!*link) {
			*link = (uint32_t)s->n + 1;
			break;
		}

		struct symbol *old = &s->all[*link - 1];
		if (repeats(m, symbol, old)) {
			if (!old->source)
				old->source = symbol->source;
			return;
		}
	}
	s->all[s->n++] = *symbol;
}

/* .symtab spells a version as part of the name. An @ beside a slash or a space belongs to a Go
 * name. */
static void split_version(struct symbol_merge *m, struct symbol *symbol, const char *at)
{
	if (at == symbol->name || strpbrk(symbol->name, "/ "))
		return;
	symbol->name_length = (uint32_t)(at - symbol->name);
	symbol->is_old_version = at[1] != '@';
	symbol->version = at + (symbol->is_old_version ? 1 : 2);
	symbol->name = arena_strndup(&m->into->arena, symbol->name, symbol->name_length);
}

static void look_up_version(const struct symbol_merge *m, const struct symbol_table *t, size_t i,
			    struct symbol *symbol)
{
	struct cursor c = cursor_at(t->version_indexes, 2 * i);
	uint16_t index = cursor_u16(&c);

	symbol->version = m->versions ? m->versions[index % VERSION_HIDDEN] : NULL;
	symbol->is_old_version = symbol->version && index >= VERSION_HIDDEN;
}

static void add_entry(struct symbol_merge *m, const struct symbol_table *t, size_t i,
		      const Elf64_Sym *raw, const char *source)
{
	unsigned binding = ELF64_ST_BIND(raw->st_info);
	/* A hidden symbol was global in its object file, and linkers move it from among its own. */
	bool is_static = binding == STB_LOCAL && ELF64_ST_VISIBILITY(raw->st_other) == STV_DEFAULT;
	struct symbol symbol = {
		.name = elf_string(t->names, raw->st_name),
		.source = is_static && *source ? source : NULL,
		.vaddr = raw->st_value,
		.size = raw->st_size,
		.kind = kind_of(t->elf, raw),
		.is_global = binding != STB_LOCAL,
		.is_weak = binding == STB_WEAK,
		.is_exported = t->is_dynamic,
	};
	struct bytes rest = { (const uint8_t *)symbol.name,
			      *symbol.name ? MIN(t->names.n - raw->st_name, MAX_NAME) : 0 };
	size_t plain = scan_for_nul_or(rest, '@');
	size_t length = plain < rest.n && rest.at[plain] ? strnlen(symbol.name, MAX_NAME) : plain;

	symbol.name_length = (uint32_t)length;
	m->name_budget -= MIN(length, m->name_budget);
	/* arm64 marks where code and data start with $x and $d. */
	if (!length || length == MAX_NAME || (symbol.kind == SYMBOL_OTHER && *symbol.name == '$'))
		return;
	if (t->is_dynamic)
		look_up_version(m, t, i, &symbol);
	else if (plain < length)
		split_version(m, &symbol, symbol.name + plain);
	add_symbol(m, &symbol);
}

static void add_table(struct symbol_merge *m, const struct symbol_table *t)
{
	struct symbols *s = m->into;
	const char *source = "";

	m->name_budget = 16 * t->names.n + 4 * t->entries.n;
	for (size_t i = 1; i < table_length(t) && m->name_budget; i++) {
		Elf64_Sym raw;

		memcpy(&raw, t->entries.at + i * sizeof(raw), sizeof(raw));
		if (ELF64_ST_TYPE(raw.st_info) == STT_FILE)
			source = elf_string(t->names, raw.st_name);
		else if (raw.st_shndx != SHN_UNDEF && ELF64_ST_TYPE(raw.st_info) != STT_SECTION)
			add_entry(m, t, i, &raw, source);
		else if (raw.st_shndx == SHN_UNDEF && (t->is_dynamic || t->elf->type == ET_REL))
			*ARENA_PUSH(&s->arena, &s->imports) = elf_string(t->names, raw.st_name);
	}
}

static void add_from_go_table(struct symbol_merge *m, const char *name, enum symbol_kind kind,
			      uint64_t vaddr, uint64_t size)
{
	size_t length = strnlen(name, MAX_NAME);

	m->name_budget -= MIN(length, m->name_budget);
	if (length && length < MAX_NAME)
		add_symbol(m, &(struct symbol){ .name = name,
						.name_length = (uint32_t)length,
						.kind = kind,
						.vaddr = vaddr,
						.size = size,
						.is_global = true,
						.is_from_go_table = true });
}

#define GO_TEXT_SYMBOLS 2

/* Makes the symbols that Go's linker would have written. */
static void add_go_table(struct symbol_merge *m, const struct go_table *t)
{
	struct go_function f;

	m->name_budget = 16 * t->names.n;
	add_from_go_table(m, "runtime.text", SYMBOL_OTHER, t->text_start, 0);
	add_from_go_table(m, "runtime.etext", SYMBOL_OTHER, t->text_end, 0);
	for (size_t i = 0, end = 0; i < t->n_functions && m->name_budget; i++) {
		if (!go_table_function(t, i, &f) || f.entry < end)
			continue;
		end = go_table_end(t, &f);
		add_from_go_table(m, f.name, SYMBOL_FUNCTION, f.entry, end - f.entry);
	}
}

struct symbol_sources {
	struct symbols *into;
	struct elf_dynamic_symbols dynamic;
	struct symbol_table tables[3];
	struct go_table go;
	bool is_stripped_go;
	size_t most; /* symbols */
	struct symbols_other_work other;
};

static void find_sources(struct symbol_sources *from, struct elf *binary, struct elf *debug)
{
	struct symbols *s = from->into;
	struct symbol_table *tables = from->tables;

	/* Of two entries for one symbol the first is kept, and .dynsym knows the most. */
	from->dynamic = elf_dynamic_symbols(binary);
	tables[0] = (struct symbol_table){ .elf = binary,
					   .entries = from->dynamic.symbols,
					   .names = from->dynamic.names,
					   .version_indexes = from->dynamic.version_indexes,
					   .is_dynamic = true };
	tables[1] = static_table(debug == binary ? NULL : debug);
	if (!tables[1].entries.n) {
		s->mini = open_mini_debug_info(binary, &s->arena);
		tables[1] = static_table(s->mini);
	}
	tables[2] = static_table(binary);
	for (size_t i = 0; i < COUNT(from->tables); i++)
		from->most += table_length(&tables[i]);
	from->is_stripped_go =
		!tables[1].entries.n && !tables[2].entries.n && go_table_open(binary, &from->go);
	if (from->is_stripped_go)
		from->most += from->go.n_functions + GO_TEXT_SYMBOLS;
}

/* Changes nothing in the files, so another thread may use them meanwhile. */
static void merge_sources(const struct symbol_sources *from)
{
	struct symbols *s = from->into;
	struct symbol_merge m = { .into = s, .mask = mask_for(2 * from->most) };
	struct arena scratch = { 0 };

	s->all = arena_array(&s->arena, from->most, sizeof(*s->all));
	m.seen = arena_array(&scratch, m.mask + 1, sizeof(*m.seen));
	/* A new page that is read before it is written faults twice. */
	memset(m.seen, 0, (m.mask + 1) * sizeof(*m.seen));
	if (from->dynamic.version_indexes.n) {
		m.versions = arena_array(&scratch, VERSION_HIDDEN, sizeof(*m.versions));
		read_needed_versions(&from->dynamic, m.versions);
		read_defined_versions(&from->dynamic, m.versions);
	}
	for (size_t i = 0; i < COUNT(from->tables); i++)
		add_table(&m, &from->tables[i]);
	if (from->is_stripped_go)
		add_go_table(&m, &from->go);
	arena_free(&scratch);
}

struct symbols *symbols_open(struct elf *binary, struct elf *debug)
{
	struct symbol_sources from = { .into = heap_alloc(sizeof(*from.into)) };

	find_sources(&from, binary, debug);
	merge_sources(&from);
	return from.into;
}

static void index_addresses(struct symbols *s);

static void merge_or_do_other_work(void *context, size_t job, size_t worker)
{
	const struct symbol_sources *from = context;

	(void)worker;
	if (job == 0) {
		from->other.run(from->other.context);
		return;
	}
	merge_sources(from);
	index_addresses(from->into);
}

struct symbols *symbols_open_beside(struct elf *binary, struct elf *debug,
				    struct symbols_other_work other)
{
	struct symbol_sources from = { .into = heap_alloc(sizeof(*from.into)), .other = other };

	find_sources(&from, binary, debug);
	parallel_run(2, from.most < WORTH_A_THREAD ? 1 : 2, merge_or_do_other_work, &from);
	return from.into;
}

void symbols_close(struct symbols *s)
{
	if (!s)
		return;
	elf_close(s->mini);
	arena_free(&s->arena);
	free(s);
}

const struct symbol *symbols_all(const struct symbols *s, size_t *n)
{
	*n = s->n;
	return s->all;
}

static void index_names(struct symbols *s)
{
	s->bucket_mask = mask_for(s->n);
	s->buckets = arena_array(&s->arena, s->bucket_mask + 1, sizeof(*s->buckets));
	s->next_in_bucket = arena_array(&s->arena, s->n, sizeof(*s->next_in_bucket));
	for (size_t i = s->n; i--;) {
		uint32_t *head = &s->buckets[hash_bytes(s->all[i].name, s->all[i].name_length) &
					     s->bucket_mask];

		s->next_in_bucket[i] = *head;
		*head = (uint32_t)i + 1;
	}
}

static bool is_named(const struct symbol *symbol, const char *name, size_t length)
{
	return symbol->name_length == length && bytes_equal(symbol->name, name, length);
}

void symbols_named(struct symbols *s, const char *name, struct arena *a, struct symbol_list *out)
{
	size_t length = strlen(name);

	if (s->n_searches++ < SEARCHES_BEFORE_INDEX) {
		for (size_t i = 0; i < s->n; i++)
			if (is_named(&s->all[i], name, length))
				*ARENA_PUSH(a, out) = &s->all[i];
		return;
	}
	if (!s->buckets)
		index_names(s);
	for (uint32_t link = s->buckets[hash_bytes(name, length) & s->bucket_mask]; link;
	     link = s->next_in_bucket[link - 1])
		if (is_named(&s->all[link - 1], name, length))
			*ARENA_PUSH(a, out) = &s->all[link - 1];
}

/* Lower for the name that a programmer would have written. The weightiest fault comes first. */
static uint64_t obscurity(const struct symbol *symbol)
{
	uint64_t score = !symbol->size;

	score = score << 1 | symbol->is_old_version;
	score = score << 1 | !symbol->is_exported;
	score = score << 16 | strspn(symbol->name, "_");
	score = score << 1 | !symbol->is_global;
	score = score << 1 | symbol->is_weak;
	return score << 16 | symbol->name_length;
}

static int by_fame(const void *a, const void *b)
{
	const struct placed *x = a, *y = b;
	uint64_t first = obscurity(x->symbol), second = obscurity(y->symbol);

	return first != second ? COMPARE(first, second) : strcmp(x->symbol->name, y->symbol->name);
}

/* A symbol that states no size is known to cover only its first byte. */
static uint64_t end_of(const struct symbol *symbol)
{
	return symbol->vaddr + MIN(MAX(symbol->size, 1), UINT64_MAX - symbol->vaddr);
}

static void index_addresses(struct symbols *s)
{
	uint64_t reach = 0;

	s->by_address = arena_array(&s->arena, s->n, sizeof(*s->by_address));
	for (const struct symbol *symbol = s->all; symbol < s->all + s->n; symbol++)
		if (symbol->kind != SYMBOL_TLS && symbol->kind != SYMBOL_OTHER)
			s->by_address[s->n_placed++] =
				(struct placed){ symbol->vaddr, end_of(symbol), symbol };
	sort_by_first_u64(s->by_address, s->n_placed, sizeof(*s->by_address));
	for (size_t i = 0, next; i < s->n_placed; i = next) {
		for (next = i;
		     next < s->n_placed && s->by_address[next].vaddr == s->by_address[i].vaddr;
		     next++)
			reach = MAX(reach, s->by_address[next].reach);
		for (size_t k = i; k < next; k++)
			s->by_address[k].reach = reach;
	}
}

/* How many symbols start at or below `vaddr`. */
static size_t count_up_to(struct symbols *s, uint64_t vaddr)
{
	if (!s->by_address)
		index_addresses(s);
	return sort_count_up_to(s->by_address, s->n_placed, sizeof(*s->by_address), vaddr);
}

void symbols_starting_at(struct symbols *s, uint64_t vaddr, struct arena *a,
			 struct symbol_list *out)
{
	size_t end = count_up_to(s, vaddr), start = vaddr ? count_up_to(s, vaddr - 1) : 0;

	if (end - start > 1)
		sort(s->by_address + start, end - start, sizeof(*s->by_address), by_fame);
	for (size_t i = start; i < end; i++)
		if (s->by_address[i].symbol->kind != SYMBOL_DATA)
			*ARENA_PUSH(a, out) = s->by_address[i].symbol;
}

const struct symbol *symbols_covering(struct symbols *s, uint64_t vaddr)
{
	const struct placed *best = NULL;
	size_t end = count_up_to(s, vaddr);

	for (size_t i = end; i-- && end - i <= MAX_NESTING && s->by_address[i].reach > vaddr;) {
		const struct placed *placed = &s->by_address[i];

		if (best && placed->vaddr != best->vaddr)
			break;
		if (end_of(placed->symbol) > vaddr && (!best || by_fame(placed, best) <= 0))
			best = placed;
	}
	return best ? best->symbol : NULL;
}

bool symbols_imports(const struct symbols *s, const char *name)
{
	for (size_t i = 0; i < s->imports.n; i++)
		if (str_equal(s->imports.at[i], name))
			return true;
	return false;
}
