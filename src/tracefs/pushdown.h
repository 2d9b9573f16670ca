/* pushdown.h - the part of a condition that the kernel can test, so that it drops hits early.
 * The kernel's test may let too much through, never too little: vartap tests again. */
#pragma once

#include "tracefs/probe.h"

#define PUSHDOWN_MAX_FIELDS 4
#define PUSHDOWN_TYPES 8

/* Typed copies of the values that the test compares. */
struct pushdown {
	struct pushdown_field {
		const struct fetch *fetch;
		unsigned type, position; /* it is the record's field fTYPE_POSITION */
	} fields[PUSHDOWN_MAX_FIELDS];
	size_t n_fields;
	uint8_t n_of_type[PUSHDOWN_TYPES];
	const char *test; /* in the kernel's syntax, or NULL */
	bool is_partial;  /* it lets through some hits that fail the condition */
};

/* At the hit, or at the entry of its call. */
struct pushdown pushdown_of(const struct live_probe *probe, bool at_entry, struct arena *a);

/* The same for an event that is read by its format: its fields are in the record already. */
const char *pushdown_for_format(const struct live_probe *probe, struct arena *a);

/* "u8" to "s64". */
const char *pushdown_type_name(unsigned type);
