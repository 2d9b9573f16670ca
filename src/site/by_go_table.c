/* by_go_table.c - inlined copies and source lines in a Go program that has no debug info.
 *
 * The function table gives each instruction its line and its inlined call, but marks no entries
 * and no statements. So a site is the first such instruction that control can reach. */
#include "base/hash.h"
#include "base/scan.h"
#include "code/address.h"
#include "site/private.h"

#define MAX_INLINED_CALLS (1 << 16) /* in one function */

static bool find_function(struct module *m, uint64_t vaddr, struct go_function *out)
{
	return module_go_table(m) && go_table_function_at(module_go_table(m), vaddr, out);
}

struct go_frame site_go_frame_at(struct module *m, uint64_t vaddr)
{
	struct go_frame frames[GO_MAX_FRAMES] = { 0 };
	struct go_function function;

	if (find_function(m, vaddr, &function))
		go_table_frames(module_go_table(m), &function, vaddr, frames);
	return frames[0];
}

static int32_t *column_by_insn(const struct body *b, const struct go_function *function,
			       enum go_column column, struct arena *a)
{
	int32_t *values = arena_array(a, b->n, sizeof(*values));
	struct go_run run = go_table_runs(module_go_table(b->module), function, column);

	for (size_t i = 0; i < b->n; i++) {
		while (run.end <= b->at[i].vaddr && go_table_next_run(&run))
			continue;
		values[i] =
			b->at[i].vaddr >= run.start && b->at[i].vaddr < run.end ? run.value : -1;
	}
	return values;
}

/* What follows such a call is another block, so only then is the name looked up. */
bool site_go_panics(const struct body *b, const struct body_insn *at)
{
	const struct body_insn *next =
		b->is_go && at->insn.kind == INSN_CALL ? body_fall_through(b, at) : NULL;
	const char *callee =
		next && next->is_target ? address_callee_name(b->module, at->insn.target) : NULL;

	return callee &&
	       (str_equal(callee, "runtime.gopanic") || str_equal(callee, "runtime.throw") ||
		(str_starts(callee, "runtime.panic") && !str_starts(callee, "runtime.panicCheck")));
}

/* Of the instructions that are chosen, the one that the fewest steps lead to from `from`.
 * NULL if none is reached. */
static const struct body_insn *nearest(const struct body *b, const struct body_insn *from,
				       const bool *is_chosen, struct arena *a)
{
	const struct body_insn **queue = arena_array(a, b->n + 1, sizeof(*queue));
	bool *is_seen = arena_array(a, b->n, sizeof(*is_seen)), took_cases = false;
	size_t n = 0;

	queue[n++] = from;
	for (size_t done = 0; from && done < n; done++) {
		const struct body_insn *at = queue[done];
		const struct body_insn *next[] = { body_fall_through(b, at),
						   body_jump_target(b, at) };

		if (done && is_chosen[at - b->at])
			return at;
		if (site_go_panics(b, at))
			continue;
		for (size_t i = 0; i < COUNT(next); i++) {
			if (next[i] && !is_seen[next[i] - b->at]) {
				is_seen[next[i] - b->at] = true;
				queue[n++] = next[i];
			}
		}
		for (size_t i = 0; at->is_switch && !took_cases && i < b->n; i++) {
			if (b->at[i].is_switch_target && !is_seen[i]) {
				is_seen[i] = true;
				queue[n++] = &b->at[i];
			}
		}
		took_cases |= at->is_switch;
	}
	return NULL;
}

static const struct body_insn *first_reached(const struct body *b, const bool *is_chosen,
					     struct arena *a)
{
	return is_chosen[0] ? b->at : nearest(b, b->at, is_chosen, a);
}

/* Spills, reloads and moves carry the line of the value that they move, wherever they are put. */
static bool is_shuffle(const struct body *b, const struct insn *insn)
{
	bool is_move = insn->copy_to != ARCH_NO_REG && !insn->copy_addend;
	bool uses_slot = insn->address.known && insn->address.base == b->module->elf->arch->sp;

	return insn->kind == INSN_PLAIN && (is_move || uses_slot);
}

/* Prefers an instruction that does the work of the source. */
static const struct body_insn *first_working(const struct body *b, const bool *is_chosen,
					     struct arena *a)
{
	bool *works = arena_array(a, b->n, sizeof(*works));

	for (size_t i = 0; i < b->n; i++)
		works[i] = is_chosen[i] && !is_shuffle(b, &b->at[i].insn);

	const struct body_insn *first = first_reached(b, works, a);
	return first ? first : first_reached(b, is_chosen, a);
}

static size_t count_inlined_calls(const struct go_table *t, const struct go_function *function)
{
	struct go_run run = go_table_runs(t, function, GO_INLINED_CALL);
	int32_t last = -1;

	while (go_table_next_run(&run))
		last = MAX(last, run.value);
	return MIN((size_t)((int64_t)last + 1), MAX_INLINED_CALLS);
}

static bool is_from_source(const struct body *b, const int32_t *calls, int32_t index,
			   const char *source)
{
	size_t i = 0;

	while (i < b->n && calls[i] != index)
		i++;

	const char *path = i < b->n ? site_go_frame_at(b->module, b->at[i].vaddr).file : NULL;
	return path && lines_path_matches(source, path);
}

struct go_copy {
	const bool *has_insn;         /* by instruction, with those of the calls inlined into it */
	const struct body_insn *mark; /* has the line of the call; or NULL */
	bool is_from_source;
};

static struct go_copy find_copy(const struct body *b, const struct go_function *function,
				int32_t index, const char *source, struct arena *a)
{
	const struct go_table *t = module_go_table(b->module);
	const int32_t *calls = column_by_insn(b, function, GO_INLINED_CALL, a);
	size_t n_calls = count_inlined_calls(t, function);
	bool *is_within = arena_array(a, n_calls, sizeof(*is_within));
	bool *has_insn = arena_array(a, b->n, sizeof(*has_insn));
	const struct body_insn *mark = NULL;
	struct go_inlined_call call;

	/* A call is numbered after the one that it lies in. */
	for (int32_t i = index; (size_t)i < n_calls && go_table_inlined_call(t, function, i, &call);
	     i++) {
		const struct body_insn *at = body_insn_at(b, call.call_vaddr);
		int32_t parent = at ? calls[at - b->at] : -1;

		mark = i == index ? at : mark;
		is_within[i] = i == index || (parent >= index && parent < i && is_within[parent]);
	}
	for (size_t i = 0; i < b->n; i++)
		has_insn[i] = calls[i] >= 0 && (size_t)calls[i] < n_calls && is_within[calls[i]];
	return (struct go_copy){
		.has_insn = has_insn,
		.mark = mark,
		.is_from_source = !source || is_from_source(b, calls, index, source),
	};
}

static struct range_list ranges_of_copy(const struct body *b, struct go_copy copy, struct arena *a)
{
	struct range_list ranges = { 0 };

	for (const struct body_insn *at = b->at; at < b->at + b->n; at++) {
		if (!copy.has_insn[at - b->at])
			continue;
		if (!ranges.n || ranges.at[ranges.n - 1].end != at->vaddr)
			ARENA_PUSH(a, &ranges)->start = at->vaddr;
		ranges.at[ranges.n - 1].end = at->vaddr + at->insn.length;
	}
	return ranges;
}

/* Jumps, padding and the setting of a constant take the line of whatever comes before them. */
bool site_go_may_be_stray(const struct body *b, const struct insn *insn)
{
	bool sets_constant = insn->kind == INSN_PLAIN && !insn->writes_memory &&
			     (insn->constant_to != ARCH_NO_REG ||
			      (!insn->address.known && insn->reads_no_others && !insn->regs_read));

	return insn->kind == INSN_JUMP || insn->kind == INSN_NOP || sets_constant ||
	       is_shuffle(b, insn);
}

static const struct body_insn *first_of_copy(const struct body *b, struct go_copy copy,
					     struct arena *a)
{
	bool *is_sure = arena_array(a, b->n, sizeof(*is_sure));

	for (size_t i = 0; i < b->n; i++)
		is_sure[i] = copy.has_insn[i] && !site_go_may_be_stray(b, &b->at[i].insn);

	const struct body_insn *first = first_reached(b, is_sure, a);
	return first ? first : first_working(b, copy.has_insn, a);
}

/* What can run after `from` in one call, which is over once the caller does any work. */
static const bool *later_in_call(const struct body *b, struct go_copy copy,
				 const struct body_insn *from, struct arena *a)
{
	bool *is_later = arena_array(a, b->n, sizeof(*is_later));
	struct flow flow = flow_over(b, a);

	flow_add_successors(&flow, from);
	for (const struct body_insn *at; (at = flow_next(&flow));) {
		if (at == copy.mark ||
		    (!copy.has_insn[at - b->at] && !site_go_may_be_stray(b, &at->insn)))
			continue;
		is_later[at - b->at] = true;
		if (!site_go_panics(b, at))
			flow_add_successors(&flow, at);
	}
	return is_later;
}

/* The one instruction that leads into the loop around `first`, and nowhere else; or NULL. */
static const struct body_insn *way_into_loop(const struct body *b, struct go_copy copy,
					     const struct body_insn *first, const bool *is_later,
					     struct arena *a)
{
	const struct body_insn *way = NULL;

	for (const struct body_insn *at = b->at; at < b->at + b->n; at++) {
		const struct body_insn *next[] = { body_fall_through(b, at),
						   body_jump_target(b, at) };

		for (size_t i = 0; i < COUNT(next) && !is_later[at - b->at]; i++) {
			if (!next[i] || !is_later[next[i] - b->at] || site_go_panics(b, at) ||
			    !later_in_call(b, copy, next[i], a)[first - b->at])
				continue;
			if (way || at->insn.kind == INSN_BRANCH)
				return NULL;
			way = at;
		}
	}
	return way;
}

/* 0 if the copy has no instructions. */
static uint64_t entry_of_copy(const struct body *b, struct go_copy copy, struct arena *a)
{
	const struct body_insn *mark = copy.mark;

	/* The compiler leaves a NOP at the call itself, unless another instruction has its line.
	 * That one may be anywhere on the line, even before a loop that the call is in. */
	if (mark && mark->insn.kind == INSN_NOP)
		return mark->vaddr;

	const struct body_insn *first = first_of_copy(b, copy, a);
	if (!first)
		return 0;

	const bool *is_later = later_in_call(b, copy, first, a);
	if (!is_later[first - b->at])
		return first->vaddr;

	/* The copy starts with a loop, so that instruction runs on every turn. */
	const struct body_insn *way = way_into_loop(b, copy, first, is_later, a);
	return (way ? way : mark ? mark : first)->vaddr;
}

uint64_t site_go_copy_entry(const struct body *b, uint64_t vaddr, const char *name, struct arena *a)
{
	struct go_frame frames[GO_MAX_FRAMES];
	struct go_function function;

	if (!find_function(b->module, vaddr, &function))
		return 0;

	size_t n = go_table_frames(module_go_table(b->module), &function, vaddr, frames);
	for (size_t i = 0; i + 1 < n; i++)
		if (str_equal(frames[i].name, name))
			return entry_of_copy(
				b, find_copy(b, &function, frames[i].inlined_call, NULL, a), a);
	return 0;
}

/* The table's names that match, by their address. Each ends with the last part of what is wanted.
 */
static struct hash matching_names(const struct go_table *t, const struct name_pattern *wanted)
{
	const char *dot = strrchr(wanted->name, '.'), *last = dot ? dot + 1 : wanted->name;
	struct bytes needle = { (const uint8_t *)last, wanted->is_glob ? 0 : strcspn(last, "[]/") };
	struct hash names = { 0 };

	for (size_t at = 0; (at = needle.n ? scan_for(t->names, at, needle) : at) < t->names.n;) {
		struct arena scratch = { 0 };

		while (at && t->names.at[at - 1])
			at--;

		const char *name = (const char *)t->names.at + at;
		if (name_match_go(wanted, name, &scratch))
			*hash_put_u64(&names, (uintptr_t)name) = (void *)name;
		arena_free(&scratch);
		at += strlen(name) + 1;
	}
	return names;
}

static bool has_inlined(const struct go_table *t, const struct go_function *function,
			const struct hash *names)
{
	size_t n_calls = count_inlined_calls(t, function);
	struct go_inlined_call call;

	for (int32_t i = 0; (size_t)i < n_calls; i++)
		if (go_table_inlined_call(t, function, i, &call) &&
		    hash_get_u64(names, (uintptr_t)call.name))
			return true;
	return false;
}

struct go_host_list site_go_hosts(struct module *m, const struct name_pattern *wanted,
				  struct arena *a)
{
	const struct go_table *t = module_go_table(m);
	struct hash names = matching_names(t, wanted);
	struct go_host_list hosts = { 0 };
	struct go_function function;

	elf_release_pages(m->elf, t->names);
	for (size_t i = 0; names.n && i < t->n_functions; i++)
		if (go_table_function(t, i, &function) && has_inlined(t, &function, &names))
			*ARENA_PUSH(a, &hosts) = function;
	elf_release_pages(m->elf, t->runs);
	elf_release_pages(m->elf, t->functions);
	elf_release_pages(m->elf, t->function_data);
	hash_free(&names);
	return hosts;
}

void site_go_inlined_copies(struct module *m, const struct name_pattern *wanted, const char *source,
			    struct arena *a, struct copy_list *out)
{
	const struct go_table *t = module_go_table(m);
	struct go_host_list hosts = site_go_hosts(m, wanted, a);
	struct go_inlined_call call;
	struct err ignored;

	for (size_t k = 0; k < hosts.n; k++) {
		const struct go_function *host = &hosts.at[k];
		struct bodies bodies = { 0 };
		const struct body *b = body_around(&bodies, m, host->entry, &ignored);
		size_t n_calls = b && b->n ? count_inlined_calls(t, host) : 0;

		for (int32_t i = 0; (size_t)i < n_calls && go_table_inlined_call(t, host, i, &call);
		     i++) {
			struct arena scratch = { 0 };
			struct copy copy = { .func = call.name,
					     .match = name_match_go(wanted, call.name, &scratch),
					     .is_inlined = true };
			struct go_copy code = copy.match ? find_copy(b, host, i, source, &scratch)
							 : (struct go_copy){ 0 };

			if (code.is_from_source &&
			    (copy.entry = entry_of_copy(b, code, &scratch))) {
				copy.ranges = ranges_of_copy(b, code, a);
				*ARENA_PUSH(a, out) = copy;
			}
			arena_free(&scratch);
		}
		bodies_free(&bodies);
	}
}

/* Source lines */

struct go_line_search {
	struct site_search *s;
	const struct go_table *table;
	const char *source; /* as lines_path_matches() takes it */
	uint32_t line;
	struct hash verdicts; /* by a file name's address: the search itself, or else the table */
	bool has_file;
	uint32_t before, after; /* the nearest lines with code */
};

static bool is_the_file(struct go_line_search *q, const struct go_function *function, int32_t index)
{
	const char *path = go_table_file(q->table, function, index);

	if (!path)
		return false;

	void **verdict = hash_put_u64(&q->verdicts, (uintptr_t)path);
	if (!*verdict)
		*verdict = lines_path_matches(q->source, path) ? (void *)q : (void *)q->table;
	q->has_file |= *verdict == q;
	return *verdict == q;
}

static bool uses_the_file(struct go_line_search *q, const struct go_function *function)
{
	for (struct go_run run = go_table_runs(q->table, function, GO_FILE);
	     go_table_next_run(&run);)
		if (is_the_file(q, function, run.value))
			return true;
	return false;
}

static void note_neighbour(struct go_line_search *q, uint32_t line)
{
	if (line < q->line)
		q->before = MAX(q->before, line);
	else if (line > q->line && (!q->after || line < q->after))
		q->after = line;
}

/* Where a line lies in an inlined copy, the function around it may have moves with that line. */
static void drop_moves_of_host(const struct body *b, const int32_t *calls, bool *has_line)
{
	bool is_inlined = false;

	for (size_t i = 0; i < b->n; i++)
		is_inlined |= has_line[i] && calls[i] >= 0;
	for (size_t i = 1; is_inlined && i < b->n; i++)
		has_line[i] &= calls[i] >= 0 || !site_go_may_be_stray(b, &b->at[i].insn);
}

/* One site for the function's own code, and one for each inlined copy that has the line. */
static void search_body(struct go_line_search *q, const struct body *b,
			const struct go_function *function, struct arena *a)
{
	const int32_t *files = column_by_insn(b, function, GO_FILE, a);
	const int32_t *lines = column_by_insn(b, function, GO_LINE, a);
	const int32_t *calls = column_by_insn(b, function, GO_INLINED_CALL, a);
	bool *is_waiting = arena_array(a, b->n, sizeof(*is_waiting));
	bool *is_chosen = arena_array(a, b->n, sizeof(*is_chosen));

	for (size_t i = 0; i < b->n; i++) {
		if (lines[i] <= 0 || !is_the_file(q, function, files[i]))
			continue;
		note_neighbour(q, (uint32_t)lines[i]);
		is_waiting[i] = (uint32_t)lines[i] == q->line;
	}
	drop_moves_of_host(b, calls, is_waiting);
	for (size_t i = 0; i < b->n; i++) {
		struct arena scratch = { 0 };

		if (!is_waiting[i] || (calls[i] >= 0 && q->s->options->no_inlines))
			continue;
		for (size_t k = 0; k < b->n; k++) {
			is_chosen[k] = is_waiting[k] && calls[k] == calls[i];
			is_waiting[k] &= !is_chosen[k];
		}

		/* The line of the heading means the entry, after the check for stack room. */
		const struct body_insn *first =
			i ? first_working(b, is_chosen, &scratch) : body_insn_at(b, b->start);
		if (first)
			site_at(b->module, first->vaddr, q->s->a,
				ARENA_PUSH(&q->s->scratch, &q->s->found));
		arena_free(&scratch);
	}
}

static void search_line(struct go_line_search *q)
{
	struct go_function function;
	struct err ignored;

	for (size_t i = 0; i < q->table->n_functions; i++) {
		if (!go_table_function(q->table, i, &function) || !uses_the_file(q, &function))
			continue;

		struct bodies bodies = { 0 };
		const struct body *b = body_around(&bodies, q->s->m, function.entry, &ignored);
		if (b && b->n)
			search_body(q, b, &function, &bodies.arena);
		bodies_free(&bodies);
	}
	hash_free(&q->verdicts);
}

/* A function with no prologue starts on a later line, or even in a call that it has inlined. */
static struct go_frame heading_of(struct module *m, uint64_t entry)
{
	struct go_frame frames[GO_MAX_FRAMES];
	struct go_function function;

	if (!find_function(m, entry, &function))
		return (struct go_frame){ 0 };

	size_t n = go_table_frames(module_go_table(m), &function, entry, frames);
	struct go_frame own = frames[n - 1];
	own.line = function.start_line ? function.start_line : own.line;
	return own;
}

bool site_go_find_lines(struct site_search *s, const struct copy_list *copies)
{
	struct go_line_search q = { .s = s,
				    .table = module_go_table(s->m),
				    .source = s->spec->source,
				    .line = s->spec->line };
	const char *name = copies->n ? s->spec->function : s->spec->source;
	struct go_frame heading = { 0 };

	for (size_t i = 0; i < copies->n; i++) {
		struct go_frame last = heading;

		if (copies->at[i].is_inlined)
			continue;
		heading = heading_of(s->m, copies->at[i].entry);
		q.source = heading.file;
		q.line = heading.line + s->spec->line;
		if (heading.file && (heading.file != last.file || heading.line != last.line))
			search_line(&q);
	}
	if (!copies->n)
		search_line(&q);
	if (s->found.n)
		return true;
	if (copies->n && !q.has_file) {
		err_format(s->e, ERR_UNSUPPORTED, "%s has only inlined copies", name);
		return err_remedy(s->e, "without debug info, name its line as FILE:LINE");
	}
	if (!q.has_file)
		return err_set(s->e, ERR_NOT_FOUND, "%s has no source file %s", s->m->path, name);
	err_format(s->e, ERR_UNSUPPORTED, "%s:%u has no code", name, s->spec->line);
	return (q.before || q.after) &&
	       err_remedy(s->e, "the nearest line that has some is %s:%u", name,
			  (q.after ? q.after : q.before) - heading.line);
}
