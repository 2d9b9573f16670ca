/* decoders.c - targets that turn bytes into bytes: decompressors, names and instructions. */
#include "compress/compress.h"
#include "compress/inflate_index.h"
#include "demangle/demangle.h"
#include "fuzz.h"

#define MAX_OUTPUT (1 << 18)

/* The input is the size to expect, in four bytes, and then the stream. */
static void unpack(struct bytes input, bool (*decode)(struct bytes, uint8_t *, size_t))
{
	struct cursor c = cursor_at(input, 0);
	size_t size = cursor_u32(&c) % MAX_OUTPUT;

	if (c.bad)
		return;

	struct bytes stream = cursor_bytes(&c, cursor_left(&c));
	uint8_t *first = fuzz_bytes(size, (struct bytes){ 0 });
	if (decode(stream, first, size)) {
		/* A byte that was left unwritten would differ between the two. */
		uint8_t *second = memset(fuzz_bytes(size, (struct bytes){ 0 }), 0xff, size);

		DEMAND(decode(stream, second, size) && memcmp(first, second, size) == 0);
		free(second);
	}
	free(first);
}

static bool inflate_whole(struct bytes from, uint8_t *to, size_t size)
{
	return inflate_zlib(from, to, size, NULL);
}

static bool keep_some(void *context, uint64_t offset, struct bytes piece)
{
	(void)context;
	return (offset + piece.n) % 2;
}

static bool inflate_sparsely(struct bytes from, uint8_t *to, size_t size)
{
	struct inflate_index *s =
		inflate_index_sweep((struct sparse_source){ .packed = from,
							    .is_mapped_file = false,
							    .to = to,
							    .size = size,
							    .piece_size = 64 },
				    UINT64_MAX, (struct sparse_visitor){ keep_some });

	DEMAND(!s || inflate_index_fill(s, 0, size));
	inflate_index_free(s);
	return s != NULL;
}

void fuzz_inflate(struct bytes input, struct arena *a)
{
	(void)a;
	unpack(input, inflate_whole);
	unpack(input, inflate_sparsely);
}

void fuzz_zstd(struct bytes input, struct arena *a)
{
	(void)a;
	unpack(input, zstd_decode);
}

void fuzz_xz(struct bytes input, struct arena *a)
{
	struct bytes out;

	if (xz_decode(input, MAX_OUTPUT, a, &out))
		DEMAND(out.n <= MAX_OUTPUT);
}

void fuzz_demangle(struct bytes input, struct arena *a)
{
	char *symbol = fuzz_text(input);
	struct demangled out;

	if (demangle(symbol, a, &out)) {
		DEMAND(strlen(out.full) <= DEMANGLE_MAX_TEXT);
		DEMAND(out.name && out.params && out.base);
		fuzz_touch(out.name);
		fuzz_touch(out.params);
		fuzz_touch(out.base);
	}
	free(symbol);
}

static bool is_register_or_none(unsigned reg)
{
	return reg < ARCH_MAX_REGS || reg == ARCH_NO_REG;
}

static void decode_all(const struct arch *arch, struct bytes code)
{
	struct insn insn, alone;

	for (size_t at = 0; at < code.n; at++) {
		if (!arch->decode((struct bytes){ code.at + at, code.n - at }, at, &insn))
			continue;
		DEMAND(insn.length && insn.length <= code.n - at);
		DEMAND(is_register_or_none(insn.copy_to) && is_register_or_none(insn.stored_reg));
		DEMAND(is_register_or_none(insn.address.base) &&
		       is_register_or_none(insn.jump_reg));
		/* What follows an instruction has no say in it, and a part of one is none. */
		DEMAND(arch->decode((struct bytes){ code.at + at, insn.length }, at, &alone));
		DEMAND(alone.length == insn.length && alone.kind == insn.kind);
		DEMAND(!arch->decode((struct bytes){ code.at + at, insn.length - 1u }, at, &alone));
	}
}

void fuzz_insn(struct bytes input, struct arena *a)
{
	(void)a;
	decode_all(&arch_x86_64, input);
	decode_all(&arch_arm64, input);
}
