/* columns.h - one list of names for events whose fields differ. */
#pragma once

#include "base/arena.h"
#include "base/hash.h"

/* Ready when zeroed; free `places` with hash_free(). */
struct columns {
	struct strings names; /* borrowed */
	struct hash places;
};

/* The name's place in the list, which is at the end if the name is new. */
size_t columns_place(struct columns *c, const char *name, struct arena *a);
