/* go_runtime.h - finds the data by which a Go program describes itself to its runtime. Neither
 * symbols nor debug info are needed. */
#pragma once

#include "elf/elf.h"

/* Link-time addresses from the runtime's `moduledata`. */
struct go_module {
	uint64_t table; /* the header of the function table */
	uint64_t first_function, functions_end, text_start;
	uint64_t types_start, types_end, function_data; /* all 0 if the layout is unknown */
};

#define GO_TABLE_MAGIC_1_16 0xfffffffa
#define GO_TABLE_MAGIC_1_18 0xfffffff0
#define GO_TABLE_MAGIC_1_20 0xfffffff1

/* Ends the linker name of a function that takes its arguments on the stack, where others do not. */
#define GO_STACK_ABI_SUFFIX ".abi0"

/* False before Go 1.16, and in other files. */
bool go_runtime_module(struct elf *elf, struct go_module *out);

/* Whether functions pass values in registers and keep the goroutine in one. They do from Go 1.17
 * on x86-64, and from 1.18 on arm64. */
bool go_runtime_has_register_abi(struct elf *elf);

/* Where a goroutine's number lies in its `g`, which differs between releases; 0 if not found. */
uint32_t go_runtime_goroutine_id_offset(struct elf *elf);

#define GO_ERRNO_TABLE "syscall.errors" /* an array of strings */
#define GO_STRING_SIZE 16
#define GO_TYPE_KIND_AT 23 /* in the runtime's description of a type */

/* These are empty if there is none at `vaddr`. */
struct bytes go_runtime_string(struct elf *elf, uint64_t vaddr);
struct bytes go_runtime_type_name(struct elf *elf, const struct go_module *module, uint64_t vaddr);
