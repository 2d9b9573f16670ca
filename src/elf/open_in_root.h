/* open_in_root.h - opens a path as a process with another root would see it. */
#pragma once

/* Opens a regular file read-only; -1 with errno set (EISDIR, or EINVAL for a FIFO or a device,
 * which is never really opened). With a `root`, no link or ".." leads out of that folder. */
int rooted_open(const char *root, const char *path);

/* What rooted_open() falls back on where the kernel or a seccomp filter refuses openat2. */
int rooted_open_by_hand(const char *root, const char *path);
