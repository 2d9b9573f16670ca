#include "dwarf/search.h"

#include "base/glob.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "base/scan.h"
#include "base/sort.h"
#include "dwarf/expr.h"
#include "dwarf/private.h"

/* Chooses units by their bytes, without decoding them. A chance match costs time, and
 * never gives a wrong answer. */

#define MAX_NEEDLE_OFFSETS 512
#define MAX_NEEDLE_PREFIX 1024

/* Bytes pass if they hold one of the offsets, or a name that starts with the prefix. */
struct needles {
	struct bytes prefix; /* or empty */
	bool is_glob;        /* otherwise only template arguments may follow the prefix */
	uint32_t offsets[MAX_NEEDLE_OFFSETS]; /* in order; the low half is enough to choose by */
	size_t n_offsets;
	const struct needles *scope; /* those of a class that the name must lie in, or NULL */
	struct scan_filter filter;   /* of the offsets */
	bool is_overfull; /* with so many, nearly everything would pass, so everything does */
};

#define CACHED_SLICE (128 << 10)
#define BYTES_PER_WORKER (2 << 20)
#define MARKING_JOBS 64

static size_t count_below(const struct needles *needles, uint32_t offset)
{
	return SORT_COUNT_BEFORE(i, needles->n_offsets, needles->offsets[i] < offset);
}

static void needles_clear(struct needles *needles)
{
	needles->n_offsets = 0;
	needles->filter = (struct scan_filter){ 0 };
	needles->is_overfull = false;
}

static void needles_add_offset(struct needles *needles, uint64_t offset)
{
	uint32_t *place = needles->offsets + count_below(needles, (uint32_t)offset);

	if (needles->n_offsets == MAX_NEEDLE_OFFSETS) {
		needles->is_overfull = true;
		return;
	}
	memmove(place + 1, place, (size_t)(needles->offsets + needles->n_offsets++ - place) * 4);
	*place = (uint32_t)offset;
	scan_filter_add(&needles->filter, (const uint8_t *)place, offset % 8);
}

/* Linkers let a string be the tail of a longer one, so a name may start anywhere. */
static size_t next_name(const struct needles *needles, struct bytes hay, size_t from)
{
	if (!needles->prefix.n)
		return hay.n;
	for (size_t at = from; (at = scan_for(hay, at, needles->prefix)) < hay.n; at++) {
		size_t after = at + needles->prefix.n;

		if (after >= hay.n)
			break;
		uint8_t next = hay.at[after];
		if (needles->is_glob || !next || next == '<' || next == '[' ||
		    (next == ' ' && after + 1 < hay.n && hay.at[after + 1] == '<'))
			return at;
	}
	return hay.n;
}

/* Adds the offset of each string of a section that could be the name. */
static void needles_add_strings(struct needles *needles, struct bytes strings)
{
	for (size_t at = 0;
	     !needles->is_overfull && (at = next_name(needles, strings, at)) < strings.n; at++)
		needles_add_offset(needles, at);
}

static bool is_offset(const struct needles *needles, const uint8_t *at)
{
	uint32_t word = (uint32_t)load_le(at, 4);
	size_t i = count_below(needles, word);

	return i < needles->n_offsets && needles->offsets[i] == word;
}

static size_t next_offset(const struct needles *needles, struct bytes hay, size_t from)
{
	if (!needles->n_offsets)
		return hay.n;
	if (needles->n_offsets == 1)
		return scan_for(hay, from, (struct bytes){ (const uint8_t *)needles->offsets, 4 });
	while ((from = scan_filter_next(&needles->filter, hay, from)) < hay.n &&
	       !is_offset(needles, hay.at + from))
		from++;
	return from;
}

static bool is_in_slice(const struct needles *needles, struct bytes slice)
{
	return next_offset(needles, slice, 0) < slice.n || next_name(needles, slice, 0) < slice.n;
}

/* Each slice is searched for every needle while it is in the cache. */
static bool needles_test(const struct needles *needles, struct bytes hay)
{
	size_t reach = CACHED_SLICE + needles->prefix.n + 4;

	if (needles->is_overfull)
		return true;
	for (size_t at = 0; at < hay.n; at += CACHED_SLICE)
		if (is_in_slice(needles, (struct bytes){ hay.at + at, MIN(reach, hay.n - at) }))
			return true;
	return false;
}

/* Sets `is_marked` and `names_scope` by a part of a unit's entries. Gives whether both are set. */
static bool needles_mark_part(const void *context, struct dwarf_unit *unit, struct bytes part)
{
	const struct needles *needles = context;
	struct dwarf_unit_private *p = unit->private;

	if (!p->is_marked && needles_test(needles, part))
		p->is_marked = true;
	if (!p->names_scope && (!needles->scope || needles_test(needles->scope, part)))
		p->names_scope = true;
	return p->is_marked && p->names_scope;
}

struct marking {
	const struct needles *needles;
	const struct unit_list *units;
};

static void mark_share(void *context, size_t job, size_t worker)
{
	const struct marking *m = context;
	size_t n = m->units->n;

	(void)worker;
	for (size_t i = n * job / MARKING_JOBS; i < n * (job + 1) / MARKING_JOBS; i++) {
		struct dwarf_unit_private *p = m->units->at[i]->private;

		p->is_marked = p->names_scope = false;
		needles_mark_part(
			m->needles, m->units->at[i],
			(struct bytes){ p->data.at + p->root_offset, p->data.n - p->root_offset });
	}
}

/* Sets or clears the two in each unit. */
static void needles_mark(const struct needles *needles, const struct unit_list *units)
{
	size_t size = 0;

	for (size_t i = 0; i < units->n; i++)
		size += units->at[i]->private->data.n - units->at[i]->private->start;
	parallel_run(MARKING_JOBS, 1 + size / BYTES_PER_WORKER, mark_share,
		     &(struct marking){ needles, units });
}

/* A search has two stages.
 *
 * 1. A unit that spells the name holds its bytes, or its offset in a string section, or has that
 *    offset in its share of .debug_str_offsets. Only such units are decoded.
 * 2. An entry may take its name from one in another unit. Then its own unit holds that entry's
 *    offset, so the offsets of what was found are searched for in turn, until nothing is new. */

#define REMEMBERED_ORIGINS 4096

enum target {
	FUNCTIONS,
	DEFINITIONS, /* of functions, with or without code */
	GLOBALS,
	TYPES
};

struct name_search {
	struct dwarf *dw;
	enum target target;
	const char *name;
	bool is_glob;
	const char *scope;   /* or NULL */
	struct bytes prefix; /* how every matching name starts */
	bool (*take)(const struct die *die, void *context);
	void *context;

	struct arena scratch;
	struct unit_list passed; /* by the first stage */
	struct hash matches;
	struct needles *spellings; /* of the name and of the scope, in the file at hand */
	struct needles *found;     /* entries with the name, which others may point to */
	struct needles *near;      /* two, for sift_unit() */
	bool has_far_origins, is_over;
	struct progress progress;
	/* Many inlined copies share each origin. These are some whose name is another. */
	struct die_origin {
		const struct dwarf_unit *unit;
		uint64_t reference;
	} * strangers;
};

/* "<int>", " <int>" after an operator, or Go's "[int]"; but not the rest of "operator<=>". */
static bool is_argument_list(const char *rest)
{
	if (*rest == '[')
		return rest[1] != ']' && str_ends(rest, "]");
	rest += *rest == ' ';
	return *rest == '<' && rest[1] != '<' && rest[1] != '=' && str_ends(rest, ">");
}

static bool name_matches(const struct name_search *s, const char *name)
{
	if (!name)
		return false;
	for (size_t i = 0; i < s->prefix.n; i++)
		if ((uint8_t)name[i] != s->prefix.at[i])
			return false;
	if (!s->is_glob)
		return !name[s->prefix.n] || is_argument_list(name + s->prefix.n);
	const char *arguments = strchr(name, '<');
	return glob_match(s->name, name) ||
	       (arguments && str_ends(arguments, ">") &&
		glob_match_bytes(s->name, name, (size_t)(arguments - name)));
}

static struct bytes string_offsets_of(const struct dwarf_unit *unit)
{
	struct bytes section = units_section(unit, DEBUG_STR_OFFSETS);
	uint64_t base = unit->private->str_offsets_base;
	uint8_t offset_size;

	if (unit->version < 5)
		return section;
	struct cursor header = cursor_at(section, base - 2u * unit->offset_size);
	struct cursor table = units_take_contribution(&header, &offset_size);
	return table.bad ? section : cursor_bytes(&table, cursor_left(&table));
}

static bool indexes_name(const struct needles *strings, struct dwarf_unit *unit)
{
	return strings->n_offsets && units_file_section(unit->private->file, DEBUG_STR_OFFSETS).n &&
	       units_load(unit) && needles_test(strings, string_offsets_of(unit));
}

static bool has_target_tag(enum target target, unsigned tag)
{
	switch (tag) {
	case DW_TAG_subprogram:
		return target == FUNCTIONS || target == DEFINITIONS;
	case DW_TAG_inlined_subroutine:
		return target == FUNCTIONS;
	case DW_TAG_variable:
	case DW_TAG_member: /* a static member's declaration, before DWARF 5 */
		return target == GLOBALS;
	case DW_TAG_structure_type:
	case DW_TAG_class_type:
	case DW_TAG_union_type:
	case DW_TAG_enumeration_type:
	case DW_TAG_typedef:
	case DW_TAG_base_type:
		return target == TYPES;
	default:
		return false;
	}
}

static bool is_dropped_variable(const struct attr *location)
{
	struct expr_op op;

	return expr_matches(location->block, location->unit, (const unsigned[]){ DW_OP_addr }, 1,
			    &op) &&
	       (!op.number || op.number >= UINT64_MAX - 1) &&
	       location->unit->dwarf->main->elf->type != ET_REL;
}

static bool is_wanted(enum target target, const struct die *die, bool in_function)
{
	struct attr attr;

	if (target == FUNCTIONS)
		return ranges_has_code(die);
	if (target == TYPES || target == DEFINITIONS)
		return !die_flag(die, DW_AT_declaration) && !die->abbrev->has_signature;
	if (in_function || die->tag != DW_TAG_variable)
		return false;
	if (die_attr(die, DW_AT_location, &attr))
		return !is_dropped_variable(&attr);
	return die_attr(die, DW_AT_const_value, &attr);
}

/* dwz puts a unit's imports before its other children. */
static void mark_imports(struct dwarf *dw)
{
	struct unit_list todo = { 0 };
	struct arena scratch = { 0 };

	dw->has_imports = true;
	for (size_t i = 0; i < dw->main->units.n; i++)
		*ARENA_PUSH(&scratch, &todo) = dw->main->units.at[i];
	while (todo.n) {
		struct dwarf_unit *unit = todo.at[--todo.n];
		struct die child, root;

		if (!units_load(unit))
			continue;
		DIE_EACH_CHILD(child, &unit->private->root)
		{
			if (child.tag != DW_TAG_imported_unit)
				break;
			if (die_ref(&child, DW_AT_import, &root) &&
			    !root.unit->private->is_imported) {
				root.unit->private->is_imported = true;
				*ARENA_PUSH(&scratch, &todo) = root.unit;
			}
		}
	}
	arena_free(&scratch);
}

/* An alternate file serves a whole package, so some of its units describe other programs. */
static bool is_ours(const struct dwarf_unit *unit)
{
	bool is_shared = unit->private->file == unit->dwarf->alternate;

	/* Following the imports also gives partial units their language. */
	if ((is_shared || !unit->language) && !unit->dwarf->has_imports)
		mark_imports(unit->dwarf);
	return !is_shared || unit->private->is_imported;
}

static bool has_name(struct name_search *s, const struct die *die)
{
	struct attr origin;

	if (die->abbrev->name || !die->abbrev->origin ||
	    !tree_attr(die, die->abbrev->origin - 1u, &origin))
		return name_matches(s, die_name(die));

	struct die_origin *slot = &s->strangers[origin.number % (REMEMBERED_ORIGINS - 1)];
	uint64_t reference = origin.number << 16 | origin.form;
	if (slot->unit == die->unit && slot->reference == reference)
		return false;
	if (name_matches(s, die_name(die)))
		return true;
	*slot = (struct die_origin){ die->unit, reference };
	return false;
}

static bool next_entry(const struct name_search *s, struct tree_walk *walk, struct die *out)
{
	if (s->target != FUNCTIONS)
		return tree_next(walk, out);
	/* Most functions are only declared, and matter only if the second stage needs them. */
	return tree_next_function(walk, !s->has_far_origins || s->found->is_overfull, out);
}

/* gcc's link-time units may point even at an inlined copy, if it is abstract. */
static bool may_be_origin(const struct die *die)
{
	return die->tag != DW_TAG_inlined_subroutine || !die->abbrev->has_addresses;
}

/* False for an entry that was met before, which happens only in the second stage. */
static bool note_match(struct name_search *s, const struct die *die, bool in_function)
{
	if (s->has_far_origins) {
		void **slot = die_slot(&s->matches, die);

		if (*slot)
			return false;
		*slot = s;
		if (may_be_origin(die))
			needles_add_offset(s->found, die->offset);
	}
	if (is_wanted(s->target, die, in_function) && is_ours(die->unit))
		s->is_over = !s->take(die, s->context);
	return true;
}

static void decode_unit(struct name_search *s, struct dwarf_unit *unit)
{
	if (!units_load(unit))
		return;
	struct tree_walk walk = tree_walk_from(&unit->private->root);
	size_t function_depth = SIZE_MAX;

	for (struct die die; !s->is_over && next_entry(s, &walk, &die);) {
		if (walk.depth <= function_depth)
			function_depth = die.tag == DW_TAG_subprogram ? walk.depth : SIZE_MAX;
		if (has_target_tag(s->target, die.tag) && has_name(s, &die))
			note_match(s, &die, walk.depth > function_depth);
	}
}

/* Offers the entries that hold one of the needles, without reading the subtrees that hold none.
 * Adds to `near` how the unit's other entries would point at them. */
static void sift_for(struct name_search *s, struct dwarf_unit *unit, const struct needles *needles,
		     struct needles *near)
{
	const struct dwarf_unit_private *p = unit->private;
	struct tree_walk walk = tree_walk_from(&p->root);
	size_t offset_at = next_offset(needles, p->data, p->root_offset);
	size_t name_at = next_name(needles, p->data, p->root_offset);

	for (struct die die;
	     !s->is_over && MIN(offset_at, name_at) < p->data.n && tree_next(&walk, &die);) {
		size_t end = walk.cursor.pos;

		if (MIN(offset_at, name_at) < end && die.abbrev->function_kind &&
		    has_name(s, &die) && note_match(s, &die, true) && may_be_origin(&die))
			needles_add_offset(near, die.offset - p->start);
		if (offset_at < end)
			offset_at = next_offset(needles, p->data, end);
		if (name_at < end)
			name_at = next_name(needles, p->data, end);
		tree_skip_subtree_before(&walk, &die, MIN(offset_at, name_at));
	}
}

/* Only a few of a unit's entries have to do with the name. False if it must be decoded after all.
 */
static bool sift_unit(struct name_search *s, struct dwarf_unit *unit, const struct needles *needles)
{
	if (s->target != FUNCTIONS || unit->private->abbrevs->has_short_origins)
		return false;
	for (int hops = 0; hops < MAX_ORIGIN_HOPS && (!hops || needles->n_offsets); hops++) {
		struct needles *near = &s->near[hops % 2];

		if (needles->is_overfull)
			return false;
		needles_clear(near);
		sift_for(s, unit, needles, near);
		needles = near;
	}
	return true;
}

/* Where a second stage follows, it finds the entries that take the name from other units. */
static void search_unit(struct name_search *s, struct dwarf_unit *unit)
{
	bool has_indexed_names = units_file_section(unit->private->file, DEBUG_STR_OFFSETS).n;

	if (!s->has_far_origins || has_indexed_names || !units_load(unit) ||
	    !sift_unit(s, unit, s->spellings))
		decode_unit(s, unit);
	else if (unit->private->abbrevs->has_far_origins)
		*ARENA_PUSH(&s->scratch, &s->passed) = unit;
}

static void set_needles(struct needles *needles, struct dwarf_file *file, struct bytes prefix,
			bool is_glob)
{
	const struct dwarf *dw = file->dwarf;

	needles_clear(needles);
	needles->prefix = (struct bytes){ prefix.at, MIN(prefix.n, MAX_NEEDLE_PREFIX) };
	needles->is_glob = is_glob || needles->prefix.n < prefix.n;
	needles->is_overfull = !prefix.n;
	needles_add_strings(needles, units_file_section(file, DEBUG_STR));
	needles_add_strings(needles, units_file_section(file, DEBUG_LINE_STR));
	if (file == dw->main && dw->alternate)
		needles_add_strings(needles, units_file_section(dw->alternate, DEBUG_STR));
}

static void set_spellings(const struct name_search *s, struct dwarf_file *file)
{
	struct needles *scope = s->spellings + 1;

	set_needles(s->spellings, file, s->prefix, s->is_glob);
	s->spellings->scope = NULL;
	if (!s->scope || s->has_far_origins)
		return;
	set_needles(scope, file, (struct bytes){ (const uint8_t *)s->scope, strlen(s->scope) },
		    false);
	s->spellings->scope = scope->is_overfull ? NULL : scope;
}

/* Without types, or with them in other units, a function's scope shows only in its linker name. */
static bool may_lie_in_scope(const struct name_search *s, struct dwarf_unit *unit)
{
	const struct dwarf_file *file = unit->private->file;

	if (!s->spellings->scope || unit->private->names_scope || file->signatures.n ||
	    file->is_package || indexes_name(s->spellings->scope, unit))
		return true;
	const struct abbrev_table *abbrevs = abbrev_table_of(unit);
	return !abbrevs || !abbrevs->has_methods;
}

/* A second stage needs all of the file, so then it is not swept. */
static void mark_units(const struct name_search *s, struct dwarf_file *file)
{
	const struct needles *needles = s->spellings;
	bool can_sweep = file == s->dw->main && !s->has_far_origins && units_can_sweep(file);

	set_spellings(s, file);
	if (can_sweep && (!needles->is_overfull || needles->scope)) {
		for (size_t i = 0; i < file->units.n; i++)
			file->units.at[i]->private->is_marked =
				file->units.at[i]->private->names_scope = false;
		units_sweep(file, (struct unit_marker){ needles_mark_part, needles });
		return;
	}
	units_fetch(file, 0, UINT64_MAX);
	needles_mark(needles, units_of(file));
}

static void search_file(struct name_search *s, struct dwarf_file *file)
{
	struct unit_list chosen = { 0 };

	mark_units(s, file);
	for (size_t i = 0; i < file->units.n; i++) {
		struct dwarf_unit *unit = file->units.at[i];

		if (units_is_type(unit) ? s->target == FUNCTIONS
					: file->is_split && !unit->private->skeleton)
			continue;
		if ((unit->private->is_marked || indexes_name(s->spellings, unit)) &&
		    may_lie_in_scope(s, unit))
			*ARENA_PUSH(&s->scratch, &chosen) = unit;
		else if (unit->private->abbrev_offset < abbrev_far_origins_end(file))
			*ARENA_PUSH(&s->scratch, &s->passed) = unit;
	}
	/* Decoding may start another search, which is why the marks became a list first. */
	for (size_t i = 0; i < chosen.n && !s->is_over; i++) {
		progress_step(&s->progress, i, chosen.n);
		search_unit(s, chosen.at[i]);
	}
}

/* A unit that was sifted is left for later rounds, which may find more in it. */
static void search_referrers(struct name_search *s)
{
	for (int hops = 0; hops < MAX_ORIGIN_HOPS && s->found->n_offsets && !s->is_over; hops++) {
		struct unit_list chosen = { 0 }, left = { 0 };
		const struct needles *origins = s->found;

		needles_mark(origins, &s->passed);
		for (size_t i = 0; i < s->passed.n; i++) {
			struct dwarf_unit *unit = s->passed.at[i];

			if (!unit->private->is_marked)
				*ARENA_PUSH(&s->scratch, &left) = unit;
			else if (units_load(unit) && unit->private->abbrevs->has_far_origins)
				*ARENA_PUSH(&s->scratch, &chosen) = unit;
		}
		s->found = ARENA_NEW(&s->scratch, struct needles);
		for (size_t i = 0; i < chosen.n && !s->is_over; i++) {
			progress_step(&s->progress, i, chosen.n);
			if (sift_unit(s, chosen.at[i], origins))
				*ARENA_PUSH(&s->scratch, &left) = chosen.at[i];
			else
				decode_unit(s, chosen.at[i]);
		}
		s->passed = left;
	}
}

static void open_split_units(struct dwarf *dw)
{
	/* A skeleton keeps its addresses in .debug_addr; without that, no root need be read. */
	if (!units_file_section(dw->main, DEBUG_ADDR).n)
		return;
	const struct unit_list *units = units_of(dw->main);
	for (size_t i = 0; i < units->n; i++) {
		struct dwarf_unit *unit = units->at[i];

		if ((unit->version < 5 || unit->private->has_id) && units_load_compiled(unit))
			split_resolve(unit);
	}
}

static void search(struct name_search *s)
{
	size_t n = s->is_glob ? strcspn(s->name, "*?[\\") : strlen(s->name);

	if (!*s->name)
		return;
	s->prefix = (struct bytes){ (const uint8_t *)s->name, n };
	s->progress = (struct progress){ .what = "searching", .subject = s->dw->path };
	s->strangers = arena_array(&s->scratch, REMEMBERED_ORIGINS, sizeof(*s->strangers));
	s->spellings = arena_array(&s->scratch, 2, sizeof(*s->spellings));
	s->near = arena_array(&s->scratch, 2, sizeof(*s->near));
	s->found = ARENA_NEW(&s->scratch, struct needles);
	s->dw->expects_variables = true;
	if (!units_can_sweep(s->dw->main))
		units_of(s->dw->main);
	open_split_units(s->dw);
	if (units_alternate(s->dw))
		units_of(s->dw->alternate);
	for (struct dwarf_file *file = s->dw->main; file; file = file->next)
		s->has_far_origins = s->has_far_origins || abbrev_far_origins_end(file);
	for (struct dwarf_file *file = s->dw->main; file && !s->is_over; file = file->next)
		search_file(s, file);
	search_referrers(s);
	progress_end(&s->progress);
	hash_free(&s->matches);
	arena_free(&s->scratch);
}

struct collection {
	struct arena *arena;
	struct die_list *list;
	size_t room;
};

static bool collect(const struct die *die, void *context)
{
	struct collection *c = context;

	*ARENA_PUSH(c->arena, c->list) = *die;
	return --c->room;
}

/* An entry and its return ask for one name twice, and each site may ask for the same global. */
static void search_once(struct name_search *s, struct arena *a, struct die_list *out)
{
	struct dwarf *dw = s->dw;
	const char *key = arena_printf(a, "%d %d %s %s", s->target, s->is_glob,
				       s->scope ? s->scope : "", s->name);
	struct die_list *known = hash_get_str(&dw->searches, key);

	if (!known) {
		struct collection c = { &dw->arena, ARENA_NEW(&dw->arena, struct die_list),
					SIZE_MAX };

		s->take = collect;
		s->context = &c;
		search(s);
		s->context = NULL;
		*hash_put_str(&dw->searches, key) = known = c.list;
	}
	for (size_t i = 0; i < known->n; i++)
		*ARENA_PUSH(a, out) = known->at[i];
}

void search_function_entries(struct dwarf *dw, const char *name, bool is_glob, struct arena *a,
			     struct die_list *out)
{
	struct name_search s = { .dw = dw, .target = FUNCTIONS, .name = name, .is_glob = is_glob };

	search_once(&s, a, out);
}

void search_methods(struct dwarf *dw, const char *scope, const char *name, bool is_glob,
		    struct arena *a, struct die_list *out)
{
	struct name_search s = {
		.dw = dw, .target = FUNCTIONS, .name = name, .is_glob = is_glob, .scope = scope
	};

	search_once(&s, a, out);
}

bool search_defines_function(struct dwarf *dw, const char *name)
{
	struct name_search s = { .dw = dw, .target = DEFINITIONS, .name = name };
	struct die_list found = { 0 };
	struct arena a = { 0 };

	search_once(&s, &a, &found);
	arena_free(&a);
	return found.n > 0;
}

void search_globals(struct dwarf *dw, const char *name, struct arena *a, struct die_list *out)
{
	struct name_search s = { .dw = dw, .target = GLOBALS, .name = name };

	search_once(&s, a, out);
}

void search_each_type(struct dwarf *dw, const char *name,
		      bool (*take)(const struct die *type, void *context), void *context)
{
	struct name_search s = {
		.dw = dw, .target = TYPES, .name = name, .take = take, .context = context
	};

	search(&s);
}

void search_types(struct dwarf *dw, const char *name, size_t limit, struct arena *a,
		  struct die_list *out)
{
	struct collection c = { a, out, limit };

	if (limit)
		search_each_type(dw, name, collect, &c);
}
