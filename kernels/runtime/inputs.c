#include "inputs.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* Room for two gathered tokens, then the last token that was prepared alone, then its tables. */
typedef struct {
    size_t capacity;
    tmac_prepare_fn *prepared_by;
    int32_t cols;
    _Alignas(TMAC_ALIGNMENT) float floats[];
} scratch;

static pthread_key_t key;
static bool has_key;

static void make_key(void) { has_key = !pthread_key_create(&key, free); }

static scratch *own_scratch(const tmac_plan *plan) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_key);
    if (!has_key) return NULL;
    scratch *own = pthread_getspecific(key);
    size_t bytes = sizeof *own + 3 * sizeof(float) * plan->layout.cols + plan->token_bytes;
    if (own && own->capacity >= bytes) return own;
    free(own);
    if ((own = aligned_alloc(TMAC_ALIGNMENT, bytes))) own->capacity = bytes, own->prepared_by = NULL;
    pthread_setspecific(key, own);
    return own;
}

static const float *gathered(const tmac_plan *plan, const uint8_t *packed, const float *x, float *room) {
    if (!plan->layout.inputs) return x;
    const int32_t *map = (const int32_t *) (packed + tmac_all_tiles_bytes(plan));
    for (int col = 0; col < plan->layout.cols; col++) room[col] = map[col] < 0 ? 0 : x[map[col]];
    return room;
}

/* Copies, and says whether that changed any bit. musl's memcmp goes byte by byte. */
static bool update(float *restrict kept, const float *restrict x, int cols) {
    uint32_t changes = 0;
    for (int col = 0; col < cols; col++) {
        uint32_t old, new;
        memcpy(&old, kept + col, 4), memcpy(&new, x + col, 4), memcpy(kept + col, &new, 4);
        changes |= old ^ new;
    }
    return changes;
}

const uint8_t *tmac_prepare_token(const tmac_plan *plan, const uint8_t *packed, const float *x) {
    scratch *own = own_scratch(plan);
    if (!own) return NULL;
    int32_t cols = plan->layout.cols;
    tmac_prepare_fn *prepare = plan->edge.kernel->prepare;
    float *kept = own->floats + 2 * (size_t) cols;
    x = gathered(plan, packed, x, own->floats);
    if (own->prepared_by != prepare || own->cols != cols) memcpy(kept, x, cols * sizeof(float));
    else if (!update(kept, x, cols)) return (uint8_t *) (kept + cols);
    prepare(kept, NULL, (uint8_t *) (kept + cols), plan->groups);
    own->prepared_by = prepare, own->cols = cols;
    return (uint8_t *) (kept + cols);
}

bool tmac_prepare_batch(const tmac_plan *plan, const tmac_kernel *kernel, const uint8_t *packed, const float *x,
                        int64_t x_stride, int64_t tokens, uint8_t *out, const tmac_thread *thread) {
    scratch *own = own_scratch(plan);
    if (!own) return false;
    own->prepared_by = NULL;
    /* A direct kernel reads whole tiles of tokens, of another size on each core, so the last token is repeated. */
    int64_t at_once = 1 + kernel->is_direct, last = tokens - 1;
    int64_t calls = (kernel->is_direct ? tmac_padded_tokens(tokens) : tokens) / at_once;
    for (int64_t call = thread->index; call < calls; call += thread->count) {
        const float *pair[2] = {NULL, NULL};
        for (int64_t i = 0, token = call * at_once; i < at_once; i++, token++)
            pair[i] = gathered(plan, packed, x + (token < last ? token : last) * x_stride,
                               own->floats + i * plan->layout.cols);
        kernel->prepare(pair[0], pair[1], out + call * at_once * plan->token_bytes, plan->groups);
    }
    return true;
}
