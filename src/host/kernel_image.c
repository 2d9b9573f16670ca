/* kernel_image.c - a host rarely has its kernel's ELF file, so one is made in memory. Its symbols
 * are those of /proc/kallsyms, and its DWARF is the BTF of the kernel and of each module, restated
 * (dwarf/btf_units.c).
 *
 * It has no code. Every function reads as one jump through a register, about which nothing can be
 * concluded, so the planner relies on the calling convention alone. */
#include "host/kernel_image.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/notice.h"
#include "dwarf/btf_units.h"
#include "host/kallsyms.h"

#define BTF_FOLDER "/sys/kernel/btf/"
#define LAST_FUNCTION_SIZE 4096

struct kernel_image {
	struct kallsyms symbols;
};

enum {
	SECTION_TEXT = 1,
	SECTION_SYMBOLS,
	SECTION_SYMBOL_NAMES,
	SECTION_INFO,
	SECTION_ABBREVIATIONS,
	SECTION_STRINGS,
	SECTION_NAMES,
	SECTION_COUNT,
};

struct image_head {
	Elf64_Ehdr header;
	Elf64_Phdr segment;
	Elf64_Shdr sections[SECTION_COUNT];
	uint8_t jump[8];
};

/* A name among the functions of the kernel, or of one module. */
struct namesakes {
	uint32_t type;
	unsigned n_types, n_symbols;
};

static bool is_function(const struct kallsym *symbol)
{
	return symbol->name && !str_starts(symbol->name, "__pfx_") &&
	       !str_starts(symbol->name, "__cfi_") && !strchr("$.", *symbol->name);
}

static bool is_global(const struct kallsym *symbol)
{
	return symbol->letter >= 'A' && symbol->letter <= 'Z';
}

static bool is_in(const struct kallsym *symbol, const char *module)
{
	return symbol->module && module ? str_equal(symbol->module, module)
					: symbol->module == module;
}

static uint64_t size_of(const struct kallsyms *k, const struct kallsym *function)
{
	const struct kallsym *next = function;

	while (next < k->at + k->n && next->address == function->address)
		next++;
	return next < k->at + k->n ? MIN(next->address - function->address, INT32_MAX)
				   : LAST_FUNCTION_SIZE;
}

static uint64_t key_of(const char *name)
{
	return hash_bytes(name, strlen(name));
}

/* BTF knows a function by its name alone. So a name that several static functions share gets no
 * prototype, and neither does a clone such as NAME.isra.0, whose parameters the compiler changed.
 */
static void add_units(struct btf_units *units, const struct btf *btf, const struct kallsyms *k,
		      const char *module, struct arena *a)
{
	struct namesakes *names = arena_array(a, btf->starts.n, sizeof(*names)), *name;
	struct hash by_name = { 0 };
	struct {
		struct btf_function *at;
		size_t n, cap;
	} functions = { 0 };

	for (uint32_t i = 0; i < btf->starts.n; i++) {
		struct btf_type type = btf_type(btf, btf->first_type + i);

		if (type.kind != BTF_FUNCTION)
			continue;

		void **slot = hash_put_u64(&by_name, key_of(btf_string(btf, type.name)));
		name = *slot = *slot ? *slot : &names[i];
		name->type = btf->first_type + i;
		name->n_types++;
	}
	for (const struct kallsym *s = k->at; s < k->at + k->n; s++)
		if (is_in(s, module) && s->name && (name = hash_get_u64(&by_name, key_of(s->name))))
			name->n_symbols++;
	for (const struct kallsym *s = k->at; s < k->at + k->n; s++) {
		name = is_in(s, module) && s->name ? hash_get_u64(&by_name, key_of(s->name)) : NULL;
		if (name && name->n_types == 1 && name->n_symbols == 1 &&
		    !(functions.n && functions.at[functions.n - 1].vaddr == s->address))
			*ARENA_PUSH(a, &functions) =
				(struct btf_function){ .vaddr = s->address,
						       .size = size_of(k, s),
						       .type = name->type,
						       .is_global = is_global(s) };
	}
	btf_units_add(units, btf, functions.at, functions.n, a);
	hash_free(&by_name);
}

/* `module` is "[NAME]", or NULL for the kernel itself. */
static bool read_btf(const char *module, const struct btf *base, struct arena *a, struct btf *out)
{
	const char *path = module ? arena_printf(a, BTF_FOLDER "%.*s",
						 (int)strcspn(module + 1, "]"), module + 1)
				  : BTF_FOLDER "vmlinux";
	struct bytes file = { 0 };
	struct err e;

	file.at = (const uint8_t *)file_read(a, path, BTF_MAX_BYTES, &file.n);
	if (!file.at || btf_parse(file, path, base, a, out, &e))
		return file.at != NULL;
	notice_warning("%s, so its types are left out", e.cause);
	return false;
}

static void restate_btf(struct btf_units *units, const struct kallsyms *k)
{
	struct arena a = { 0 };
	struct hash seen = { 0 };
	struct btf base, own;
	const char *version = file_read(&a, "/proc/version", 4096, NULL);
	bool has_base = read_btf(NULL, NULL, &a, &base);

	units->producer = version && strstr(version, "clang") ? "clang -O2" : "GNU C11 -O2";
	if (has_base)
		add_units(units, &base, k, NULL, &a);
	for (const struct kallsym *s = k->at; has_base && s < k->at + k->n; s++) {
		if (!s->module || hash_get_str(&seen, s->module))
			continue;
		*hash_put_str(&seen, s->module) = units;
		if (read_btf(s->module, &base, &a, &own))
			add_units(units, &own, k, s->module, &a);
	}
	hash_free(&seen);
	arena_free(&a);
}

/* Per-CPU variables have offsets for addresses, and are left out. Data has no known size. */
static void list_symbols(const struct kallsyms *k, struct out *table, struct out *names)
{
	out_bytes(table, &(Elf64_Sym){ 0 }, sizeof(Elf64_Sym));
	out_char(names, '\0');
	for (const struct kallsym *s = k->at; s < k->at + k->n; s++) {
		if (!kallsyms_owns(s->address) || (s->name && !is_function(s)))
			continue;

		Elf64_Sym entry = { .st_name = (uint32_t)names->len,
				    .st_info = ELF64_ST_INFO(is_global(s) ? STB_GLOBAL : STB_LOCAL,
							     s->name ? STT_FUNC : STT_OBJECT),
				    .st_shndx = SECTION_TEXT,
				    .st_value = s->address,
				    .st_size = s->name ? size_of(k, s) : 0 };
		out_bytes(table, &entry, sizeof(entry));
		out_bytes(names, s->label, strlen(s->label) + 1);
	}
}

static struct image_head head_of_image(void)
{
	const uint64_t upper_half = UINT64_C(1) << 63;
	struct image_head head = {
		.header = { .e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64,
					 ELFDATA2LSB, EV_CURRENT },
			    .e_type = ET_EXEC,
			    .e_machine = arch_host()->elf_machine,
			    .e_phoff = offsetof(struct image_head, segment),
			    .e_shoff = offsetof(struct image_head, sections),
			    .e_phentsize = sizeof(Elf64_Phdr),
			    .e_phnum = 1,
			    .e_shentsize = sizeof(Elf64_Shdr),
			    .e_shnum = SECTION_COUNT,
			    .e_shstrndx = SECTION_NAMES },
		.segment = { .p_type = PT_LOAD,
			     .p_flags = PF_R | PF_X,
			     .p_vaddr = upper_half,
			     .p_memsz = upper_half - 1 },
		.sections = { [SECTION_TEXT] = { .sh_type = SHT_NOBITS,
						 .sh_flags = SHF_ALLOC | SHF_EXECINSTR,
						 .sh_addr = upper_half,
						 .sh_size = upper_half - 1 },
			      [SECTION_SYMBOLS] = { .sh_type = SHT_SYMTAB,
						    .sh_link = SECTION_SYMBOL_NAMES } },
	};

	/* br x17, or jmp *%r11 */
	memcpy(head.jump, arch_host() == &arch_arm64 ? "\x20\x02\x1f\xd6" : "\x41\xff\xe3", 4);
	return head;
}

static struct elf *make_elf(const struct kallsyms *k, struct arena *a, struct err *e)
{
	static const char *const names[SECTION_COUNT] = {
		"",           ".text",     ".symtab", ".strtab", ".debug_info", ".debug_abbrev",
		".debug_str", ".shstrtab",
	};
	struct image_head head = head_of_image();
	struct btf_units units = { .arch = arch_host() };
	struct out contents[SECTION_COUNT] = { 0 };
	size_t size = sizeof(head);

	restate_btf(&units, k);
	contents[SECTION_INFO] = units.info;
	contents[SECTION_ABBREVIATIONS] = units.abbreviations;
	contents[SECTION_STRINGS] = units.strings;
	list_symbols(k, &contents[SECTION_SYMBOLS], &contents[SECTION_SYMBOL_NAMES]);
	for (size_t i = 0; i < SECTION_COUNT; i++) {
		head.sections[i].sh_name = (uint32_t)contents[SECTION_NAMES].len;
		out_bytes(&contents[SECTION_NAMES], names[i], strlen(names[i]) + 1);
	}
	for (size_t i = SECTION_SYMBOLS; i < SECTION_COUNT; i++) {
		head.sections[i].sh_type = i == SECTION_SYMBOLS ? SHT_SYMTAB : SHT_PROGBITS;
		head.sections[i].sh_offset = size;
		head.sections[i].sh_size = contents[i].len;
		size += contents[i].len;
	}

	uint8_t *image = memcpy(arena_alloc(a, size), &head, sizeof(head));
	for (size_t i = SECTION_SYMBOLS; i < SECTION_COUNT; i++) {
		if (contents[i].len)
			memcpy(image + head.sections[i].sh_offset, contents[i].buffer,
			       contents[i].len);
		free(contents[i].buffer);
	}

	struct elf *elf =
		elf_open_memory((struct bytes){ .at = image, .n = size }, "the kernel", e);
	if (!elf)
		return NULL;
	elf->is_debug_file = false;
	elf->inode = UINT64_MAX; /* anonymous memory has 0 */
	elf->stand_in_code = (struct bytes){ .at = image + offsetof(struct image_head, jump),
					     .n = arch_host() == &arch_arm64 ? 4 : 3 };
	return elf;
}

static struct kernel_image *read_symbols(struct arena *a, struct err *e)
{
	struct kernel_image *image = ARENA_NEW(a, struct kernel_image);

	image->symbols = kallsyms_read(a);
	if (image->symbols.stext)
		return image;
	err_set(e, ERR_PERMISSION, "/proc/kallsyms does not give the kernel's addresses");
	err_remedy(e, "run as root, with kernel.kptr_restrict below 2; a program or library is "
		      "named with -x FILE");
	return NULL;
}

struct module *kernel_image_open(struct arena *a, struct err *e)
{
	struct kernel_image *image = read_symbols(a, e);
	struct elf *elf = image ? make_elf(&image->symbols, a, e) : NULL;
	struct module *m = elf ? module_adopt(elf, "kernel", NULL, e) : NULL;

	if (m)
		m->kernel = image;
	return m;
}

static bool check_build(const struct module *m, struct arena *a, struct err *e)
{
	struct bytes id = kallsyms_build_id(a);
	const char *running = "", *own = m->elf->build_id;

	for (size_t i = 0; i < id.n; i++)
		running = arena_printf(a, "%s%02x", running, id.at[i]);
	if (own && str_equal(own, running))
		return true;
	err_set(e, ERR_BAD_FILE, "%s is not the running kernel: its build-id is %s, and not %s",
		m->path, own ? own : "missing", id.n ? running : "known for the kernel");
	return err_remedy(e, "install the debug package of the kernel that 'uname -rv' names, or "
			     "leave the file out to use BTF");
}

/* KASLR moves the whole kernel by one distance. */
static bool find_slide(struct module *m, struct arena *a, struct err *e)
{
	struct symbol_list start = { 0 };

	symbols_named(module_symbols(m), "_stext", a, &start);
	if (start.n && !m->elf->is_debug_file) {
		m->slide = m->kernel->symbols.stext - start.at[0]->vaddr;
		return true;
	}
	err_set(e, ERR_BAD_FILE, "%s lacks the kernel's %s", m->path, start.n ? "code" : "symbols");
	return err_remedy(e, "name the whole vmlinux, or leave the file out to use BTF");
}

struct module *kernel_image_open_vmlinux(const char *path, struct arena *a, struct err *e)
{
	struct module *m = module_open(path, NULL, NULL, e);

	if (m && check_build(m, a, e) && (m->kernel = read_symbols(a, e)) && find_slide(m, a, e))
		return m;
	module_close(m);
	return NULL;
}

const char *kernel_image_place(const struct module *m, uint64_t address, struct arena *a)
{
	const struct kallsyms *k = &m->kernel->symbols;
	const struct kallsym *function = kallsyms_covering(k, address);
	size_t n_namesakes = 0;

	for (size_t i = 0; function && i < k->n; i++)
		n_namesakes += (!function->module || is_in(&k->at[i], function->module)) &&
			       str_equal(k->at[i].label, function->name);
	if (n_namesakes == 1 && function->module)
		return arena_printf(a, "%.*s:%s+%" PRIu64, (int)strcspn(function->module + 1, "]"),
				    function->module + 1, function->name,
				    address - function->address);
	if (n_namesakes == 1)
		return arena_printf(a, "%s+%" PRIu64, function->name, address - function->address);
	if (address - k->stext <= INT32_MAX)
		return arena_printf(a, "_stext+%" PRIu64, address - k->stext);
	return arena_printf(a, "0x%" PRIx64, address);
}

uint64_t kernel_image_address(const struct module *m, const char *place)
{
	const struct kallsyms *k = &m->kernel->symbols;
	const char *colon = strchr(place, ':'), *name = colon ? colon + 1 : place;
	size_t length = strcspn(name, "+");

	for (const struct kallsym *s = k->at; s < k->at + k->n; s++)
		if (strncmp(s->label, name, length) == 0 && !s->label[length] &&
		    (!colon ||
		     (s->module && strncmp(s->module + 1, place, (size_t)(colon - place)) == 0)))
			return s->address + strtoull(name + length, NULL, 10);
	return 0;
}

const char *kernel_image_function_at(const struct module *m, uint64_t address)
{
	const struct kallsym *function = kallsyms_covering(&m->kernel->symbols, address);

	return function && function->address == address ? function->name : NULL;
}
