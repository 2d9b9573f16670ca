/* go_table.h - Go's function table (pclntab), as Go 1.18 and later write it. The runtime needs it
 * for tracebacks and garbage collection, so no stripping removes it.
 * Everything that is handed out is borrowed from the ELF file. */
#pragma once

#include "elf/elf.h"

struct go_table {
	size_t n_functions;
	uint64_t text_start, text_end; /* all of the file's Go code lies between these */

	struct bytes names, unit_files, file_names, runs, functions;
	struct bytes
		function_data; /* empty if it was not found; then nothing is known as inlined */
	uint8_t instruction_unit;
	bool has_start_lines; /* from Go 1.20, which also changed the entries of inlined calls */
};

/* False if the file has none, or one of an unknown format. */
bool go_table_open(struct elf *elf, struct go_table *out);

/* The tables that give a number for each address of a function. */
enum go_column {
	GO_FRAME_SIZE,   /* how far the stack pointer lies below its value on entry */
	GO_FILE,         /* for go_table_file() */
	GO_LINE,         /* in the innermost inlined function */
	GO_INLINED_CALL, /* for go_table_inlined_call(); negative in the function's own code */
	GO_COLUMNS,
};

struct go_function {
	const char *name;
	uint64_t entry, limit;  /* padding comes before `limit`, where the next function starts */
	int32_t arguments_size; /* of its stack arguments, stack results and spill slots together */
	uint32_t start_line;    /* of its name; 0 before Go 1.20 */
	bool is_assembly;
	bool is_outermost; /* nothing calls it: a stack ends here */

	uint32_t columns[GO_COLUMNS], first_file;
	struct bytes inlined_calls, parameters;
};

/* False for C code that Go's linker listed, and on damage. */
bool go_table_function(const struct go_table *t, size_t index, struct go_function *out);
bool go_table_function_at(const struct go_table *t, uint64_t vaddr, struct go_function *out);

/* The addresses from `start` up to `end`, for which one column has `value`. */
struct go_run {
	uint64_t start, end;
	int32_t value;

	struct cursor rest;
	uint64_t limit;
	uint8_t instruction_unit;
	bool has_begun;
};

/* go_table_next_run() gives the first run, and false after the last. */
struct go_run go_table_runs(const struct go_table *t, const struct go_function *f,
			    enum go_column column);
bool go_table_next_run(struct go_run *run);
bool go_table_run_at(const struct go_table *t, const struct go_function *f, enum go_column column,
		     uint64_t vaddr, struct go_run *out);

/* Where the function's instructions end. */
uint64_t go_table_end(const struct go_table *t, const struct go_function *f);

/* How many parameters a traceback would print. False if it would leave some out, as it does after
 * ten words, or if that is not known. */
bool go_table_count_parameters(const struct go_function *f, size_t *count);

const char *go_table_file(const struct go_table *t, const struct go_function *f,
			  int32_t index); /* or NULL */

struct go_inlined_call {
	const char *name;
	uint64_t call_vaddr; /* an instruction of the caller, on the line of the call */
};

bool go_table_inlined_call(const struct go_table *t, const struct go_function *f, int32_t index,
			   struct go_inlined_call *out);

/* A function or inlined copy that covers an address. */
struct go_frame {
	const char *name, *file; /* `file` may be NULL */
	uint32_t line;
	int32_t inlined_call; /* negative for the function itself */
};

#define GO_MAX_FRAMES 64

/* Innermost first, ending with `f` itself. Gives how many there are. */
size_t go_table_frames(const struct go_table *t, const struct go_function *f, uint64_t vaddr,
		       struct go_frame out[GO_MAX_FRAMES]);
