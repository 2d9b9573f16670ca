/* series.h - what is added up apart: the descs that share a group and a name, such as the sites of
 * one spec. */
#pragma once

#include "base/arena.h"
#include "base/hash.h"
#include "event/event.h"

struct series {
	const struct event_desc *desc; /* the first */
	const char *name;              /* GROUP:NAME, or a counter's name */
	size_t index;                  /* in its list */
	void *data;                    /* the caller's; NULL in a new one */
};

/* Ready when zeroed. */
struct series_list {
	bool by_function; /* the functions of a glob are series of their own */
	struct series **at;
	size_t n, cap;
	struct hash by_desc, by_name;
	struct arena arena; /* for the caller's data too */
};

struct series *series_of(struct series_list *list, const struct event_desc *desc);
void series_free(struct series_list *list);
