/* address.h - what lies at an address: PLT stubs, relocations and IFUNC targets. */
#pragma once

#include "code/body.h"
#include "dwarf/module.h"

/* Small facts about an address in a binary, for those who follow its instructions. */

/* The bytes from `vaddr` on; empty unless they are mapped to be run. */
struct bytes address_at(const struct module *m, uint64_t vaddr);

/* The dynamic relocation of the word at `vaddr`, or NULL. */
const struct elf_reloc *address_reloc_at(struct module *m, uint64_t vaddr);

/* The link-time address that the word at `vaddr` holds once it is relocated; 0 if not known. */
uint64_t address_pointer_at(struct module *m, uint64_t vaddr);

bool address_is_plt(struct module *m, uint64_t vaddr);

/* The linker name of what a call to `vaddr` reaches, through the PLT too; NULL if not known. */
const char *address_callee_name(struct module *m, uint64_t vaddr);

/* The function symbol that covers `vaddr`, or NULL. */
const struct symbol *address_symbol(struct module *m, uint64_t vaddr);

/* "fee+0x1", or the address in hex. */
const char *address_label(struct module *m, uint64_t vaddr, struct arena *a);

/* Whether the row has the stack as a call leaves it. */
bool address_row_is_entry(const struct module *m, const struct frame_row *row);

/* Whether frame information shows that the stack at `vaddr` is not as it was on entry. */
bool address_has_frame(struct module *m, uint64_t vaddr);

bool address_file_is_go(const struct module *m);
/* False for the C in a Go program. */
bool address_is_go(struct module *m, uint64_t vaddr);

/* Follows the constants in registers along a run of instructions. Ready when zeroed. */
struct code_constants {
	uint64_t of[ARCH_MAX_REGS]; /* 0 if not known */
};

struct code_reference {
	uint64_t value;   /* the address that the instruction puts in a register, or 0 */
	uint64_t operand; /* the fixed address of its memory operand, or of the array it indexes */
};

struct code_reference address_step(struct code_constants *known, const struct insn *insn);

/* The implementations that an IFUNC's resolver chooses from. */

struct ifunc_list {
	uint64_t *at;
	size_t n, cap;
};

/* Appends the entry of each function whose address the resolver takes, once. */
void address_ifunc_implementations(struct bodies *cache, struct module *m, uint64_t resolver,
				   struct arena *a, struct ifunc_list *out);
