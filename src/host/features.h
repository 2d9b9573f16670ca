/* features.h - what this kernel can do, where trying it would do harm or tell nothing. */
#pragma once

#include "fetch/kernel_limits.h"

/* $VARTAP_DISABLE, a list with commas, hides kernel features, so that the paths for old kernels can
 * be tested on a new one. */
bool features_is_disabled(const char *feature);

/* By the release in uname. A vendor's kernel may have later fixes, which this does not see. */
bool features_linux_is_before(unsigned major, unsigned minor);

/* Whether a process here may have a shadow stack that the kernel forgets when it runs a probed
 * `call`. */
bool features_calls_are_unsafe(void);

/* Arrays and immediates are taken to exist; tracefs_has() tells. */
struct kernel_limits features_limits(void);
