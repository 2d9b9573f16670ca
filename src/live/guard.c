#include "live/guard.h"

#include <inttypes.h>
#include <sys/sysinfo.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/notice.h"
#include "base/sort.h"

#define WINDOW_NS (250 * NS_PER_MS)
#define WINDOWS_OVER 3
#define MACHINE_SHARE 0.20
#define THREAD_SHARE 0.30
#define THREAD_BUCKETS 61

/* A trap's cost on a virtual machine; bare metal is cheaper, so the estimate errs high. */
#define EMULATED_NS 2700
#define STEPPED_NS 9900
#define KERNEL_RETURN_NS 1500

/* The sites of one event name, which are kept or removed together. */
struct watched {
	const struct event_desc *desc;
	bool is_temporary, is_removed;
	uint64_t hits, cost_ns;
	uint32_t by_thread[THREAD_BUCKETS];
	unsigned windows_over;
};

struct guard {
	struct guard_limits limits;
	const struct live_probe_list *probes;
	const struct packer *packer;
	struct watched **of_probe;
	struct {
		struct watched **at;
		size_t n, cap;
	} watched;
	uint64_t window_start;
	unsigned windows_over; /* of all temporary probes together */
	void (*look)(void *context, uint64_t span);
	void *look_context;

	/* While the kernel's counts are read. */
	const struct pack *pack;
	size_t next_point;
};

struct guard *guard_new(struct guard_limits limits, const struct live_probe_list *probes,
			const struct packer *packer, struct arena *a)
{
	struct guard *g = ARENA_NEW(a, struct guard);
	struct hash by_name = { 0 };

	*g = (struct guard){ limits, probes, packer,
			     arena_array(a, probes->n, sizeof(*g->of_probe)),
			     .window_start = clock_now_ns() };
	for (size_t i = 0; i < probes->n; i++) {
		const struct event_desc *desc = probes->at[i]->desc;
		void **slot =
			hash_put_str(&by_name, arena_printf(a, "%s:%s %p", desc->group, desc->name,
							    (const void *)probes->at[i]->request));

		if (!*slot) {
			*slot = *ARENA_PUSH(a, &g->watched) = ARENA_NEW(a, struct watched);
			*(struct watched *)*slot =
				(struct watched){ desc, !probes->at[i]->is_lasting };
		}
		g->of_probe[i] = *slot;
	}
	hash_free(&by_name);
	return g;
}

void guard_note(struct guard *g, const struct live_probe *probe, uint32_t tid)
{
	g->of_probe[probe->number]->by_thread[tid % THREAD_BUCKETS]++;
}

void guard_look_with(struct guard *g, void (*look)(void *context, uint64_t span), void *context)
{
	g->look = look;
	g->look_context = context;
}

static uint64_t trap_cost(const struct live_trap *point)
{
	const struct elf *elf = point->probe->plan->module->elf;
	struct insn insn;

	if (point->point->is_kernel_return)
		return KERNEL_RETURN_NS;
	return elf->arch->decode(elf_bytes_at(elf, point->point->vaddr), point->point->vaddr,
				 &insn) &&
			       insn.emulated
		       ? EMULATED_NS
		       : STEPPED_NS;
}

static void count_site(void *context, const char *name, uint64_t hits)
{
	struct guard *g = context;

	if (!g->pack || !str_equal(g->pack->name, name)) {
		g->pack = NULL;
		g->next_point = 0;
		for (size_t i = 0; i < g->packer->packs.n && !g->pack; i++)
			if (str_equal(g->packer->packs.at[i]->name, name))
				g->pack = g->packer->packs.at[i];
	}
	while (g->pack && g->next_point < g->pack->traps.n) {
		struct live_trap *point = g->pack->traps.at[g->next_point++];
		struct watched *w = g->of_probe[point->probe->number];
		uint64_t fresh = hits - MIN(point->kernel_hits, hits);

		if (point->probe->is_removed)
			continue;
		point->kernel_hits = hits;
		w->hits += point->point->roles & (TRAP_HIT | TRAP_CALLEE_HIT) ? fresh : 0;
		w->cost_ns += fresh ? fresh * trap_cost(point) : 0;
		return;
	}
}

/* Hits that never reached us are taken to be spread as those that did, or else to be one thread's.
 */
static double busiest_threads_part(const struct watched *w)
{
	uint64_t most = 0, all = 0;

	for (size_t i = 0; i < THREAD_BUCKETS; i++) {
		most = MAX(most, w->by_thread[i]);
		all += w->by_thread[i];
	}
	return all ? (double)most / (double)all : 1;
}

static bool judge(const struct guard *g, struct watched *w, double seconds)
{
	double rate = (double)w->hits / seconds, cpus = (double)w->cost_ns / 1e9 / seconds;
	double of_machine = cpus / MAX(get_nprocs(), 1), of_thread = cpus * busiest_threads_part(w);
	bool is_too_fast = g->limits.max_rate && rate > (double)g->limits.max_rate;
	bool is_too_dear = g->limits.by_cost && w->is_temporary &&
			   (of_machine > MACHINE_SHARE || of_thread > THREAD_SHARE);

	w->windows_over = is_too_fast || is_too_dear ? w->windows_over + 1 : 0;
	if (w->is_removed || w->windows_over < WINDOWS_OVER)
		return false;

	if (is_too_fast)
		notice_warning("removed probe %s: %.0f hits a second is over --max-rate %" PRIu64,
			       w->desc->name, rate, g->limits.max_rate);
	else
		notice_warning("removed probe %s: %.0f hits a second cost about %.0f%% of %s "
			       "(--max-rate 0 keeps it)",
			       w->desc->name, rate,
			       100 * MIN(of_thread > THREAD_SHARE ? of_thread : of_machine, 1),
			       of_thread > THREAD_SHARE ? "one thread's time" : "the machine");
	w->is_removed = true;
	return true;
}

/* What the temporary probes cost together, in CPUs. */
struct load {
	double all, of_one_thread, by_thread[THREAD_BUCKETS];
};

static void add_load(struct load *load, const struct watched *w, double cpus)
{
	uint64_t n_seen = 0;

	for (size_t i = 0; i < THREAD_BUCKETS; i++)
		n_seen += w->by_thread[i];
	for (size_t i = 0; n_seen && i < THREAD_BUCKETS; i++)
		load->by_thread[i] += cpus * w->by_thread[i] / (double)n_seen;
	load->of_one_thread += n_seen ? 0 : cpus;
	load->all += cpus;
}

static bool is_too_heavy(const struct load *load, int n_cpus)
{
	double most = 0;

	for (size_t i = 0; i < THREAD_BUCKETS; i++)
		most = MAX(most, load->by_thread[i]);
	return load->all / n_cpus > MACHINE_SHARE || most + load->of_one_thread > THREAD_SHARE;
}

static bool adds_cost(const struct watched *w)
{
	return w->cost_ns && w->is_temporary && !w->is_removed;
}

static int dearest_first(const void *a, const void *b)
{
	return COMPARE((*(struct watched *const *)b)->cost_ns,
		       (*(struct watched *const *)a)->cost_ns);
}

/* A glob's probes share a thread's time, so that none of them need be over the limit alone. */
static bool judge_together(struct guard *g, double seconds)
{
	struct load load = { 0 };
	int n_cpus = MAX(get_nprocs(), 1);
	size_t n_removed = 0;

	for (size_t i = 0; i < g->watched.n; i++)
		if (adds_cost(g->watched.at[i]))
			add_load(&load, g->watched.at[i],
				 (double)g->watched.at[i]->cost_ns / 1e9 / seconds);
	g->windows_over = is_too_heavy(&load, n_cpus) ? g->windows_over + 1 : 0;
	if (g->windows_over < WINDOWS_OVER)
		return false;

	SORT_LIST(&g->watched, dearest_first);
	for (size_t i = 0; i < g->watched.n && is_too_heavy(&load, n_cpus); i++) {
		struct watched *w = g->watched.at[i];

		if (!adds_cost(w))
			continue;
		notice_warning("removed probe %s: %.0f hits a second, the dearest of probes that "
			       "together cost too much (--max-rate 0 keeps it)",
			       w->desc->name, (double)w->hits / seconds);
		add_load(&load, w, -(double)w->cost_ns / 1e9 / seconds);
		w->is_removed = true;
		n_removed++;
	}
	g->windows_over = 0;
	return n_removed;
}

static void look_if_dear(struct guard *g, uint64_t span)
{
	uint64_t cost_ns = 0;

	for (size_t i = 0; i < g->watched.n; i++)
		cost_ns += adds_cost(g->watched.at[i]) ? g->watched.at[i]->cost_ns : 0;
	if (g->look && g->limits.by_cost && (double)cost_ns > THREAD_SHARE * (double)span)
		g->look(g->look_context, span);
}

static void start_window(struct guard *g)
{
	for (size_t i = 0; i < g->watched.n; i++) {
		struct watched *w = g->watched.at[i];

		w->hits = w->cost_ns = 0;
		memset(w->by_thread, 0, sizeof(w->by_thread));
	}
}

bool guard_check(struct guard *g)
{
	uint64_t now = clock_now_ns(), span = now - g->window_start;
	double seconds = (double)span / 1e9;
	bool has_removed = false;

	if (span < WINDOW_NS)
		return false;
	g->window_start = now;
	g->pack = NULL;
	tracefs_profile(g->packer->scratch->tracefs, count_site, g);
	look_if_dear(g, span);
	for (size_t i = 0; i < g->watched.n; i++)
		has_removed |= (g->watched.at[i]->cost_ns || g->watched.at[i]->windows_over) &&
			       judge(g, g->watched.at[i], seconds);
	has_removed |= g->limits.by_cost && judge_together(g, seconds);
	start_window(g);
	for (size_t i = 0; has_removed && i < g->probes->n; i++)
		g->probes->at[i]->is_removed = g->of_probe[i]->is_removed;
	return has_removed;
}
