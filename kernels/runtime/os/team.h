/* Threads for a tmac_matrix and for the timing program. llama.cpp has its own. */
#pragma once

#include "tmac.h"

typedef void tmac_job_fn(void *argument, const tmac_thread *thread);

/* Runs the job on `count` threads, the caller among them, and waits. Concurrent callers take turns. */
tmac_status tmac_team_run(int count, tmac_job_fn *job, void *argument, tmac_error *error);

/* The same on OpenMP's threads. They spin between torch's operators, and would take the cores from our own. */
void tmac_openmp_run(const tmac_openmp *openmp, int count, tmac_job_fn *job, void *argument);
