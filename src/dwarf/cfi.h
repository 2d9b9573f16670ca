/* cfi.h - call frame information, from Go's function table, .eh_frame and .debug_frame. */
#pragma once

#include "elf/elf.h"

enum frame_rule_kind {
	FRAME_SAME, /* also: no rule was given */
	FRAME_UNDEFINED,
	FRAME_AT_OFFSET,   /* saved at CFA + offset */
	FRAME_IS_OFFSET,   /* equals CFA + offset */
	FRAME_IN_REGISTER, /* equals reg + offset */
	FRAME_AT_EXPRESSION,
	FRAME_IS_EXPRESSION,
};

struct frame_rule {
	enum frame_rule_kind kind;
	unsigned reg;
	int64_t offset;
	struct bytes expression;
};

/* How to find the caller's registers at one address. */
struct frame_row {
	uint64_t start, end; /* the addresses for which this row holds */
	uint64_t function_start, function_end;
	struct frame_rule cfa; /* FRAME_IN_REGISTER or FRAME_IS_EXPRESSION */
	struct frame_rule regs[ARCH_MAX_REGS];
	unsigned return_reg;
	bool is_signal_frame;
	bool return_is_signed; /* arm64 pointer authentication */
	uint64_t lsda;         /* the function's exception table, or 0 */
};

/* `debug` may be NULL. Both files must outlive the result. Reads nothing until asked. */
struct frames *cfi_open(struct elf *binary, struct elf *debug);
void cfi_close(struct frames *f);

/* False if nothing valid covers `vaddr`. */
bool cfi_find(struct frames *f, uint64_t vaddr, struct frame_row *row);
