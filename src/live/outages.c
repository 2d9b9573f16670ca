#include "live/outages.h"

#include <inttypes.h>

#include "base/notice.h"
#include "base/out.h"
#include "base/sort.h"

#define MOST_LINES 4
#define AT_SHARED_EXIT " at an exit that several functions share"
#define SIDE_BAND_WORK "following the target's thread names and mappings"
#define KEEP_ONE "(--max-rate 0 keeps it)"
#define KEEP_MANY "(-v names them all, and --max-rate 0 keeps them)"

void outages_roll_add(struct probe_roll *roll, const char *name)
{
	if (roll->n < OUTAGES_NAMES_SHOWN)
		roll->names[roll->n] = name;
	roll->n++;
}

/* "a, b, c, d, e and 12 more" */
static const char *roll_text(const struct probe_roll *roll, struct arena *a)
{
	struct out o = { 0 };

	for (size_t i = 0; i < MIN(roll->n, OUTAGES_NAMES_SHOWN); i++)
		out_printf(&o, "%s%s", i ? ", " : "", roll->names[i]);
	if (roll->n > OUTAGES_NAMES_SHOWN)
		out_printf(&o, " and %zu more", roll->n - OUTAGES_NAMES_SHOWN);
	return out_take(&o, a);
}

static const char *reason_text(const struct outages *o, const struct guard_verdict *v,
			       struct arena *a)
{
	const char *what = v->by_side_band ? SIDE_BAND_WORK
			   : v->by_starts
				   ? "setting it in each new process and thread"
				   : arena_printf(a, "%.0f hits a second%s", v->hits_per_second,
						  v->by_shared_exit ? AT_SHARED_EXIT : "");

	if (v->reason == GUARD_TOO_FAST)
		return arena_printf(a, "%s is over --max-rate %" PRIu64, what, o->max_rate);
	if (v->reason == GUARD_TOO_DEAR)
		return arena_printf(a, "%s cost about %.0f%% of %s " KEEP_ONE, what, 100 * v->share,
				    v->by_bystanders ? "a CPU, in processes outside the target"
						     : "the target's time");
	return arena_printf(a, "%s, the dearest of probes that together cost too much " KEEP_ONE,
			    what);
}

static int dearest_first(const void *a, const void *b)
{
	const struct guard_verdict *x = &((const struct removed_probe *)a)->verdict,
				   *y = &((const struct removed_probe *)b)->verdict;

	return x->share != y->share ? COMPARE(y->share, x->share)
				    : COMPARE(y->hits_per_second, x->hits_per_second);
}

static void tell_many(const struct outages *o, const struct removed_probe *removed, size_t n,
		      struct arena *a)
{
	struct probe_roll roll = { 0 };
	double rate = 0;

	for (size_t i = 0; i < n; i++) {
		outages_roll_add(&roll, removed[i].name);
		rate += removed[i].verdict.hits_per_second;
	}

	const char *reason =
		removed->verdict.reason == GUARD_TOO_FAST
			? arena_printf(a, "each was over --max-rate %" PRIu64, o->max_rate)
		: removed->verdict.by_shared_exit
			? arena_printf(a, "%.0f hits a second" AT_SHARED_EXIT " cost too much",
				       removed->verdict.hits_per_second)
		: removed->verdict.by_side_band ? SIDE_BAND_WORK " cost too much"
		: removed->verdict.by_starts
			? "setting them in each new process and thread together cost too much"
			: arena_printf(a, "%.0f hits a second together cost too much", rate);
	notice_warning("removed probes %s: %s " KEEP_MANY, roll_text(&roll, a), reason);
}

/* The trees name those, so one line tells of them all. Gives the number of the others. */
static size_t take_out_callees(struct outages *o, struct removed_probe *removed, size_t n,
			       struct arena *a)
{
	size_t n_left = 0;

	for (size_t i = 0; i < n; i++) {
		if (removed[i].is_callee)
			notice_verbose("removed probe %s: %s", removed[i].name,
				       reason_text(o, &removed[i].verdict, a));
		else
			removed[n_left++] = removed[i];
	}
	if (n_left < n && !o->has_told_of_callees)
		notice_warning("removed callees that cost too much; the trees show where "
			       "(--max-rate 0 keeps them)");
	o->has_told_of_callees |= n_left < n;
	return n_left;
}

void outages_note_removed(struct outages *o, struct removed_probe *removed, size_t n)
{
	struct arena a = { 0 };

	n = take_out_callees(o, removed, n, &a);

	bool tells_each = !n || o->n_lines + n <= MOST_LINES || (n == 1 && !o->untold.n);
	bool tells_all = !tells_each && o->n_lines < MOST_LINES;

	sort(removed, n, sizeof(*removed), dearest_first);
	for (size_t i = 0; i < n; i++) {
		const char *reason = reason_text(o, &removed[i].verdict, &a);

		if (tells_each)
			notice_warning("removed probe %s: %s", removed[i].name, reason);
		else
			notice_verbose("removed probe %s: %s", removed[i].name, reason);
		if (!tells_each && !tells_all)
			outages_roll_add(&o->untold, removed[i].name);
	}
	if (tells_all)
		tell_many(o, removed, n, &a);
	o->n_lines += tells_each ? (unsigned)n : 2;
	arena_free(&a);
}

void outages_note_disarming(struct outages *o, const struct disarming *disarming)
{
	if (disarming->cause != DISARM_DEBUGGER || o->has_told_of_debugger)
		return;
	notice_warning("a debugger has attached to process %u, so the probes are off until it "
		       "leaves: it could take their breakpoints for the program's code",
		       disarming->pid);
	o->has_told_of_debugger = true;
}

void outages_note_interruption(struct outages *o, const char *name, enum disarm_cause cause,
			       uint64_t ns)
{
	if (name)
		outages_roll_add(&o->interrupted, name);
	if (ns < o->longest_ns)
		return;
	o->longest_ns = ns;
	o->cause = cause;
}

void outages_note_rest(struct outages *o, uint64_t from, uint64_t until)
{
	if (!o->rested_until)
		notice_warning(
			"timing every call costs too much, so the guard turns the probes off "
			"and on; the calls between are missed");
	o->rested_ns += until - MIN(MAX(from, o->rested_until), until);
	o->rested_until = until;
}

void outages_tell_rests(const struct outages *o, uint64_t run_ns)
{
	if (o->rested_until)
		notice_warning("the guard had the probes off for %.3f s of %.3f s",
			       (double)o->rested_ns / 1e9, (double)run_ns / 1e9);
}

static const char *cause_text(enum disarm_cause cause)
{
	switch (cause) {
	case DISARM_STOPPED:
		return "while vartap was stopped";
	case DISARM_DEBUGGER:
		return "while a debugger was attached";
	case DISARM_UNATTENDED:
		return "while vartap was too far behind to see what they cost the program";
	case DISARM_HAZARD:
		return "until vartap had caught up and stopped following pointers";
	default:
		return "while the guard took out others";
	}
}

void outages_tell(struct outages *o)
{
	struct arena a = { 0 };

	if (o->untold.n)
		notice_warning("removed further probes that cost too much: %s " KEEP_MANY,
			       roll_text(&o->untold, &a));
	if (o->never_armed.n)
		notice_warning("never armed %s: the probes before them cost too much, or the run "
			       "ended first; name fewer functions",
			       roll_text(&o->never_armed, &a));
	if (o->interrupted.n)
		notice_warning("%s %s off for %s%.3f s, %s; hits in that time are missing, and are "
			       "not counted as lost",
			       roll_text(&o->interrupted, &a),
			       o->interrupted.n == 1 ? "was" : "were",
			       o->interrupted.n == 1 ? "" : "up to ", (double)o->longest_ns / 1e9,
			       cause_text(o->cause));
	o->untold.n = o->never_armed.n = o->interrupted.n = o->longest_ns = 0;
	arena_free(&a);
}
