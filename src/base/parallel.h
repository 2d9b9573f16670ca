/* parallel.h - jobs on several processors. No thread outlives the call, so it is safe to fork. */
#pragma once

#include "base/util.h"

#define PARALLEL_MAX_WORKERS 8

/* `worker` is below PARALLEL_MAX_WORKERS. Worker 0 is the caller, and it does job 0. */
typedef void parallel_job(void *context, size_t job, size_t worker);

size_t parallel_workers(void);
/* Jobs start in order. At most `most_workers` run at once. */
void parallel_run(size_t n_jobs, size_t most_workers, parallel_job *run, void *context);
