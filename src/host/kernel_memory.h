/* kernel_memory.h - the addresses at which the kernel can always read. */
#pragma once

#include "base/util.h"

/* Whether the address lies in the kernel's image or in its map of all RAM, where kmalloc() and the
 * slab caches put their objects. Always false if /proc/kcore cannot be read. */
bool kernel_memory_is_permanent(uint64_t address);
bool kernel_memory_is_known(void);
