#include "inputs.h"

#include <string.h>

#include "os/os.h"

/* Room for two gathered tokens, then the kept token, then its prepared form. */
typedef struct {
    tmac_prepare_fn *prepared_by; /* NULL if nothing is kept */
    int32_t cols;
    tmac_outliers outliers;
    _Alignas(TMAC_ALIGNMENT) float floats[];
} scratch;

static scratch *own_scratch(const tmac_plan *plan, const tmac_preparation *preparation) {
    size_t float_bytes = 3 * sizeof(float) * plan->tensor.cols;
    return tmac_os_thread_memory(sizeof(scratch) + float_bytes + tmac_token_stride(preparation, plan->groups));
}

void *tmac_thread_scratch(size_t bytes) {
    scratch *own = tmac_os_thread_memory(sizeof(scratch) + bytes);
    if (own) own->prepared_by = NULL;
    return own ? own->floats : NULL;
}

const float *tmac_gathered(const tmac_plan *plan, const uint8_t *weights, const float *x, float *room) {
    if (!plan->tensor.inputs) return x;
    const int32_t *map = (const int32_t *) (weights + tmac_all_tiles_bytes(plan));
    for (int col = 0; col < plan->tensor.cols; col++) room[col] = map[col] < 0 ? 0 : x[map[col]];
    return room;
}

/* Copies, and says whether that changed any bit. musl's memcmp goes byte by byte. */
static bool update(float *restrict kept, const float *restrict x, int cols) {
    uint32_t changes = 0;
    for (int col = 0; col < cols; col++) {
        uint32_t old, new;
        memcpy(&old, kept + col, 4);
        memcpy(&new, x + col, 4);
        memcpy(kept + col, &new, 4);
        changes |= old ^ new;
    }
    return changes;
}

const uint8_t *tmac_prepare_cached(const tmac_plan *plan, const tmac_preparation *preparation, const uint8_t *weights,
                                   const float *x, tmac_outliers *outliers) {
    scratch *own = own_scratch(plan, preparation);
    if (!own) return NULL;
    int32_t cols = plan->tensor.cols;
    float *kept = own->floats + 2 * (size_t) cols;
    uint8_t *prepared = (uint8_t *) (kept + cols);
    x = tmac_gathered(plan, weights, x, own->floats);
    if (own->prepared_by != preparation->run || own->cols != cols) {
        memcpy(kept, x, cols * sizeof(float));
    } else if (!update(kept, x, cols)) {
        *outliers = own->outliers;
        return prepared;
    }
    preparation->run(tmac_take_outliers(kept, cols, own->floats, outliers), NULL, prepared, plan->groups);
    own->prepared_by = preparation->run;
    own->cols = cols;
    own->outliers = *outliers;
    return prepared;
}

bool tmac_prepare_batch(const tmac_plan *plan, const tmac_preparation *preparation, const uint8_t *weights,
                        tmac_input x, int64_t tokens, uint8_t *out, tmac_outliers *outliers,
                        const tmac_thread *thread) {
    scratch *own = own_scratch(plan, preparation);
    if (!own) return false;
    own->prepared_by = NULL;
    int64_t at_once = preparation->tokens, padded = tmac_padded_tokens(preparation, tokens);
    for (int64_t first = thread->index * at_once; first < padded; first += thread->count * at_once) {
        const float *rows[2] = {NULL, NULL};
        for (int64_t i = 0; i < at_once; i++) {
            const float *token = tmac_token_of(x, first + i < tokens ? first + i : tokens - 1);
            float *room = own->floats + i * plan->tensor.cols;
            token = tmac_gathered(plan, weights, token, room);
            rows[i] = tmac_take_outliers(token, plan->tensor.cols, room, &outliers[first + i]);
        }
        preparation->run(rows[0], rows[1], out + first * tmac_token_stride(preparation, plan->groups), plan->groups);
    }
    return true;
}
