/* dwarf.h - DWARF 2 to 5: units, entries (DIEs) and attributes, decoded when first asked for.
 *
 * dwz alternate files, split units and type units are followed here, so that callers see one
 * tree. What is damaged reads as absent, and dwarf_damage() says so. Everything that is handed
 * out is borrowed until dwarf_close(). Addresses are link-time addresses. */
#pragma once

#include "dwarf/constants.h"
#include "elf/debugfile.h"

struct dwarf;

struct dwarf_unit {
	struct dwarf *dwarf;
	const char *name, *comp_dir, *producer; /* "" if absent */
	uint16_t version, language;
	uint8_t address_size, offset_size;
	struct dwarf_unit_private *private;
};

/* A small value, to be copied freely. Zeroed, it is no entry. */
struct die {
	struct dwarf_unit *unit;
	uint64_t offset;
	const struct dwarf_abbrev *abbrev;
	uint16_t tag;
};

struct die_list {
	struct die *at;
	size_t n, cap;
};

enum attr_class {
	ATTR_ADDRESS,  /* number */
	ATTR_CONSTANT, /* number; `size` says how wide DW_FORM_dataN was, and is 0 for the others */
	ATTR_FLAG,     /* number */
	ATTR_STRING,   /* string */
	ATTR_BLOCK,    /* block: expressions and DW_FORM_data16 too */
	ATTR_REFERENCE,      /* for die_follow() */
	ATTR_SECTION_OFFSET, /* number: list indexes are not yet looked up */
};

struct attr {
	struct dwarf_unit *unit; /* that holds the attribute */
	enum attr_class class;
	uint16_t name, form;
	uint8_t size;
	uint64_t number;
	const char *string;
	struct bytes block;
};

/* `path` is the binary's, for finding split DWARF. `debug` must outlive the result. */
struct dwarf *dwarf_open(struct elf *debug, const char *path, const struct debug_search *search,
			 struct err *e);
void dwarf_close(struct dwarf *dw);

const struct arch *dwarf_arch(const struct dwarf *dw);

/* The first damage or missing companion file that was met, worded for the user; or NULL. */
const char *dwarf_damage(const struct dwarf *dw);
/* Unpacks all location lists, for their checksum. A damaged list reads as "optimized out". */
bool dwarf_check_locations(struct dwarf *dw, struct err *e);

/* The root of the compilation unit whose code covers `vaddr`. */
bool dwarf_unit_at(struct dwarf *dw, uint64_t vaddr, struct die *root);

/* Each compilation unit's root in turn, from *position == 0. */
bool dwarf_next_unit(struct dwarf *dw, size_t *position, struct die *root);

/* For expressions: the entry of .debug_addr, and an entry by its offset in the unit or section. */
bool dwarf_indexed_address(struct dwarf_unit *unit, uint64_t index, uint64_t *address);
bool dwarf_die_in_unit(struct dwarf_unit *unit, uint64_t offset, struct die *out);
bool dwarf_die_in_section(struct dwarf_unit *unit, uint64_t offset, struct die *out);

/* In all of these `out` may be `die` itself, and is left alone on failure. */
bool die_child(const struct die *die, struct die *out);
bool die_sibling(const struct die *die, struct die *out);
bool die_parent(const struct die *die, struct die *out);

#define DIE_EACH_CHILD(child, parent)                                       \
	for (bool more_##child = die_child(parent, &(child)); more_##child; \
	     more_##child = die_sibling(&(child), &(child)))

static inline bool die_same(const struct die *a, const struct die *b)
{
	return a->unit == b->unit && a->offset == b->offset;
}

/* The entry's own attribute. */
bool die_own_attr(const struct die *die, unsigned name, struct attr *out);

/* These also look through DW_AT_abstract_origin and DW_AT_specification, except for
 * DW_AT_declaration and DW_AT_sibling, which are never inherited. */
bool die_attr(const struct die *die, unsigned name, struct attr *out);
bool die_number(const struct die *die, unsigned name, uint64_t *out);
bool die_flag(const struct die *die, unsigned name);
const char *die_string(const struct die *die, unsigned name); /* or NULL */
bool die_ref(const struct die *die, unsigned name, struct die *out);

/* A stub with DW_AT_signature is followed on to the type unit's entry. */
bool die_follow(const struct attr *reference, struct die *out);

/* The end of the chain of abstract origins: the same for every copy of a function or variable. */
struct die die_origin(const struct die *die);

const char *die_name(const struct die *die);         /* or NULL */
const char *die_linkage_name(const struct die *die); /* or NULL */

/* With its namespaces and classes: "shop::Cart::add". NULL if it has no name. */
const char *die_qualified_name(const struct die *die, struct arena *a);
