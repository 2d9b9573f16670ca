/* Line number programs: DWARF 5, section 6.2. */
#include "dwarf/lines.h"

#include "base/glob.h"
#include "base/progress.h"
#include "base/sort.h"
#include "dwarf/private.h"

#define MAX_FILES (1 << 18)
#define MAX_PATH 4096

enum {
	LNCT_PATH = 1,
	LNCT_DIRECTORY_INDEX
};

enum {
	LNS_EXTENDED,
	LNS_COPY,
	LNS_ADVANCE_PC,
	LNS_ADVANCE_LINE,
	LNS_SET_FILE,
	LNS_SET_COLUMN,
	LNS_NEGATE_STMT,
	LNS_SET_BASIC_BLOCK,
	LNS_CONST_ADD_PC,
	LNS_FIXED_ADVANCE_PC,
	LNS_SET_PROLOGUE_END,
	LNS_SET_EPILOGUE_BEGIN,
};

enum {
	LNE_END_SEQUENCE = 1,
	LNE_SET_ADDRESS,
	LNE_DEFINE_FILE,
	LNE_SET_DISCRIMINATOR
};

struct path_list {
	struct path_entry {
		const char *name;
		uint64_t folder;
	} * at;
	size_t n, cap;
};

struct line_program {
	struct dwarf_unit *unit;
	struct arena *scratch;
	struct cursor code;
	uint16_t version;
	uint8_t instruction_size, line_range, opcode_base;
	int8_t line_base;
	bool default_is_statement;
	struct bytes operand_counts;
	struct path_list folders, files;

	struct line_row state;
	struct {
		struct line_row *at;
		size_t n, cap;
	} rows;
	struct {
		struct sequence {
			uint64_t start;
			size_t first, n;
		} * at;
		size_t n, cap;
	} sequences;
	size_t sequence_first;
	bool is_out_of_order;
};

static void read_old_file(struct line_program *p, struct cursor *c, const char *name)
{
	struct path_entry entry = { name, cursor_uleb(c) };

	cursor_uleb(c); /* time */
	cursor_uleb(c); /* size */
	if (p->files.n < MAX_FILES)
		*ARENA_PUSH(p->scratch, &p->files) = entry;
}

static void read_old_paths(struct line_program *p, struct cursor *c)
{
	ARENA_PUSH(p->scratch, &p->folders)->name = "";
	ARENA_PUSH(p->scratch, &p->files)->name = "";
	for (const char *name; *(name = cursor_string(c));)
		ARENA_PUSH(p->scratch, &p->folders)->name = name;
	for (const char *name; *(name = cursor_string(c));)
		read_old_file(p, c, name);
}

static void read_paths(struct line_program *p, struct cursor *c, struct dwarf_unit *unit,
		       struct path_list *out)
{
	uint8_t n_fields = cursor_u8(c);
	struct cursor format = *c;

	for (unsigned i = 0; i < 2u * n_fields; i++)
		cursor_uleb(c);
	uint64_t count = cursor_uleb(c);
	c->bad |= count > MAX_FILES || count > cursor_left(c);
	while (count-- && !c->bad) {
		struct path_entry entry = { "" };
		struct cursor fields = format;

		for (unsigned i = 0; i < n_fields; i++) {
			uint64_t content = cursor_uleb(&fields);
			struct attr value = { .unit = unit,
					      .form = (uint16_t)cursor_uleb(&fields) };

			if (!form_read(c, &value))
				continue;
			if (content == LNCT_PATH && value.string)
				entry.name = value.string;
			else if (content == LNCT_DIRECTORY_INDEX)
				entry.folder = value.number;
		}
		*ARENA_PUSH(p->scratch, out) = entry;
	}
}

static bool read_header(struct line_program *p)
{
	struct dwarf_unit format = *p->unit; /* the table has an offset size of its own */
	struct attr offset;

	if (!die_own_attr(&p->unit->private->root, DW_AT_stmt_list, &offset))
		return false;
	struct cursor length = cursor_at(
		units_section_part(offset.unit, DEBUG_LINE, offset.number, 4), offset.number);
	/* The escape to a 64-bit length is itself so large that it asks for all the rest. */
	uint64_t size = UINT64_C(4) + cursor_u32(&length);
	struct cursor section = cursor_at(
		units_section_part(offset.unit, DEBUG_LINE, offset.number, size), offset.number);
	p->code = units_take_contribution(&section, &format.offset_size);
	p->version = cursor_u16(&p->code);
	if (p->version >= 5)
		cursor_take(&p->code, 2); /* the sizes of an address and a segment */

	struct cursor c = cursor_sub(&p->code, cursor_uint(&p->code, format.offset_size));
	p->instruction_size = cursor_u8(&c);
	if (p->version >= 4)
		cursor_u8(&c); /* operations in an instruction, for VLIW machines */
	p->default_is_statement = cursor_u8(&c);
	p->line_base = (int8_t)cursor_u8(&c);
	p->line_range = cursor_u8(&c);
	p->opcode_base = cursor_u8(&c);
	p->operand_counts = cursor_bytes(&c, p->opcode_base - UINT64_C(1));
	if (p->version >= 5) {
		read_paths(p, &c, &format, &p->folders);
		read_paths(p, &c, &format, &p->files);
	} else {
		read_old_paths(p, &c);
	}
	if (c.bad || p->version < 2 || p->version > 5 || !p->line_range)
		return dwarf_unit_damaged(p->unit, "a bad line table header");
	return true;
}

static const char *join(struct arena *a, const char *folder, const char *name)
{
	if (!*folder || *name == '/')
		return name;
	size_t head = strnlen(folder, MAX_PATH), tail = strnlen(name, MAX_PATH);
	char *path = memcpy(arena_alloc(a, head + tail + 2), folder, head);

	if (path[head - 1] != '/')
		path[head++] = '/';
	memcpy(path + head, name, tail);
	return path;
}

static struct line_file file_at(const struct line_program *p, size_t index, struct arena *a)
{
	const struct path_entry *file = &p->files.at[index];
	const char *folder = file->folder < p->folders.n ? p->folders.at[file->folder].name : "";
	const char *top = p->version >= 5 && p->folders.n ? p->folders.at[0].name : "";

	if (!*file->name)
		return (struct line_file){ "", "" };
	/* Folder 0 is the unit's own. */
	const char *name = file->folder ? join(a, folder, file->name) : file->name;
	return (struct line_file){ join(a, *top ? top : p->unit->comp_dir, name), name };
}

static void reset(struct line_program *p)
{
	p->state =
		(struct line_row){ .line = 1, .file = 1, .is_statement = p->default_is_statement };
	p->sequence_first = p->rows.n;
	p->is_out_of_order = false;
}

static void emit_row(struct line_program *p)
{
	struct line_row *state = &p->state;

	if (p->rows.n > p->sequence_first && p->rows.at[p->rows.n - 1].vaddr > state->vaddr)
		p->is_out_of_order = true;
	*ARENA_PUSH(p->scratch, &p->rows) = *state;
	state->view++;
	state->discriminator = 0;
	state->prologue_end = state->epilogue_begin = false;
}

static void end_sequence(struct line_program *p)
{
	p->state.end_sequence = true;
	emit_row(p);

	struct sequence sequence = { p->rows.at[p->sequence_first].vaddr, p->sequence_first,
				     p->rows.n - p->sequence_first };
	if (dwarf_is_code(p->unit->dwarf, sequence.start) && !p->is_out_of_order &&
	    sequence.start < p->state.vaddr)
		*ARENA_PUSH(p->scratch, &p->sequences) = sequence;
	else
		p->rows.n = p->sequence_first;
	reset(p);
}

static void advance(struct line_program *p, uint64_t instructions)
{
	p->state.vaddr += instructions * p->instruction_size;
	if (instructions)
		p->state.view = 0;
}

static void run_extended(struct line_program *p)
{
	struct cursor c = cursor_sub(&p->code, cursor_uleb(&p->code));

	switch (cursor_u8(&c)) {
	case LNE_END_SEQUENCE:
		end_sequence(p);
		break;
	case LNE_SET_ADDRESS:
		p->state.vaddr = cursor_uint(&c, cursor_left(&c));
		p->state.view = 0;
		break;
	case LNE_DEFINE_FILE:
		read_old_file(p, &c, cursor_string(&c));
		break;
	case LNE_SET_DISCRIMINATOR:
		p->state.discriminator = (uint32_t)cursor_uleb(&c);
		break;
	default:
		break;
	}
}

static void run_standard(struct line_program *p, uint8_t opcode)
{
	struct line_row *state = &p->state;
	struct cursor *c = &p->code;

	switch (opcode) {
	case LNS_EXTENDED:
		run_extended(p);
		break;
	case LNS_COPY:
		emit_row(p);
		break;
	case LNS_ADVANCE_PC:
		advance(p, cursor_uleb(c));
		break;
	case LNS_ADVANCE_LINE:
		state->line += (uint32_t)cursor_sleb(c);
		break;
	case LNS_SET_FILE:
		state->file = (uint32_t)cursor_uleb(c);
		break;
	case LNS_SET_COLUMN:
		state->column = (uint16_t)cursor_uleb(c);
		break;
	case LNS_NEGATE_STMT:
		state->is_statement = !state->is_statement;
		break;
	case LNS_CONST_ADD_PC:
		advance(p, (255u - p->opcode_base) / p->line_range);
		break;
	case LNS_FIXED_ADVANCE_PC: /* the one way to move on that keeps counting views */
		state->vaddr += cursor_u16(c);
		break;
	case LNS_SET_PROLOGUE_END:
		state->prologue_end = true;
		break;
	case LNS_SET_EPILOGUE_BEGIN:
		state->epilogue_begin = true;
		break;
	default:
		for (unsigned i = 0; i < p->operand_counts.at[opcode - 1]; i++)
			cursor_uleb(c);
	}
}

#define USUAL_BYTES_PER_ROW 4
#define MOST_ROWS_EXPECTED 60000

static void run(struct line_program *p)
{
	/* Room for the usual number of rows spares moving them as they grow. */
	p->rows.cap = MIN(cursor_left(&p->code) / USUAL_BYTES_PER_ROW, MOST_ROWS_EXPECTED);
	p->rows.at = arena_array(p->scratch, p->rows.cap, sizeof(*p->rows.at));
	reset(p);
	while (cursor_left(&p->code)) {
		uint8_t opcode = cursor_u8(&p->code);

		if (opcode < p->opcode_base) {
			run_standard(p, opcode);
			continue;
		}
		opcode -= p->opcode_base;
		advance(p, opcode / p->line_range);
		p->state.line += (uint32_t)(p->line_base + opcode % p->line_range);
		emit_row(p);
	}
	if (p->code.bad)
		dwarf_unit_damaged(p->unit, "a line table that is cut short");
}

static int by_start(const void *a, const void *b)
{
	return COMPARE(((const struct sequence *)a)->start, ((const struct sequence *)b)->start);
}

static void keep_rows(struct line_program *p, struct arena *a, struct line_table *table)
{
	struct line_row *rows = arena_array(a, p->rows.n, sizeof(*rows));
	size_t n = 0;

	SORT_LIST(&p->sequences, by_start);
	for (size_t i = 0; i < p->sequences.n; i++) {
		const struct sequence *sequence = &p->sequences.at[i];

		/* Of functions that the linker folded into one, the first speaks for all. */
		if (n && sequence->start < rows[n - 1].vaddr)
			continue;
		memcpy(rows + n, p->rows.at + sequence->first, sequence->n * sizeof(*rows));
		n += sequence->n;
	}
	/* Callers index `files` with what a row says. The spare last entry has no name. */
	for (size_t i = 0; i < n; i++) {
		if (rows[i].file >= p->files.n) {
			rows[i].file = (uint32_t)p->files.n;
			table->n_files = p->files.n + 1;
		}
	}
	table->rows = rows;
	table->n_rows = n;
}

/* Units can share a table and files a folder, so a small file could ask for any amount. */
static bool take_memory(struct dwarf_unit *unit, size_t size)
{
	struct dwarf_file *main = unit->dwarf->main;
	struct bytes section = main->is_lazy[DEBUG_LINE] ? main->sections[DEBUG_LINE]
							 : units_file_section(main, DEBUG_LINE);
	size_t allowed = section.n * 64 + (1 << 29);

	unit->dwarf->line_table_bytes += size;
	return unit->dwarf->line_table_bytes <= allowed ||
	       dwarf_unit_damaged(unit, "line tables that are too large");
}

static bool keep_files(const struct line_program *p, struct arena *a, struct line_table *table)
{
	struct line_file *files = arena_array(a, p->files.n + 1, sizeof(*files));

	for (size_t i = 0; i < p->files.n; i++) {
		files[i] = file_at(p, i, a);
		if (!take_memory(p->unit, sizeof(*files) + 2 * strnlen(files[i].path, MAX_PATH)))
			return false;
	}
	files[p->files.n] = (struct line_file){ "", "" };
	table->files = files;
	table->n_files = p->files.n;
	return true;
}

const struct line_table *lines_of(struct dwarf_unit *unit)
{
	if (unit->private->skeleton)
		unit = unit->private->skeleton;
	if (unit->private->lines)
		return unit->private->lines;

	struct arena scratch = { 0 }, *a = &unit->dwarf->arena;
	struct line_table *table = ARENA_NEW(a, struct line_table);
	struct line_program p = { .unit = unit, .scratch = &scratch };

	if (take_memory(unit, 0) && read_header(&p)) {
		/* Type units and partial units borrow a table for its files alone. */
		if (!units_is_type(unit) && unit->private->root.tag != DW_TAG_partial_unit)
			run(&p);
		if (take_memory(unit, p.rows.n * sizeof(*p.rows.at)) && keep_files(&p, a, table))
			keep_rows(&p, a, table);
	}
	arena_free(&scratch);
	return unit->private->lines = table;
}

size_t lines_first_from(const struct line_table *table, uint64_t vaddr)
{
	return SORT_COUNT_BEFORE(i, table->n_rows, table->rows[i].vaddr < vaddr);
}

/* gdb passes over rows with no line, and of those at one address takes the last statement. */
const struct line_row *lines_at(const struct line_table *table, uint64_t vaddr)
{
	const struct line_row *best = NULL;

	for (size_t i = lines_first_from(table, vaddr + 1); i--;) {
		const struct line_row *row = &table->rows[i];

		if (row->end_sequence || (best && row->vaddr != best->vaddr))
			break;
		if (row->line && row->is_statement)
			return row;
		if (row->line && !best)
			best = row;
	}
	return best;
}

const char *lines_file_of(const struct die *die, unsigned attr_name)
{
	struct attr attr;

	if (!die_attr(die, attr_name, &attr) || attr.class != ATTR_CONSTANT)
		return NULL;
	const struct line_table *table = lines_of(attr.unit);
	if (attr.number >= table->n_files || !*table->files[attr.number].path)
		return NULL;
	return table->files[attr.number].path;
}

static bool matches_tail(const char *wanted, const char *path)
{
	bool is_glob = glob_has_wildcard(wanted);

	for (const char *tail = path;; tail++) {
		if (str_equal(wanted, tail) || (is_glob && glob_match(wanted, tail)))
			return true;
		tail = strchr(tail, '/');
		if (!tail || *wanted == '/')
			return false;
	}
}

/* Without "." and doubled slashes, and with each ".." taken out with the folder before it. */
static bool simplify(const char *path, char out[MAX_PATH])
{
	size_t n = 0, floor;

	if (strnlen(path, MAX_PATH) >= MAX_PATH - 1)
		return false;
	if (*path == '/')
		out[n++] = '/';
	for (floor = n; *path; path += strspn(path, "/")) {
		size_t length = strcspn(path, "/");
		bool is_up = length == 2 && path[0] == '.' && path[1] == '.';

		if (is_up && n > floor) {
			for (n--; n > floor && out[n - 1] != '/';)
				n--;
		} else if (length > 1 || (length && *path != '.')) {
			memcpy(out + n, path, length);
			n += length;
			out[n++] = '/';
			floor = is_up ? n : floor;
		}
		path += length;
	}
	out[n ? n - 1 : 0] = '\0';
	return true;
}

static bool may_match(const char *wanted, const char *path)
{
	return str_equal(path_base(wanted), path_base(path)) || glob_has_wildcard(wanted);
}

bool lines_path_matches(const char *wanted, const char *path)
{
	char simple_wanted[MAX_PATH], simple_path[MAX_PATH];

	if (!*wanted || !*path || !may_match(wanted, path))
		return false;
	return matches_tail(wanted, path) ||
	       (simplify(wanted, simple_wanted) && simplify(path, simple_path) &&
		matches_tail(simple_wanted, simple_path));
}

static bool lists_file(struct dwarf_unit *unit, const char *wanted)
{
	struct arena scratch = { 0 };
	struct line_program p = { .unit = unit, .scratch = &scratch };
	bool found = false;

	if (read_header(&p))
		for (size_t i = 0; i < p.files.n && !found; i++)
			found = may_match(wanted, p.files.at[i].name) &&
				lines_path_matches(wanted, file_at(&p, i, &scratch).path);
	arena_free(&scratch);
	return found;
}

struct file_query {
	const char *wanted;
	bool is_listed;
};

static void look_for_file(struct dwarf_unit *view, void *context)
{
	struct file_query *query = context;

	query->is_listed = lists_file(view, query->wanted);
}

static bool may_list_file(struct dwarf_unit *unit, const char *wanted)
{
	struct file_query query = { .wanted = wanted };

	return !units_show_root(unit, look_for_file, &query) || query.is_listed;
}

void lines_units_using(struct dwarf *dw, const char *wanted, struct arena *a,
		       struct die_list *roots)
{
	const struct unit_list *units = units_skim(dw->main);
	struct progress progress = { .what = "reading line tables of", .subject = dw->path };
	struct unit_list chosen = { 0 };

	for (size_t i = 0; i < units->n; i++) {
		progress_step(&progress, i, units->n);
		if (may_list_file(units->at[i], wanted))
			*ARENA_PUSH(a, &chosen) = units->at[i];
	}
	/* Several threads unpack the whole quicker than one unpacks much of it. */
	if (chosen.n > units->n / 2)
		units_fetch(dw->main, 0, UINT64_MAX);
	for (size_t i = 0; i < chosen.n; i++) {
		progress_step(&progress, i, chosen.n);
		if (units_load_compiled(chosen.at[i]) && lists_file(chosen.at[i], wanted))
			*ARENA_PUSH(a, roots) = split_resolve(chosen.at[i])->private->root;
	}
	progress_end(&progress);
}
