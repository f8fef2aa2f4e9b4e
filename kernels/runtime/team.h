/* Threads for Python and the timing program. llama.cpp has its own. */
#pragma once

#include "plan.h"

#define TMAC_MAX_THREADS 256

typedef void tmac_job_fn(void *argument, const tmac_thread *thread);

/* Runs the job on `count` threads, the caller among them, and waits. Concurrent callers take turns. */
bool tmac_team_run(int count, tmac_job_fn *job, void *argument, tmac_error *error);

/* The entry points of an OpenMP library that the process has already loaded. */
typedef struct {
    void (*parallel)(void (*job)(void *), void *argument, unsigned count, unsigned flags);
    void (*barrier)(void);
    int (*thread_num)(void), (*num_threads)(void);
} tmac_openmp;

/* The same on its threads. They spin between torch's operators, and would take the cores from a team of our own. */
void tmac_openmp_run(const tmac_openmp *openmp, int count, tmac_job_fn *job, void *argument);
