#include "cmd/ranges.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/number.h"
#include "perfdata/read.h"

bool ranges_add_ids(void *field, const char *arg, struct arena *a, struct err *e)
{
	for (char *rest = arena_strdup(a, arg); rest;) {
		char *last = strsep(&rest, ","), *first = strsep(&last, "-");
		struct closed_range *range = ARENA_PUSH(a, (struct ranges *)field);

		if (!number_parse(first, &range->first) ||
		    !number_parse(last ? last : first, &range->last) || range->last < range->first)
			return err_set(e, ERR_USAGE, "'%s' is not a list such as 3,5-7", arg);
	}
	return true;
}

static bool parse_time(const char *text, uint64_t *ns)
{
	return !text || !*text || number_parse_duration(text, NS_PER_SECOND, ns);
}

static bool add_spans(struct ranges *ranges, char *rest, struct arena *a)
{
	while (rest) {
		char *last = strsep(&rest, " "), *first = strsep(&last, ",");
		struct closed_range range = { 0, UINT64_MAX };

		if (!parse_time(first, &range.first) || !parse_time(last, &range.last) ||
		    range.last < range.first)
			return false;
		if (*first || last)
			*ARENA_PUSH(a, ranges) = range;
	}
	return true;
}

static bool parse_percent(const char *text, double *percent)
{
	char *end;

	*percent = strtod(text, &end);
	return end != text && str_equal(end, "%");
}

/* "0%-10%", or "10%/2" for the second tenth. */
static bool parse_share(char *text, struct time_share *share)
{
	bool is_span = strchr(text, '-');
	char *second = text, *first = strsep(&second, is_span ? "-" : "/");
	double from = 0, to = 0;
	uint64_t slice = 1;

	if (is_span) {
		if (!parse_percent(first, &from) || !parse_percent(second, &to))
			return false;
	} else {
		if (!parse_percent(first, &to) || (second && !number_parse(second, &slice)))
			return false;
		from = to * ((double)slice - 1);
		to *= (double)slice;
	}
	*share = (struct time_share){ from / 100, to / 100 };
	return from >= 0 && from < to && to <= 100;
}

static bool add_shares(struct time_ranges *times, char *rest, struct arena *a)
{
	while (rest)
		if (!parse_share(strsep(&rest, ","), ARENA_PUSH(a, &times->shares)))
			return false;
	return true;
}

bool ranges_add_times(void *field, const char *arg, struct arena *a, struct err *e)
{
	struct time_ranges *times = field;
	char *copy = arena_strdup(a, arg);

	if (strchr(arg, '%') ? add_shares(times, copy, a) : add_spans(&times->ranges, copy, a))
		return true;
	err_set(e, ERR_USAGE, "--time takes START,STOP in seconds, or a share, not '%s'", arg);
	return err_remedy(e, "use the times that script prints, of which either may be left out; "
			     "or 0%%-10%%, or 10%%/2 for the second tenth");
}

/* Damage is left for the reading that follows to report. */
static struct closed_range span_of_hits(struct source *source)
{
	struct closed_range span = { UINT64_MAX, 0 };
	struct event event;
	struct err ignored;

	while (source->next(source, &event, &ignored) && event.kind != EVENT_END)
		if (event.kind == EVENT_HIT)
			span = (struct closed_range){ MIN(span.first, event.time),
						      MAX(span.last, event.time) };
	span.first = MIN(span.first, span.last);
	return span;
}

static uint64_t time_at(struct closed_range span, double share)
{
	double length = (double)(span.last - span.first), offset = share * length + 0.5;

	return offset < length ? span.first + (uint64_t)offset : span.last;
}

bool ranges_settle_times(struct time_ranges *times, const char *path, struct arena *a,
			 struct err *e)
{
	struct stat st;

	if (!times->shares.n)
		return true;
	if (str_equal(path, "-") || (stat(path, &st) == 0 && !S_ISREG(st.st_mode))) {
		err_set(e, ERR_USAGE, "--time with a share needs a file that can be read twice");
		return err_remedy(e, "name one with -i, or give the times in seconds");
	}

	struct source *source = perfdata_open(path, e);
	if (!source)
		return false;

	struct closed_range span = span_of_hits(source);
	source->close(source);
	for (size_t i = 0; i < times->shares.n; i++) {
		struct closed_range range = { time_at(span, times->shares.at[i].from),
					      time_at(span, times->shares.at[i].to) };

		/* Neighbouring shares have no hit in common. */
		range.last -= range.last > range.first && range.last != span.last;
		*ARENA_PUSH(a, &times->ranges) = range;
	}
	return true;
}
