/* The threads round the tokens together. Then they claim pieces of work: a panel's rows, for a part of the tokens. */
#include "panels.h"

#include <string.h>

#include "counting.h"
#include "inputs.h"
#include "os/os.h"
#include "streaming.h"

#define MIN_PART_TOKENS 64 /* each part folds the weights again */
#define LINE_FLOATS 16
#define MAX_K_BLOCKS 2
#define MAX_MINIMUM_COLS 32
#define PANEL_BYTES (TMAC_PANEL_ROWS * (TMAC_PANEL_COLS + MAX_MINIMUM_COLS + MAX_K_BLOCKS * sizeof(float)))
#define EXPANDED_BYTES \
    (TMAC_PANEL_ROWS * (TMAC_PANEL_COLS / 2 + 32)) /* 4-bit codes, and room for their scales and offsets */

typedef struct {
    atomic_int next_claim;
    tmac_outliers outliers[TMAC_PANEL_BATCH];
    _Alignas(TMAC_ALIGNMENT) uint8_t records[]; /* for each panel's columns, those of all tokens */
} workspace;

/* One thread's own. */
typedef struct {
    uint8_t panel[PANEL_BYTES], expanded[EXPANDED_BYTES];
    float floats[]; /* a token as it is rounded, and then the totals */
} scratch;

/* The k-blocks of one panel. */
typedef struct {
    int64_t count, cols[MAX_K_BLOCKS];
} k_blocks;

typedef struct {
    const tmac_plan *plan;
    const tmac_microkernel *kernel;
    const tmac_panel_way *way;
    const uint8_t *weights;
    tmac_output y;
    workspace *shared;
    scratch *own;
    int64_t tokens, column_stride; /* the stride is between the records of two panels */
} batch;

static k_blocks k_blocks_at(const tmac_plan *plan, int64_t first_col) {
    k_blocks found = {0};
    for (int64_t left = least(TMAC_PANEL_COLS, plan->tensor.cols - first_col); left > 0;
         left -= plan->fold->k_block_cols)
        found.cols[found.count++] = least(left, plan->fold->k_block_cols);
    if (plan->fold->minimum_cols) found.cols[found.count++] = plan->fold->minimum_cols;
    return found;
}

/* The cores may differ in their tiles of tokens, and a tile may begin at the last record. */
static int64_t padded_tokens(const tmac_plan *plan, int64_t tokens) {
    int64_t tile = 0, each = plan->microkernels[0].kernel->record_tokens;
    for (int type = 0; type < plan->runtime->cores.type_count; type++)
        tile = most(tile, plan->microkernels[type].kernel->tokens);
    return (tokens - 1) / each * each + tile;
}

static batch sized_batch(const tmac_plan *plan, const tmac_microkernel *kernel, int64_t tokens) {
    const int64_t records = padded_tokens(plan, tokens) / kernel->record_tokens;
    const tmac_panel_way *way = &kernel->ways[plan->fold->way];
    return (batch){plan, kernel, way, .tokens = tokens, .column_stride = records * way->record_bytes};
}

size_t tmac_panel_workspace_bytes(const tmac_plan *plan, int64_t tokens) {
    const batch b = sized_batch(plan, plan->microkernels[0].kernel, least(tokens, TMAC_PANEL_BATCH));
    return sizeof(workspace) + parts_of(plan->tensor.cols, TMAC_PANEL_COLS) * b.column_stride;
}

static uint8_t *record_of(const batch *b, int64_t first_col, int64_t token) {
    uint8_t *records = b->shared->records + first_col / TMAC_PANEL_COLS * b->column_stride;
    return records + token / b->kernel->record_tokens * b->way->record_bytes;
}

static void round_token(const batch *b, const float *x, const float *next_x, int64_t token) {
    const tmac_fold *fold = b->plan->fold;
    const int64_t cols = b->plan->tensor.cols, each = b->kernel->record_tokens, slot = token % each;
    uint8_t *record = record_of(b, 0, token);
    for (int64_t first = 0; first < cols; first += TMAC_PANEL_COLS, record += b->column_stride) {
        uint8_t *k_block = record;
        for (int col = 0; col < TMAC_PANEL_COLS; col += LINE_FLOATS) __builtin_prefetch(next_x + first + col, 0, 2);
        for (int64_t col = first; col < least(first + TMAC_PANEL_COLS, cols); col += fold->k_block_cols) {
            b->way->round(x + col, k_block, slot, least(fold->k_block_cols, cols - col));
            k_block += b->way->header_bytes + fold->k_block_cols * each;
        }
    }
}

/* The padding is zeros, as stale bytes could be subnormal steps, which are slow. */
static void round_tokens(const batch *b, tmac_input x, const tmac_thread *thread) {
    const int64_t cols = b->plan->tensor.cols, each = b->kernel->record_tokens, records = parts_of(b->tokens, each);
    const int64_t first = records * thread->index / thread->count * each;
    const int64_t end = least(records * (thread->index + 1) / thread->count * each, b->tokens);
    for (int64_t col = 0; thread->index == thread->count - 1 && col < cols; col += TMAC_PANEL_COLS)
        memset(record_of(b, col, b->tokens), 0, b->column_stride - b->tokens / each * b->way->record_bytes);
    for (int64_t token = first; token < end; token++) {
        const float *values = tmac_gathered(b->plan, b->weights, tmac_token_of(x, token), b->own->floats);
        values = tmac_take_outliers(values, cols, b->own->floats, &b->shared->outliers[token]);
        round_token(b, values, tmac_token_of(x, least(token + 1, end - 1)), token);
    }
}

/* The stored bytes of one panel: a range of each tile, or of each row if the plan is untiled. */
typedef struct {
    const uint8_t *first;
    int64_t count, bytes, stride;
} strided_bytes;

static strided_bytes stored_bytes_at(const batch *b, int64_t first_row, int64_t first_col) {
    const tmac_plan *plan = b->plan;
    const int64_t rows = least(TMAC_PANEL_ROWS, plan->tensor.rows - first_row), tile_rows = plan->format->tile_rows;

    const int64_t bytes = tmac_is_tiled(plan)
                              ? TMAC_PANEL_COLS / plan->format->of.group_cols * plan->format->tile.per_group
                              : tmac_block_types[plan->tensor.source].bytes;
    const uint8_t *first = b->weights + first_row / tile_rows * plan->tile_bytes + first_col / TMAC_PANEL_COLS * bytes;
    if (!tmac_is_tiled(plan)) return (strided_bytes){first, rows, bytes, tmac_untiled_row_bytes(plan)};
    return (strided_bytes){first, parts_of(rows, tile_rows), bytes, plan->tile_bytes};
}

static void fold_panel(const batch *b, strided_bytes from, int64_t first_col) {
    const tmac_plan *plan = b->plan;
    const tmac_weight_format *f = plan->format;
    const int64_t left = plan->tensor.cols - first_col;
    int64_t tail = left / f->of.group_cols * f->tile.per_group;
    if (!tmac_is_tiled(plan)) {
        const int64_t groups = TMAC_PANEL_COLS / f->of.group_cols;
        const tmac_expansion work = {from.first,
                                     from.count,
                                     from.stride,
                                     b->own->expanded,
                                     tmac_size_of(f->tile, groups),
                                     tmac_block_types[plan->tensor.source].row_scale};
        tmac_block_types[plan->tensor.source].reader->expand(work);
        from = (strided_bytes){work.tiles, parts_of(from.count, f->tile_rows), .stride = work.tile_bytes};
        tail = groups * f->tile.per_group;
    }
    plan->fold->run(from.first, b->own->panel, from.count, from.stride, tail, least(TMAC_PANEL_COLS, left));
}

/* The next panel's weights are fetched a few lines before each tile of tokens. All at once would wait for memory. */
typedef struct {
    strided_bytes left;
    int64_t offset, lines_at_once;
} prefetcher;

static void prefetch_some(prefetcher *p) {
    for (int64_t line = 0; line < p->lines_at_once && p->left.count > 0; line++) {
        __builtin_prefetch(p->left.first + p->offset, 0, 2);
        if ((p->offset += TMAC_ALIGNMENT) < p->left.bytes + TMAC_ALIGNMENT - 1) continue;
        p->offset = 0;
        p->left.first += p->left.stride;
        p->left.count--;
    }
}

static void copy_results(const batch *b, const float *totals, int64_t first_row, int64_t first_token,
                         int64_t end_token) {
    const int64_t rows = least(TMAC_PANEL_ROWS, b->plan->tensor.rows - first_row);
    for (int64_t token = first_token; token < end_token; token++, totals += TMAC_PANEL_ROWS) {
        float *results = tmac_results_of(b->y, token) + first_row;
        if (rows == TMAC_PANEL_ROWS) memcpy(results, totals, TMAC_PANEL_ROWS * sizeof(float)); /* which is inlined */
        else memcpy(results, totals, rows * sizeof(float));
    }
}

/* The totals lie side by side, as the rows of y would all fall into a few sets of the cache. */
static void multiply_rows(const batch *b, int64_t first_row, int64_t first_token, int64_t end_token) {
    const tmac_tensor *t = &b->plan->tensor;
    const int64_t tile = b->kernel->tokens, tiles = parts_of(end_token - first_token, tile);
    const int64_t tile_stride = tile / b->kernel->record_tokens * b->way->record_bytes;
    const int64_t end_row = least(first_row + TMAC_PANEL_ROWS, t->rows);
    if (end_row - first_row < TMAC_PANEL_ROWS) memset(b->own->panel, 0, PANEL_BYTES);
    memset(b->own->floats, 0, tiles * tile * TMAC_PANEL_ROWS * sizeof(float));
    tmac_add_outliers(b->plan, b->weights, b->shared->outliers + first_token, end_token - first_token, first_row,
                      end_row, (tmac_output){b->own->floats, TMAC_PANEL_ROWS});
    for (int64_t col = 0; col < t->cols; col += TMAC_PANEL_COLS) {
        const bool is_last = col + TMAC_PANEL_COLS >= t->cols;
        const k_blocks own = k_blocks_at(b->plan, col);
        prefetcher ahead = {is_last ? stored_bytes_at(b, end_row, 0)
                                    : stored_bytes_at(b, first_row, col + TMAC_PANEL_COLS)};
        ahead.lines_at_once = parts_of(ahead.left.count * (ahead.left.bytes / TMAC_ALIGNMENT + 2), tiles);
        fold_panel(b, stored_bytes_at(b, first_row, col), col);
        const uint8_t *records = record_of(b, col, first_token);
        for (int64_t token = first_token; token < end_token; token += tile, records += tile_stride) {
            float *totals = b->own->floats + (token - first_token) * TMAC_PANEL_ROWS;
            prefetch_some(&ahead);
            if (b->kernel->is_streaming)
                tmac_call_streaming(b->way->multiply, b->own->panel, records, totals, own.cols, own.count);
            else b->way->multiply(b->own->panel, records, totals, own.cols, own.count);
            if (is_last) copy_results(b, totals, first_row, token, least(token + tile, end_token));
        }
    }
}

/* The result is the same on every core. The tokens are split further if the rows alone would leave threads idle. */
static int64_t part_tokens(const tmac_plan *plan, int64_t tokens, int threads) {
    const int64_t tile = plan->microkernels[0].kernel->tokens, panels = parts_of(plan->tensor.rows, TMAC_PANEL_ROWS);
    const int64_t wanted =
        threads > 1 ? least(parts_of(TMAC_CLAIMS_PER_THREAD * threads, panels), tokens / MIN_PART_TOKENS) : 1;
    return parts_of(parts_of(tokens, most(wanted, 1)), tile) * tile;
}

bool tmac_multiply_panels(tmac_plan *plan, const uint8_t *weights, tmac_input x, tmac_output y, int64_t tokens,
                          void *memory, const tmac_thread *thread) {
    tmac_microkernel_choice *choice = &plan->microkernels[tmac_core_type(&plan->runtime->cores, tmac_os_current_cpu())];
    const int64_t part = part_tokens(plan, tokens, thread->count),
                  panels = parts_of(plan->tensor.rows, TMAC_PANEL_ROWS);
    const int64_t totals = (part + choice->kernel->tokens) * TMAC_PANEL_ROWS;
    batch b = sized_batch(plan, choice->kernel, tokens);
    b.weights = weights;
    b.y = y;
    b.shared = memory;
    b.own = tmac_thread_scratch(sizeof(scratch) + sizeof(float) * most(totals, plan->tensor.cols));
    if (b.own) round_tokens(&b, x, thread);
    if (thread->index == 0) atomic_store_explicit(&b.shared->next_claim, 0, memory_order_relaxed);
    if (thread->count > 1) thread->barrier(thread->context);
    if (!b.own) return false;
    if (!__atomic_load_n(&choice->has_run, __ATOMIC_RELAXED)) __atomic_store_n(&choice->has_run, 1, __ATOMIC_RELAXED);
    for (;;) {
        const int64_t claim = atomic_fetch_add_explicit(&b.shared->next_claim, 1, memory_order_relaxed);
        const int64_t first_token = claim / panels * part;
        if (first_token >= tokens) return true;
        multiply_rows(&b, claim % panels * TMAC_PANEL_ROWS, first_token, least(first_token + part, tokens));
    }
}
