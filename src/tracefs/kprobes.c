#include "tracefs/kprobes.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/notice.h"
#include "host/kernel_image.h"

#define TRIAL_EVENT "vartap_ktrial"

/* A kprobe that is never enabled changes no code. */
static bool is_accepted(struct tracefs *t, const char *group, const struct plan *plan,
			struct arena *a, struct err *e)
{
	uint64_t address = plan->traps.at[0].file_offset;
	struct tracefs_probe line = { .group = group,
				      .name = TRIAL_EVENT,
				      .path = kernel_image_place(plan->module, address, a),
				      .is_kprobe = true };
	bool ok = tracefs_add(t, &line, -1, e);

	tracefs_try_delete(t, group, TRIAL_EVENT);
	return ok;
}

bool kprobes_drop_refused(struct tracefs *t, struct plan_list *plans, size_t first, struct err *e)
{
	struct arena a = { 0 };
	struct strings refused = { 0 };
	size_t n_kept = first;
	char group[64];

	tracefs_own_group(group);
	for (size_t i = first; i < plans->n; i++) {
		if (is_accepted(t, group, &plans->at[i], &a, e))
			plans->at[n_kept++] = plans->at[i];
		else
			*ARENA_PUSH(&a, &refused) = plans->at[i].name;
	}
	if (refused.n && n_kept > first)
		NOTICE_FEW(notice_warning, "the kernel allows no probe at %zu of %zu sites: %s",
			   refused.n, plans->n - first, notice_list(&refused, &a));
	plans->n = n_kept;
	arena_free(&a);
	return n_kept > first;
}

/* kprobe_profile has "NAME HITS MISSED" for each site, in the order in which they were added. */
static void tell_missed_in(const struct pack *pack, const char *profile)
{
	const char *at = profile;

	for (size_t i = 0; i < pack->traps.n; i++) {
		const struct live_trap *trap = live_trap_in_use(pack->traps.at[i]);
		char *rest;

		if (!trap)
			continue;
		do {
			at = strstr(at, pack->name);
			if (!at)
				return;
			at += strlen(pack->name);
		} while (*at != ' ');
		strtoull(at, &rest, 10);

		uint64_t missed = strtoull(rest, NULL, 10);
		if (missed && trap->planned->roles & TRAP_MAY_HIT)
			NOTICE_FEW(notice_warning, "%s: the kernel skipped %" PRIu64 " %s",
				   trap->probe->desc->name, missed,
				   pack->is_return
					   ? "returns, in any process: too many calls were open "
					     "at once, or they came from inside a probe"
					   : "hits, which came from inside a probe");
	}
}

void kprobes_tell_missed(const struct packer *p)
{
	struct arena a = { 0 };
	const char *profile = NULL;
	struct err ignored;

	for (size_t i = 0; i < p->packs.n; i++) {
		if (p->packs.at[i]->is_in_kernel && !profile)
			profile = tracefs_read(p->scratch->tracefs, "kprobe_profile", &a, &ignored);
		if (p->packs.at[i]->is_in_kernel && profile)
			tell_missed_in(p->packs.at[i], profile);
	}
	arena_free(&a);
}
