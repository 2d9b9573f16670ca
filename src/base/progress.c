#include "base/progress.h"

#include "base/clock.h"
#include "base/notice.h"

/* A command has several phases, so each speaks up well before a second has passed. */
#define QUIET_NS (400 * NS_PER_MS)
#define REFRESH_NS (100 * NS_PER_MS)

void progress_step(struct progress *p, uint64_t done, uint64_t total)
{
	uint64_t now = clock_now_ns();

	if (!p->next_ns)
		p->next_ns = now + QUIET_NS;
	if (now < p->next_ns)
		return;
	p->next_ns = now + REFRESH_NS;
	p->is_shown = true;

	/* A line that wraps could not be overwritten. */
	const char *space = p->subject ? " " : "", *name = p->subject ? path_base(p->subject) : "";
	if (total)
		notice_progress("%s%s%.40s: %.0f%%", p->what, space, name,
				100.0 * (double)MIN(done, total) / (double)total);
	else
		notice_progress("%s%s%.40s: %llu", p->what, space, name, (unsigned long long)done);
}

void progress_end(struct progress *p)
{
	if (p->is_shown)
		notice_progress_end();
	p->is_shown = false;
}
