#include "tracefs/kprobes.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/notice.h"
#include "code/address.h"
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

/* x86-64 refuses what ftrace does not know, and says so in the kernel's log each time. */
static void list_traceable(struct tracefs *t, struct hash *names, struct arena *a)
{
	struct err ignored;
	const char *at = arch_host() == &arch_x86_64
				 ? tracefs_read(t, "available_filter_functions", a, &ignored)
				 : NULL;

	for (; at && *at; at += strcspn(at, "\n"), at += *at != '\0')
		*hash_put(names, at, strcspn(at, ". \n")) = names;
}

static bool may_be_accepted(const struct hash *traceable, const struct plan *plan)
{
	const struct symbol *symbol = address_symbol(plan->module, plan->vaddr);

	return !traceable->n || !symbol ||
	       hash_get(traceable, symbol->name, strcspn(symbol->name, "."));
}

bool kprobes_drop_refused(struct tracefs *t, struct plan_list *plans, size_t first, struct err *e)
{
	struct arena a = { 0 };
	struct strings refused = { 0 };
	struct hash traceable = { 0 };
	size_t n_kept = first;
	char group[64];

	tracefs_own_group(group);
	for (size_t i = first; i < plans->n; i++) {
		if (may_be_accepted(&traceable, &plans->at[i]) &&
		    is_accepted(t, group, &plans->at[i], &a, e)) {
			plans->at[n_kept++] = plans->at[i];
			continue;
		}
		/* The list is slow to read, and most globs never need it. */
		if (!refused.n)
			list_traceable(t, &traceable, &a);
		*ARENA_PUSH(&a, &refused) = plans->at[i].name;
	}
	if (refused.n && n_kept > first)
		NOTICE_FEW(notice_warning, "the kernel allows no probe at %zu of %zu sites: %s",
			   refused.n, plans->n - first, notice_list(&refused, &a));
	plans->n = n_kept;
	hash_free(&traceable);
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
