/* Splits the positions into segments, which threads claim. A segment gives each head a softmax and a sum of values of
 * its own, and those are then merged in order. */
#include <float.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "indexing.h"

#define MAX_SEGMENTS 16 /* of a lone token; several tokens share them out */
#define CLAIMS_PER_THREAD 2

typedef struct {
    atomic_int next_segment;
    _Alignas(TMAC_ALIGNMENT) uint8_t partials[];
} workspace;

/* Every token has `count` segments, each of `length` positions, from `first` to `end`. */
typedef struct {
    int64_t first, end, length, count;
} segmenting;

/* One segment's result for every head. */
typedef struct {
    float *sums;
    tmac_softmax *states;
} partial;

/* Some positions that a token sees. The last is repeated, hidden, to fill a multiple. */
typedef struct {
    int64_t count, next;
    int64_t next_row; /* of the cache, at which the following block is likely to begin */
    int64_t key_offsets[TMAC_BLOCK_POSITIONS], value_offsets[TMAC_BLOCK_POSITIONS];
    float biases[TMAC_BLOCK_POSITIONS];
} block;

static size_t partial_bytes(const tmac_attention *a) {
    return tmac_aligned(a->heads * (a->values.head_size * sizeof(float) + sizeof(tmac_softmax)));
}

static partial partial_of(const tmac_attention *a, workspace *shared, int64_t segment) {
    float *sums = (float *) (shared->partials + segment * partial_bytes(a));
    return (partial){sums, (tmac_softmax *) (sums + (size_t) a->heads * a->values.head_size)};
}

bool tmac_can_attend(const tmac_attention_kernels *kernels, const tmac_attention *a) {
    return a->keys.head_size % kernels->caches[a->keys.type].block_cols == 0 &&
           a->values.head_size % kernels->caches[a->values.type].block_cols == 0 && all_tokens(a) > 0 &&
           a->cache_heads > 0 && a->heads % a->cache_heads == 0;
}

size_t tmac_attention_workspace_bytes(const tmac_attention *a) {
    return TMAC_ALIGNMENT + sizeof(workspace) + all_tokens(a) * parts_of(MAX_SEGMENTS, all_tokens(a)) * partial_bytes(a);
}

/* A cache is padded, and a sliding window hides its start, so only what some token sees is split. */
static segmenting split_positions(const tmac_attention *a) {
    int64_t first = a->positions, end = 0;
    for (int64_t token = 0; token < all_tokens(a); token++) {
        const uint16_t *mask = mask_of(a, token);
        int64_t low = 0, high = a->positions;
        while (mask && low < first && mask[low] == HIDDEN) low++;
        while (mask && high > end && mask[high - 1] == HIDDEN) high--;
        first = low, end = high;
    }
    if (end <= first) return (segmenting){0};
    int64_t blocks = parts_of(end - first, TMAC_BLOCK_POSITIONS);
    int64_t length = parts_of(blocks, parts_of(MAX_SEGMENTS, all_tokens(a))) * TMAC_BLOCK_POSITIONS;
    return (segmenting){first, end, length, parts_of(end - first, length)};
}

/* Hidden rows are never read: they may be another sequence's, and hold anything. */
static bool next_block(const tmac_attention *a, int64_t token, int64_t end, block *b) {
    const uint16_t *mask = mask_of(a, token);
    const int32_t *row_list = a->row_list.data ? row_of_token(a, a->row_list, token) : NULL;
    for (b->count = 0; b->next < end && b->count < TMAC_BLOCK_POSITIONS; b->next++) {
        const int64_t row = row_list ? row_list[b->next] : b->next;
        if (row < 0 || (mask && mask[b->next] == HIDDEN)) continue;
        b->next_row = row + 1;
        _Float16 bias = 0;
        if (mask) memcpy(&bias, mask + b->next, sizeof bias);
        b->key_offsets[b->count] = row * a->keys.rows.row_stride;
        b->value_offsets[b->count] = row * a->values.rows.row_stride;
        b->biases[b->count++] = bias;
    }
    for (; b->count % TMAC_POSITION_MULTIPLE; b->count++) {
        b->key_offsets[b->count] = b->key_offsets[b->count - 1];
        b->value_offsets[b->count] = b->value_offsets[b->count - 1];
        b->biases[b->count] = -INFINITY;
    }
    return b->count > 0;
}

/* The cache has all heads of a position side by side. Each head prefetches its share of the next block's bytes. */
static const uint8_t *ahead_of(const tmac_cache *cache, int64_t sequence, int cache_head, const block *b) {
    return rows_of(cache, sequence, 0) + b->next_row * cache->rows.row_stride +
           cache_head * b->count * cache->rows.head_stride;
}

static void add_block(const tmac_attention_kernels *kernels, const tmac_attention *a, int64_t token, const block *b,
                      partial own) {
    const tmac_cache *keys = &a->keys, *values = &a->values;
    const int sharing = a->heads / a->cache_heads, at_once = parts_of(sharing, parts_of(sharing, TMAC_MAX_HEADS));
    const int64_t sequence = token / a->tokens;
    const uint8_t *queries = row_of_token(a, a->queries, token);
    _Alignas(TMAC_ALIGNMENT) tmac_scores scores[TMAC_MAX_HEADS];
    for (int head = 0, heads; head < a->heads; head += heads) {
        int cache_head = head / sharing;
        heads = least(at_once, sharing - head % sharing);
        kernels->caches[keys->type].score[heads - 1](
            rows_of(keys, sequence, cache_head), b->key_offsets, ahead_of(keys, sequence, cache_head, b), scores,
            (float *) (queries + head * a->queries.head_stride), NULL, b->count, keys->head_size, a->queries.head_stride);
        if (a->cap) kernels->cap(scores, heads, b->count, a->scale / a->cap);
        kernels->weigh(scores, b->biases, own.states + head, heads, b->count, a->cap ? a->cap : a->scale);
        kernels->caches[values->type].mix[heads - 1](
            rows_of(values, sequence, cache_head), b->value_offsets, ahead_of(values, sequence, cache_head, b), scores,
            own.sums + (size_t) head * values->head_size, own.states + head, b->count, values->head_size,
            values->head_size * sizeof(float));
    }
}

static void attend_segment(const tmac_attention_kernels *kernels, const tmac_attention *a, segmenting split,
                           workspace *shared, int64_t segment) {
    partial own = partial_of(a, shared, segment);
    memset(own.sums, 0, sizeof(float) * a->heads * a->values.head_size);
    for (int head = 0; head < a->heads; head++) own.states[head] = (tmac_softmax){-FLT_MAX, .slope = slope_of(a, head)};
    block b;
    b.next = split.first + segment % split.count * split.length;
    int64_t token = segment / split.count, end = least(b.next + split.length, split.end);
    while (next_block(a, token, end, &b)) add_block(kernels, a, token, &b, own);
}

static void merge(const tmac_attention *a, segmenting split, workspace *shared, int64_t token, int head) {
    const int size = a->values.head_size;
    float peak = a->sinks ? a->sinks[head] : -FLT_MAX, shares[MAX_SEGMENTS];
    for (int i = 0; i < split.count; i++) peak = fmaxf(peak, partial_of(a, shared, token * split.count + i).states[head].peak);
    float total = a->sinks ? expf(a->sinks[head] - peak) : 0;
    for (int i = 0; i < split.count; i++) {
        tmac_softmax state = partial_of(a, shared, token * split.count + i).states[head];
        total += (shares[i] = expf(state.peak - peak)) * state.total;
    }
    float *restrict out = memset(a->out + (token * a->heads + head) * size, 0, size * sizeof(float));
    for (int i = 0; total != 0 && i < split.count; i++) {
        const float *sums = partial_of(a, shared, token * split.count + i).sums + (size_t) head * size;
        for (int col = 0; col < size; col++) out[col] += shares[i] / total * sums[col];
    }
}

void tmac_attend(const tmac_attention_kernels *kernels, const tmac_attention *a, void *memory, const tmac_thread *thread) {
    workspace *shared = (workspace *) tmac_aligned((uintptr_t) memory);
    const segmenting split = split_positions(a);
    const int64_t segments = all_tokens(a) * split.count, results = all_tokens(a) * a->heads;
    if (thread->index == 0) atomic_store_explicit(&shared->next_segment, 0, memory_order_relaxed);
    if (thread->count > 1) thread->barrier(thread->context);
    for (;;) {
        /* A run of segments is one stream from memory. Runs shrink, so the last one of a slow core is short. */
        int64_t left = segments - atomic_load_explicit(&shared->next_segment, memory_order_relaxed);
        int size = left > 0 ? parts_of(left, CLAIMS_PER_THREAD * thread->count) : 1;
        int64_t first = atomic_fetch_add_explicit(&shared->next_segment, size, memory_order_relaxed);
        if (first >= segments) break;
        for (int64_t i = first; i < least(first + size, segments); i++) attend_segment(kernels, a, split, shared, i);
    }
    if (thread->count > 1) thread->barrier(thread->context);
    for (int64_t i = results * thread->index / thread->count; i < results * (thread->index + 1) / thread->count; i++)
        merge(a, split, shared, i / a->heads, i % a->heads);
}
