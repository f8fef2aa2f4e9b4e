#include "team.h"

typedef struct {
    const tmac_openmp *openmp;
    tmac_job_fn *job;
    void *argument;
} task;

static void barrier(void *context) { ((const task *) context)->openmp->barrier(); }

/* OpenMP may start fewer threads than it was asked for. */
static void take_part(void *context) {
    const task *t = context;
    t->job(t->argument, &(tmac_thread){t->openmp->thread_num(), t->openmp->num_threads(), barrier, context});
}

void tmac_openmp_run(const tmac_openmp *openmp, int count, tmac_job_fn *job, void *argument) {
    openmp->parallel(take_part, &(task){openmp, job, argument}, count, 0);
}
