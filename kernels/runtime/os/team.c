#define _GNU_SOURCE
#include "team.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "status.h"
#include "waiting.h"

#define SPINS 20000 /* some hundred microseconds: longer than the gap between two products of a model */

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static struct call {
    _Alignas(TMAC_ALIGNMENT) atomic_bool is_wanted;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} calls[TMAC_MAX_THREADS];
static int started = 1;
static struct {
    tmac_job_fn *job;
    void *argument;
    int count;
} task;
static _Alignas(TMAC_ALIGNMENT) atomic_int arrived;
static _Alignas(TMAC_ALIGNMENT) atomic_int generation;

static void barrier(void *context) {
    int mine = generation;
    if (++arrived < (intptr_t) context) {
        tmac_os_wait_for_change(&generation, mine);
    } else {
        arrived = 0;
        tmac_os_advance(&generation);
    }
}

static void take_part(int index) {
    tmac_thread thread = {index, task.count, barrier, (void *) (intptr_t) task.count};
    task.job(task.argument, &thread);
    barrier(thread.context);
}

static void *work(void *argument) {
    int index = (int) (intptr_t) argument;
    for (struct call *call = &calls[index];;) {
        for (int spins = 0; spins < SPINS && !call->is_wanted; spins++) tmac_os_relax();
        if (!call->is_wanted) {
            pthread_mutex_lock(&call->mutex);
            while (!call->is_wanted) pthread_cond_wait(&call->changed, &call->mutex);
            pthread_mutex_unlock(&call->mutex);
        }
        call->is_wanted = false;
        take_part(index);
    }
    return NULL;
}

static void wake(struct call *call) {
    pthread_mutex_lock(&call->mutex);
    call->is_wanted = true;
    pthread_cond_signal(&call->changed);
    pthread_mutex_unlock(&call->mutex);
}

static void lock(void) { pthread_mutex_lock(&turn); }
static void unlock(void) { pthread_mutex_unlock(&turn); }

/* A forked child has none of the workers. */
static void forget_workers(void) {
    started = 1;
    unlock();
}

static void watch_forks(void) { pthread_atfork(lock, unlock, forget_workers); }

static bool start_workers(int count) {
    if (started >= count) return true;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pthread_t worker; started < count; started++) {
        calls[started] = (struct call){false, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
        if (pthread_create(&worker, NULL, work, (void *) (intptr_t) started)) break;
        pthread_detach(worker);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started >= count;
}

tmac_status tmac_team_run(int count, tmac_job_fn *job, void *argument, tmac_error *error) {
    if (count == 1) {
        job(argument, &(tmac_thread){.count = 1});
        return TMAC_OK;
    }
    pthread_once(&once, watch_forks);
    lock();
    bool ok = count > 0 && count <= TMAC_MAX_THREADS && start_workers(count);
    if (ok) {
        task.job = job;
        task.argument = argument;
        task.count = count;
        for (int index = 1; index < count; index++) wake(&calls[index]);
        take_part(0);
    }
    unlock();
    return ok ? TMAC_OK : tmac_fail(error, TMAC_ERROR_THREADS, "Ask for fewer", "cannot start %d threads", count);
}
