/* held.h - copies of events that must outlive their source's next one. Copies that were given
 * back are used again, so a steady stream allocates nothing. */
#pragma once

#include "stream/event.h"

struct held {
	struct event event;          /* with no stack and no record */
	struct held *next, *partner; /* the holder's, and NULL at first */
	void *owner;
	bool is_marked;
	size_t size;
	uint64_t room[];
};

/* Ready when zeroed. */
struct held_pool {
	struct held *spare;
	size_t bytes_in_use;
};

struct held *held_take(struct held_pool *pool, const struct event *event);
void held_give_back(struct held_pool *pool, struct held *held);

/* Every copy must have been given back. */
void held_pool_free(struct held_pool *pool);
