#include "base/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#define HELPER_STACK (1 << 20)

struct job_batch {
	parallel_job *run;
	void *context;
	size_t n_jobs;
	atomic_size_t next_job, next_worker;
	/* No helper ends before it has been moved: musl would take its id for the caller's. */
	pthread_mutex_t moving;
};

size_t parallel_workers(void)
{
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		return PARALLEL_MAX_WORKERS; /* the machine has more processors than the set holds
					      */
	return MIN((size_t)CPU_COUNT(&allowed), PARALLEL_MAX_WORKERS);
}

static void take_jobs(struct job_batch *b, size_t worker)
{
	for (size_t job = b->next_job++; job < b->n_jobs; job = b->next_job++)
		b->run(b->context, job, worker);
}

static void *help(void *shared)
{
	struct job_batch *b = shared;

	take_jobs(b, b->next_worker++);
	pthread_mutex_lock(&b->moving);
	pthread_mutex_unlock(&b->moving);
	return NULL;
}

/* A new thread often waits on its maker's processor for longer than these jobs take. */
static void move_elsewhere(const pthread_t *helpers, size_t n)
{
	int here = sched_getcpu();
	cpu_set_t others;

	if (here < 0 || here >= CPU_SETSIZE || sched_getaffinity(0, sizeof(others), &others))
		return;
	CPU_CLR(here, &others);
	for (size_t i = 0; i < n; i++)
		pthread_setaffinity_np(helpers[i], sizeof(others), &others);
}

/* The helpers block every signal, so that the caller's handling of them is not disturbed. */
static size_t start_helpers(struct job_batch *b, pthread_t *helpers, size_t wanted)
{
	size_t n = 0;
	sigset_t all, before;
	pthread_attr_t attributes;

	sigfillset(&all);
	sigdelset(&all, SIGBUS); /* blocked, it would kill without a word if a mapped file shrank */
	pthread_sigmask(SIG_SETMASK, &all, &before);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, HELPER_STACK);
	pthread_mutex_lock(&b->moving);
	while (n < wanted && pthread_create(&helpers[n], &attributes, help, b) == 0)
		n++;
	pthread_attr_destroy(&attributes);
	move_elsewhere(helpers, n);
	pthread_mutex_unlock(&b->moving);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return n;
}

void parallel_run(size_t n_jobs, size_t most_workers, parallel_job *run, void *context)
{
	struct job_batch b = { .run = run,
			       .context = context,
			       .n_jobs = n_jobs,
			       .next_job = 1,
			       .next_worker = 1,
			       .moving = PTHREAD_MUTEX_INITIALIZER };
	pthread_t helpers[PARALLEL_MAX_WORKERS];
	size_t n_helpers = 0, wanted = MIN(n_jobs, most_workers);

	if (!n_jobs)
		return;
	if (wanted > 1) {
		size_t available = parallel_workers();

		n_helpers = start_helpers(&b, helpers, MIN(wanted, available) - 1);
	}
	run(context, 0, 0);
	take_jobs(&b, 0);
	while (n_helpers)
		pthread_join(helpers[--n_helpers], NULL);
}
