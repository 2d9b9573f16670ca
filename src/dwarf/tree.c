/* Moving among a unit's entries. */
#include <stdlib.h>

#include "dwarf/internal.h"

/* A longer subtree with no DW_AT_sibling is passed with the unit's index. */
#define MAX_ENTRIES_SKIPPED 256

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

static inline void advance(struct cursor *c, const struct dwarf_unit *unit,
			   const struct abbrev_step *steps, size_t n_steps, size_t fixed)
{
	for (size_t i = 0; i < n_steps; i++) {
		cursor_take(c, steps[i].fixed);
		form_skip(c, unit, steps[i].form);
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

static inline bool walk_step(struct tree_walk *walk, struct die *out)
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

bool die_parent(const struct die *die, struct die *out)
{
	if (!die->unit)
		return false;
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
	struct attr sibling;
	struct die entry;

	if (die->abbrev->sibling && tree_attr(die, die->abbrev->sibling - 1u, &sibling) &&
	    sibling.form >= DW_FORM_ref1 && sibling.form <= DW_FORM_ref_udata &&
	    sibling.number > die->offset - p->start && sibling.number < p->data.n - p->start)
		return p->start + sibling.number;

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
