#include "fetch/marker.h"

/* The symbol's own address: the note means the instruction's operand, which no GOT redirects. */
static node symbol_address(struct locator *l, const char *name)
{
	struct builder *b = l->evaluator.builder;
	struct symbol_list named = { 0 };

	symbols_named(module_symbols(l->site->module), name, b->arena, &named);
	for (size_t i = 1; i < named.n; i++)
		if (named.at[i]->vaddr != named.at[0]->vaddr)
			return builder_missing(b, VALUE_UNSUPPORTED);
	return named.n ? builder_address(b, named.at[0]->vaddr)
		       : builder_missing(b, VALUE_OUT_OF_REACH);
}

static node operand_address(struct locator *l, const struct sdt_arg *arg)
{
	struct builder *b = l->evaluator.builder;
	node address = builder_constant(b, (uint64_t)arg->offset);

	if (arg->symbol)
		address = builder_binary(b, OP_ADD, symbol_address(l, arg->symbol), address);
	if (arg->base != ARCH_NO_REG)
		address = builder_binary(b, OP_ADD, address, builder_register(b, arg->base));
	if (arg->index == ARCH_NO_REG)
		return address;

	node index = builder_extend(b, builder_register(b, arg->index), arg->index_size * 8u,
				    !arg->index_is_unsigned);
	return builder_index(b, address, index, arg->scale, 0);
}

struct place marker_argument(struct locator *l, const struct sdt_arg *arg, struct ctype *type)
{
	struct builder *b = l->evaluator.builder;

	*type = ctype_plain(arg->is_float    ? VT_FLOAT
			    : arg->is_signed ? VT_SIGNED
					     : VT_UNSIGNED,
			    arg->size);
	if (!type->scalar) {
		*type = ctype_plain(VT_HEX, 8);
		return place_missing(b, VALUE_UNSUPPORTED);
	}
	switch (arg->operand) {
	case SDT_CONSTANT:
		return place_in_word(b, builder_constant(b, (uint64_t)arg->offset));
	case SDT_REGISTER:
		return place_after(b, place_in_word(b, builder_register(b, arg->base)),
				   arg->base_shift);
	case SDT_VECTOR_REGISTER:
		return arg->base == ARCH_NO_REG ? place_missing(b, VALUE_UNSUPPORTED)
						: place_in_word(b, builder_register(b, arg->base));
	case SDT_THREAD_LOCAL:
		return place_missing(b, VALUE_THREAD_LOCAL);
	case SDT_MEMORY:
		return place_in_memory(b, operand_address(l, arg));
	case SDT_SYMBOL_ADDRESS:
		return place_in_word(b, operand_address(l, arg));
	default:
		return place_missing(b, VALUE_UNSUPPORTED);
	}
}

/* How many segments of that kind map the byte, counting the rest of their first and last pages. */
static size_t count_mappings(const struct elf *elf, uint64_t file_offset, bool writable)
{
	/* arm64 kernels may use pages of up to 64 KB. */
	uint64_t page = elf->arch == &arch_arm64 ? 65536 : 4096;
	size_t n = 0;

	for (size_t i = 0; i < elf->n_segments; i++) {
		const struct elf_segment *s = &elf->segments[i];

		n += s->type == PT_LOAD && ((s->flags & PF_W) != 0) == writable &&
		     file_offset >= s->offset / page * page &&
		     file_offset < round_up(s->offset + s->file_size, page);
	}
	return n;
}

static bool has_site_mapped_twice(const struct elf *elf, uint64_t semaphore_offset)
{
	struct elf view = *elf; /* reading fills only the cache that it points to */
	struct arena scratch = { 0 };
	struct sdt_list markers = { 0 };
	struct err ignored;
	uint64_t site, semaphore;
	bool found = false;

	sdt_read(&view, &scratch, &markers, &ignored);
	for (size_t i = 0; i < markers.n && !found; i++)
		found = elf_vaddr_to_offset(elf, markers.at[i].semaphore_vaddr, &semaphore) &&
			semaphore == semaphore_offset &&
			elf_vaddr_to_offset(elf, markers.at[i].vaddr, &site) &&
			count_mappings(elf, site, false) > 1;
	arena_free(&scratch);
	return found;
}

bool marker_semaphore_is_shared(const struct elf *elf, uint64_t file_offset)
{
	return count_mappings(elf, file_offset, true) > 1 ||
	       has_site_mapped_twice(elf, file_offset);
}
