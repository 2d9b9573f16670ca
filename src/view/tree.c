#include "view/tree.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/sort.h"
#include "value/print.h"
#include "view/flame.h"
#include "view/json.h"
#include "view/table.h"

#define INDENT 2
#define MOST_REMOVED_NAMED 5

static int earliest_first(const void *a, const void *b)
{
	return COMPARE((*(struct tree_line *const *)a)->first_start,
		       (*(struct tree_line *const *)b)->first_start);
}

static int heaviest_first(const void *a, const void *b)
{
	return COMPARE((*(struct tree_line *const *)b)->total_ns,
		       (*(struct tree_line *const *)a)->total_ns);
}

static void sort_callees(struct tree_line *line, const struct tree_style *style)
{
	SORT_LIST(&line->callees, style->is_merged ? heaviest_first : earliest_first);
}

void tree_print_name(struct out *o, const char *func, bool is_by_pointer, const char *via)
{
	if (is_by_pointer)
		out_str(o, func ? "(pointer) " : "(pointer)");
	out_safe(o, func ? func : "");
	if (!via)
		return;
	out_str(o, " (via ");
	out_safe(o, via);
	out_char(o, ')');
}

static void add_duration(struct table *table, uint64_t ns)
{
	print_duration(&table->cell, ns);
	table_end_cell(table, TABLE_RIGHT);
}

static void put_values(struct out *o, const struct event *hit)
{
	for (size_t i = 0; i < hit->desc->n_fields; i++) {
		out_char(o, ' ');
		out_safe(o, hit->desc->fields[i].key);
		out_char(o, '=');
		print_value(o, hit->desc->fields[i].type, &hit->values[i]);
	}
}

static void add_removed(struct table *table, const struct removed_call *call, size_t level,
			const struct tree_style *style)
{
	table_text(table, TABLE_LEFT, style->margin);
	for (int i = 0; i < 3 + style->knows_probes; i++)
		table_text(table, TABLE_RIGHT, "-");
	out_repeat(&table->cell, ' ', level * INDENT);
	out_str(&table->cell, "removed by the guard:");
	for (size_t n = 0; call && n < MOST_REMOVED_NAMED; call = call->next, n++) {
		out_char(&table->cell, ' ');
		tree_print_name(&table->cell, call->func, !call->func, NULL);
		out_str(&table->cell, call->next ? "," : "");
	}
	out_str(&table->cell, call ? " and more" : "");
	table_end_cell(table, TABLE_LEFT);
	table_end_row(table);
}

static void add_lines(struct table *table, struct tree_line *line, const char *label, size_t level,
		      const struct tree_style *style)
{
	const struct removed_call *removed = nesting_removed_from(style->nesting, line->func);

	if (!line->calls)
		return;
	table_text(table, TABLE_LEFT, style->margin);
	add_duration(table, line->total_ns);
	add_duration(table, line->self_ns);
	if (style->knows_probes)
		add_duration(table, line->probe_ns);
	out_u64(&table->cell, line->calls);
	table_end_cell(table, TABLE_RIGHT);
	out_repeat(&table->cell, ' ', level * INDENT);
	tree_print_name(&table->cell, line->func, line->is_by_pointer, line->via);
	out_str(&table->cell, label);
	if (line->hit)
		put_values(&table->cell, line->hit);
	else if (line->n_value_lines)
		out_str(&table->cell, " (other values)");
	table_end_cell(table, TABLE_LEFT);
	table_end_row(table);
	sort_callees(line, style);
	for (size_t i = 0; i < line->callees.n; i++)
		add_lines(table, line->callees.at[i], "", level + 1, style);
	if (removed)
		add_removed(table, removed, level + 1, style);
}

void tree_print(struct out *o, struct tree_line *top, const char *label,
		const struct tree_style *style)
{
	struct table table = { 0 };

	table_text(&table, TABLE_LEFT, style->margin);
	table_text(&table, TABLE_RIGHT, "total");
	table_text(&table, TABLE_RIGHT, "own");
	if (style->knows_probes)
		table_text(&table, TABLE_RIGHT, "probes");
	table_text(&table, TABLE_RIGHT, "calls");
	table_end_row(&table);
	add_lines(&table, top, label, 0, style);
	table_print(&table, o);
}

static void put_json_name(struct out *o, const char *func)
{
	if (func)
		print_json_text(o, func);
	else
		out_str(o, "null");
}

static void put_json_callee(struct out *o, struct tree_line *line, const struct tree_style *style)
{
	out_str(o, "{\"func\":");
	put_json_name(o, line->func);
	out_str(o, line->is_by_pointer ? ",\"by_pointer\":true" : "");
	if (line->via) {
		out_str(o, ",\"via\":");
		print_json_text(o, line->via);
	}
	out_printf(o, ",\"calls\":%" PRIu64 ",\"duration_ns\":%" PRIu64, line->calls,
		   line->total_ns);
	if (line->hit)
		json_values(o, line->hit);
	else
		out_str(o, ",\"values\":{}");
	tree_print_json(o, line, style);
	out_char(o, '}');
}

void tree_print_json(struct out *o, struct tree_line *top, const struct tree_style *style)
{
	const struct removed_call *removed = nesting_removed_from(style->nesting, top->func);
	size_t n = 0;

	out_printf(o, ",\"self_ns\":%" PRIu64, top->self_ns);
	if (style->knows_probes)
		out_printf(o, ",\"probe_ns\":%" PRIu64, top->probe_ns);
	for (const struct removed_call *call = removed; call; call = call->next) {
		out_str(o, call == removed ? ",\"removed\":[" : ",");
		put_json_name(o, call->func);
		out_str(o, call->next ? "" : "]");
	}
	out_str(o, ",\"callees\":[");
	sort_callees(top, style);
	for (size_t i = 0; i < top->callees.n; i++) {
		if (!top->callees.at[i]->calls)
			continue;
		out_str(o, n++ ? "," : "");
		put_json_callee(o, top->callees.at[i], style);
	}
	out_char(o, ']');
}

void tree_add_to_flame(struct calltree *flame, struct hash *names, struct calltree_node *parent,
		       const struct tree_line *line, const char *label)
{
	struct out name = { 0 };

	if (!line->calls)
		return;
	tree_print_name(&name, line->func, line->is_by_pointer, line->via);
	out_str(&name, label);

	void **slot = hash_put(names, name.buffer, name.len);
	if (!*slot)
		*slot = arena_strndup(&flame->arena, name.buffer, name.len);
	free(name.buffer);

	struct calltree_node *node =
		flame_add_function(flame, parent, *slot, (double)line->total_ns);
	node->own_weight += (double)line->self_ns;
	for (size_t i = 0; i < line->callees.n; i++)
		tree_add_to_flame(flame, names, node, line->callees.at[i], "");
}
