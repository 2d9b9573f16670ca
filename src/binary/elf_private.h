/* elf_private.h - what the parts of the ELF reader share: elf.c reads the headers, elf_data.c the
 * contents of sections, and elf_dynamic.c what the loader reads. */
#pragma once

#include "binary/elf.h"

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
	struct sparse *sparse; /* after a sweep, what knows which parts of `data` are there */
};

struct elf_private {
	struct arena arena;
	bool is_mapped;
	bool is_hosts;                 /* a debug file that was not taken from a container */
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

/* Fills in the fields of `elf` that come from PT_INTERP and PT_DYNAMIC. */
void elf_dynamic_read(struct elf *elf);
void elf_data_release(struct elf *elf);
