/* kernel_image.h - the running kernel as a module, so that specs find its functions and values as
 * they do a program's. */
#pragma once

#include "dwarf/module.h"

/* What -x takes for it, whatever files there are. */
#define KERNEL_IMAGE_NAME "[kernel]"

/* From /proc/kallsyms and /sys/kernel/btf, with the loaded modules. It lives in `a` until
 * module_close(). NULL on failure. */
struct module *kernel_image_open(struct arena *a, struct err *e);

/* From a file with the kernel's code and DWARF, which must be of the running build. */
struct module *kernel_image_open_vmlinux(const char *path, struct arena *a, struct err *e);

/* How a line of kprobe_events names a run-time address: "vfs_read+0", "ext4:ext4_fsync+0". */
const char *kernel_image_place(const struct module *m, uint64_t address, struct arena *a);

/* The reverse; 0 if the place is not known. */
uint64_t kernel_image_address(const struct module *m, const char *place);

/* The function that starts at a run-time address, or NULL. */
const char *kernel_image_function_at(const struct module *m, uint64_t address);
