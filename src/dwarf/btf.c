#include "dwarf/btf.h"

#include "elf/elf.h"

#define MAGIC 0xeb9f
#define VERSION 1

/* What follows a type's first three words: once, and for each item. */
static const struct {
	uint8_t once, each;
} extra_bytes[BTF_KIND_COUNT] = {
	[BTF_INT] = { .once = 4 },      [BTF_ARRAY] = { .once = 12 },
	[BTF_STRUCT] = { .each = 12 },  [BTF_UNION] = { .each = 12 },
	[BTF_ENUM] = { .each = 8 },     [BTF_PROTOTYPE] = { .each = 8 },
	[BTF_VARIABLE] = { .once = 4 }, [BTF_SECTION] = { .each = 12 },
	[BTF_ENUM64] = { .each = 12 },  [BTF_DECLARATION_TAG] = { .once = 4 },
};

/* A kind that is not known has no known length, so nothing after it can be read. */
static struct btf_type read_type(struct cursor *c)
{
	uint32_t name = cursor_u32(c), info = cursor_u32(c), size = cursor_u32(c);
	uint32_t kind = info >> 24 & 0x7f, n_items = info & 0xffffff;

	c->bad |= kind == BTF_VOID || kind >= BTF_KIND_COUNT;
	if (c->bad)
		return (struct btf_type){ 0 };
	return (struct btf_type){
		.kind = (enum btf_kind)kind,
		.flag = info >> 31,
		.name = name,
		.size = size,
		.n_items = extra_bytes[kind].each ? n_items : 0,
		.rest = cursor_sub(c, extra_bytes[kind].once + extra_bytes[kind].each * n_items),
	};
}

static struct bytes read_section(struct cursor *header, struct bytes file, uint64_t header_size)
{
	struct cursor c = cursor_at(file, header_size + cursor_u32(header));
	struct bytes section = cursor_bytes(&c, cursor_u32(header));

	header->bad |= c.bad;
	return section;
}

bool btf_parse(struct bytes file, const char *name, const struct btf *base, struct arena *a,
	       struct btf *out, struct err *e)
{
	struct cursor header = cursor_at(file, 0);

	if (cursor_u16(&header) != MAGIC || cursor_u8(&header) != VERSION)
		return err_set(e, ERR_BAD_FILE, "%s is not little-endian BTF of version 1", name);
	cursor_u8(&header);

	uint32_t header_size = cursor_u32(&header);
	*out = (struct btf){ .base = base,
			     .first_type = base ? base->first_type + (uint32_t)base->starts.n : 1,
			     .first_string = base ? (uint32_t)base->strings.n : 0 };
	out->types = read_section(&header, file, header_size);
	out->strings = read_section(&header, file, header_size);
	if (header.bad || file.n > BTF_MAX_BYTES ||
	    elf_string_table(out->strings).n != out->strings.n)
		return err_set(e, ERR_BAD_FILE, "%s is cut short, or larger than %d MB", name,
			       BTF_MAX_BYTES >> 20);

	struct cursor c = cursor_at(out->types, 0);
	while (cursor_left(&c) && out->starts.n < BTF_MAX_TYPES) {
		*ARENA_PUSH(a, &out->starts) = (uint32_t)c.pos;
		read_type(&c);
	}
	if (c.bad || cursor_left(&c))
		return err_set(e, ERR_BAD_FILE,
			       "in %s, type %zu is damaged, of a new kind, or one too many", name,
			       out->first_type + out->starts.n - 1);
	return true;
}

struct btf_type btf_type(const struct btf *btf, uint32_t number)
{
	if (number < btf->first_type && btf->base)
		btf = btf->base;
	if (number - btf->first_type >= btf->starts.n)
		return (struct btf_type){ 0 };

	struct cursor c = cursor_at(btf->types, btf->starts.at[number - btf->first_type]);
	return read_type(&c);
}

const char *btf_string(const struct btf *btf, uint32_t offset)
{
	if (offset < btf->first_string)
		btf = btf->base;
	return elf_string(btf->strings, offset - btf->first_string);
}
