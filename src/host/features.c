#include "host/features.h"

#include <stdlib.h>
#include <sys/utsname.h>

bool features_is_disabled(const char *feature)
{
	for (const char *at = getenv("VARTAP_DISABLE"); at && *at;) {
		size_t length = strcspn(at, ", ");

		if (length == strlen(feature) && str_starts(at, feature))
			return true;
		at += length + (at[length] != '\0');
	}
	return false;
}

bool features_linux_is_before(unsigned major, unsigned minor)
{
	struct utsname host;
	char *rest;

	uname(&host);

	unsigned long own = strtoul(host.release, &rest, 10);
	return own < major || (own == major && strtoul(rest + (*rest == '.'), NULL, 10) < minor);
}

/* Late releases of 5.10 and 5.15 take large records too, but a distribution's uname hides which
 * release it is, and one trial on the wrong kernel can halt a host with panic_on_warn. */
struct kernel_limits features_limits(void)
{
	return features_linux_is_before(5, 16) || features_is_disabled("large-records")
		       ? kernel_limits_for_small_records()
		       : kernel_limits_usual;
}
