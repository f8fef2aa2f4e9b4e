/* Threads for callers that bring none: Python and the timing program. llama.cpp has its own. */
#pragma once

#include "plan.h"

#define TMAC_MAX_THREADS 256

typedef void tmac_job_fn(void *argument, const tmac_thread *thread);

/* Runs the job on `count` threads, the caller among them, and waits. Concurrent callers take turns. */
bool tmac_team_run(int count, tmac_job_fn *job, void *argument, tmac_error *error);
