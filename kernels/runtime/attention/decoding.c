/* Attention for a few tokens. The positions are split into segments, which threads claim. A segment gives each query a
 * softmax and a sum of values of its own, and those are then merged in order.
 *
 * Segments and blocks begin at fixed positions, and hidden rows add nothing. So a token's bits depend only on the rows
 * that it sees, and on where they lie. */
#include <float.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "half.h"
#include "indexing.h"
#include "ways.h"

#define SHORTEST_SEGMENT (4 * TMAC_BLOCK_POSITIONS)
#define SEGMENTS_PER_DOUBLING 4 /* of the positions, so there are enough for the threads, and never many to merge */

/* A sequence's queries are numbered [cache head][token][head that shares it]. */
typedef struct {
    const tmac_attention_kernels *kernels;
    const tmac_attention_schedule *schedule;
    const tmac_attention *a;
    int64_t sharing, queries, segments; /* of one sequence */
    atomic_int *next_claim;
    bool *is_seen;       /* [sequence][segment] */
    uint8_t *prepared;   /* [sequence][query] */
    uint8_t *partials;   /* [sequence][segment] */
    tmac_scores *scores; /* [thread][query] */
} work;

/* One segment's result for every query. */
typedef struct {
    float *sums;
    tmac_softmax *states;
} partial;

/* A block that some token sees, and the end of its segment. The segment is -1 when no work is left. */
typedef struct {
    int64_t sequence, segment, first, end;
} place;

/* The rows of a block that some tokens all see. The last is repeated, hidden, to fill a multiple. */
typedef struct {
    int64_t count;
    int64_t key_offsets[TMAC_BLOCK_POSITIONS], value_offsets[TMAC_BLOCK_POSITIONS];
    float biases[TMAC_BLOCK_POSITIONS];
} block;

static int64_t segment_start(int64_t segment) {
    if (segment <= SEGMENTS_PER_DOUBLING) return segment * SHORTEST_SEGMENT;
    const int64_t doublings = segment / SEGMENTS_PER_DOUBLING - 1;
    return (SEGMENTS_PER_DOUBLING + segment % SEGMENTS_PER_DOUBLING) * SHORTEST_SEGMENT << doublings;
}

static size_t query_bytes(const tmac_attention *a) { return a->keys.head_size * sizeof(float); }

static size_t partial_bytes(const work *w) {
    return tmac_aligned(w->queries * (w->a->values.head_size * sizeof(float) + sizeof(tmac_softmax)));
}

static partial partial_of(const work *w, int64_t sequence, int64_t segment) {
    float *sums = (float *) (w->partials + (sequence * w->segments + segment) * partial_bytes(w));
    return (partial){sums, (tmac_softmax *) (sums + w->queries * w->a->values.head_size)};
}

static void *take(uintptr_t *memory, size_t bytes) {
    const uintptr_t start = tmac_aligned(*memory);
    *memory = start + bytes;
    return (void *) start;
}

/* Moves `memory` past all that it takes. */
static work lay_out(const tmac_attention *a, int threads, uintptr_t *memory) {
    work w = {.a = a, .sharing = a->heads / a->cache_heads, .queries = (int64_t) a->tokens * a->heads};
    while (segment_start(w.segments) < a->positions) w.segments++;
    w.next_claim = take(memory, sizeof *w.next_claim);
    w.is_seen = take(memory, a->sequences * w.segments);
    w.prepared = take(memory, a->sequences * w.queries * query_bytes(a));
    w.partials = take(memory, a->sequences * w.segments * partial_bytes(&w));
    w.scores = take(memory, threads * w.queries * sizeof *w.scores);
    return w;
}

size_t tmac_decoding_workspace_bytes(const tmac_attention *a, int threads) {
    uintptr_t end = 0;
    lay_out(a, threads, &end);
    return TMAC_ALIGNMENT + end;
}

static int64_t token_of(const work *w, int64_t query) { return query / w->sharing % w->a->tokens; }

static int head_of(const work *w, int64_t query) {
    return query / w->sharing / w->a->tokens * w->sharing + query % w->sharing;
}

static int64_t row_at(const work *w, int64_t sequence, int64_t position) {
    const tmac_attention *a = w->a;
    return a->row_list.data ? ((const int32_t *) row_of_token(a, a->row_list, sequence * a->tokens))[position]
                            : position;
}

static const uint16_t open_mask[TMAC_BLOCK_POSITIONS];

/* musl's memcmp goes byte by byte. */
static bool are_alike(const uint16_t *mask, const uint16_t *other, int64_t count) {
    uint16_t differences = 0;
    for (int64_t i = 0; i < count; i++) differences |= mask[i] ^ other[i];
    return !differences;
}

static const uint16_t *mask_at(const work *w, place at, int64_t token) {
    const uint16_t *mask = mask_of(w->a, at.sequence * w->a->tokens + token);
    return mask ? mask + at.first : open_mask;
}

static int64_t width_of(place at) { return least(TMAC_BLOCK_POSITIONS, at.end - at.first); }

static bool is_seen(const work *w, place at) {
    uint16_t shown = 0;
    for (int64_t token = 0; token < w->a->tokens; token++) {
        const uint16_t *mask = mask_at(w, at, token);
        for (int64_t i = 0, width = width_of(at); i < width; i++) shown |= mask[i] ^ HIDDEN;
    }
    return shown;
}

/* The next in its segment, or else in a new claim. The longest segments are claimed first. */
static place next_place(const work *w, place at) {
    for (at.first += TMAC_BLOCK_POSITIONS;;) {
        for (; at.first < at.end; at.first += TMAC_BLOCK_POSITIONS)
            if (is_seen(w, at)) return at;
        const int64_t claim = atomic_fetch_add_explicit(w->next_claim, 1, memory_order_relaxed);
        if (claim >= w->a->sequences * w->segments) return (place){.segment = -1};
        at.sequence = claim % w->a->sequences;
        at.segment = w->segments - 1 - claim / w->a->sequences;
        at.first = segment_start(at.segment);
        at.end = least(segment_start(at.segment + 1), w->a->positions);
        w->is_seen[at.sequence * w->segments + at.segment] = false;
    }
}

/* Hidden rows are never read: they may be another sequence's, and hold anything. */
static void gather_block(const work *w, place at, const uint16_t *mask, block *b) {
    const int64_t key_stride = w->a->keys.rows.row_stride, value_stride = w->a->values.rows.row_stride;
    if (width_of(at) == TMAC_BLOCK_POSITIONS && !w->a->row_list.data &&
        are_alike(mask, open_mask, TMAC_BLOCK_POSITIONS)) {
        for (int64_t i = 0, key = at.first * key_stride, value = at.first * value_stride; i < TMAC_BLOCK_POSITIONS;
             i++) {
            b->key_offsets[i] = key;
            b->value_offsets[i] = value;
            b->biases[i] = 0;
            key += key_stride;
            value += value_stride;
        }
        b->count = TMAC_BLOCK_POSITIONS;
        return;
    }
    b->count = 0;
    for (int i = 0; i < TMAC_BLOCK_POSITIONS; i++) b->biases[i] = -INFINITY;
    for (int64_t i = 0; i < width_of(at); i++) {
        const int64_t row = row_at(w, at.sequence, at.first + i);
        if (row < 0 || mask[i] == HIDDEN) continue;
        b->key_offsets[b->count] = row * key_stride;
        b->value_offsets[b->count] = row * value_stride;
        b->biases[b->count++] = tmac_half_value(mask[i]);
    }
    for (; b->count % TMAC_POSITION_MULTIPLE; b->count++) {
        b->key_offsets[b->count] = b->key_offsets[b->count - 1];
        b->value_offsets[b->count] = b->value_offsets[b->count - 1];
    }
}

/* One of the two products of a block, for some tokens' queries. */
typedef struct {
    const tmac_cache *cache;
    tmac_rows_fn *const *kernels;
    const int64_t *offsets;
    uint8_t *vectors;
    int64_t vector_stride;
    const uint8_t *next; /* the rows that are read after these */
} product;

/* The cache has all heads of a position side by side. A band of it stays in L1 from its prefetch until its last head
 * has been read. Whole blocks would not, and reading those from L2 costs a third of the bandwidth. */
static void multiply_bands(const work *w, place at, product p, int64_t first_query, int64_t queries, int64_t count) {
    const tmac_attention *a = w->a;
    const tmac_softmax *states = partial_of(w, at.sequence, at.segment).states;
    const uint8_t *rows = rows_of(p.cache, at.sequence, 0);
    const int64_t at_once = parts_of(queries, parts_of(queries, TMAC_MAX_QUERIES)), end_query = first_query + queries;
    int64_t length = w->kernels->caches[p.cache->type].band_multiple;
    /* The eighth is for Q8_0's scales. */
    while (length < count && 2 * length * p.cache->rows.row_stride <= w->schedule->band_bytes * 9 / 8) length *= 2;
    tmac_band band = {
        0, p.cache->head_size, p.vector_stride, a->cache_heads, p.cache->rows.head_stride, a->tokens * w->sharing};
    for (int64_t row = 0; row < count; row += length) {
        const uint8_t *ahead = row + length < count ? rows + p.offsets[row + length] : p.next;
        band.count = least(length, count - row);
        band.fades = !row;
        for (int64_t query = first_query; query < end_query; query += at_once)
            p.kernels[least(at_once, end_query - query) - 1](
                rows, p.offsets + row, ahead, (tmac_scores *) (w->scores[query] + row),
                p.vectors + query * p.vector_stride, states + query, &band);
    }
}

/* For `tokens` from `token` on. */
static void add_block(const work *w, place at, place next, int64_t token, int64_t tokens, const block *b) {
    const tmac_attention *a = w->a;
    const tmac_cache *keys = &a->keys, *values = &a->values;
    const partial own = partial_of(w, at.sequence, at.segment);
    const int64_t first = token * w->sharing, each = tokens * w->sharing;
    const product score = {keys,           w->schedule->score[keys->type],
                           b->key_offsets, w->prepared + at.sequence * w->queries * query_bytes(a),
                           query_bytes(a), rows_of(values, at.sequence, 0) + b->value_offsets[0]};
    multiply_bands(w, at, score, first, each, b->count);
    for (int64_t query = first; query < w->queries; query += a->tokens * w->sharing) {
        if (a->cap) w->kernels->cap(w->scores + query, each, b->count, a->scale / a->cap);
        w->kernels->weigh(w->scores + query, b->biases, own.states + query, each, a->cap ? a->cap : a->scale);
    }
    if (next.segment < 0) next = at;
    const product mix = {values,
                         w->schedule->mix[values->type],
                         b->value_offsets,
                         (uint8_t *) own.sums,
                         values->head_size * sizeof(float),
                         rows_of(keys, next.sequence, 0) +
                             most(0, row_at(w, next.sequence, next.first)) * keys->rows.row_stride};
    multiply_bands(w, at, mix, first, each, b->count);
}

static void begin_segment(const work *w, place at) {
    const partial own = partial_of(w, at.sequence, at.segment);
    memset(own.sums, 0, sizeof(float) * w->queries * w->a->values.head_size);
    for (int64_t query = 0; query < w->queries; query++)
        own.states[query] =
            (tmac_softmax){-FLT_MAX, .slope = w->a->max_bias > 0 ? slope_of(w->a, head_of(w, query)) : 1};
    w->is_seen[at.sequence * w->segments + at.segment] = true;
}

/* Tokens whose masks agree on the block read it together, as a draft's do everywhere but at its end. */
static void attend_place(const work *w, place at, place next) {
    if (!w->is_seen[at.sequence * w->segments + at.segment]) begin_segment(w, at);
    for (int64_t token = 0, end; token < w->a->tokens; token = end) {
        const uint16_t *mask = mask_at(w, at, token);
        for (end = token + 1; end < w->a->tokens && are_alike(mask, mask_at(w, at, end), width_of(at));) end++;
        block b;
        gather_block(w, at, mask, &b);
        if (b.count) add_block(w, at, next, token, end - token, &b);
    }
}

static float *result_of(const work *w, int64_t sequence, int64_t query) {
    const tmac_attention *a = w->a;
    return a->out + ((sequence * a->tokens + token_of(w, query)) * a->heads + head_of(w, query)) * a->values.head_size;
}

/* For queries [first, end). Other cores have written most of what it reads, so it asks for that early. */
static void merge(const work *w, int64_t sequence, int64_t first, int64_t end) {
    const int64_t size = w->a->values.head_size;
    const bool *is_seen = w->is_seen + sequence * w->segments;
    tmac_softmax *merged = (tmac_softmax *) w->scores;
    for (int64_t query = first; query < end; query++)
        merged[query].peak = w->a->sinks ? w->a->sinks[head_of(w, query)] : -FLT_MAX;
    for (int64_t i = 0; i < w->segments; i++) {
        const partial own = partial_of(w, sequence, i);
        for (int64_t query = first; is_seen[i] && query < end; query++)
            if (own.states[query].peak > merged[query].peak) merged[query].peak = own.states[query].peak;
    }
    for (int64_t query = first; query < end; query++) {
        float *restrict out = memset(result_of(w, sequence, query), 0, size * sizeof(float));
        float total = w->a->sinks ? expf(w->a->sinks[head_of(w, query)] - merged[query].peak) : 0;
        for (int64_t i = 0; i < w->segments; i++) {
            const partial own = partial_of(w, sequence, i);
            if (!is_seen[i] || own.states[query].total == 0) continue;
            const float share = expf(own.states[query].peak - merged[query].peak), *sums = own.sums + query * size;
            total += share * own.states[query].total;
            for (int64_t col = 0; query + 1 < end && col < size; col += TMAC_ALIGNMENT / sizeof(float))
                __builtin_prefetch(sums + size + col);
            for (int64_t col = 0; col < size; col++) out[col] += share * sums[col];
        }
        for (int64_t col = 0; total != 0 && col < size; col++) out[col] /= total;
    }
}

static void prepare_query(const work *w, int64_t sequence, int64_t query) {
    const tmac_attention *a = w->a;
    const uint8_t *given = row_of_token(a, a->queries, sequence * a->tokens + token_of(w, query));
    w->kernels->caches[a->keys.type].prepare((const float *) (given + head_of(w, query) * a->queries.head_stride),
                                             w->prepared + (sequence * w->queries + query) * query_bytes(a),
                                             a->keys.head_size);
}

void tmac_attend_decoding(const tmac_attention_kernels *kernels, const tmac_attention_schedule *schedule,
                          const tmac_attention *a, void *memory, const tmac_thread *thread) {
    work w = lay_out(a, thread->count, &(uintptr_t){(uintptr_t) memory});
    w.kernels = kernels;
    w.schedule = schedule;
    w.scores += thread->index * w.queries;
    const int64_t first = w.queries * thread->index / thread->count,
                  end = w.queries * (thread->index + 1) / thread->count;
    for (int64_t sequence = 0; sequence < a->sequences; sequence++)
        for (int64_t query = first; query < end; query++) prepare_query(&w, sequence, query);
    if (thread->index == 0) atomic_store_explicit(w.next_claim, 0, memory_order_relaxed);
    if (thread->count > 1) thread->barrier(thread->context);
    for (place at = next_place(&w, (place){0}), next; at.segment >= 0; at = next) {
        next = next_place(&w, at);
        attend_place(&w, at, next);
    }
    if (thread->count > 1) thread->barrier(thread->context);
    for (int64_t sequence = 0; sequence < a->sequences; sequence++) merge(&w, sequence, first, end);
}
