/* faults.c - the page faults that a uprobe's fetches cause.
 *
 * A fetch that fails leaves zeros in the record, and nothing else. But it is a kernel-mode page
 * fault of the thread, just before the hit's sample. So three software events are sampled:
 *
 *     page-faults:k  0x7f00 1000      served, since a minor or major fault follows
 *     minor-faults:k 0x7f00 1000
 *     page-faults:k  0x7f00 2000      failed
 *     the hit
 *
 * Each sample has the thread's user-mode instruction pointer. During a fetch that is the probe's
 * address, which tells these faults from the ones in the program's own system calls. They have a
 * ring of their own, so that a flood of them costs no hit.
 *
 * The kernel cannot leave those out, and two samples make such a fault 70% dearer. So while a
 * running program makes a flood of them, the events are switched off for longer and longer pauses,
 * which count as gaps. */
#include <stdlib.h>

#include "arch/arch.h"
#include "base/notice.h"
#include "host/features.h"
#include "perf/private.h"

/* No hit makes more. Older ones are left from hits that the kernel filtered out. */
#define MOST_KEPT 2048

/* 100,000 a second cost a CPU about a seventh of its time. */
#define FLOOD_WINDOW (200 * NS_PER_MS)
#define FLOOD_FAULTS 20000
#define FIRST_PAUSE (200 * NS_PER_MS)
#define LONGEST_PAUSE (1600 * NS_PER_MS)
/* A task that is being forked may copy the old state, and needs enabling again. */
#define SETTLING (10 * NS_PER_MS)

#define X86_64_IP_REGISTER 8
#define ARM64_PC_REGISTER 32

struct fault_list {
	struct fault *at;
	size_t n, cap;
};

/* A thread's faults since its last hit. */
struct pending_faults {
	uint64_t user_ip;
	struct fault_list failed, served;
	uint64_t last_fault;   /* its time */
	uint64_t elsewhere_at; /* the latest time at which it was not fetching for its next hit */
};

void faults_add_channels(struct tap *t)
{
	static const uint64_t configs[] = { PERF_SOFTWARE_PAGE_FAULTS, PERF_SOFTWARE_MINOR_FAULTS,
					    PERF_SOFTWARE_MAJOR_FAULTS };
	struct perf_event_attr trial = perf_dummy_attr();

	trial.flags &= ~(uint64_t)PERF_ATTR_EXCLUDE_KERNEL;
	t->faults.is_on = t->options.observes_faults && !features_is_disabled("page-faults") &&
			  perf_can_open(&trial);
	for (size_t i = 0; t->faults.is_on && i < COUNT(configs); i++)
		channel_add(t, CHANNEL_FAULTS,
			    &(struct tap_event){ .name = "page faults",
						 .type = PERF_TYPE_SOFTWARE,
						 .config = configs[i],
						 .kernel_only = true });
}

void faults_describe(struct perf_event_attr *attr)
{
	bool is_arm64 = arch_host() == &arch_arm64;

	attr->sample_period = 1;
	attr->sample_type |= PERF_SAMPLE_ADDR;
	if (attr->config != PERF_SOFTWARE_PAGE_FAULTS)
		return;
	attr->sample_type |= PERF_SAMPLE_REGS_USER;
	attr->sample_regs_user = UINT64_C(1) << (is_arm64 ? ARM64_PC_REGISTER : X86_64_IP_REGISTER);
}

static struct pending_faults *pending_of(struct tap *t, uint32_t tid)
{
	void **slot = hash_put_u64(&t->faults.by_thread, tid);

	if (!*slot)
		*slot = heap_alloc(sizeof(struct pending_faults));
	return *slot;
}

static void append(struct fault_list *list, struct fault fault)
{
	if (list->n == 2 * MOST_KEPT) {
		memcpy(list->at, list->at + MOST_KEPT, MOST_KEPT * sizeof(*list->at));
		list->n = MOST_KEPT;
	}
	if (list->n == list->cap) {
		list->cap = MAX(2 * list->cap, 4);
		list->at = heap_resize(list->at, list->cap * sizeof(*list->at));
	}
	list->at[list->n++] = fault;
}

static void enable_channels(const struct tap *t, bool on)
{
	for (size_t i = 0; i < t->attached.channels.n; i++)
		if (t->attached.channels.at[i]->role == CHANNEL_FAULTS)
			channel_enable(t->attached.channels.at[i], on);
}

static void pause_sampling(struct tap *t, uint64_t flood_time)
{
	bool goes_on = flood_time < t->faults.gap_until + 2 * FLOOD_WINDOW;

	if (!t->faults.pause)
		notice("the program makes too many page faults to watch, so some zeros are marked");
	t->faults.pause =
		goes_on ? MIN(MAX(2 * t->faults.pause, FIRST_PAUSE), LONGEST_PAUSE) : FIRST_PAUSE;
	t->faults.paused_from = tap_now(t);
	t->faults.resume_at = t->faults.paused_from + t->faults.pause;
	enable_channels(t, false);
}

/* The overhead guard answers for the faults of fetches. */
static void count_toward_flood(struct tap *t, struct tap_cpu *cpu, uint64_t time)
{
	if (t->watched.is_command || t->faults.resume_at || time < t->faults.gap_until)
		return;
	if (time > cpu->faults_since + FLOOD_WINDOW) {
		cpu->faults_since = time;
		cpu->n_own_faults = 0;
	}
	if (++cpu->n_own_faults > FLOOD_FAULTS)
		pause_sampling(t, time);
}

void faults_keep_schedule(struct tap *t, uint64_t time)
{
	if (!t->faults.resume_at || time < t->faults.resume_at)
		return;
	enable_channels(t, true);
	t->faults.is_settling = !t->faults.is_settling;
	t->faults.resume_at = t->faults.is_settling ? time + SETTLING : 0;
	t->faults.gap_until = tap_now(t);
}

void faults_note(struct tap *t, const struct tap_handle *h, const struct record *r)
{
	const struct channel *c = h->channel;
	struct pending_faults *p = pending_of(t, r->tid);

	if (c->attr.config == PERF_SOFTWARE_PAGE_FAULTS) {
		uint64_t user_ip = r->regs.n ? load_le(r->regs.at, 8) : 0;

		count_toward_flood(t, &t->watched.cpus.at[h->cpu_index], r->time);
		if (user_ip != p->user_ip) {
			p->failed.n = p->served.n = 0;
			p->elsewhere_at = MAX(p->elsewhere_at, p->last_fault);
		}
		p->last_fault = r->time;
		p->user_ip = user_ip;
		append(&p->failed, (struct fault){ .address = r->address, .kernel_ip = r->ip });
	} else if (p->failed.n && p->failed.at[p->failed.n - 1].address == r->address) {
		struct fault served = p->failed.at[--p->failed.n];

		served.is_major = c->attr.config == PERF_SOFTWARE_MAJOR_FAULTS;
		append(&p->served, served);
	}
}

void faults_note_foreign(struct tap *t, const struct tap_handle *h, const struct record *r)
{
	if (h->channel->attr.config == PERF_SOFTWARE_PAGE_FAULTS)
		count_toward_flood(t, &t->watched.cpus.at[h->cpu_index], r->time);
}

void faults_note_gap(struct tap *t, uint64_t until)
{
	if (!t->faults.gap_until)
		notice_verbose("some records of page faults were lost, so some zeros are marked");
	t->faults.gap_until = MAX(t->faults.gap_until, until);
}

/* After a word faults, the kernel's copy tries it again byte by byte, from another instruction.
 * Leaves one fault for each read. */
static void drop_retries(struct fault_list *list)
{
	size_t n = 0;

	for (size_t i = 0; i < list->n; i++) {
		const struct fault *first = n ? &list->at[n - 1] : NULL;

		if (!first || list->at[i].kernel_ip == first->kernel_ip ||
		    list->at[i].address - first->address >= sizeof(uint64_t))
			list->at[n++] = list->at[i];
	}
	list->n = n;
}

void faults_attach(struct tap *t, const struct tap_handle *h, struct record *hit)
{
	struct tap_cpu *cpu = &t->watched.cpus.at[h->cpu_index];
	struct pending_faults *p = t->faults.gap_until
					   ? pending_of(t, hit->tid)
					   : hash_get_u64(&t->faults.by_thread, hit->tid);

	hit->faults.are_observed = true;
	/* Threads outside our pid namespace are all 0, so their faults cannot be told apart. */
	hit->faults.are_complete =
		hit->tid && !(t->faults.resume_at && hit->time >= t->faults.paused_from);
	if (!p)
		return;
	if (p->user_ip != hit->ip)
		p->elsewhere_at = MAX(p->elsewhere_at, p->last_fault);
	/* A thread can wait for any length of time between a fault and its hit. */
	hit->faults.are_complete &= p->elsewhere_at >= t->faults.gap_until;
	p->elsewhere_at = hit->time;
	if (p->user_ip == hit->ip) {
		cpu->n_own_faults -= MIN(cpu->n_own_faults, p->failed.n + p->served.n);
		drop_retries(&p->failed);
		hit->faults.failed = p->failed.at;
		hit->faults.n_failed = p->failed.n;
		hit->faults.served = p->served.at;
		hit->faults.n_served = p->served.n;
	}
	p->failed.n = p->served.n = 0;
}

static void pending_free(struct pending_faults *p)
{
	if (!p)
		return;
	free(p->failed.at);
	free(p->served.at);
	free(p);
}

void faults_follow(struct tap *t, const struct record *r)
{
	if (r->type == PERF_RECORD_EXIT)
		pending_free(hash_remove_u64(&t->faults.by_thread, r->tid));
	else if (r->type == PERF_RECORD_FORK && t->faults.gap_until)
		pending_of(t, r->tid)->elsewhere_at = r->time;
}

void faults_free(struct tap *t)
{
	const struct hash_entry *entry;

	for (size_t position = 0; (entry = hash_next(&t->faults.by_thread, &position));)
		pending_free(entry->value);
	hash_free(&t->faults.by_thread);
}
