/* go_table.c - decodes Go's function table.
 *
 * A header gives the offsets of five parts: the functions' names, each unit's list of files, the
 * files' names, the runs, and the functions. The last starts with a sorted index of pairs
 * (offset in the code, offset of the function's record).
 *
 * A record says where the function's runs start, one sequence for each column. A run is two
 * varints: the change of the value, and how many instruction units it holds for. So the frame sizes
 *
 *     0 for 4 bytes, 8 for 7 bytes, 40 for 30 bytes      are stored as      +1 4, +8 7, +32 30, 0
 *
 * since every value starts at -1, and a change of 0 ends the sequence. */
#include "elf/go_table.h"

#include "base/sort.h"
#include "elf/go_runtime.h"

#define MAX_FUNCTIONS (1 << 24)
#define MAX_RUN_BYTES (1 << 20) /* of one sequence */
#define INDEX_ENTRY_SIZE 8
#define ABSENT UINT32_MAX

enum {
	FLAG_OUTERMOST = 1,
	FLAG_ASSEMBLY = 4,
};

/* The positions in a record's two trailing lists. */
enum {
	PC_DATA_INLINED_CALL = 2,
	FUNCTION_DATA_INLINED_CALLS = 3,
	FUNCTION_DATA_PARAMETERS = 5,
};

/* A description of parameters is made of these, and of an offset and a size for each scalar. */
enum {
	PARAMETERS_FAR_SCALAR = 0xfb,
	PARAMETERS_CUT,
	PARAMETERS_CLOSE,
	PARAMETERS_OPEN,
	PARAMETERS_END,
};

#define MAX_PARAMETERS_BYTES 256

/* The next part starts where this one ends. */
static bool read_parts(struct bytes whole, struct cursor *header, struct go_table *t)
{
	struct bytes *parts[] = { &t->names, &t->unit_files, &t->file_names, &t->runs,
				  &t->functions };
	uint64_t start = cursor_u64(header);

	for (size_t i = 0; i < COUNT(parts); i++) {
		uint64_t end = i + 1 < COUNT(parts) ? cursor_u64(header) : whole.n;

		if (header->bad || start > end || end > whole.n)
			return false;
		*parts[i] = (struct bytes){ whole.at + start, end - start };
		start = end;
	}
	t->names = elf_string_table(t->names);
	t->file_names = elf_string_table(t->file_names);
	return true;
}

/* The index has one more entry than there are functions, for the end of the last. */
static uint64_t entry_of(const struct go_table *t, size_t index)
{
	return t->text_start + load_le(t->functions.at + index * INDEX_ENTRY_SIZE, 4);
}

bool go_table_open(struct elf *elf, struct go_table *out)
{
	struct go_module module;

	if (!go_runtime_module(elf, &module))
		return false;

	struct bytes whole = elf_bytes_at(elf, module.table);
	struct cursor header = cursor_at(whole, 0);
	uint32_t magic = cursor_u32(&header);
	struct go_table t = {
		.text_start = module.text_start,
		.text_end = module.functions_end,
		.has_start_lines = magic == GO_TABLE_MAGIC_1_20,
	};

	cursor_take(&header, 2);
	t.instruction_unit = cursor_u8(&header);
	uint8_t pointer_size = cursor_u8(&header);
	t.n_functions = cursor_u64(&header);
	cursor_take(&header, 16); /* the number of files; an address that Go 1.26 leaves empty */
	if (magic == GO_TABLE_MAGIC_1_16 || pointer_size != 8 || !t.instruction_unit ||
	    !read_parts(whole, &header, &t) || t.n_functions > MAX_FUNCTIONS ||
	    (t.n_functions + 1) * INDEX_ENTRY_SIZE > t.functions.n)
		return false;
	/* These differ if a linker has put code of its own among Go's, which shifts the rest. */
	if (entry_of(&t, 0) != module.first_function ||
	    entry_of(&t, t.n_functions) != module.functions_end)
		return false;
	if (module.function_data)
		t.function_data = elf_bytes_at(elf, module.function_data);
	*out = t;
	return true;
}

static uint32_t list_entry(struct bytes list, size_t index, uint32_t otherwise)
{
	return index < list.n / 4 ? (uint32_t)load_le(list.at + index * 4, 4) : otherwise;
}

/* Nothing states its size, so it runs to the end of all such data. */
static struct bytes data_of(const struct go_table *t, struct bytes offsets, size_t index)
{
	uint32_t offset = list_entry(offsets, index, ABSENT);

	if (offset == ABSENT || offset >= t->function_data.n)
		return (struct bytes){ 0 };
	return (struct bytes){ t->function_data.at + offset, t->function_data.n - offset };
}

bool go_table_function(const struct go_table *t, size_t index, struct go_function *out)
{
	if (index >= t->n_functions)
		return false;

	struct cursor c = cursor_at(t->functions, list_entry(t->functions, index * 2 + 1, ABSENT));
	*out = (struct go_function){ .entry = entry_of(t, index), .limit = entry_of(t, index + 1) };
	bool is_its_record = t->text_start + cursor_u32(&c) == out->entry;
	out->name = elf_string(t->names, cursor_u32(&c));
	out->arguments_size = (int32_t)cursor_u32(&c);
	cursor_take(&c, 4); /* where it goes on after recovering from a panic */
	out->columns[GO_FRAME_SIZE] = cursor_u32(&c);
	out->columns[GO_FILE] = cursor_u32(&c);
	out->columns[GO_LINE] = cursor_u32(&c);
	uint64_t n_pc_data = cursor_u32(&c);
	out->first_file = cursor_u32(&c);
	out->start_line = t->has_start_lines ? cursor_u32(&c) : 0;
	cursor_take(&c, 1); /* the runtime's number for it */
	uint8_t flags = (uint8_t)cursor_u16(&c);
	uint64_t n_function_data = cursor_u8(&c);
	struct bytes pc_data = cursor_bytes(&c, n_pc_data * 4);
	struct bytes function_data = cursor_bytes(&c, n_function_data * 4);

	out->is_assembly = flags & FLAG_ASSEMBLY;
	out->is_outermost = flags & FLAG_OUTERMOST;
	out->parameters = data_of(t, function_data, FUNCTION_DATA_PARAMETERS);
	out->inlined_calls = data_of(t, function_data, FUNCTION_DATA_INLINED_CALLS);
	if (out->inlined_calls.n)
		out->columns[GO_INLINED_CALL] = list_entry(pc_data, PC_DATA_INLINED_CALL, 0);
	return !c.bad && is_its_record && out->entry < out->limit && out->columns[GO_FRAME_SIZE];
}

bool go_table_function_at(const struct go_table *t, uint64_t vaddr, struct go_function *out)
{
	size_t n_before = SORT_COUNT_BEFORE(i, t->n_functions, entry_of(t, i) <= vaddr);

	return n_before && go_table_function(t, n_before - 1, out) && vaddr >= out->entry &&
	       vaddr < out->limit;
}

struct go_run go_table_runs(const struct go_table *t, const struct go_function *f,
			    enum go_column column)
{
	struct cursor c = cursor_at(t->runs, f->columns[column]);
	size_t size = f->columns[column] ? MIN(cursor_left(&c), MAX_RUN_BYTES) : 0;

	return (struct go_run){ .end = f->entry,
				.value = -1,
				.rest = cursor_sub(&c, size),
				.limit = f->limit,
				.instruction_unit = t->instruction_unit };
}

bool go_table_next_run(struct go_run *run)
{
	if (!run->rest.base)
		return false;

	uint32_t zigzag = (uint32_t)cursor_uleb(&run->rest);

	if (!zigzag && run->has_begun)
		return false;

	/* An empty run is damage. Ending there bounds the work by the function's size. */
	uint64_t length = (uint64_t)(uint32_t)cursor_uleb(&run->rest) * run->instruction_unit;
	if (run->rest.bad || !length || length > run->limit - run->end)
		return false;
	run->has_begun = true;
	run->value = (int32_t)((uint32_t)run->value + ((zigzag >> 1) ^ -(zigzag & 1)));
	run->start = run->end;
	run->end += length;
	return true;
}

bool go_table_run_at(const struct go_table *t, const struct go_function *f, enum go_column column,
		     uint64_t vaddr, struct go_run *out)
{
	for (*out = go_table_runs(t, f, column); go_table_next_run(out);)
		if (vaddr < out->end)
			return vaddr >= out->start;
	return false;
}

uint64_t go_table_end(const struct go_table *t, const struct go_function *f)
{
	struct go_run run = go_table_runs(t, f, GO_FRAME_SIZE);

	while (go_table_next_run(&run))
		continue;
	return run.end;
}

bool go_table_count_parameters(const struct go_function *f, size_t *count)
{
	struct cursor c = cursor_over(f->parameters.at, MIN(f->parameters.n, MAX_PARAMETERS_BYTES));
	int depth = 0;

	*count = 0;
	for (uint8_t code; (code = cursor_u8(&c)) != PARAMETERS_END;) {
		if (c.bad || (code == PARAMETERS_CUT && !depth))
			return false;
		*count += !depth;
		depth += (code == PARAMETERS_OPEN) - (code == PARAMETERS_CLOSE);
		if (code < PARAMETERS_FAR_SCALAR)
			cursor_u8(&c);
	}
	return true;
}

const char *go_table_file(const struct go_table *t, const struct go_function *f, int32_t index)
{
	if (index < 0)
		return NULL;

	uint32_t offset = list_entry(t->unit_files, (size_t)f->first_file + (size_t)index, ABSENT);
	return offset < t->file_names.n ? elf_string(t->file_names, offset) : NULL;
}

bool go_table_inlined_call(const struct go_table *t, const struct go_function *f, int32_t index,
			   struct go_inlined_call *out)
{
	uint64_t size = t->has_start_lines ? 16 : 20, name_at = t->has_start_lines ? 4 : 12;

	if (index < 0)
		return false;

	struct cursor c = cursor_at(f->inlined_calls, (uint64_t)index * size + name_at);
	out->name = elf_string(t->names, cursor_u32(&c));
	out->call_vaddr = f->entry + cursor_u32(&c);
	return !c.bad && out->call_vaddr < f->limit;
}

static int32_t value_at(const struct go_table *t, const struct go_function *f,
			enum go_column column, uint64_t vaddr)
{
	struct go_run run;

	return go_table_run_at(t, f, column, vaddr, &run) ? run.value : -1;
}

size_t go_table_frames(const struct go_table *t, const struct go_function *f, uint64_t vaddr,
		       struct go_frame out[GO_MAX_FRAMES])
{
	for (size_t n = 0;;) {
		int32_t line = value_at(t, f, GO_LINE, vaddr);
		int32_t index = value_at(t, f, GO_INLINED_CALL, vaddr);
		struct go_inlined_call call;
		bool is_inlined =
			n + 1 < GO_MAX_FRAMES && go_table_inlined_call(t, f, index, &call);

		out[n++] = (struct go_frame){
			.name = is_inlined ? call.name : f->name,
			.file = go_table_file(t, f, value_at(t, f, GO_FILE, vaddr)),
			.line = (uint32_t)MAX(line, 0),
			.inlined_call = is_inlined ? index : -1,
		};
		if (!is_inlined)
			return n;
		vaddr = call.call_vaddr;
	}
}
