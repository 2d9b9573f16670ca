/* private.h - what the parts of the site finder share. Other files use site.h. */
#pragma once

#include "code/body.h"
#include "dwarf/lines.h"
#include "site/name_match.h"
#include "site/site.h"

/* One call of site_find(). */
struct site_search {
	struct module *m;
	const struct spec *spec;
	const struct site_options *options;
	struct arena *a; /* the caller's */
	struct arena scratch;
	struct bodies bodies;
	struct site_list found; /* in `scratch` */
	bool is_glob;
	struct err *e;
};

/* A function's code: out of line, or inlined. */
struct copy {
	uint64_t entry;
	struct die die;          /* zeroed without debug info */
	const char *func;        /* in the caller's arena, or the module's */
	const char *linker_name; /* or NULL */
	enum name_match match;
	unsigned obscurity; /* of the names for one address, the lowest is kept */
	bool is_inlined;
	struct range_list ranges; /* of an inlined copy that only Go's function table describes */
	bool is_rejoined;         /* as in struct site */
	bool has_view;
	uint32_t view;
	bool is_ifunc; /* `entry` is its resolver */
};

struct copy_list {
	struct copy *at;
	size_t n, cap;
};

/* site.c */

/* A site at `vaddr` with these scopes, which it keeps; its file and line are left unset. */
struct site site_in_scopes(struct module *m, uint64_t vaddr, struct die_list scopes,
			   struct arena *a);
const char *site_function_name(const struct die *function, struct arena *a); /* or NULL */

static inline bool site_is_function(const struct die *scope)
{
	return scope->tag == DW_TAG_subprogram || scope->tag == DW_TAG_inlined_subroutine;
}

/* by_function.c */

/* The copies of the spec's function in which a call starts. None is an error. */
bool site_find_copies(struct site_search *s, struct copy_list *out);
bool site_symbols_have(struct module *m, const char *function);

/* False for a part, a thunk or a wrapper, where a call only goes on. */
bool site_starts_call(struct module *m, const struct die *function, struct arena *scratch);
/* Sorts by address, and leaves one copy for each call. */
void site_drop_repeats(struct site_search *s, struct copy_list *copies);
void site_add_entry(struct site_search *s, const struct copy *copy);

/* by_go_table.c: for Go without debug info */

/* The innermost function or inlined copy at an address; zeroed if the table has none there. */
struct go_frame site_go_frame_at(struct module *m, uint64_t vaddr);

struct go_host_list {
	struct go_function *at;
	size_t n, cap;
};

/* The functions into which the name has been inlined. */
struct go_host_list site_go_hosts(struct module *m, const struct name_pattern *wanted,
				  struct arena *a);
/* `source`, unless NULL, names the file that they must come from. */
void site_go_inlined_copies(struct module *m, const struct name_pattern *wanted, const char *source,
			    struct arena *a, struct copy_list *out);
/* The entry of the inlined copy of `name` that covers `vaddr`; 0 if the table has none. */
uint64_t site_go_copy_entry(const struct body *b, uint64_t vaddr, const char *name,
			    struct arena *a);
/* Whether the instruction may carry the line of code that it is no part of. */
bool site_go_may_be_stray(const struct body *b, const struct insn *insn);
/* Whether it is a call that Go's compiler knows not to return. */
bool site_go_panics(const struct body *b, const struct body_insn *at);
/* `copies` are those of the spec's function, if it names one. */
bool site_go_find_lines(struct site_search *s, const struct copy_list *copies);

/* inlined.c */

/* The function or inlined copy that `copy` was inlined into; zeroed if there is none. */
struct die site_host_of(const struct die *copy);
bool site_same_function(const struct die *a, const struct die *b);
bool site_is_inlined_part(const struct die *copy);
/* Corrects the entries of the inlined copies, and lists a copy once for each that it has. */
void site_place_inlined(struct site_search *s, struct copy_list *copies);
/* Sets `is_rejoined`. No two of the copies may be the same. */
void site_find_rejoined(struct site_search *s, struct copy_list *copies);
/* Moves an inlined copy's entry out of a loop of its own. False if it has to stay there. */
bool site_leave_loop_head(const struct body *b, const struct die *copy, struct site *site,
			  struct arena *a);

/* by_line.c */

bool site_find_lines(struct site_search *s);

/* Where a function is declared. `path` is NULL if that is not known. */
struct declaration {
	const char *path;
	uint32_t line;
};

struct declaration site_declaration(const struct die *function);

/* Finds the scopes that the rows of one unit belong to. Set `unit`; release `arena`. */
struct owners {
	struct dwarf_unit *unit;
	struct arena arena;
	struct die function; /* the last that was asked about, which the rest describes */
	/* Each is_stmt row marks the start of one statement, as in most of gcc's optimised code. */
	bool has_markers;
	struct {
		struct owner *at;
		size_t n, cap;
	} copies;
};

/* The inlined copy whose start `row` marks. False if it may mark something else. */
bool site_marked_copy(struct owners *o, const struct line_row *row, struct die *out);

/* The rows of one line in one copy of a function. */
struct line_rows {
	const struct line_table *table;
	const struct line_row **at; /* in the table's order */
	size_t n, cap;
	struct die copy;
	bool are_markers;
	uint32_t first_line, end_line; /* between these, a row of the file is the function's own */
};

/* `addresses` are those of one statement, in order; it lies on `line` in the last function of
 * `scopes`. If they belong to several turns of an unrolled loop, moves the first of each turn to
 * the front and gives their number. Otherwise gives 0. */
size_t site_one_per_turn(const struct die_list *scopes, uint32_t line, uint64_t *addresses,
			 size_t n);

/* site.c */
