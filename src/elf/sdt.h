/* sdt.h - SDT (USDT) markers, from .note.stapsdt. */
#pragma once

#include "elf/elf.h"

enum sdt_operand {
	SDT_UNKNOWN,  /* a form that is not understood */
	SDT_CONSTANT, /* offset */
	SDT_REGISTER, /* base >> base_shift */
	SDT_VECTOR_REGISTER,
	SDT_THREAD_LOCAL,
	SDT_MEMORY,         /* at symbol + offset + base + index * scale; each part may be absent */
	SDT_SYMBOL_ADDRESS, /* symbol + offset */
};

struct sdt_arg {
	const char *text; /* as the note has it: "-4@%edi" */
	enum sdt_operand operand;
	uint8_t size;
	bool is_signed, is_float;
	uint8_t base, index; /* ARCH_NO_REG if absent; sym(%rip) has no base */
	uint8_t base_shift, scale;
	uint8_t index_size; /* bytes of the index register that count; a 4-byte index is signed */
	const char *symbol; /* or NULL */
	int64_t offset;
	bool index_is_unsigned; /* the exception to that: arm64's uxtw */
};

/* One site. A marker with several sites has several of these. */
struct sdt_marker {
	const char *provider, *name;
	uint64_t vaddr, semaphore_vaddr; /* corrected for prelinking; no semaphore is 0 */
	struct sdt_arg *args;
	size_t n_args;
};

struct sdt_list {
	struct sdt_marker *at;
	size_t n, cap;
};

/* Appends the markers in the notes' order. A file with none is no error. */
bool sdt_read(struct elf *elf, struct arena *a, struct sdt_list *out, struct err *e);

/* One argument, which is borrowed. The size is 8 where none is stated. */
struct sdt_arg sdt_parse_arg(const struct arch *arch, const char *text, struct arena *a);
