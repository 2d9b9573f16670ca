/* planfile.h - plans as versioned text, for plan files and lasting probes' state. */
#pragma once

#include "plan/plan.h"
#include "value/wordfile.h"

/* Opens the binary that a plan was made for. `build_id` may be "". NULL on failure. */
typedef struct module *planfile_opener(void *context, const char *path, const char *build_id,
				       struct err *e);

void planfile_write(struct out *o, const struct plan_list *plans);

/* Appends the plans, each checked: its program is sound, its binary is the same build, and its
 * points pass plan_check(). `name` is for messages. */
bool planfile_read(struct bytes text, const char *name, planfile_opener *open, void *context,
		   struct arena *a, struct plan_list *out, struct err *e);

/* The same for the file at `path`. */
bool planfile_load(const char *path, planfile_opener *open, void *context, struct arena *a,
		   struct plan_list *out, struct err *e);

/* The same two for the plans of plan/reading.h, which the others refuse. */
bool planfile_read_readings(struct bytes text, const char *name, planfile_opener *open,
			    void *context, struct arena *a, struct plan_list *out, struct err *e);
bool planfile_load_readings(const char *path, planfile_opener *open, void *context, struct arena *a,
			    struct plan_list *out, struct err *e);

#define PLANFILE_MAX_BYTES (64u << 20)
