/* guard.c - the guard's arithmetic.
 *
 * Probes may take 22% of the target's time. What they take beyond that is a debt, which
 * quiet time pays off. At 40 ms of debt the dearest probes go. So a probe that takes all of the
 * time goes after 51 ms, one that takes 35% after 300 ms, and a burst of 50 ms is let through.
 *
 * Removing a probe speeds the program up, and with it the other probes. Say three take 40%, 30%
 * and 10%. The program's own work is then 20%, so without the first two, the third would take
 * 10 / (10 + 20), a third. That is why the remaining cost is held against the own work.
 *
 * A tree is nothing without its root. So a root that is too dear by itself, but stalls nothing,
 * is not removed. It rests whenever the debt is due, which on average keeps the same allowance. */
#include "live/guard.h"

#include "base/sort.h"

/* The promise is 70% of the speed; the rest is for what the costs leave out, such as caches. */
#define ALLOWED_SHARE 0.22
#define ALLOWED_OF_OWN_WORK 0.2
#define MOST_STRAIN_NS 150e6
#define MEMORY_NS 100e6
/* The own work is what the probes leave. Near a stall that is lost in the estimate's error. */
#define ESTIMATE_MARGIN 1.25
/* A probe on a timer does not speed up with the program. So one that is this much cheaper than
 * the dearest stays, until a later window shows what it costs. */
#define BYSTANDER_RATIO 12
#define POINTER_WORTH 4

#define RATE_WINDOWS_OVER 3
#define SHORTEST_RATE_WINDOW_NS 50e6
#define LONGEST_RATE_WINDOW_NS 250e6
#define HITS_IN_RATE_WINDOW 5

struct guard_account {
	double fresh_hits, fresh_hit_ns, fresh_start_ns, fresh_bystander_ns;
	double hits, lost_ns, lost_by_starts_ns,
		bystander_ns; /* since the debt began; older ones fade */
	double hits_in_rate_window;
	struct guard_site dearest_site; /* in the last window that had hits */
	double dearest_site_ns;
	bool has_site;
	unsigned rate_windows_over;
};

/* A breakpoint in the kernel is not measured, and is taken to cost what one in a program does. */
double guard_pass_cost(const struct guard_costs *costs, const struct guard_site *site)
{
	return (site->trap == GUARD_KRETPROBE ? costs->kprobe.return_pass : costs->kprobe.pass) +
	       (site->trap == GUARD_KPROBE_INSIDE ? costs->trap : 0);
}

double guard_hit_cost(const struct guard_costs *costs, const struct guard_site *site,
		      const struct guard_conditions *conditions)
{
	double trap = costs->trap + conditions->events_walked * costs->walk;

	if (guard_is_in_kernel(site))
		return guard_pass_cost(costs, site) + costs->kprobe.record +
		       site->n_words * (costs->kprobe.word +
					conditions->kernel_faults_per_word * costs->kprobe.fault) +
		       conditions->stack_bytes * costs->stack_byte;
	return (site->trap == GUARD_URETPROBE ? 2 * trap : trap) +
	       (site->trap == GUARD_EMULATED ? 0 : costs->step) +
	       site->n_words * (costs->word + conditions->faults_per_word * costs->fault) +
	       conditions->stack_bytes * costs->stack_byte;
}

struct guard guard_new(struct guard_limits limits, size_t n_probes, struct guard_verdict *verdicts,
		       struct arena *a)
{
	return (struct guard){
		.limits = limits,
		.n_probes = n_probes,
		.verdicts = verdicts,
		.accounts = arena_array(a, n_probes, sizeof(struct guard_account)),
		.ranking = arena_array(a, n_probes, sizeof(struct guard_account *)),
	};
}

void guard_charge(struct guard *g, uint32_t probe, double hits, double hit_ns, double start_ns)
{
	g->accounts[probe].fresh_hits += hits;
	g->accounts[probe].fresh_hit_ns += hit_ns;
	g->accounts[probe].fresh_start_ns += start_ns;
}

void guard_charge_bystanders(struct guard *g, uint32_t probe, double ns)
{
	g->accounts[probe].fresh_bystander_ns += ns;
}

void guard_note_site(struct guard *g, const struct guard_site *site, double hit_ns)
{
	struct guard_account *account = &g->accounts[site->probe];

	if (hit_ns <= account->dearest_site_ns && account->has_site)
		return;
	account->dearest_site = *site;
	account->dearest_site_ns = hit_ns;
	account->has_site = true;
}

static bool is_kept(const struct guard *g, size_t probe)
{
	return g->verdicts[probe].reason == GUARD_KEPT;
}

static bool judge_rates(struct guard *g, double span_ns)
{
	double limit = (double)g->limits.max_rate, wanted_ns = HITS_IN_RATE_WINDOW * 1e9 / limit;
	bool has_condemned = false;

	g->rate_span_ns += span_ns;
	for (size_t i = 0; i < g->n_probes; i++)
		g->accounts[i].hits_in_rate_window += g->accounts[i].fresh_hits;
	if (g->rate_span_ns < MAX(MIN(wanted_ns, LONGEST_RATE_WINDOW_NS), SHORTEST_RATE_WINDOW_NS))
		return false;
	for (size_t i = 0; i < g->n_probes; i++) {
		struct guard_account *account = &g->accounts[i];
		double rate = account->hits_in_rate_window * 1e9 / g->rate_span_ns;

		account->hits_in_rate_window = 0;
		account->rate_windows_over = rate > limit ? account->rate_windows_over + 1 : 0;
		if (!is_kept(g, i) || account->rate_windows_over < RATE_WINDOWS_OVER)
			continue;
		g->verdicts[i] = (struct guard_verdict){ .reason = GUARD_TOO_FAST,
							 .hits_per_second = (float)rate };
		has_condemned = true;
	}
	g->rate_span_ns = 0;
	return has_condemned;
}

/* Threads may take turns at one job, so costs count as parallel only as far as the target is. */
double guard_lost_per_cost(const struct guard_window *w)
{
	return MAX(w->busiest_part, 1 / MAX(w->cpus_used, 1)) / w->running_part;
}

double guard_owe(double debt_ns, double share, double span_ns)
{
	return MAX(debt_ns + (MIN(share, 1) - ALLOWED_SHARE) * span_ns, 0);
}

static void book_window(struct guard *g, const struct guard_window *w)
{
	double fading = g->debt_ns > 0 ? MEMORY_NS / (MEMORY_NS + w->span_ns) : 0;
	double all_ns = 0, kept_ns = 0;

	for (size_t i = 0; i < g->n_probes; i++) {
		struct guard_account *account = &g->accounts[i];
		/* Whoever starts a process or thread often waits for it. */
		double by_starts = account->fresh_start_ns / w->running_part;
		double lost = account->fresh_hit_ns * guard_lost_per_cost(w) + by_starts +
			      account->fresh_bystander_ns;

		account->hits = account->hits * fading + account->fresh_hits;
		account->lost_ns = account->lost_ns * fading + lost;
		account->lost_by_starts_ns = account->lost_by_starts_ns * fading + by_starts;
		account->bystander_ns =
			account->bystander_ns * fading + account->fresh_bystander_ns;
		all_ns += lost;
		kept_ns += is_kept(g, i) ? lost : 0;
	}
	g->memory_ns = g->memory_ns * fading + w->span_ns;
	g->share = all_ns / w->span_ns;
	g->debt_ns = guard_owe(g->debt_ns, kept_ns / w->span_ns, w->span_ns);
	g->strain_ns = MIN(guard_owe(g->strain_ns, g->share, w->span_ns), MOST_STRAIN_NS);
}

/* A call near the top accounts for more of the root's time, and so does one through a pointer,
 * which is how a server dispatches its work. */
static double weighted_cost(const struct guard_account *account)
{
	const struct guard_site *site = &account->dearest_site;

	return !site->depth ? account->lost_ns
			    : account->lost_ns * site->depth * site->depth /
				      (site->is_by_pointer ? POINTER_WORTH : 1);
}

/* A tree loses its callees first, and its roots last. */
static int first_to_go(const void *a, const void *b)
{
	const struct guard_account *x = *(struct guard_account *const *)a,
				   *y = *(struct guard_account *const *)b;
	unsigned x_depth = x->dearest_site.depth, y_depth = y->dearest_site.depth;

	if (!x_depth != !y_depth)
		return COMPARE(y_depth, x_depth);
	if (x->dearest_site.is_root != y->dearest_site.is_root)
		return COMPARE(x->dearest_site.is_root, y->dearest_site.is_root);
	return COMPARE(weighted_cost(y), weighted_cost(x));
}

static void condemn(struct guard *g, const struct guard_account *account,
		    const struct guard_window *w)
{
	double share = account->lost_ns / g->memory_ns;
	bool by_starts = account->lost_by_starts_ns > account->lost_ns / 2;

	g->verdicts[account - g->accounts] = (struct guard_verdict){
		.reason = share > ALLOWED_SHARE ? GUARD_TOO_DEAR : GUARD_TOO_DEAR_TOGETHER,
		.hits_per_second = (float)(account->hits * 1e9 / g->memory_ns),
		.share = (float)MIN(share, 1),
		.by_bystanders = account->bystander_ns > account->lost_ns / 2,
		.by_starts = by_starts,
		.by_side_band = by_starts && w->is_side_band_dear,
		.by_shared_exit = !by_starts && account->dearest_site.is_shared,
		.trap = account->dearest_site.number,
	};
}

static bool condemn_dearest(struct guard *g, const struct guard_window *w)
{
	double all_ns = 0, kept_ns = 0, dearest_ns = 0;
	size_t n = 0;
	bool has_condemned = false, has_pruned = false;

	for (size_t i = 0; i < g->n_probes; i++) {
		all_ns += g->accounts[i].lost_ns;
		if (is_kept(g, i) && g->accounts[i].lost_ns > 0) {
			kept_ns += g->accounts[i].lost_ns;
			dearest_ns = MAX(dearest_ns, g->accounts[i].lost_ns);
			g->ranking[n++] = &g->accounts[i];
		}
	}
	/* A stall may be the doing of probes that are on their way out already. */
	if (g->debt_ns < GUARD_DEBT_LIMIT_NS && kept_ns * BYSTANDER_RATIO <= all_ns)
		return false;
	sort(g->ranking, n, sizeof(*g->ranking), first_to_go);

	double own_work_ns = g->memory_ns - ESTIMATE_MARGIN * MAX(all_ns, g->share * g->memory_ns);
	/* A server's load seldom grows when it gets faster, and what is removed never comes back.
	 * So a tree is cut as if it did not, unless a stall has outlasted the first cut. */
	if (n && g->ranking[0]->dearest_site.depth &&
	    (!g->has_pruned || kept_ns < GUARD_STALL_SHARE * g->memory_ns))
		own_work_ns = MAX(own_work_ns, (1 - ALLOWED_SHARE) * g->memory_ns);
	for (size_t i = 0; i < n && (!has_condemned || kept_ns > ALLOWED_OF_OWN_WORK * own_work_ns);
	     i++) {
		const struct guard_account *account = g->ranking[i];
		const struct guard_site *site = &account->dearest_site;
		bool may_do_alone = account->lost_ns <= ALLOWED_SHARE * g->memory_ns;

		if (account->lost_ns * BYSTANDER_RATIO < dearest_ns ||
		    (has_pruned && !site->depth && may_do_alone))
			continue;
		if (site->is_root && kept_ns < GUARD_STALL_SHARE * g->memory_ns) {
			g->wants_rest = !has_condemned;
			break;
		}
		condemn(g, account, w);
		kept_ns -= account->lost_ns;
		has_condemned = true;
		has_pruned |= site->depth != 0;
	}
	g->has_pruned |= has_pruned;
	/* If that was not enough, the next verdict comes sooner. */
	g->debt_ns = GUARD_DEBT_LIMIT_NS * 3 / 4;
	return has_condemned;
}

bool guard_judge(struct guard *g, const struct guard_window *window)
{
	bool has_condemned = g->limits.max_rate && judge_rates(g, window->span_ns);

	g->wants_rest = false;
	if (g->limits.by_cost)
		book_window(g, window);
	if (g->debt_ns >= GUARD_DEBT_LIMIT_NS || window->is_last_straw)
		has_condemned |= condemn_dearest(g, window);
	for (struct guard_account *a = g->accounts; a < g->accounts + g->n_probes; a++)
		a->fresh_hits = a->fresh_hit_ns = a->fresh_start_ns = a->fresh_bystander_ns =
			a->dearest_site_ns = 0;
	return has_condemned;
}
