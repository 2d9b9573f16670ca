/* spare.c - which pointers are not followed, and why.
 *
 * Where hazards.c finds something, none is. Otherwise a pointer is given up when its fetches keep
 * bringing in pages of files or shared memory. That is no harm if the program is about to touch
 * those pages itself, but once a fetch has come first, nothing can tell. So the pointer is left
 * alone for a trial: if the pages that it goes on to name become present all the same, it is
 * followed again. */
#include "live/spare.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/notice.h"

/* A page that had to be read from disk or was newly allocated counts this many times as much as one
 * that was in the page cache already. */
#define FRESH_PAGE_WEIGHT 16
#define FIRST_ALLOWANCE (256 * FRESH_PAGE_WEIGHT)
#define ALLOWANCE_GROWTH 64 /* after a trial that the pointer passed */
#define TRIAL_PAGES 16
#define TRIAL_WAIT (10 * NS_PER_MS) /* for the program to touch the last of them */

#define PAGEMAP_PRESENT (UINT64_C(1) << 63)
#define PAGEMAP_FILE_OR_SHARED (UINT64_C(1) << 61)
/* Only one fault in so many is looked up, and stands for the rest. */
#define FAULTS_PER_LOOKUP 16

struct process_page {
	uint32_t pid;
	uint64_t number;
};

/* One fetch of one probe that has brought in pages. */
struct account {
	struct live_probe *probe;
	uint32_t fetch;
	uint64_t n_faults, weight, allowance;
	bool has_been_told;

	bool is_on_trial;
	struct process_page pages[TRIAL_PAGES];
	size_t n_pages;
	uint64_t last_page_at;
};

struct spare {
	struct arena arena;
	const struct live_probe_list *probes;
	struct hazards *hazards; /* NULL once one is found */
	struct hash by_fetch;
	struct {
		struct account **at;
		size_t n, cap;
	} tried; /* the accounts that are or were on trial */
	uint64_t page_size;
	bool has_changes;
	uint64_t changed_at;
};

/* A kprobe reads with page faults off, so it never waits for a page or brings one in. */
static bool may_do_harm(const struct live_probe *probe)
{
	return probe->spared && !probe->plan->module->kernel;
}

static void stop_following(struct spare *s, struct live_probe *probe, size_t fetch,
			   enum value_status reason)
{
	struct spared_fetch *spared = &probe->spared[fetch];

	*spared = (struct spared_fetch){ .reason = reason,
					 .from = spared->reason ? spared->from : UINT64_MAX,
					 .until = UINT64_MAX };
	probe->is_stale = s->has_changes = true;
}

static void heed_hazards(struct spare *s)
{
	struct hazard hazard = hazards_found(s->hazards);

	if (!hazard.reason)
		return;
	notice_warning("pointers are not followed: %s, and %s; --follow-pointers takes that risk",
		       hazard.evidence,
		       hazard.reason == VALUE_SPARED_DEVICE
			       ? "reading its registers can change its state"
			       : "a read that waits for its handler can deadlock the program");
	for (size_t i = 0; i < s->probes->n; i++) {
		struct live_probe *probe = s->probes->at[i];

		for (size_t j = 0; may_do_harm(probe) && j < probe->plan->program.n_fetches; j++)
			if (reads_follows_pointer(&probe->plan->program,
						  &probe->plan->program.fetches[j]))
				stop_following(s, probe, j, hazard.reason);
	}
	s->tried.n = 0;
	hazards_close(s->hazards);
	s->hazards = NULL;
}

static void add_once(struct module_list *list, struct module *m, struct arena *a)
{
	for (size_t i = 0; i < list->n; i++)
		if (list->at[i] == m)
			return;
	*ARENA_PUSH(a, list) = m;
}

static struct module_list files_with_pointers(const struct live_probe_list *probes, struct arena *a)
{
	struct module_list files = { 0 };

	for (size_t i = 0; i < probes->n; i++) {
		const struct plan *plan = probes->at[i]->plan;

		if (plan && !plan->module->kernel && reads_follows_any_pointer(&plan->program))
			add_once(&files, plan->module, a);
	}
	return files;
}

struct hazards *spare_new_lookout(const struct live_probe_list *probes, const struct target *target,
				  struct arena *a)
{
	struct module_list probed = files_with_pointers(probes, a);

	return probed.n ? hazards_new(target, probed) : NULL;
}

struct spare *spare_open(const struct live_probe_list *probes, const struct target *target,
			 struct binaries *files)
{
	struct spare *s = heap_alloc(sizeof(*s));
	struct module_list probed = files_with_pointers(probes, &s->arena);
	bool has_work = false;

	for (size_t i = 0; i < probes->n; i++)
		has_work |= may_do_harm(probes->at[i]) &&
			    reads_follows_any_pointer(&probes->at[i]->plan->program);
	if (!has_work) {
		arena_free(&s->arena);
		free(s);
		return NULL;
	}
	s->probes = probes;
	s->page_size = (uint64_t)sysconf(_SC_PAGESIZE);
	s->hazards = hazards_open(target, files, probed);
	heed_hazards(s);
	spare_changes_made(s, 0, 0);
	return s;
}

void spare_close(struct spare *s)
{
	if (!s)
		return;
	hazards_close(s->hazards);
	hash_free(&s->by_fetch);
	arena_free(&s->arena);
	free(s);
}

void spare_follow(struct spare *s, const struct record *record)
{
	if (!s->hazards)
		return;
	hazards_follow(s->hazards, record);
	heed_hazards(s);
}

bool spare_needs_lookout(const struct spare *s)
{
	return s->hazards || s->has_changes;
}

void spare_look_again(struct spare *s)
{
	if (!s->hazards)
		return;
	hazards_look_again(s->hazards);
	heed_hazards(s);
}

/* 0 if the process is gone. */
static uint64_t pagemap_entry(struct process_page page)
{
	char path[32];
	uint64_t entry = 0;

	snprintf(path, sizeof(path), "/proc/%u/pagemap", page.pid);

	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return 0;
	if (pread(fd, &entry, sizeof(entry), (off_t)(page.number * sizeof(entry))) < 0)
		entry = 0;
	close(fd);
	return entry;
}

/* Whether `other` reads through the pointer that `f` reads through last. */
static bool shares_pointer(const struct fetch *f, const struct fetch *other)
{
	return other->depth >= f->depth && other->root == f->root && other->reg == f->reg &&
	       other->address == f->address && other->at_entry == f->at_entry &&
	       !memcmp(other->offsets, f->offsets, (f->depth - 1u) * sizeof(*f->offsets));
}

static void begin_trial(struct spare *s, struct account *account)
{
	struct live_probe *probe = account->probe;
	const struct program *p = &probe->plan->program;

	for (size_t i = 0; i < p->n_fetches; i++)
		if (shares_pointer(&p->fetches[account->fetch], &p->fetches[i]) &&
		    reads_follows_pointer(p, &p->fetches[i]))
			stop_following(s, probe, i, VALUE_SPARED_UNTOUCHED);
	account->is_on_trial = true;
	account->n_pages = 0;
	if (account->has_been_told)
		return;
	account->has_been_told = true;
	*ARENA_PUSH(&s->arena, &s->tried) = account;
	NOTICE_FEW(notice_warning,
		   "%s: a pointer keeps leading to pages that the program has not touched, so it "
		   "is no longer followed; --follow-pointers brings those pages in",
		   probe->desc->name);
}

static void end_trial(struct spare *s, struct account *account)
{
	struct live_probe *probe = account->probe;
	const struct program *p = &probe->plan->program;
	size_t n_present = 0;

	account->is_on_trial = false;
	for (size_t i = 0; i < account->n_pages; i++)
		n_present += (pagemap_entry(account->pages[i]) & PAGEMAP_PRESENT) != 0;
	if (2 * n_present <= account->n_pages)
		return;
	for (size_t i = 0; i < p->n_fetches; i++)
		if (shares_pointer(&p->fetches[account->fetch], &p->fetches[i]))
			probe->spared[i].is_resumed = true;
	account->weight = 0;
	account->allowance *= ALLOWANCE_GROWTH;
	probe->is_stale = s->has_changes = true;
	NOTICE_FEW(notice,
		   "%s: the program touches those pages itself, so the pointer is followed again",
		   probe->desc->name);
}

static struct account *account_of(struct spare *s, struct live_probe *probe, uint32_t fetch)
{
	void **slot = hash_put_u64(&s->by_fetch, (uint64_t)probe->number << 32 | fetch);

	if (!*slot) {
		struct account *account = *slot = ARENA_NEW(&s->arena, struct account);

		*account = (struct account){ .probe = probe,
					     .fetch = fetch,
					     .allowance = FIRST_ALLOWANCE };
	}
	return *slot;
}

static void charge(struct spare *s, const struct live_trap *trap, const struct record *hit,
		   const struct fault *fault)
{
	uint32_t fetch = reads_fetch_at(trap->reads, fault->address);

	if (fetch == PROGRAM_NONE || hit->time <= trap->probe->spared[fetch].until)
		return;

	struct account *account = account_of(s, trap->probe, fetch);
	struct process_page page = { .pid = hit->pid, .number = fault->address / s->page_size };
	/* A read of private memory that was never written maps the shared page of zeros. */
	if (++account->n_faults % FAULTS_PER_LOOKUP ||
	    !(fault->is_major || pagemap_entry(page) & PAGEMAP_FILE_OR_SHARED))
		return;

	bool is_fresh = fault->is_major || !load_le(hit->raw.at + trap->offsets[fetch], 8);
	account->weight += is_fresh ? FAULTS_PER_LOOKUP * FRESH_PAGE_WEIGHT : FAULTS_PER_LOOKUP;
	if (account->weight >= account->allowance)
		begin_trial(s, account);
}

static void collect_page(struct spare *s, struct account *account, const struct live_trap *trap,
			 const struct record *hit)
{
	struct process_page page = { .pid = hit->pid,
				     .number = reads_address_of(trap->reads, account->fetch) /
					       s->page_size };

	for (size_t i = 0; i < account->n_pages; i++)
		if (account->pages[i].pid == page.pid && account->pages[i].number == page.number)
			return;
	if (!page.number)
		return;
	account->pages[account->n_pages++] = page;
	account->last_page_at = hit->time;
}

void spare_note_hit(struct spare *s, const struct live_trap *trap, const struct record *hit)
{
	for (size_t i = 0; s->hazards && i < hit->faults.n_served; i++)
		charge(s, trap, hit, &hit->faults.served[i]);
	for (size_t i = 0; hit->time > s->changed_at && !s->has_changes && i < s->tried.n; i++) {
		struct account *account = s->tried.at[i];

		if (account->probe == trap->probe && account->is_on_trial &&
		    account->n_pages < TRIAL_PAGES)
			collect_page(s, account, trap, hit);
	}
}

void spare_tick(struct spare *s, uint64_t time)
{
	if (!s->hazards)
		return;
	for (size_t i = 0; i < s->tried.n; i++) {
		struct account *account = s->tried.at[i];

		if (account->is_on_trial && account->n_pages == TRIAL_PAGES &&
		    time >= account->last_page_at + TRIAL_WAIT)
			end_trial(s, account);
	}
	hazards_poll(s->hazards);
	heed_hazards(s);
}

bool spare_has_changes(const struct spare *s)
{
	return s->has_changes;
}

void spare_changes_made(struct spare *s, uint64_t began, uint64_t ended)
{
	for (size_t i = 0; i < s->probes->n; i++) {
		struct live_probe *probe = s->probes->at[i];

		for (size_t j = 0; probe->is_stale && j < probe->plan->program.n_fetches; j++) {
			struct spared_fetch *spared = &probe->spared[j];

			spared->from = MIN(spared->from, began);
			spared->until =
				spared->is_resumed ? MIN(spared->until, ended) : spared->until;
		}
		probe->is_stale = false;
	}
	s->has_changes = false;
	s->changed_at = ended;
}
