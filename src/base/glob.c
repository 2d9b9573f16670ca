#include "base/glob.h"

/* Gives the pattern after the class at `p`, or NULL if the class is never closed. */
static const char *match_class(const char *p, unsigned char c, bool *matched)
{
	bool negated = p[1] == '!' || p[1] == '^', found = false;

	p += 1 + negated;
	do {
		unsigned char low = (unsigned char)*p++, high = low;

		if (!low)
			return NULL;
		if (p[0] == '-' && p[1] && p[1] != ']') {
			high = (unsigned char)p[1];
			p += 2;
		}
		found |= c >= low && c <= high;
	} while (*p != ']');
	*matched = found != negated;
	return p + 1;
}

/* Gives the pattern after its first item if that matches `c`, or else NULL. */
static const char *match_item(const char *p, char c)
{
	bool matched = false;
	const char *after = *p == '[' ? match_class(p, (unsigned char)c, &matched) : NULL;

	if (after)
		return matched ? after : NULL;
	if (*p == '?')
		return p + 1;
	if (*p == '\\' && p[1])
		p++;
	return *p && *p == c ? p + 1 : NULL;
}

bool glob_match_bytes(const char *pattern, const char *text, size_t n)
{
	/* Only the latest star ever needs another try, which keeps the time quadratic at worst. */
	const char *after_star = NULL;
	size_t star_end = 0;

	for (size_t i = 0; i < n;) {
		if (*pattern == '*') {
			after_star = ++pattern;
			star_end = i;
		} else if ((pattern = match_item(pattern, text[i]))) {
			i++;
		} else if (after_star) {
			pattern = after_star;
			i = ++star_end;
		} else {
			return false;
		}
	}
	return !pattern[strspn(pattern, "*")];
}

bool glob_match(const char *pattern, const char *text)
{
	return glob_match_bytes(pattern, text, strlen(text));
}

bool glob_has_wildcard(const char *pattern)
{
	return strpbrk(pattern, "*?[") != NULL;
}
