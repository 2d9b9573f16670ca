#include "host/features.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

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

/* The flag is listed only where the processor and the kernel both support shadow stacks. The first
 * processor's lines are enough, and the rest are slow to read on a large host. */
static bool has_shadow_stacks(void)
{
	char text[8192];
	int fd = open("/proc/cpuinfo", O_RDONLY | O_CLOEXEC);
	ssize_t n = fd < 0 ? -1 : read(fd, text, sizeof(text));

	if (fd >= 0)
		close(fd);
	return n <= 0 || memmem(text, (size_t)n, " user_shstk", strlen(" user_shstk"));
}

bool features_calls_are_unsafe(void)
{
	return features_is_disabled("call-probes") ||
	       (features_linux_is_before(7, 2) && has_shadow_stacks());
}

/* Late releases of 5.10 and 5.15 take large records too, but a distribution's uname hides which
 * release it is, and one trial on the wrong kernel can halt a host with panic_on_warn. */
struct kernel_limits features_limits(void)
{
	return features_linux_is_before(5, 16) || features_is_disabled("large-records")
		       ? kernel_limits_for_small_records()
		       : kernel_limits_usual;
}
