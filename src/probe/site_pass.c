/* site_pass.c - which of a line's addresses to probe, so that no pass of the line counts twice.
 *
 * One is always taken. Another is taken only if control cannot get from the one to the other, or
 * back, within a pass. A pass has surely ended at the function's entry. Among the copies that gcc
 * made of one statement's marker, it has also ended at the head of a loop on another line. */
#include "base/hash.h"
#include "probe/flow.h"
#include "probe/site_private.h"

#define MAX_WORK (1 << 26) /* instructions visited for one line of one copy */

/* The first and last rows at an instruction that end a pass; NULL if none does. */
struct others {
	const struct line_row *first, *last;
};

struct walk {
	const struct body *body;
	const struct line_rows *rows;
	uint64_t entry;
	struct others *others; /* by instruction */
	struct flow flow;
	size_t work;
};

struct row_list {
	const struct line_row **at;
	size_t n, cap;
};

static struct row_list other_statements(const struct walk *w, struct arena *a)
{
	const struct line_rows *rows = w->rows;
	const struct line_table *table = rows->table;
	const struct range_list *parts = &w->body->parts;
	struct row_list found = { 0 };

	for (const struct range *part = parts->at; part < parts->at + parts->n; part++) {
		for (size_t i = lines_first_from(table, part->start);
		     i < table->n_rows && table->rows[i].vaddr < part->end; i++) {
			const struct line_row *row = &table->rows[i];

			if (row->is_statement && !row->end_sequence &&
			    row->file == rows->at[0]->file && row->line != rows->at[0]->line &&
			    row->line >= rows->first_line && row->line < rows->end_line)
				*ARENA_PUSH(a, &found) = row;
		}
	}
	return found;
}

/* Not any statement will do, since gcc also repeats runs of markers within one pass. The head of a
 * loop shows by having several: for the statement, the test and the step. */
static void find_ends_of_passes(struct walk *w, struct arena *a)
{
	struct row_list rows = other_statements(w, a);
	struct hash firsts = { 0 }, heads = { 0 };

	for (size_t i = 0; i < rows.n; i++) {
		const struct line_row **first =
			(const struct line_row **)hash_put_u64(&firsts, rows.at[i]->line);

		if (!*first)
			*first = rows.at[i];
		if ((*first)->column != rows.at[i]->column ||
		    rows.at[i]->line == w->rows->first_line)
			*hash_put_u64(&heads, rows.at[i]->line) = w;
	}
	for (size_t i = 0; i < rows.n; i++) {
		const struct body_insn *at = body_insn_at(w->body, rows.at[i]->vaddr);

		if (!at || !hash_get_u64(&heads, rows.at[i]->line))
			continue;
		struct others *others = &w->others[at - w->body->at];
		others->first = others->first ? others->first : rows.at[i];
		others->last = rows.at[i];
	}
	hash_free(&firsts);
	hash_free(&heads);
}

static bool may_lead_to(struct walk *w, const struct line_row *from, const struct line_row *to)
{
	const struct body *b = w->body;
	const struct body_insn *start = body_insn_at(b, from->vaddr);
	bool are_copies = w->rows->are_markers && from->column == to->column;

	if (!start || from->vaddr == to->vaddr || (w->work += b->n) > MAX_WORK)
		return true;
	const struct line_row *last = w->others[start - b->at].last;
	if (are_copies && last && last > from)
		return false;

	flow_restart(&w->flow);
	flow_add_successors(&w->flow, start);
	for (const struct body_insn *at; (at = flow_next(&w->flow));) {
		const struct line_row *other = are_copies ? w->others[at - b->at].first : NULL;

		if (at->vaddr == to->vaddr && !(other && other < to))
			return true;
		if (!other && at->vaddr != w->entry)
			flow_add_successors(&w->flow, at);
	}
	return false;
}

/* gdb takes the lowest address. But a cold part may lie lower than the code that leads to it, and
 * of gcc's markers the leftmost is where the line begins. */
static uint64_t lateness(const struct walk *w, const struct line_row *row)
{
	struct range hot = w->body->parts.at[0];
	uint64_t column = w->rows->are_markers ? row->column : 0;

	return column << 1 | (row->vaddr < hot.start || row->vaddr >= hot.end);
}

static void put_earliest_next(const struct walk *w, struct line_rows *rows, size_t from)
{
	size_t best = from;

	for (size_t i = from + 1; i < rows->n; i++)
		if (lateness(w, rows->at[i]) < lateness(w, rows->at[best]))
			best = i;

	const struct line_row *row = rows->at[best];
	memmove(rows->at + from + 1, rows->at + from, (best - from) * sizeof(*rows->at));
	rows->at[from] = row;
}

void site_choose_rows(const struct body *b, struct line_rows *rows)
{
	struct arena scratch = { 0 };
	struct walk w = { b, rows };
	size_t n_kept = 0;

	if (rows->n < 2)
		return;
	ranges_entry(&rows->copy, &w.entry);
	w.others = arena_array(&scratch, b->n, sizeof(*w.others));
	w.flow = flow_over(b, &scratch);
	if (rows->are_markers)
		find_ends_of_passes(&w, &scratch);
	for (size_t i = 0; i < rows->n && w.work <= MAX_WORK; i++) {
		size_t k = 0;

		put_earliest_next(&w, rows, i);
		while (k < n_kept && !may_lead_to(&w, rows->at[k], rows->at[i]) &&
		       !may_lead_to(&w, rows->at[i], rows->at[k]))
			k++;
		if (k == n_kept)
			rows->at[n_kept++] = rows->at[i];
	}
	rows->n = n_kept;
	arena_free(&scratch);
}
