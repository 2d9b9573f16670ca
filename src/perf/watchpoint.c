#include "perf/watchpoint.h"

#include <errno.h>

#include "perf/syscall.h"

enum {
	BREAKPOINT_READ = 1,
	BREAKPOINT_WRITE = 2
};

void watchpoint_describe(const struct watchpoint *w, struct perf_event_attr *attr)
{
	attr->breakpoint_type = BREAKPOINT_WRITE | (w->sees_reads ? BREAKPOINT_READ : 0);
	attr->config2 = w->size;
	if (!perf_has(PERF_REMOVE_ON_EXEC))
		attr->flags &= ~(uint64_t)PERF_ATTR_REMOVE_ON_EXEC;
	attr->sample_type |= PERF_SAMPLE_ADDR | PERF_SAMPLE_REGS_USER;
	attr->sample_regs_user |= w->regs_mask;
}

bool watchpoint_explain(const char *name, int code, int tid, struct err *e)
{
	if (code == ENOSPC) {
		err_format(e, ERR_UNSUPPORTED, "thread %d has no free hardware watchpoint for %s",
			   tid, name);
		err_format_remedy(e, "a processor has about 4; watch fewer values, or end the "
				     "debugger or tracer that holds the others");
	} else if (code == ENOENT || code == ENODEV || code == EOPNOTSUPP) {
		err_format(e, ERR_UNSUPPORTED, "this machine has no hardware watchpoints");
		err_format_remedy(e,
				  "probe the lines that write %s, or poll it with 'vartap print "
				  "-I MS'",
				  name);
	} else {
		return false;
	}
	return true;
}
