/* Products over more copies of a matrix than the cache holds, as the layers of a model are to a decoder. */
#pragma once

#include <string.h>
#include <time.h>

#include "operands.h"
#include "verify.h"

typedef struct {
    uint8_t *weights;
    size_t matrix_bytes, matrices;
    float *x[2], *y; /* the inputs take turns, so that every product pays for its tables */
    int64_t tokens;
    void *workspace;
} stream;

static inline int64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000ll + t.tv_nsec;
}

/* The weights are copies of a few random tiles: the kernels take the same time whatever the values. */
static inline stream stream_new(const tmac_plan *plan, int64_t tokens, size_t cold_bytes) {
    const tmac_layout *l = &plan->layout;
    stream s = {.matrix_bytes = tmac_all_tiles_bytes(plan), .tokens = tokens};
    s.matrices = cold_bytes / s.matrix_bytes + 1;
    for (int i = 0; i < 2; i++) {
        s.x[i] = allocate_or_die(tokens * l->cols * sizeof(float));
        tmac_random_activations(s.x[i], tokens * l->cols, 4 + i);
    }
    s.y = allocate_or_die(tokens * l->rows * sizeof(float));
    s.workspace = allocate_or_die(tmac_workspace_bytes(plan, tokens));

    tmac_layout few = *l;
    few.rows = TMAC_MAX_TILE_ROWS, few.bm = few.rows * few.bits;
    tmac_plan small;
    tmac_plan_shape(&small, &few, plan->set);
    size_t piece = tmac_all_tiles_bytes(&small), total = s.matrices * s.matrix_bytes;
    s.weights = allocate_or_die(total + tmac_packed_bytes(&small));
    uint8_t *int_n = allocate_or_die(tmac_layout_bytes(&few));
    tmac_error error;
    tmac_random_tensor(&few, int_n, 3);
    if (!tmac_repack(&small, int_n, s.weights, &error)) die(error.text);
    for (size_t at = piece; at < total; at += piece) memcpy(s.weights + at, s.weights, piece);
    return s;
}

/* The threads meet after each product, as they do in llama.cpp. */
static inline void stream_multiply(stream *s, tmac_plan *plan, size_t turn, const tmac_thread *thread) {
    if (!tmac_multiply(plan, s->weights + turn % s->matrices * s->matrix_bytes, s->x[turn % 2], plan->layout.cols, s->y,
                       plan->layout.rows, s->tokens, s->workspace, thread))
        die("out of memory. Close other programs on the device");
    if (thread->count > 1) thread->barrier(thread->context);
}
