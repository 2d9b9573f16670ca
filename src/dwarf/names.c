/* A search has two stages.
 *
 * 1. A unit that spells the name holds its bytes, or its offset in a string section, or has that
 *    offset in its share of .debug_str_offsets. Only such units are decoded.
 * 2. An entry may take its name from one in another unit. Then its own unit holds that entry's
 *    offset, so the offsets of what was found are searched for in turn, until nothing is new.
 *
 * The bytes only choose units: a chance match costs time, and never gives a wrong answer. With
 * many offsets to look for, decoding every unit is the quicker way. */
#include "dwarf/names.h"

#include "base/glob.h"
#include "dwarf/internal.h"

#define MAX_OFFSETS 16

typedef uint8_t lanes __attribute__((vector_size(16)));

struct offsets {
	uint32_t at[MAX_OFFSETS]; /* the low half is enough to choose by */
	size_t n;
	bool is_overfull;
};

enum target {
	FUNCTIONS,
	GLOBALS,
	TYPES
};

struct search {
	struct dwarf *dw;
	enum target target;
	const char *name;
	bool is_glob;
	struct bytes prefix; /* how every matching name starts */
	bool (*take)(const struct die *die, void *context);
	void *context;

	struct arena scratch;
	struct unit_list passed; /* by the first stage */
	struct offsets found;    /* entries with the name, which others may point to */
	const struct dwarf_file *strings_file;
	struct offsets strings, alternate_strings;
	bool has_far_origins, is_over;
};

static inline lanes load_lanes(const uint8_t *at)
{
	lanes value;

	memcpy(&value, at, sizeof(value));
	return value;
}

static inline bool is_at(const uint8_t *at, struct bytes needle)
{
	for (size_t i = 0; i < needle.n; i++)
		if (at[i] != needle.at[i])
			return false;
	return true;
}

/* The first place from `from` on where `needle` is, or hay.n. Tries 16 places at once, by three of
 * the needle's bytes. */
static size_t find_bytes(struct bytes hay, size_t from, struct bytes needle)
{
	if (needle.n > hay.n)
		return hay.n;
	size_t last = needle.n - 1, middle = last / 2, places = hay.n - last;
	lanes zero = { 0 };
	lanes a = zero + needle.at[0], b = zero + needle.at[middle], c = zero + needle.at[last];

	for (; from + sizeof(lanes) <= places; from += sizeof(lanes)) {
		const uint8_t *at = hay.at + from;
		lanes hits = (lanes)((load_lanes(at) == a) & (load_lanes(at + middle) == b) &
				     (load_lanes(at + last) == c));
		uint64_t halves[2];

		memcpy(halves, &hits, sizeof(halves));
		if (!(halves[0] | halves[1]))
			continue;
		for (size_t i = 0; i < sizeof(lanes); i++)
			if (at[i] == needle.at[0] && is_at(at + i, needle))
				return from + i;
	}
	for (; from < places; from++)
		if (is_at(hay.at + from, needle))
			return from;
	return hay.n;
}

static void add_offset(struct offsets *offsets, uint64_t offset)
{
	if (offsets->n == MAX_OFFSETS)
		offsets->is_overfull = true;
	else
		offsets->at[offsets->n++] = (uint32_t)offset;
}

static bool holds_offset(struct bytes hay, const struct offsets *offsets)
{
	if (offsets->is_overfull)
		return true;
	for (size_t i = 0; i < offsets->n; i++)
		if (find_bytes(hay, 0, (struct bytes){ (const uint8_t *)&offsets->at[i], 4 }) <
		    hay.n)
			return true;
	return false;
}

/* "<int>", " <int>" after an operator, or Go's "[int]"; but not the rest of "operator<=>". */
static bool is_argument_list(const char *rest)
{
	if (*rest == '[')
		return rest[1] != ']' && str_ends(rest, "]");
	rest += *rest == ' ';
	return *rest == '<' && rest[1] != '<' && rest[1] != '=' && str_ends(rest, ">");
}

static bool name_matches(const struct search *s, const char *name)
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

/* Whether a matching name could start at `position`, where the prefix is. */
static bool may_start_name(const struct search *s, struct bytes hay, size_t position)
{
	size_t after = position + s->prefix.n;

	if (after >= hay.n)
		return false;
	uint8_t next = hay.at[after];
	return s->is_glob || !next || next == '<' || next == '[' ||
	       (next == ' ' && after + 1 < hay.n && hay.at[after + 1] == '<');
}

/* Linkers let a string be the tail of a longer one, so a name may start anywhere. */
static void find_strings(const struct search *s, struct bytes strings, struct offsets *out)
{
	for (size_t at = 0; !out->is_overfull; at++) {
		at = find_bytes(strings, at, s->prefix);
		if (at == strings.n)
			break;
		if (may_start_name(s, strings, at))
			add_offset(out, at);
	}
}

static bool holds_name(const struct search *s, struct bytes hay)
{
	for (size_t at = 0; (at = find_bytes(hay, at, s->prefix)) < hay.n; at++)
		if (may_start_name(s, hay, at))
			return true;
	return false;
}

static struct bytes entries_of(const struct dwarf_unit *unit)
{
	const struct dwarf_unit_private *p = unit->private;

	return (struct bytes){ p->data.at + p->root_offset, p->data.n - p->root_offset };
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

static bool may_spell_name(struct search *s, struct dwarf_unit *unit)
{
	struct dwarf_file *file = unit->private->file;
	struct bytes entries = entries_of(unit);

	if (!s->prefix.n)
		return true;
	if (s->strings_file != file) {
		s->strings_file = file;
		s->strings = (struct offsets){ 0 };
		find_strings(s, units_file_section(file, DEBUG_STR), &s->strings);
		find_strings(s, units_file_section(file, DEBUG_LINE_STR), &s->strings);
	}
	if (holds_offset(entries, &s->strings) || holds_name(s, entries))
		return true;
	if (file == s->dw->main && holds_offset(entries, &s->alternate_strings))
		return true;
	return s->strings.n && units_file_section(file, DEBUG_STR_OFFSETS).n && units_load(unit) &&
	       holds_offset(string_offsets_of(unit), &s->strings);
}

static bool has_target_tag(enum target target, unsigned tag)
{
	switch (tag) {
	case DW_TAG_subprogram:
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
	struct cursor c = cursor_at(location->block, 0);
	uint8_t operation = cursor_u8(&c);
	uint64_t address = 1;

	if (operation == DW_OP_addr)
		address = cursor_uint(&c, location->unit->address_size);
	else if (operation == DW_OP_addrx || operation == DW_OP_GNU_addr_index)
		dwarf_indexed_address(location->unit, cursor_uleb(&c), &address);
	return !cursor_left(&c) && (!address || address >= UINT64_MAX - 1) &&
	       location->unit->dwarf->main->elf->type != ET_REL;
}

static bool is_wanted(enum target target, const struct die *die, bool in_function)
{
	struct attr attr;

	if (target == FUNCTIONS)
		return ranges_has_code(die);
	if (target == TYPES)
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

/* Most functions are only declared, and matter only if the second stage needs their offsets. */
static bool is_worth_naming(const struct search *s, const struct die *die)
{
	return s->target != FUNCTIONS || die->abbrev->has_addresses ||
	       (s->has_far_origins && !s->found.is_overfull);
}

static void decode_unit(struct search *s, struct dwarf_unit *unit)
{
	if (!units_load(unit))
		return;
	struct tree_walk walk = tree_walk_from(&unit->private->root);
	size_t function_depth = SIZE_MAX;

	for (struct die die; !s->is_over && tree_next(&walk, &die);) {
		if (walk.depth <= function_depth)
			function_depth = die.tag == DW_TAG_subprogram ? walk.depth : SIZE_MAX;
		if (!has_target_tag(s->target, die.tag) || !is_worth_naming(s, &die) ||
		    !name_matches(s, die_name(&die)))
			continue;
		/* gcc's link-time units may point even at an inlined copy, if it is abstract. */
		if (die.tag != DW_TAG_inlined_subroutine || !die.abbrev->has_addresses)
			add_offset(&s->found, die.offset);
		if (is_wanted(s->target, &die, walk.depth > function_depth) && is_ours(unit))
			s->is_over = !s->take(&die, s->context);
	}
}

/* Whether any abbreviation pairs an origin with a form that leaves its unit. */
static bool may_have_far_origins(struct dwarf_file *file)
{
	static const uint8_t names[] = { DW_AT_abstract_origin, DW_AT_specification };
	static const uint8_t forms[] = { DW_FORM_ref_addr, DW_FORM_ref_sup4, DW_FORM_ref_sup8,
					 DW_FORM_indirect, (DW_FORM_GNU_ref_alt & 0x7f) | 0x80 };
	struct bytes abbrevs = units_file_section(file, DEBUG_ABBREV);

	for (size_t i = 0; i < COUNT(names) * COUNT(forms); i++) {
		uint8_t pair[] = { names[i / COUNT(forms)], forms[i % COUNT(forms)] };

		if (find_bytes(abbrevs, 0, (struct bytes){ pair, sizeof(pair) }) < abbrevs.n)
			return true;
	}
	return false;
}

static void search_file(struct search *s, struct dwarf_file *file)
{
	const struct unit_list *units = units_of(file);

	for (size_t i = 0; i < units->n && !s->is_over; i++) {
		struct dwarf_unit *unit = units->at[i];

		if (units_is_type(unit) ? s->target == FUNCTIONS
					: file->is_split && !unit->private->skeleton)
			continue;
		if (may_spell_name(s, unit))
			decode_unit(s, unit);
		else if (s->has_far_origins)
			*ARENA_PUSH(&s->scratch, &s->passed) = unit;
	}
}

static void search_referrers(struct search *s)
{
	for (int hops = 0; hops < MAX_ORIGIN_HOPS && s->found.n; hops++) {
		struct offsets origins = s->found;
		size_t n_left = 0;

		s->found = (struct offsets){ 0 };
		for (size_t i = 0; i < s->passed.n && !s->is_over; i++) {
			struct dwarf_unit *unit = s->passed.at[i];

			if (!holds_offset(entries_of(unit), &origins))
				s->passed.at[n_left++] = unit;
			else if (units_load(unit) && unit->private->abbrevs->has_far_origins)
				decode_unit(s, unit);
		}
		s->passed.n = n_left;
	}
}

static void open_split_units(struct dwarf *dw)
{
	const struct unit_list *units = units_of(dw->main);

	/* A skeleton keeps its addresses in .debug_addr; without that, no root need be read. */
	if (!units_file_section(dw->main, DEBUG_ADDR).n)
		return;
	for (size_t i = 0; i < units->n; i++) {
		struct dwarf_unit *unit = units->at[i];

		if ((unit->version < 5 || unit->private->has_id) && units_load_compiled(unit))
			split_resolve(unit);
	}
}

static void search(struct search *s)
{
	size_t n = s->is_glob ? strcspn(s->name, "*?[\\") : strlen(s->name);
	struct dwarf_file *alternate = units_alternate(s->dw);

	if (!*s->name)
		return;
	s->prefix = (struct bytes){ (const uint8_t *)s->name, n };
	open_split_units(s->dw);
	if (alternate && n) {
		units_of(alternate);
		find_strings(s, units_file_section(alternate, DEBUG_STR), &s->alternate_strings);
	}
	for (struct dwarf_file *file = s->dw->main; file; file = file->next)
		s->has_far_origins = s->has_far_origins || may_have_far_origins(file);
	for (struct dwarf_file *file = s->dw->main; file; file = file->next)
		search_file(s, file);
	search_referrers(s);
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

void names_functions(struct dwarf *dw, const char *name, bool is_glob, struct arena *a,
		     struct die_list *out)
{
	struct collection c = { a, out, SIZE_MAX };

	search(&(struct search){ dw, FUNCTIONS, name, is_glob, .take = collect, .context = &c });
}

void names_globals(struct dwarf *dw, const char *name, struct arena *a, struct die_list *out)
{
	struct collection c = { a, out, SIZE_MAX };

	search(&(struct search){ dw, GLOBALS, name, .take = collect, .context = &c });
}

void names_each_type(struct dwarf *dw, const char *name,
		     bool (*take)(const struct die *type, void *context), void *context)
{
	search(&(struct search){ dw, TYPES, name, .take = take, .context = context });
}

void names_types(struct dwarf *dw, const char *name, size_t limit, struct arena *a,
		 struct die_list *out)
{
	struct collection c = { a, out, limit };

	if (limit)
		names_each_type(dw, name, collect, &c);
}
