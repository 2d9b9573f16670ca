#include "base/number.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <strings.h>

struct unit {
	const char *suffix;
	uint64_t scale;
};

bool number_parse(const char *text, uint64_t *value)
{
	bool hex = strncasecmp(text, "0x", 2) == 0;
	char *end;

	if (!isdigit((unsigned char)*text))
		return false;
	errno = 0;
	*value = strtoull(text, &end, hex ? 16 : 10);
	return !errno && !*end;
}

bool number_parse_signed(const char *text, int64_t *value)
{
	bool negative = *text == '-';
	uint64_t magnitude;

	if (!number_parse(text + (negative || *text == '+'), &magnitude) ||
	    magnitude > (uint64_t)INT64_MAX + negative)
		return false;
	*value = (int64_t)(negative ? -magnitude : magnitude);
	return true;
}

static bool parse_scaled(const char *text, const struct unit *units, size_t n, uint64_t *value)
{
	unsigned __int128 digits = 0, divisor = 1;
	size_t count = 0;
	bool in_fraction = false;

	for (; isdigit((unsigned char)*text) || (*text == '.' && !in_fraction); text++) {
		if (*text == '.') {
			in_fraction = true;
			continue;
		}
		digits = digits * 10 + (unsigned)(*text - '0');
		divisor *= in_fraction ? 10 : 1;
		if (++count > 20)
			return false;
	}
	for (size_t i = 0; count && i < n; i++) {
		if (strcasecmp(text, units[i].suffix) == 0) {
			unsigned __int128 scaled = digits * units[i].scale / divisor;

			*value = (uint64_t)scaled;
			return scaled <= INT64_MAX;
		}
	}
	return false;
}

bool number_parse_duration(const char *text, uint64_t bare_unit_ns, uint64_t *ns)
{
	const struct unit units[] = {
		{ "", bare_unit_ns },
		{ "ns", 1 },
		{ "us", 1000 },
		{ "µs", 1000 },
		{ "ms", NS_PER_MS },
		{ "s", NS_PER_SECOND },
		{ "m", 60 * NS_PER_SECOND },
		{ "h", 3600 * NS_PER_SECOND },
		{ "d", 86400 * NS_PER_SECOND },
	};

	return parse_scaled(text, units, COUNT(units), ns);
}

bool number_parse_size(const char *text, uint64_t *bytes)
{
	static const struct unit units[] = {
		{ "", 1 },        { "b", 1 },        { "k", 1 << 10 }, { "kb", 1 << 10 },
		{ "m", 1 << 20 }, { "mb", 1 << 20 }, { "g", 1 << 30 }, { "gb", 1 << 30 },
	};

	return parse_scaled(text, units, COUNT(units), bytes);
}
