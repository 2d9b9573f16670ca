/* site.h - resolves a spec's point to places in one binary. Never touches the kernel. */
#pragma once

#include "dwarf/module.h"
#include "dwarf/ranges.h"
#include "elf/sdt.h"
#include "spec/spec.h"

/* Borrows from its module. */
struct site {
	struct module *module;
	uint64_t vaddr;        /* reached once for each pass of the asked point */
	const char *func;      /* as the source spells it, without parameters; NULL if unknown */
	const char *base_name; /* without namespaces or template arguments, for an event's name */
	uint64_t func_vaddr;   /* the entry of the out-of-line function around it, or 0 */
	/* Outermost first, ending with the scope that was asked for: an inlined copy that merely
	 * starts at a function's entry is left off. Empty without debug info. */
	struct die_list scopes;
	const char *file; /* or NULL */
	uint32_t line;
	/* A call's start, with the arguments where the calling convention has them. In Go that is
	 * after the check for stack room, which can run twice. */
	bool is_entry;
	bool is_inlined;          /* the start of an inlined copy */
	struct range_list ranges; /* of that copy's code */
	bool repeats;             /* such a start that is a loop's head, so each turn is a hit */
	bool is_rejoined;         /* such a start that a call from another start also runs into */
	bool is_shared; /* a statement without code, whose address other paths reach too */
	bool is_exact;  /* the user gave the address, so it never moves */
	bool is_go;
	const struct sdt_marker *marker; /* or NULL */
	/* Which of the statements at `vaddr` is meant, as gcc's location views count them. */
	bool has_view;
	uint32_t view;
};

struct site_list {
	struct site *at;
	size_t n, cap;
};

/* After so many sites, decoded code is dropped: a glob would keep a whole file's. */
#define SITES_PER_CACHE 256

struct site_options {
	bool no_inlines, no_demangle;
	const char *source_prefix; /* for patterns, as source_text_read() takes it */
	struct bodies *decoded;    /* if not NULL, gets the code that was decoded on the way */
};

/* Appends the sites in address order. For a return they are the function's entries, inlined copies
 * included. No match is an error: ERR_NOT_FOUND, with the nearest names, if the file has no such
 * function, source file or marker at all, and another kind if it has but the point is wrong. */
bool site_find(struct module *m, const struct spec *spec, const struct site_options *options,
	       struct arena *a, struct site_list *out, struct err *e);

/* Whether the file's symbols or markers have the point's name. Reads no debug info. */
bool site_in_symbols(struct module *m, const struct spec *spec);

/* The innermost function or inlined copy among `scopes`; NULL if there is none. */
const struct die *site_innermost_function(const struct die_list *scopes);

/* Describes any address of code. */
void site_at(struct module *m, uint64_t vaddr, struct arena *a, struct site *out);

/* Appends the start of each statement of the function or inlined copy that `site` lies in. */
void site_statements(const struct site *site, struct arena *a, struct site_list *out);
