/* A schedule of attention as a contender: one token, in layers whose heads share the cache in each usual way. */
#include <string.h>

#include "attention/attention.h"
#include "random.h"
#include "runtime.h"
#include "timing.h"

enum { CACHE_HEADS = 8, HEAD_SIZE = 64, MOST_POSITIONS = 1024, FEWEST_POSITIONS = 64 };

typedef struct {
    const tmac_attention_kernels *kernels;
    const tmac_attention_schedule *schedule;
    tmac_attention widest;
    void *workspace;
} layers;

/* Each layer reads further on in memory that all the contenders share. */
static const void *cold_rows(const workload *work, size_t bytes) {
    static uint16_t *halves;
    static size_t next;
    const size_t total = work->cold_bytes + bytes;
    if (!halves) {
        halves = allocate(total);
        uint64_t seed = 1;
        for (size_t i = 0; i < total / 2; i++) /* of either sign, between 0.5 and 1 */
            halves[i] = i < bytes ? (tmac_random_word(&seed) & 0x83ff) | 0x3800 : halves[i - bytes];
    }
    if (next + bytes > total) next = 0;
    const uint16_t *rows = halves + next / 2;
    next += bytes;
    return rows;
}

static void attend_layers(contender *self, const tmac_thread *thread) {
    const layers *own = self->own;
    tmac_attention a = own->widest;
    for (a.heads = CACHE_HEADS; a.heads <= own->widest.heads; a.heads *= 2) {
        const size_t bytes = a.positions * a.keys.rows.row_stride;
        a.keys.rows.data = cold_rows(self->work, bytes);
        a.values.rows.data = cold_rows(self->work, bytes);
        tmac_attend(own->kernels, own->schedule, &a, own->workspace, thread);
    }
}

static int64_t sample_attention(contender *self) { return time_on_team(self, attend_layers); }

readiness make_attention(const char *name, contender *self) {
    layers *own = self->own = allocate(sizeof *own);
    own->kernels = &self->work->plan.runtime->set->attention;
    own->schedule = tmac_find_attention(own->kernels, name);
    require_usage(own->schedule && self->threads == 1, "attention is timed on one core, by a schedule that is linked");
    if (tmac_verify_attention(own->kernels, own->schedule, NULL)) return CONTENDER_WRONG;

    const int heads = CACHE_HEADS * TMAC_MAX_QUERIES,
              positions = self->work->cold_bytes ? MOST_POSITIONS : FEWEST_POSITIONS;
    float *queries = allocate(2 * heads * HEAD_SIZE * sizeof(float));
    tmac_random_activations(queries, heads * HEAD_SIZE, 1);
    const tmac_cache cache = {{NULL, 2 * CACHE_HEADS * HEAD_SIZE, 2 * HEAD_SIZE}, TMAC_CACHE_F16, HEAD_SIZE};
    own->widest = (tmac_attention){
        .sequences = 1,
        .tokens = 1,
        .positions = positions,
        .heads = heads,
        .cache_heads = CACHE_HEADS,
        .scale = 0.125f,
        .queries = {queries, 0, HEAD_SIZE * sizeof(float)},
        .keys = cache,
        .values = cache,
        .out = queries + heads * HEAD_SIZE,
    };
    own->workspace = allocate(tmac_attention_workspace_bytes(own->kernels, &own->widest, 1));
    cold_rows(self->work, positions * cache.rows.row_stride);
    self->sample = sample_attention;
    return CONTENDER_READY;
}
