/* kprobes.h - what only the kernel can say about a run's kprobes. */
#pragma once

#include "tracefs/packed.h"

/* Takes the plans from `first` on that the kernel will not probe out of the list: its blacklist is
 * in debugfs, which few hosts mount, and has only some of them. False if none is left. */
bool kprobes_drop_refused(struct tracefs *t, struct plan_list *plans, size_t first, struct err *e);

/* Warns of the hits and returns that the kernel skipped. */
void kprobes_tell_missed(const struct packer *p);
