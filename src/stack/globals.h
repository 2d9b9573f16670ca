/* globals.h - names the global variable that an address lies in, so that a pointer to a mutex can
 * read as cache_lock. */
#pragma once

#include "event/source.h"
#include "stack/mapped_files.h"
#include "value/print.h"

/* `info` must outlive the result. No file is opened until an address needs it. */
struct global_names *globals_new(const struct source_info *info);
void globals_free(struct global_names *g);

/* "cache_lock" or "table+16", if the value is a pointer or a word in hex that leads into a global
 * of the process. Otherwise NULL, as it is if `g` is. The text holds until globals_free(). */
const char *globals_name(struct global_names *g, uint32_t pid, const struct vtype *type,
			 const struct value *v);

/* Those of the event's values and of their parts. */
void globals_name_all(struct global_names *g, const struct event *event, struct address_names *out);
