/* kallsyms.h - the running kernel's functions, by address. */
#pragma once

#include "base/arena.h"

/* The process that a recording gives the kernel's mappings to. */
#define KALLSYMS_PID UINT32_MAX

struct kallsym {
	uint64_t address;
	const char *name;   /* NULL where the code ends */
	const char *module; /* "[ext4]", or NULL */
	const char *label;  /* the name, of data too */
	char letter;        /* its type, as nm shows it */
};

struct kallsyms {
	struct kallsym *at;
	size_t n, cap;
	uint64_t text, stext; /* the addresses of _text and _stext, or 0 */
};

/* Takes the text of /proc/kallsyms, and cuts it up in place. Hidden addresses give no symbols. */
struct kallsyms kallsyms_parse(char *text, struct arena *a);
struct kallsyms kallsyms_read(struct arena *a);

/* The address of _stext, from the head of the list alone; 0 if it is hidden. */
uint64_t kallsyms_text_address(void);

/* NULL if no function covers it. */
const struct kallsym *kallsyms_covering(const struct kallsyms *k, uint64_t address);

/* The running kernel's; empty if unknown. */
struct bytes kallsyms_build_id(struct arena *a);

/* Both architectures keep the upper half of the addresses for the kernel. */
static inline bool kallsyms_owns(uint64_t address)
{
	return address >> 63;
}
