/* marker.h - the arguments and the semaphore of an SDT marker. */
#pragma once

#include "probe/ctype.h"
#include "probe/locate.h"

struct place marker_argument(struct locator *l, const struct sdt_arg *arg, struct ctype *type);

/* The kernel raises a semaphore in the first writable mapping of its file page. Where an earlier
 * segment shares that page, as in lld's default layout, a starting program gets the wrong word. */
bool marker_semaphore_is_shared(const struct elf *elf, uint64_t file_offset);
