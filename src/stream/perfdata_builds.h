/* perfdata_builds.h - the build-ids that perf lists at the end of a recording, by path. */
#pragma once

#include "base/arena.h"
#include "base/hash.h"
#include "kernel/record.h"

#define PERFDATA_FEATURE_BUILD_IDS 2

/* Fills `by_path` from that feature's section, as far as it is whole. The ids are kept in `a`. */
void perfdata_builds_read(struct bytes section, struct arena *a, struct hash *by_path);

/* Gives a mapping that has no build-id the one that is listed for its file. */
void perfdata_builds_apply(const struct hash *by_path, struct record_mapping *m);
