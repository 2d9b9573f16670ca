/* marker.h - the arguments and the semaphore of an SDT marker. */
#pragma once

#include "fetch/variable.h"

struct place marker_argument(struct locator *l, const struct sdt_arg *arg, struct ctype *type);

/* Whether the kernel would mishandle this semaphore in a starting program, because segments share
 * file pages, as in lld's default layout. If two map the semaphore, it raises the wrong word. If
 * two map a site, it raises the semaphore once but lowers it twice, and then cannot remove the
 * probe. */
bool marker_semaphore_is_shared(const struct elf *elf, uint64_t file_offset);
