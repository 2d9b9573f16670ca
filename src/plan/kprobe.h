/* kprobe.h - what is different about a plan for the kernel. */
#pragma once

#include "plan/plan.h"

/* Whether the kernel `m` is known well enough to find the spec's point. */
bool kprobe_check_point(const struct module *m, const struct spec *spec, struct err *e);

/* The options for `spec` in the kernel `m`; false if it cannot be probed there. */
bool kprobe_adapt_options(const struct module *m, const struct spec *spec,
			  struct plan_options *options, struct err *e);

/* Whether a kprobe may go to the site, and a kretprobe if `is_return`. */
bool kprobe_check_site(const struct site *site, bool is_return, struct err *e);

/* Gives each trap its run-time address, as `file_offset`, and each global likewise. */
void kprobe_place_traps(struct plan *plan);

/* Says why a value that needs a prototype cannot be read at a site that has none. */
void kprobe_explain_untyped(const struct site *site, struct err *e);
