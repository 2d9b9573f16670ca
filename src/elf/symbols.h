/* symbols.h - the symbols of a binary, merged from .symtab, .dynsym, its debug file and its
 * MiniDebugInfo, or for a stripped Go program from its function table. Indexes are built on first
 * use. Results are borrowed until symbols_close(). */
#pragma once

#include "elf/elf.h"

enum symbol_kind {
	SYMBOL_FUNCTION,
	SYMBOL_IFUNC,
	SYMBOL_DATA,
	SYMBOL_TLS,
	SYMBOL_OTHER
};

struct symbol {
	const char *name;    /* the linker's, without a version */
	const char *version; /* or NULL */
	const char *source;  /* a local symbol's STT_FILE name, or NULL */
	uint64_t vaddr, size;
	uint32_t name_length;
	enum symbol_kind kind;
	bool is_global, is_weak; /* a weak symbol is global too */
	bool is_exported;        /* in .dynsym */
	bool is_old_version;     /* NAME@V, not NAME@@V */
	bool is_from_go_table;
};

struct symbol_list {
	const struct symbol **at;
	size_t n, cap;
};

/* `debug` may be NULL. Both files must outlive the result. Damaged tables yield fewer symbols. */
struct symbols *symbols_open(struct elf *binary, struct elf *debug);

struct symbols_other_work {
	void (*run)(void *context);
	void *context;
};

/* The same on another processor, while this thread does the other work, which may use the files. */
struct symbols *symbols_open_beside(struct elf *binary, struct elf *debug,
				    struct symbols_other_work other);
void symbols_close(struct symbols *s);

/* Every defined symbol once (once for each version that it has), in no order. */
const struct symbol *symbols_all(const struct symbols *s, size_t *n);

/* Appends the symbols with exactly this linker name. */
void symbols_named(struct symbols *s, const char *name, struct arena *a, struct symbol_list *out);

/* Appends the functions and IFUNCs that start at `vaddr`, the best-known name first. */
void symbols_starting_at(struct symbols *s, uint64_t vaddr, struct arena *a,
			 struct symbol_list *out);

/* The function or data object that covers `vaddr`, by its best-known name (`malloc` before
 * `__GI___libc_malloc`); NULL if none does. */
const struct symbol *symbols_covering(struct symbols *s, uint64_t vaddr);

/* Whether the file leaves `name` for another file to define. */
bool symbols_imports(const struct symbols *s, const char *name);
