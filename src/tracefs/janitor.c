#include "tracefs/janitor.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/notice.h"
#include "host/proc.h"

/* A child that a killed run had just forked has its events open until it execs or exits. */
#define ORPHAN_PATIENCE_NS (300 * NS_PER_SECOND)
#define PATIENCE_NS NS_PER_SECOND
#define RETRY_MS 20

static bool parse_group(const char *group, struct process_identity *who)
{
	uint64_t numbers[3];

	if (!str_starts(group, "vartap"))
		return false;
	group += strlen("vartap");
	for (size_t i = 0; i < COUNT(numbers); i++) {
		size_t digits = *group == '_' ? strspn(group + 1, "0123456789") : 0;

		if (!digits)
			return false;
		numbers[i] = strtoull(group + 1, NULL, 10);
		group += 1 + digits;
	}
	*who = (struct process_identity){ .pid_namespace = numbers[0],
					  .pid = (uint32_t)numbers[1],
					  .start_ticks = numbers[2] };
	return !*group && numbers[1] <= INT32_MAX;
}

bool janitor_is_group(const char *group)
{
	struct process_identity who;

	return parse_group(group, &who);
}

/* One deletion of many events: those of `group`, or with NULL those of every dead run. */
struct removal {
	struct tracefs *tracefs;
	const char *group;
	uint64_t patience_ns;
	struct arena *arena;
	struct strings *removed;
};

static bool is_of_dead_run(const char *group)
{
	struct process_identity who;

	return parse_group(group, &who) && proc_is_dead(&who);
}

/* The events come from their folders. The kernel's list of lines takes time by the square of their
 * number, and each page of it waits for whatever another tracer is closing. */
static bool list_doomed(const struct removal *r, struct tracefs_probe_list *probes, struct err *e)
{
	struct strings groups = { 0 };

	if (r->group)
		*ARENA_PUSH(r->arena, &groups) = r->group;
	else if (!tracefs_groups(r->tracefs, "vartap_*", r->arena, &groups, e))
		return false;
	for (size_t i = 0; i < groups.n; i++) {
		struct strings names = { 0 };

		if ((r->group || is_of_dead_run(groups.at[i])) &&
		    !tracefs_events_in(r->tracefs, groups.at[i], "*", r->arena, &names, e))
			return false;
		for (size_t k = 0; k < names.n; k++)
			*ARENA_PUSH(r->arena, probes) =
				(struct tracefs_probe){ .group = groups.at[i],
							.name = names.at[k] };
	}
	return true;
}

/* Keeps those that could not be deleted, and says whether trying again may help. */
static bool delete_once(const struct removal *r, struct tracefs_probe_list *probes)
{
	bool busy = false;
	size_t kept = 0;

	for (size_t i = 0; i < probes->n; i++) {
		struct tracefs_probe probe = probes->at[i];
		int code = tracefs_try_delete(r->tracefs, probe.group, probe.name);

		busy |= code == EBUSY;
		if (code && code != ENOENT)
			probes->at[kept++] = probe;
		else if (!code && r->removed)
			*ARENA_PUSH(r->arena, r->removed) =
				arena_printf(r->arena, "%s:%s", probe.group, probe.name);
	}
	probes->n = kept;
	return busy;
}

static bool remove_events(const struct removal *r, struct err *e)
{
	struct tracefs_probe_list probes = { 0 };
	uint64_t started = clock_now_ns();

	if (!list_doomed(r, &probes, e))
		return false;
	while (delete_once(r, &probes) && clock_now_ns() - started < r->patience_ns)
		poll(NULL, 0, RETRY_MS);
	for (size_t i = 0; i < probes.n; i++)
		if (!tracefs_delete(r->tracefs, probes.at[i].group, probes.at[i].name, e) &&
		    e->kind != ERR_NOT_FOUND)
			return false;
	return true;
}

static bool remove_unreported(struct tracefs *t, const char *group, uint64_t patience_ns,
			      struct err *e)
{
	struct arena a = { 0 };
	bool ok = remove_events(&(struct removal){ .tracefs = t,
						   .group = group,
						   .patience_ns = patience_ns,
						   .arena = &a,
						   .removed = NULL },
				e);

	arena_free(&a);
	return ok;
}

bool janitor_sweep(struct tracefs *t, struct arena *a, struct strings *removed, struct err *e)
{
	return remove_events(&(struct removal){ .tracefs = t,
						.group = NULL,
						.patience_ns = PATIENCE_NS,
						.arena = a,
						.removed = removed },
			     e);
}

static uint64_t pass_patrol(void *janitor, struct supervisor *supervisor)
{
	const struct janitor *s = janitor;

	return s->duty.patrol(s->duty.context, supervisor);
}

static void pass_message(void *janitor, const void *message)
{
	const struct janitor *s = janitor;

	s->duty.receive(s->duty.context, message);
}

static void delete_group(void *janitor, bool is_orphaned)
{
	const struct janitor *s = janitor;
	struct err ignored;

	if (s->duty.finish)
		s->duty.finish(s->duty.context, is_orphaned);
	remove_unreported(s->tracefs, s->group, is_orphaned ? ORPHAN_PATIENCE_NS : PATIENCE_NS,
			  &ignored);
}

bool janitor_open(struct janitor *s, struct tracefs *t, struct supervisor_duty duty, struct err *e)
{
	struct err ignored;

	*s = (struct janitor){ .tracefs = t, .duty = duty };
	tracefs_own_group(s->group);
	remove_unreported(t, NULL, 0, &ignored);
	s->supervisor = supervisor_start(
		(struct supervisor_duty){
			.context = s,
			.patrol = duty.patrol ? pass_patrol : NULL,
			.receive = pass_message,
			.finish = delete_group,
		},
		e);
	return s->supervisor != NULL;
}

static bool group_exists(const struct janitor *s)
{
	char folder[sizeof("events/") + sizeof(s->group)];

	snprintf(folder, sizeof(folder), "events/%s", s->group);
	return faccessat(s->tracefs->dir, folder, F_OK, 0) == 0;
}

void janitor_close(struct janitor *s)
{
	struct err e;

	if (!s->supervisor)
		return;
	supervisor_stop(s->supervisor);
	s->supervisor = NULL;
	/* The supervisor cannot say why something is left, and may have been killed. */
	if (s->tracefs && group_exists(s) && !remove_unreported(s->tracefs, s->group, 0, &e))
		NOTICE_FEW(notice_warning, "%s; 'vartap clean' removes it once it is free",
			   e.cause);
}
