/* The one timing harness: the tuner's schedules, ggml's kernels and plain reading are all contenders in it. */
#pragma once

#include <time.h>

#include "command.h"

/* Products over more copies of a matrix than the cache holds, as the layers of a model are to a decoder. */
typedef struct {
    tmac_plan plan;
    int64_t tokens;
    float *x[2], *y; /* the inputs take turns, so that every product pays for its preparation */
    size_t cold_bytes, read_bytes;
    uint8_t *weights[TMAC_LAYOUTS];
    size_t copies, next_copy, repeats; /* of the matrix; `repeats` of them make one sample */
} workload;

typedef struct contender {
    int cpus[TMAC_MAX_THREADS], threads;
    size_t bytes;                              /* that one product reads */
    int64_t (*sample)(struct contender *self); /* the nanoseconds of one product */
    atomic_bool has_lost_core;
    workload *work;
    void *own;
} contender;

typedef enum { CONTENDER_READY, CONTENDER_ABSENT, CONTENDER_WRONG } readiness;

/* Sets `bytes`, `sample` and `own` for a name that has a colon. */
typedef readiness peer_fn(const char *name, contender *self);

readiness make_attention(const char *schedule, contender *self);

int time_command(int argc, char **argv, peer_fn *make_peer);

/* Each of a contender's threads calls these before and after its share of a sample. */
void take_core(contender *self, int thread);
void check_core(contender *self, int thread);

/* Runs `part` on the contender's pinned threads, which start together, and returns the nanoseconds until all end. */
int64_t time_on_team(contender *self, void (*part)(contender *self, const tmac_thread *thread));

static inline int64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000ll + t.tv_nsec;
}
