/* huge_text.h - the programs that move their code to huge pages only when a setting asks for it. */
#pragma once

#include "dwarf/module.h"
#include "host/invocation.h"

struct huge_text {
	const char *setting; /* for messages */
	bool (*is_on)(const struct invocation *call, struct arena *a);
};

/* The setting of this program, or NULL. */
const struct huge_text *huge_text_of_program(struct module *m);

/* The setting by which this library moves the program that loads it, or NULL. */
const struct huge_text *huge_text_of_library(const char *path);
