/* features.h - $VARTAP_DISABLE, a list with commas, hides kernel features, so that the paths for
 * old kernels can be tested on a new one. */
#pragma once

#include "base/util.h"

bool features_has(const char *feature);
