/* Shares one product among threads: first the activations, then tiles of rows, claimed as each thread becomes free. */
#include <stdatomic.h>
#include <string.h>

#include "inputs.h"

#define PREFILL_ROWS 128 /* a claim's weights stay in cache while the batch passes over them */
#define CLAIMS_PER_THREAD 4
#define MIN_DIRECT_TOKENS 4 /* fewer do not repay the unpacking */

typedef struct {
    tmac_plan *plan;
    const uint8_t *packed, *inputs;
    float *y;
    int64_t y_stride, tokens;
} batch;

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

size_t tmac_workspace_bytes(const tmac_plan *plan, int64_t tokens) {
    int64_t shared_tokens = tokens > 1 ? tmac_padded_tokens(least(tokens, TMAC_BATCH_TOKENS)) : 0;
    return 2 * TMAC_ALIGNMENT + shared_tokens * plan->token_bytes;
}

static void run(const batch *b, const tmac_choice *choice, int64_t tile, int64_t passes, int64_t token, float *y,
                int64_t y_stride) {
    const tmac_plan *plan = b->plan;
    choice->kernel->run(b->packed + tile * plan->tile_bytes, b->inputs + token * plan->token_bytes, y, passes,
                        plan->groups, plan->format.group_cols, b->tokens, plan->tile_bytes, plan->token_bytes,
                        y_stride, choice->prefetch_bytes);
}

/* Tiles [first, last) for as many tokens as the chosen kernel takes at once, which it returns. */
static int64_t run_tiles(const batch *b, const tmac_choice *choice, int64_t first, int64_t last, int64_t token) {
    const tmac_kernel *kernel = choice->kernel;
    int64_t rows = b->plan->layout.rows, tile_rows = b->plan->tile_rows, step = kernel->rows / tile_rows;
    int64_t passes = (least(last, rows / tile_rows) - first) / step;
    int64_t count = kernel->is_direct ? b->tokens : kernel->tokens;
    float *y = b->y + token * b->y_stride;
    if (passes) run(b, choice, first, passes, token, y + first * tile_rows, b->y_stride);
    for (int64_t tile = first + passes * step; tile < last; tile++) {
        float whole[TMAC_BATCH_TOKENS][TMAC_MAX_TILE_ROWS];
        if (step == 1) run(b, choice, tile, 1, token, whole[0], TMAC_MAX_TILE_ROWS);
        for (int64_t i = 0; i < count; i++) {
            if (step > 1) run(b, &b->plan->edge, tile, 1, token + i, whole[i], 0);
            memcpy(y + i * b->y_stride + tile * tile_rows, whole[i],
                   least(tile_rows, rows - tile * tile_rows) * sizeof(float));
        }
    }
    return count;
}

static tmac_choice *choose(tmac_choice *choices, int64_t tokens) {
    const tmac_kernel *prefill = choices[TMAC_PREFILL].kernel;
    bool is_enough = tokens > 1 && tokens >= (prefill->is_direct ? MIN_DIRECT_TOKENS : prefill->tokens);
    return &choices[is_enough ? TMAC_PREFILL : TMAC_DECODE];
}

static void claim_tiles(const batch *b, tmac_choice *choices, atomic_int *next_tile, int threads) {
    const tmac_plan *plan = b->plan;
    int step = choose(choices, b->tokens)->kernel->rows / plan->tile_rows;
    for (;;) {
        /* Claims shrink as the work runs out, so the last one of a slow core is small. */
        int64_t left = plan->tiles - atomic_load_explicit(next_tile, memory_order_relaxed);
        int64_t size = threads == 1 ? left : left / (CLAIMS_PER_THREAD * threads);
        if (b->tokens > 1) size = least(size, PREFILL_ROWS / plan->tile_rows);
        size = size < step ? step : size / step * step;
        int64_t first = atomic_fetch_add_explicit(next_tile, (int) size, memory_order_relaxed);
        if (first >= plan->tiles) return;
        for (int64_t token = 0; token < b->tokens;) {
            tmac_choice *choice = choose(choices, b->tokens - token);
            if (!__atomic_load_n(&choice->used, __ATOMIC_RELAXED)) __atomic_store_n(&choice->used, 1, __ATOMIC_RELAXED);
            token += run_tiles(b, choice, first, least(first + size, plan->tiles), token);
        }
    }
}

bool tmac_multiply(tmac_plan *plan, const uint8_t *packed, const float *x, int64_t x_stride, float *y,
                   int64_t y_stride, int64_t tokens, void *workspace, const tmac_thread *thread) {
    atomic_int *next_tile = (atomic_int *) (((uintptr_t) workspace + TMAC_ALIGNMENT - 1) & -(uintptr_t) TMAC_ALIGNMENT);
    uint8_t *shared = (uint8_t *) next_tile + TMAC_ALIGNMENT;
    bool ok = true;
    for (int64_t first = 0; first < tokens; first += TMAC_BATCH_TOKENS, x += TMAC_BATCH_TOKENS * x_stride) {
        batch b = {plan, packed, shared, y + first * y_stride, y_stride, least(TMAC_BATCH_TOKENS, tokens - first)};
        tmac_choice *choices = plan->choices[tmac_current_core_type()];
        if (first && thread->count > 1) thread->barrier(thread->context);
        if (thread->index == 0) atomic_store_explicit(next_tile, 0, memory_order_relaxed);
        if (b.tokens > 1)
            ok &= tmac_prepare_batch(plan, choose(choices, b.tokens)->kernel, packed, x, x_stride, b.tokens, shared,
                                     thread);
        if (thread->count > 1) thread->barrier(thread->context);
        if (b.tokens == 1) ok &= (b.inputs = tmac_prepare_token(plan, packed, x)) != NULL;
        if (ok) claim_tiles(&b, choices, next_tile, thread->count);
    }
    return ok;
}
