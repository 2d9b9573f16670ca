/* python_handlers.h - the handlers of a Python script, named and ordered as perf has them. */
#pragma once

#include "base/out.h"
#include "stream/source.h"
#include "view/columns.h"

/* Events of one name share a handler, which takes the fields of them all. */
struct python_handler {
	size_t index;
	const struct event_desc *desc; /* the first of its name */
	const char *event_name;        /* GROUP:NAME */
	const char *name;              /* GROUP__NAME */
	size_t n_addresses;            /* the leading `fields`: __probe_ip and its kin */
	struct columns fields;
};

struct python_handlers {
	struct {
		struct python_handler **at;
		size_t n, cap;
	} list;
	/* By a desc's index: its handler, and the places of its fields. */
	struct python_route {
		struct python_handler *handler;
		size_t *places;
	} * routes;
	size_t n_routes;
};

void python_handlers_init(struct python_handlers *h, const struct source_info *info,
			  struct arena *a);

/* A script to start from, with a handler for each event. */
void python_handlers_put_starter(const struct python_handlers *h, struct out *o, struct arena *a);
