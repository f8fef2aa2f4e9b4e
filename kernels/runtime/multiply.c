/* Shares one product among threads: first the tables, then tiles of rows, claimed as each thread becomes free. */
#include <stdatomic.h>
#include <string.h>

#include "plan.h"

#define BATCH_TOKENS 64    /* bounds the tables that are live at once */
#define PREFILL_ROWS 128   /* a claim's weights stay in cache while the batch passes over them */
#define CLAIMS_PER_THREAD 4

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

size_t tmac_workspace_bytes(const tmac_plan *plan, int64_t tokens) {
    return 2 * TMAC_ALIGNMENT + least(tokens, BATCH_TOKENS) * plan->table_bytes;
}

static void build_tables(const tmac_plan *plan, const float *x, int64_t x_stride, int64_t tokens, uint8_t *tables,
                         const tmac_thread *thread) {
    tmac_tables_fn *build = plan->block_cols == 64 ? plan->set->tables64 : plan->set->tables32;
    int64_t blocks = plan->layout.cols / plan->block_cols;
    int64_t at = tokens * blocks * thread->index / thread->count;
    int64_t end = tokens * blocks * (thread->index + 1) / thread->count;
    while (at < end) {
        int64_t token = at / blocks, first = at % blocks, last = least(blocks, first + end - at);
        build(x + token * x_stride, tables + token * plan->table_bytes, blocks, first, last);
        at += last - first;
    }
}

static void run(const tmac_plan *plan, const tmac_choice *choice, const uint8_t *packed, int64_t tile, int64_t passes,
                const uint8_t *tables, float *y, int64_t y_stride) {
    int64_t blocks_per_group = plan->layout.cols / plan->groups / plan->block_cols;
    choice->kernel->run(packed + tile * plan->tile_bytes, tables, y, passes, plan->groups, blocks_per_group,
                        plan->block_cols, plan->tile_bytes, plan->table_bytes, y_stride, choice->prefetch_bytes);
}

/* Tiles [first, last) for as many tokens as the chosen kernel takes at once. */
static void run_tiles(const tmac_plan *plan, const tmac_choice *choice, const uint8_t *packed, int64_t first,
                      int64_t last, const uint8_t *tables, float *y, int64_t y_stride) {
    int64_t rows = plan->layout.rows, tile_rows = plan->tile_rows, step = choice->kernel->rows / tile_rows;
    int64_t passes = (least(last, rows / tile_rows) - first) / step;
    if (passes) run(plan, choice, packed, first, passes, tables, y + first * tile_rows, y_stride);
    for (int64_t tile = first + passes * step; tile < last; tile++) {
        for (int token = 0; token < choice->kernel->tokens; token++) {
            float whole[TMAC_MAX_TILE_ROWS];
            run(plan, &plan->edge, packed, tile, 1, tables + token * plan->table_bytes, whole, 0);
            memcpy(y + token * y_stride + tile * tile_rows, whole,
                   least(tile_rows, rows - tile * tile_rows) * sizeof(float));
        }
    }
}

static void mark_used(tmac_choice *choice) {
    if (!__atomic_load_n(&choice->used, __ATOMIC_RELAXED)) __atomic_store_n(&choice->used, true, __ATOMIC_RELAXED);
}

static void claim_tiles(tmac_plan *plan, const uint8_t *packed, const uint8_t *tables, int64_t tokens, float *y,
                        int64_t y_stride, atomic_int *next_tile, int threads) {
    tmac_choice *choices = plan->choices[tmac_current_core_type()];
    tmac_choice *main = &choices[tokens >= choices[TMAC_PREFILL].kernel->tokens && tokens > 1];
    tmac_choice *single = choices[TMAC_DECODE].kernel->tokens == 1 ? &choices[TMAC_DECODE] : &plan->edge;
    int step = main->kernel->rows / plan->tile_rows;
    for (;;) {
        /* Claims shrink as the work runs out, so the last one of a slow core is small. */
        int64_t left = plan->tiles - atomic_load_explicit(next_tile, memory_order_relaxed);
        int64_t size = threads == 1 ? left : left / (CLAIMS_PER_THREAD * threads);
        if (tokens > 1) size = least(size, PREFILL_ROWS / plan->tile_rows);
        size = size < step ? step : size / step * step;
        int64_t first = atomic_fetch_add_explicit(next_tile, (int) size, memory_order_relaxed);
        if (first >= plan->tiles) return;
        for (int64_t token = 0; token < tokens;) {
            tmac_choice *choice = tokens - token >= main->kernel->tokens ? main : single;
            mark_used(choice);
            run_tiles(plan, choice, packed, first, least(first + size, plan->tiles), tables + token * plan->table_bytes,
                      y + token * y_stride, y_stride);
            token += choice->kernel->tokens;
        }
    }
}

void tmac_multiply(tmac_plan *plan, const uint8_t *packed, const float *x, int64_t x_stride, float *y,
                   int64_t y_stride, int64_t tokens, void *workspace, const tmac_thread *thread) {
    atomic_int *next_tile = (atomic_int *) (((uintptr_t) workspace + TMAC_ALIGNMENT - 1) & -(uintptr_t) TMAC_ALIGNMENT);
    uint8_t *tables = (uint8_t *) next_tile + TMAC_ALIGNMENT;
    for (int64_t first = 0; first < tokens; first += BATCH_TOKENS) {
        int64_t batch = least(BATCH_TOKENS, tokens - first);
        if (first && thread->count > 1) thread->barrier(thread->context);
        if (thread->index == 0) atomic_store_explicit(next_tile, 0, memory_order_relaxed);
        build_tables(plan, x + first * x_stride, x_stride, batch, tables, thread);
        if (thread->count > 1) thread->barrier(thread->context);
        claim_tiles(plan, packed, tables, batch, y + first * y_stride, y_stride, next_tile, thread->count);
    }
}
