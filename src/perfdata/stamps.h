/* stamps.h - a stage for a live run that is being recorded. It gives each mapping its file's
 * build-id and says where the kernel lies, so that a reader can tell when either has changed. */
#pragma once

#include "event/source.h"

/* Takes over `source`. */
struct source *stamps_wrap(struct source *source);
