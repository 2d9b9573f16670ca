/* site_pass.c - which of a line's addresses to probe, so that no pass of the line counts twice.
 *
 * One is always taken. Another is taken only if control cannot get from the one to the other, or
 * back, within a pass. A pass has surely ended at the function's entry. Among the copies that gcc
 * made of one statement's marker, it has also ended at any other statement of the function. */
#include "probe/flow.h"
#include "probe/site_private.h"

#define MAX_WORK (1 << 26) /* instructions visited for one line of one copy */

/* The first and last rows at an instruction that start another statement; NULL if none does. */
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

static void find_other_statements(struct walk *w)
{
	const struct line_rows *rows = w->rows;
	const struct line_table *table = rows->table;
	const struct body *b = w->body;

	for (size_t p = 0; p < b->parts.n; p++) {
		for (size_t i = lines_first_from(table, b->parts.at[p].start);
		     i < table->n_rows && table->rows[i].vaddr < b->parts.at[p].end; i++) {
			const struct line_row *row = &table->rows[i];

			if (!row->is_statement || row->end_sequence || row->file != rows->at[0]->file ||
			    row->line == rows->at[0]->line || row->line < rows->first_line ||
			    row->line >= rows->end_line)
				continue;
			const struct body_insn *at = body_insn_at(b, row->vaddr);
			if (!at)
				continue;
			struct others *others = &w->others[at - b->at];
			others->first = others->first ? others->first : row;
			others->last = row;
		}
	}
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
		find_other_statements(&w);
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
