/* elf.h - a little-endian ELF64 file, mapped read-only. Addresses are link-time addresses.
 * Everything that is handed out is borrowed until elf_close(). */
#pragma once

#include <elf.h>

#include "arch/arch.h"
#include "base/arena.h"
#include "base/cursor.h"
#include "base/err.h"
#include "compress/inflate_index.h"

struct elf_segment {
	uint32_t type, flags;
	uint64_t offset, vaddr, file_size, memory_size;
};

struct elf_section {
	const char *name; /* ".zdebug_x" appears as ".debug_x" */
	uint32_t type, link, info;
	uint64_t flags, vaddr, offset, size;
};

struct elf {
	const char *path; /* for messages */
	int fd;           /* stays open, so that a probe binds to the very file that was read */
	uint64_t device, inode;
	struct bytes file;
	const struct arch *arch;
	uint16_t type; /* ET_EXEC, ET_DYN or ET_REL */
	uint64_t entry;
	struct elf_segment *segments;
	struct elf_section *sections;
	size_t n_segments, n_sections;
	const char *build_id;                               /* in hex, or NULL */
	const char *interpreter, *soname, *rpath, *runpath; /* each may be NULL */
	struct strings needed;
	bool is_library;    /* ET_DYN, and no position-independent executable */
	bool is_debug_file; /* describes code that it does not hold, so no address has bytes */
	bool is_from_host;  /* a debug file that was not taken from a container */
	struct bytes stand_in_code; /* unless empty, what every address reads as */
	struct elf_private *private;
};

/* Only a regular file is opened: never a FIFO or a device. NULL on failure. */
struct elf *elf_open(const char *path, struct err *e);
/* The same for a path as rooted_open() takes it. */
struct elf *elf_open_rooted(const char *root, const char *path, struct err *e);
/* Takes over `fd`, on failure too. */
struct elf *elf_open_fd(int fd, const char *path, struct err *e);
/* Borrows `image`. */
struct elf *elf_open_memory(struct bytes image, const char *path, struct err *e);
void elf_close(struct elf *elf);

/* The first of its type, or NULL. */
const struct elf_section *elf_section_of_type(const struct elf *elf, uint32_t type);
const struct elf_segment *elf_segment_of_type(const struct elf *elf, uint32_t type);

/* NULL if absent. */
const struct elf_section *elf_section(const struct elf *elf, const char *name);
const struct elf_section *elf_section_at(const struct elf *elf, uint64_t vaddr);
const struct elf_segment *elf_segment_at(const struct elf *elf, uint64_t vaddr); /* PT_LOAD */

/* The contents: decompressed on first use, and in an ET_REL file with relocations applied.
 * Empty for a NULL or SHT_NOBITS section. */
bool elf_section_data(struct elf *elf, const struct elf_section *section, struct bytes *out,
		      struct err *e);

/* Decompresses these sections side by side. A failure shows in elf_section_data(). */
void elf_preload(struct elf *elf, const char *const *names, size_t n);

/* Whether a section is large, compressed and untouched. Then `room` is where it will lie. */
bool elf_can_sweep(struct elf *elf, const struct elf_section *section, struct bytes *room);
/* Shows such a section to `visitor` on this thread, at least up to `end`, and keeps only the pieces
 * that it wants. Meanwhile other threads preload `names`. */
void elf_sweep(struct elf *elf, const struct elf_section *section, uint64_t end,
	       struct sparse_visitor visitor, const char *const *names, size_t n);
/* Shows those pieces again, from several threads. A failure shows in elf_section_part(). */
void elf_sweep_again(struct elf *elf, const struct elf_section *section,
		     struct sparse_visitor visitor);
/* For such a section: from now on it is unpacked only as far as elf_section_part() asks. */
void elf_unpack_lazily(struct elf *elf, const struct elf_section *section);
/* Makes sure that a part of the contents is there. */
bool elf_section_part(struct elf *elf, const struct elf_section *section, uint64_t start,
		      uint64_t end, struct err *e);

/* For a large part of the file that has been read through. Its pages come back if they are used. */
void elf_release_pages(const struct elf *elf, struct bytes part);

/* False where no PT_LOAD segment has file contents. Where two segments share file bytes, the
 * executable one is meant. */
bool elf_vaddr_to_offset(const struct elf *elf, uint64_t vaddr, uint64_t *offset);
bool elf_offset_to_vaddr(const struct elf *elf, uint64_t offset, uint64_t *vaddr);

/* The file's bytes from `vaddr` to the end of its segment; empty if there are none. */
struct bytes elf_bytes_at(const struct elf *elf, uint64_t vaddr);

/* The run-time address minus the link-time address, given one executable mapping of the file. */
bool elf_load_bias(const struct elf *elf, uint64_t map_start, uint64_t map_offset, uint64_t *bias);

struct elf_reloc {
	uint64_t vaddr; /* of the slot */
	uint32_t type;
	const char *symbol; /* or NULL */
	int64_t addend;
	enum {
		ELF_RELOC_OTHER,
		ELF_RELOC_GOT,
		ELF_RELOC_PLT,
		ELF_RELOC_COPY,
		ELF_RELOC_RELATIVE,
		ELF_RELOC_IFUNC
	} kind;
};

/* The dynamic relocations, PLT ones included, by address. */
const struct elf_reloc *elf_relocs(struct elf *elf, size_t *n);

struct elf_note {
	const char *owner; /* "" if it is no string */
	uint32_t type;
	struct bytes data;
};

/* False at the end, where `c->bad` tells whether the notes were cut short. */
bool elf_next_note(struct cursor *c, struct elf_note *note);

/* Cuts `table` after its last NUL, which makes it fit for elf_string(). */
struct bytes elf_string_table(struct bytes table);

static inline const char *elf_string(struct bytes table, uint64_t offset)
{
	return offset < table.n ? (const char *)table.at + offset : "";
}

/* The loader's view of the symbols, which needs no section headers. A table may be empty, and the
 * last three run on to the end of their segment. */
struct elf_dynamic_symbols {
	struct bytes symbols, names;
	struct bytes version_indexes, versions_defined, versions_needed;
};

struct elf_dynamic_symbols elf_dynamic_symbols(const struct elf *elf);

static inline bool elf_is_same_file(const struct elf *a, const struct elf *b)
{
	return a->device == b->device && a->inode == b->inode;
}
