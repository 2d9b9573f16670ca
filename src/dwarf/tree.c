/* Moving among a unit's entries. */
#include <stdlib.h>

#include "dwarf/internal.h"

/* A longer subtree with no DW_AT_sibling is passed with the unit's index. */
#define MAX_ENTRIES_SKIPPED 256
#define MAX_WALKED_DEPTH 64
#define WALKS_BEFORE_INDEX 12

/* NULL at the end of a list of children, and on damage, which makes `c` bad. */
static inline const struct dwarf_abbrev *read_code(struct cursor *c, const struct dwarf_unit *unit)
{
	const struct abbrev_table *table = unit->private->abbrevs;
	uint64_t code = cursor_uleb(c);

	if (!code)
		return NULL;
	if (code <= table->n && table->at[code - 1].code == code)
		return &table->at[code - 1];
	const struct dwarf_abbrev *abbrev = abbrev_search(table, code);
	if (!abbrev) {
		c->bad = true;
		dwarf_unit_damaged(unit, "an unknown abbreviation");
	}
	return abbrev;
}

static inline __attribute__((always_inline)) void advance(struct cursor *c,
							  const struct dwarf_unit *unit,
							  const struct abbrev_step *steps,
							  size_t n_steps, size_t fixed)
{
	for (size_t i = 0; i < n_steps; i++) {
		cursor_take(c, steps[i].fixed);
		if (steps[i].form == DW_FORM_exprloc) {
			cursor_take(c, cursor_uleb(c));
		} else {
			struct cursor copy = *c; /* lets the caller's stay in registers */

			form_skip(&copy, unit, steps[i].form);
			*c = copy;
		}
	}
	cursor_take(c, fixed);
}

static struct cursor first_attr(const struct die *die)
{
	struct cursor c = cursor_at(die->unit->private->data, die->offset);

	cursor_uleb(&c);
	return c;
}

bool tree_entry_at(struct dwarf_unit *unit, uint64_t offset, struct die *out)
{
	struct cursor c = cursor_at(unit->private->data, offset);
	const struct dwarf_abbrev *abbrev =
		offset >= unit->private->root_offset ? read_code(&c, unit) : NULL;

	if (abbrev)
		*out = (struct die){ unit, offset, abbrev, abbrev->tag };
	return abbrev;
}

bool tree_attr(const struct die *die, size_t index, struct attr *out)
{
	const struct abbrev_attr *spec = &die->abbrev->attrs[index];
	struct attr attr = { .unit = die->unit, .name = spec->name, .form = spec->form };
	struct cursor c = first_attr(die);

	attr.number = (uint64_t)spec->constant;
	advance(&c, die->unit, die->abbrev->steps, spec->n_steps, spec->fixed);
	if (!form_read(&c, &attr))
		return false;
	*out = attr;
	return true;
}

struct tree_walk tree_walk_from(const struct die *die)
{
	return (struct tree_walk){ die->unit, cursor_at(die->unit->private->data, die->offset) };
}

static inline __attribute__((always_inline)) bool walk_step(struct tree_walk *walk, struct die *out)
{
	struct cursor *c = &walk->cursor;
	uint64_t offset = c->pos;
	const struct dwarf_abbrev *abbrev = read_code(c, walk->unit);

	if (!abbrev) {
		walk->open -= walk->open > 0;
		return false;
	}
	advance(c, walk->unit, abbrev->steps, abbrev->n_steps, abbrev->fixed);
	if (c->bad) {
		dwarf_unit_damaged(walk->unit, "a bad entry");
		return false;
	}
	*out = (struct die){ walk->unit, offset, abbrev, abbrev->tag };
	walk->depth = walk->open;
	walk->open += abbrev->has_children;
	return true;
}

bool tree_next(struct tree_walk *walk, struct die *out)
{
	while (cursor_left(&walk->cursor) && (walk->open || !walk->has_begun)) {
		walk->has_begun = true;
		if (walk_step(walk, out))
			return true;
	}
	return false;
}

bool tree_next_function(struct tree_walk *walk, bool needs_code, struct die *out)
{
	struct tree_walk copy = *walk;
	struct die die;
	bool is_found = false;

	while (!is_found && cursor_left(&copy.cursor) && (copy.open || !copy.has_begun)) {
		copy.has_begun = true;
		is_found =
			walk_step(&copy, &die) &&
			die.abbrev->function_kind > (needs_code ? FUNCTION_DECLARED : NO_FUNCTION);
	}
	*walk = copy;
	if (is_found)
		*out = die;
	return is_found;
}

static const struct branch *index_branches(struct dwarf_unit *unit)
{
	struct dwarf_unit_private *p = unit->private;
	struct tree_walk walk = tree_walk_from(&p->root);
	struct branch *at = NULL;
	size_t n = 0, cap = 0, current = 0;

	do {
		struct die die;

		if (!walk_step(&walk, &die)) {
			if (current && !walk.cursor.bad) {
				at[current - 1].end = walk.cursor.pos;
				current = at[current - 1].parent;
			}
		} else if (die.abbrev->has_children) {
			if (n == cap) {
				cap = cap ? cap * 2 : 256;
				at = heap_resize(at, cap * sizeof(*at));
			}
			at[n] = (struct branch){ die.offset, p->data.n, current };
			current = ++n;
		}
	} while (current && cursor_left(&walk.cursor));
	p->branches = arena_copy(&unit->dwarf->arena, at, n * sizeof(*at));
	p->n_branches = n;
	free(at);
	return p->branches;
}

/* How many of the unit's branches start before `offset`. */
static size_t branches_before(struct dwarf_unit *unit, uint64_t offset)
{
	const struct dwarf_unit_private *p = unit->private;
	const struct branch *branches = p->branches ? p->branches : index_branches(unit);
	size_t low = 0, high = p->n_branches;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (branches[middle].offset < offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Where the entry's DW_AT_sibling points; 0 if it has none that can be used. */
static uint64_t stated_end(const struct die *die)
{
	const struct dwarf_unit_private *p = die->unit->private;
	struct attr sibling;

	if (die->abbrev->sibling && tree_attr(die, die->abbrev->sibling - 1u, &sibling) &&
	    sibling.form >= DW_FORM_ref1 && sibling.form <= DW_FORM_ref_udata &&
	    sibling.number > die->offset - p->start && sibling.number < p->data.n - p->start)
		return p->start + sibling.number;
	return 0;
}

struct bytes tree_stated_subtree(const struct die *die)
{
	uint64_t end = die->abbrev->has_children ? stated_end(die) : 0;

	return (struct bytes){ die->unit->private->data.at + die->offset,
			       end ? end - die->offset : 0 };
}

void tree_skip_subtree(struct tree_walk *walk, const struct die *die, struct bytes subtree)
{
	cursor_seek(&walk->cursor, die->offset + subtree.n);
	walk->open--;
}

/* Descends from the root, past the subtrees that say where they end. */
static bool find_parent_by_walk(const struct die *die, struct die *out)
{
	struct tree_walk walk = tree_walk_from(&die->unit->private->root);
	uint64_t ancestors[MAX_WALKED_DEPTH];
	struct die entry;

	while (tree_next(&walk, &entry) && entry.offset <= die->offset &&
	       walk.depth < COUNT(ancestors)) {
		struct bytes subtree = tree_stated_subtree(&entry);

		if (entry.offset == die->offset)
			return walk.depth &&
			       tree_entry_at(die->unit, ancestors[walk.depth - 1], out);
		ancestors[walk.depth] = entry.offset;
		if (subtree.n && entry.offset + subtree.n <= die->offset)
			tree_skip_subtree(&walk, &entry, subtree);
	}
	return false;
}

bool die_parent(const struct die *die, struct die *out)
{
	if (!die->unit || die->offset == die->unit->private->root_offset)
		return false;
	struct dwarf_unit_private *p = die->unit->private;

	if (!p->branches && p->n_walks++ < WALKS_BEFORE_INDEX && find_parent_by_walk(die, out))
		return true;
	size_t index = branches_before(die->unit, die->offset);
	const struct branch *branches = die->unit->private->branches;

	while (index && branches[index - 1].end <= die->offset)
		index = branches[index - 1].parent;
	return index && tree_entry_at(die->unit, branches[index - 1].offset, out);
}

bool die_child(const struct die *die, struct die *out)
{
	if (!die->unit || !die->abbrev->has_children)
		return false;
	struct tree_walk walk = tree_walk_from(die);
	struct die self;
	return walk_step(&walk, &self) && tree_entry_at(die->unit, walk.cursor.pos, out);
}

/* Where the entry's last descendant ends; 0 if unknown. */
static uint64_t subtree_end(const struct die *die)
{
	const struct dwarf_unit_private *p = die->unit->private;
	uint64_t end = stated_end(die);
	struct die entry;

	if (end)
		return end;

	struct tree_walk walk = tree_walk_from(die);
	for (int i = 0; i < MAX_ENTRIES_SKIPPED; i++)
		if (!tree_next(&walk, &entry))
			return walk.cursor.bad ? 0 : walk.cursor.pos;

	size_t index = branches_before(die->unit, die->offset);
	bool found = index < p->n_branches && p->branches[index].offset == die->offset;
	return found ? p->branches[index].end : 0;
}

bool die_sibling(const struct die *die, struct die *out)
{
	return die->unit && die->offset != die->unit->private->root_offset &&
	       tree_entry_at(die->unit, subtree_end(die), out);
}
