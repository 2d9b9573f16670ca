/* file.h - reading and creating files as a program that runs as root must. */
#pragma once

#include "base/arena.h"
#include "base/err.h"

/* For reading; -1 with errno set. */
int file_open(const char *path);

/* The whole file with a NUL after it, in `a`; NULL with errno set (EFBIG past `limit`).
 * Works on /proc and /sys, whose files state no size. `size` may be NULL. */
char *file_read(struct arena *a, const char *path, size_t limit, size_t *size);
char *file_read_fd(struct arena *a, int fd, size_t limit, size_t *size);

/* False with errno set. */
bool file_write_all(int fd, const void *at, size_t n);

/* Opens for writing, with mode 0600 if new; -1 on failure. `flags` adds O_TRUNC, O_APPEND or
 * O_EXCL. No link on the way may belong to anyone but the caller or root. */
int file_create(const char *path, int flags, struct err *e);
