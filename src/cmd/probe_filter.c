/* probe_filter.c - perf's filters for names.
 *
 *   any := all ('|' all)...    all := term ('&' term)...    term := '!' term | '(' any ')' | GLOB
 */
#include "cmd/probe.h"

#include "base/glob.h"

#define MAX_DEPTH 32
#define MAX_GLOB 1024

struct scan {
	const char *at;
	const char *const *names;
	unsigned depth;
	bool bad;
};

static bool scan_any(struct scan *s);

static bool skip(struct scan *s, char c)
{
	s->at += strspn(s->at, " \t");
	if (s->bad || *s->at != c)
		return false;
	s->at++;
	return true;
}

static bool scan_glob(struct scan *s)
{
	char glob[MAX_GLOB];
	size_t n = 0;

	while (s->at[n] && !strchr("&|()! \t", s->at[n])) {
		bool takes_next = s->at[n] == '\\' || (s->at[n] == '[' && s->at[n + 1] == '!');

		n += takes_next && s->at[n + 1] ? 2 : 1;
	}
	if (!n || n >= sizeof(glob)) {
		s->bad = true;
		return false;
	}
	memcpy(glob, s->at, n);
	glob[n] = '\0';
	s->at += n;
	for (const char *const *name = s->names; *name; name++)
		if (glob_match(glob, *name))
			return true;
	return false;
}

static bool scan_term(struct scan *s)
{
	bool holds;

	s->bad |= ++s->depth > MAX_DEPTH;
	if (skip(s, '!')) {
		holds = !scan_term(s);
	} else if (skip(s, '(')) {
		holds = scan_any(s);
		if (!skip(s, ')'))
			s->bad = true;
	} else {
		holds = scan_glob(s);
	}
	s->depth--;
	return holds;
}

static bool scan_all(struct scan *s)
{
	bool holds = scan_term(s);

	while (skip(s, '&'))
		holds = scan_term(s) && holds;
	return holds;
}

static bool scan_any(struct scan *s)
{
	bool holds = scan_all(s);

	while (skip(s, '|'))
		holds = scan_all(s) || holds;
	return holds;
}

bool probe_filter_check(const char *filter, struct err *e)
{
	struct scan s = { filter, (const char *const[]){ NULL } };

	if (!*filter)
		return true;
	scan_any(&s);
	if (!s.bad && !*s.at)
		return true;
	err_set(e, ERR_USAGE, "cannot read the filter\n  %s\n  %*s^", filter, (int)(s.at - filter),
		"");
	return err_remedy(e,
			  "a filter is globs joined by ! & | and brackets; \\ quotes a character");
}

bool probe_filter_matches(const char *filter, const char *const *names)
{
	struct scan s = { filter, names };

	return !*filter || (scan_any(&s) && !s.bad);
}
