#include "host/features.h"

#include <stdlib.h>

bool features_has(const char *feature)
{
	for (const char *at = getenv("VARTAP_DISABLE"); at && *at;) {
		size_t length = strcspn(at, ", ");

		if (length == strlen(feature) && str_starts(at, feature))
			return true;
		at += length + (at[length] != '\0');
	}
	return false;
}
