/* python.h - runs a Python script on hits, as `perf script -s` does. */
#pragma once

#include "base/arena.h"
#include "base/out.h"
#include "event/source.h"
#include "view/csv.h"

/* The handlers of a Python script, named and ordered as perf has them. */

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

/* Hands hits to a script in the host's python3. They cross a pipe as JSON, so nothing in
 * them is ever code. */

/* `arguments` ends with a NULL. The result lives in `a`; NULL on failure. */
struct python *python_start(const char *script, char **arguments, const struct source_info *info,
			    struct arena *a, struct err *e);

/* `place` names the address of the hit. False once the script has ended. */
bool python_event(struct python *p, const struct event *event, const struct event_frame *place);
void python_flush(struct python *p);

/* Lets the script finish, and gives its exit status. */
int python_finish(struct python *p);
