/* losses.c - how many hits a run has lost, as opposed to records.
 *
 * A ring says only how many records did not fit, and a return takes two or more. But the kernel
 * also counts the passes of each trap, in uprobe_profile:
 *
 *     trap        passes    read    missing
 *     f's entry   1000      700     300
 *     f's ret     1000      699     301      the ring says 601 records, and 301 hits are lost
 *
 * Those counts take in other processes too, and the time before and after the run. Where they add
 * up to more than the ring's number, they only say how to divide it. */
#include "live/losses.h"

#define MAX_READINGS 16

/* A call whose return may take several traps to see is counted at its entry. */
static uint64_t hits_of(const struct live_trap *trap)
{
	uint64_t n = 0;

	for (; trap; trap = trap->sharer)
		n += trap->probe->request->role == REQUEST_SHOWN &&
		     trap->planned->roles &
			     (trap->probe->is_counted_at_entry ? TRAP_ENTRY : TRAP_HIT);
	return n;
}

void losses_note_record(struct losses *l, struct live_trap *trap)
{
	l->records++;
	l->hits += trap ? hits_of(trap) : 1;
	if (trap)
		trap->records_read++;
}

static uint64_t share_of(uint64_t records, uint64_t hits, uint64_t per_records)
{
	return per_records ? (uint64_t)((unsigned __int128)records * hits / per_records) : records;
}

uint64_t losses_estimate(const struct losses *l, uint64_t records)
{
	uint64_t hits = share_of(records, l->hits, l->records);

	return l->hits == l->records ? records : MAX(hits, 3) - 2;
}

struct missing_records {
	const struct packer *packer;
	size_t current;         /* the pack of the latest line */
	size_t *n_lines;        /* seen so far, by pack: the lines of packs are interleaved */
	uint64_t records, hits; /* that are missing */
	bool is_partial;
};

static bool tally_site(void *context, const char *name, uint64_t passes)
{
	struct missing_records *t = context;
	size_t n_packs = t->packer->packs.n, n_tried = 0;

	while (n_tried < n_packs && !str_equal(t->packer->packs.at[t->current]->name, name)) {
		t->current = (t->current + 1) % n_packs;
		n_tried++;
	}
	const struct pack *pack = t->packer->packs.at[t->current];
	if (n_tried == n_packs || t->n_lines[t->current] == pack->traps.n)
		return true;

	/* The kernel also counts what it filters out, and counts a uretprobe at the entry. */
	const struct live_trap *trap = pack->traps.at[t->n_lines[t->current]++];
	if (pack->event.filter || pack->n_defined < pack->traps.n ||
	    pack->reading == TAP_READ_ON_DEMAND) {
		t->is_partial = true;
		return true;
	}
	t->is_partial |= pack->is_in_kernel || pack->is_return || pack->started_only;

	uint64_t missing = passes - MIN(passes, trap->records_read);
	t->records += missing;
	t->hits += missing * hits_of(trap);
	return true;
}

/* The kernel serves the counts a page at a time, by position, so a reading skips lines if another
 * tracer deletes its probes meanwhile. Such a reading is made again. */
static struct missing_records tally(const struct packer *packer, struct arena *a)
{
	for (int readings = 1;; readings++) {
		struct missing_records t = {
			.packer = packer,
			.n_lines = arena_array(a, packer->packs.n, sizeof(*t.n_lines)),
		};
		bool is_whole = true;

		if (packer->packs.n)
			tracefs_profile(packer->scratch->tracefs, tally_site, &t);
		for (size_t i = 0; i < packer->packs.n; i++)
			is_whole &= t.n_lines[i] >= packer->packs.at[i]->n_defined;
		if (is_whole || t.is_partial || readings == MAX_READINGS) {
			t.is_partial |= !is_whole;
			return t;
		}
	}
}

struct loss_account losses_settle(const struct losses *l, const struct packer *packer)
{
	struct arena scratch = { 0 };
	struct missing_records t = tally(packer, &scratch);
	uint64_t lost = l->lost_records, planned = 0;

	for (size_t i = 0; i < packer->packs.n; i++)
		for (size_t k = 0; k < packer->packs.at[i]->traps.n; k++)
			planned += packer->packs.at[i]->traps.at[k]->records_read;
	arena_free(&scratch);

	bool covers_all = t.records >= lost && planned == l->records && !t.is_partial;
	return (struct loss_account){
		.hits = l->broken_calls + (covers_all ? share_of(lost, t.hits, t.records)
						      : share_of(lost, l->hits, l->records)),
		.unheard = t.is_partial ? 0 : t.records - MIN(t.records, lost),
	};
}
