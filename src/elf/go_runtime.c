#include "elf/go_runtime.h"

#include "base/sort.h"

/* The words of `moduledata`. Six slices follow the first. */
enum {
	MODULE_TABLE = 0,
	MODULE_FIRST_SLICE = 1,
	MODULE_SLICES = 6,
	MODULE_FIRST_FUNCTION = 20,
	MODULE_FUNCTIONS_END = 21,
	MODULE_TEXT = 22,
	MODULE_TYPES = 35, /* Go 1.20 put two more words before these three */
	MODULE_TYPES_END = 36,
	MODULE_FUNCTION_DATA = 38,
	MODULE_WORDS = 41,
};

#define MAX_MODULE_CANDIDATES 64
#define MAX_GOROUTINE_SIZE 1024

/* lld leaves 0 in a word that the loader will relocate. */
static uint64_t pointer_at(struct elf *elf, uint64_t vaddr)
{
	struct cursor c = cursor_at(elf_bytes_at(elf, vaddr), 0);
	uint64_t word = cursor_u64(&c);
	size_t n;

	if (word || elf->type != ET_DYN)
		return word;

	const struct elf_reloc *relocs = elf_relocs(elf, &n);
	size_t at = SORT_COUNT_BEFORE(i, n, relocs[i].vaddr < vaddr);
	return at < n && relocs[at].vaddr == vaddr && relocs[at].kind == ELF_RELOC_RELATIVE
		       ? (uint64_t)relocs[at].addend
		       : 0;
}

static uint32_t magic_at(const struct elf *elf, uint64_t vaddr)
{
	struct cursor c = cursor_at(elf_bytes_at(elf, vaddr), 0);

	return cursor_u32(&c);
}

/* Each slice's length equals its capacity, and no relocation touches either. */
static bool has_module_slices(const uint8_t *words)
{
	for (size_t i = 0; i < MODULE_SLICES; i++) {
		const uint8_t *length = words + (MODULE_FIRST_SLICE + 3 * i + 1) * 8;

		if (!load_le(length, 8) || load_le(length, 8) != load_le(length + 8, 8))
			return false;
	}
	return true;
}

static bool read_module(struct elf *elf, uint64_t vaddr, struct go_module *out)
{
	uint64_t words[MODULE_WORDS] = { pointer_at(elf, vaddr) };
	uint32_t magic = magic_at(elf, words[MODULE_TABLE]);
	size_t shift = magic == GO_TABLE_MAGIC_1_20 ? 2 : 0;

	if (magic != GO_TABLE_MAGIC_1_16 && magic != GO_TABLE_MAGIC_1_18 &&
	    magic != GO_TABLE_MAGIC_1_20)
		return false;
	for (size_t i = MODULE_FIRST_FUNCTION; i <= MODULE_FUNCTION_DATA + shift; i++)
		if (i <= MODULE_TEXT || i >= MODULE_TYPES + shift)
			words[i] = pointer_at(elf, vaddr + i * 8);
	*out = (struct go_module){
		.table = words[MODULE_TABLE],
		.first_function = words[MODULE_FIRST_FUNCTION],
		.functions_end = words[MODULE_FUNCTIONS_END],
		.text_start = words[MODULE_TEXT],
	};

	uint64_t start = words[MODULE_TYPES + shift], end = words[MODULE_TYPES_END + shift];
	if (start < end && end - start <= elf_bytes_at(elf, start).n) {
		out->types_start = start;
		out->types_end = end;
		out->function_data = words[MODULE_FUNCTION_DATA + shift];
	}
	return true;
}

bool go_runtime_module(struct elf *elf, struct go_module *out)
{
	/* It has a section of its own from Go 1.26. */
	const struct elf_section *section = elf_section(elf, ".go.module");
	unsigned candidates = 0;

	if (!section)
		section = elf_section(elf, ".noptrdata");
	if (!section)
		return false;

	struct bytes data = elf_bytes_at(elf, section->vaddr);
	for (size_t at = 0; at + MODULE_WORDS * 8 <= MIN(data.n, section->size); at += 8) {
		if (!has_module_slices(data.at + at))
			continue;
		if (read_module(elf, section->vaddr + at, out))
			return true;
		if (++candidates == MAX_MODULE_CANDIDATES)
			break;
	}
	return false;
}

/* Go 1.16 and 1.17 share a format, so there the release that the build info states decides. */
bool go_runtime_has_register_abi(struct elf *elf)
{
	struct go_module module;

	if (!go_runtime_module(elf, &module))
		return false;
	if (magic_at(elf, module.table) != GO_TABLE_MAGIC_1_16)
		return true;

	const struct elf_section *info = elf_section(elf, ".go.buildinfo");
	struct bytes release =
		elf_bytes_at(elf, info ? pointer_at(elf, pointer_at(elf, info->vaddr + 16)) : 0);
	return elf->arch == &arch_x86_64 && release.n >= 6 && !memcmp(release.at, "go1.17", 6);
}

/* The runtime has a description of every struct that it allocates, `g` among them. A field there
 * is three words: its name, its type and its offset. A name is flags, a length and the text. */

#define FIELD_SIZE 24
#define FIELD_OFFSET_AT 16

static bool has_name(struct elf *elf, uint64_t field, const char *name)
{
	struct bytes found = elf_bytes_at(elf, pointer_at(elf, field));
	size_t length = strlen(name);

	return found.n >= 2 + length && found.at[1] == length &&
	       !memcmp(found.at + 2, name, length);
}

uint32_t go_runtime_goroutine_id_offset(struct elf *elf)
{
	struct go_module module;

	if (!go_runtime_module(elf, &module))
		return 0;

	struct bytes types = elf_bytes_at(elf, module.types_start);
	for (size_t at = 0; at + 2 * FIELD_SIZE <= module.types_end - module.types_start; at += 8) {
		uint64_t offset = load_le(types.at + at + FIELD_OFFSET_AT, 8);
		uint64_t step = load_le(types.at + at + FIELD_SIZE + FIELD_OFFSET_AT, 8) - offset;
		uint64_t field = module.types_start + at;

		/* The number takes 8 bytes. Before Go 1.19 the offsets were stored doubled. */
		if (offset && offset < MAX_GOROUTINE_SIZE && (step == 8 || step == 16) &&
		    has_name(elf, field, "goid") && has_name(elf, field + FIELD_SIZE, "schedlink"))
			return (uint32_t)(offset / (step / 8));
	}
	return 0;
}

struct bytes go_runtime_string(struct elf *elf, uint64_t vaddr)
{
	struct cursor header = cursor_at(elf_bytes_at(elf, vaddr), 8);
	struct bytes text = elf_bytes_at(elf, pointer_at(elf, vaddr));
	uint64_t length = cursor_u64(&header);

	text.n = length <= text.n ? length : 0;
	return text;
}

#define TYPE_FLAGS_AT 20
#define TYPE_NAME_AT 40
#define TYPE_HAS_EXTRA_STAR 2 /* T shares its name with *T */

struct bytes go_runtime_type_name(struct elf *elf, const struct go_module *module, uint64_t vaddr)
{
	struct bytes type = elf_bytes_at(elf, vaddr);

	if (vaddr < module->types_start || vaddr >= module->types_end || type.n < TYPE_NAME_AT + 4)
		return (struct bytes){ 0 };

	struct cursor c = cursor_at(
		elf_bytes_at(elf, module->types_start + load_le(type.at + TYPE_NAME_AT, 4)), 1);
	uint64_t length = cursor_uleb(&c);
	/* Up to Go 1.16 the length is two bytes, the high one first. */
	if (!length)
		length = cursor_u8(&c);

	const uint8_t *text = cursor_take(&c, length);
	size_t skip = type.at[TYPE_FLAGS_AT] & TYPE_HAS_EXTRA_STAR ? 1 : 0;
	return text && length ? (struct bytes){ .at = text + skip, .n = length - skip }
			      : (struct bytes){ 0 };
}
