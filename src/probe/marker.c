#include "probe/marker.h"

/* The symbol's own address: the note means the instruction's operand, which no GOT redirects. */
static node symbol_address(struct locator *l, const char *name)
{
	struct builder *b = l->evaluator.builder;
	struct symbol_list named = { 0 };

	symbols_named(module_symbols(l->site->module), name, b->arena, &named);
	for (size_t i = 1; i < named.n; i++)
		if (named.at[i]->vaddr != named.at[0]->vaddr)
			return build_missing(b, VALUE_UNSUPPORTED);
	return named.n ? build_address(b, named.at[0]->vaddr)
		       : build_missing(b, VALUE_OUT_OF_REACH);
}

static node operand_address(struct locator *l, const struct sdt_arg *arg)
{
	struct builder *b = l->evaluator.builder;
	node address = build_constant(b, (uint64_t)arg->offset);

	if (arg->symbol)
		address = build_binary(b, OP_ADD, symbol_address(l, arg->symbol), address);
	if (arg->base != ARCH_NO_REG)
		address = build_binary(b, OP_ADD, address, build_register(b, arg->base));
	if (arg->index == ARCH_NO_REG)
		return address;

	node index = build_extend(b, build_register(b, arg->index), arg->index_size * 8u,
				  !arg->index_is_unsigned);
	return build_index(b, address, index, arg->scale, 0);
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
		return place_in_word(b, build_constant(b, (uint64_t)arg->offset));
	case SDT_REGISTER:
		return place_after(b, place_in_word(b, build_register(b, arg->base)),
				   arg->base_shift);
	case SDT_VECTOR_REGISTER:
		return place_missing(b, VALUE_VECTOR_REGISTER);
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

bool marker_semaphore_is_shared(const struct elf *elf, uint64_t file_offset)
{
	/* arm64 kernels may use pages of up to 64 KB. */
	uint64_t page = elf->arch == &arch_arm64 ? 65536 : 4096;

	for (size_t i = 0; i < elf->n_segments; i++) {
		const struct elf_segment *s = &elf->segments[i];
		uint64_t end = s->offset + s->file_size;

		if (s->type != PT_LOAD || !(s->flags & PF_W) ||
		    (file_offset >= s->offset && file_offset < end))
			continue;
		if (file_offset >= s->offset / page * page && file_offset < round_up(end, page))
			return true;
	}
	return false;
}
