#include "view/wall.h"

#include <stdio.h>
#include <time.h>

bool wall_check(const struct source_info *info, struct err *e)
{
	if (info->wall_offset)
		return true;
	err_set(e, ERR_NOT_FOUND, "--wall: the recording does not say what time of day it was");
	return err_remedy(e, "record it again with vartap, or with 'perf record -k monotonic'");
}

const char *wall_text(struct wall *w, const struct source_info *info, uint64_t time,
		      bool nanoseconds)
{
	uint64_t wall = time + info->wall_offset;
	unsigned fraction = (unsigned)(wall % NS_PER_SECOND);
	time_t second = (time_t)(wall / NS_PER_SECOND);

	if (!*w->date || second != w->second) {
		struct tm local = { 0 };

		localtime_r(&second, &local);
		strftime(w->date, sizeof(w->date), "%Y-%m-%dT%H:%M:%S", &local);
		strftime(w->zone, sizeof(w->zone), "%z", &local);
		w->second = second;
	}
	snprintf(w->text, sizeof(w->text), "%s.%0*u%.3s:%.2s", w->date, nanoseconds ? 9 : 6,
		 nanoseconds ? fraction : fraction / 1000, w->zone, w->zone + 3);
	return w->text;
}
