/* Attention for many tokens. Threads claim spans of queries that share a head of the cache. Each block of positions is
 * converted to floats once for the span, and multiplied by each tile of queries that can see it. */
#include <float.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "half.h"
#include "indexing.h"
#include "transpose.h"
#include "ways.h"

#define MAX_SPAN_TILES 4

/* What the mask does to a block, for one token or for several. With neither, nothing is known yet. */
enum { SHOWS_SOME = 1, CHANGES_SOME = 2 };

typedef struct {
    atomic_int next_claim;
    _Alignas(TMAC_ALIGNMENT) uint8_t bytes[]; /* the effects of the mask, [block][token]; then each thread's floats */
} workspace;

/* The queries of a sequence and a head of the cache are numbered token after token, through the heads that share it. */
typedef struct {
    int64_t first, count;
    float *queries, *sums; /* [column][query] */
    _Alignas(TMAC_ALIGNMENT) float peaks[TMAC_MAX_TILE_QUERIES], totals[TMAC_MAX_TILE_QUERIES],
        slopes[TMAC_MAX_TILE_QUERIES];
    const uint16_t *masks[TMAC_MAX_TILE_QUERIES];
} tile;

typedef struct {
    const tmac_attention_kernels *kernels;
    const tmac_tile_kernels *tiles;
    const tmac_attention *a;
    const uint8_t *effects;
    int64_t sequence, cache_head, sharing;
    float *keys, *values, *scores; /* of one block: [position][column], and [position][query] */
} span;

/* Which of a block's positions have no row, and which have a value that is not finite: a bit for each. */
typedef struct {
    int64_t first;
    uint32_t absent, non_finite;
} block;

static int64_t blocks_of(const tmac_attention *a) { return parts_of(a->positions, TMAC_BLOCK_POSITIONS); }
static size_t effects_bytes(const tmac_attention *a) { return tmac_aligned(blocks_of(a) * all_tokens(a)); }

static size_t thread_floats(const tmac_attention_kernels *kernels, const tmac_attention *a) {
    const size_t both = a->keys.head_size + a->values.head_size, queries = kernels->wide_tiles.queries;
    return TMAC_BLOCK_POSITIONS * (both + queries) + MAX_SPAN_TILES * queries * both;
}

/* A lane of a narrow tile takes about half as long again. */
static const tmac_tile_kernels *tiles_for(const tmac_attention_kernels *kernels, int64_t queries) {
    const int64_t wide = kernels->wide_tiles.queries, narrow = kernels->narrow_tiles.queries;
    return 3 * parts_of(queries, narrow) * narrow < 2 * parts_of(queries, wide) * wide ? &kernels->narrow_tiles
                                                                                       : &kernels->wide_tiles;
}

size_t tmac_prompt_workspace_bytes(const tmac_attention_kernels *kernels, const tmac_attention *a, int threads) {
    return TMAC_ALIGNMENT + sizeof(workspace) + effects_bytes(a) + threads * thread_floats(kernels, a) * sizeof(float);
}

static void classify_mask(const tmac_attention *a, int64_t token, uint8_t *effects) {
    const uint16_t *mask = mask_of(a, token);
    for (int64_t index = 0; index < blocks_of(a); index++) {
        const int64_t first = index * TMAC_BLOCK_POSITIONS, count = least(TMAC_BLOCK_POSITIONS, a->positions - first);
        uint16_t shown = !mask, changed = 0;
        if (mask && count == TMAC_BLOCK_POSITIONS)
            for (int i = 0; i < TMAC_BLOCK_POSITIONS; i++) {
                shown |= mask[first + i] ^ HIDDEN;
                changed |= mask[first + i];
            }
        else if (mask) shown = changed = 1;
        effects[index * all_tokens(a) + token] = (shown ? SHOWS_SOME : 0) | (changed ? CHANGES_SOME : 0);
    }
}

static int64_t token_of(const span *s, int64_t query) { return s->sequence * s->a->tokens + query / s->sharing; }
static int head_of(const span *s, int64_t query) { return s->cache_head * s->sharing + query % s->sharing; }

static int effect_on(const span *s, const tile *t, int64_t block_index) {
    const uint8_t *effects = s->effects + block_index * all_tokens(s->a);
    uint8_t all = 0;
    for (int64_t token = token_of(s, t->first), last = token_of(s, t->first + t->count - 1); token <= last; token++)
        all |= effects[token];
    return all;
}

/* The lanes past the last query repeat it. */
static void begin_tile(const span *s, tile *t) {
    const tmac_attention *a = s->a;
    const int width = s->tiles->queries;
    const float *queries[TMAC_MAX_TILE_QUERIES];
    for (int lane = 0; lane < width; lane++) {
        const int64_t query = t->first + least(lane, t->count - 1), token = token_of(s, query),
                      head = head_of(s, query);
        queries[lane] =
            (const float *) ((const uint8_t *) row_of_token(a, a->queries, token) + head * a->queries.head_stride);
        for (int col = 0; col < a->keys.head_size; col += 16) __builtin_prefetch(queries[lane] + col, 0, 2);
        t->masks[lane] = mask_of(a, token);
        t->slopes[lane] = slope_of(a, head);
        t->peaks[lane] = -FLT_MAX;
        t->totals[lane] = 0;
    }
    for (int lane = 0; lane < width; lane += SIDE)
        into_lanes(queries + lane, a->keys.head_size, t->queries + lane, width);
    memset(t->sums, 0, sizeof(float) * width * a->values.head_size);
}

static float share_of(const tmac_attention *a, const tile *t, int lane, int head) {
    const float peak = a->sinks ? fmaxf(t->peaks[lane], a->sinks[head]) : t->peaks[lane];
    const float fade = a->sinks ? expf(t->peaks[lane] - peak) : 1;
    const float total = fade * t->totals[lane] + (a->sinks ? expf(a->sinks[head] - peak) : 0);
    return total != 0 ? fade / total : 0;
}

static void end_tile(const span *s, const tile *t) {
    const tmac_attention *a = s->a;
    const int width = s->tiles->queries, size = a->values.head_size;
    for (int lane = 0; lane < t->count; lane += SIDE) {
        float *outs[SIDE], shares[SIDE];
        const int count = least(SIDE, t->count - lane);
        for (int i = 0; i < count; i++) {
            const int head = head_of(s, t->first + lane + i);
            outs[i] = a->out + (token_of(s, t->first + lane + i) * a->heads + head) * size;
            shares[i] = share_of(a, t, lane + i, head);
        }
        for (int col = 0; col < size; col += SIDE) {
            side square[SIDE];
            for (int i = 0; i < SIDE; i++) square[i] = *(const side *) (t->sums + (col + i) * width + lane);
            transpose(square);
            for (int i = 0; i < count; i++) *(side *) (outs[i] + col) = square[i] * shares[i];
        }
    }
}

static void widen(const span *s, const tmac_cache *cache, const int64_t *rows, float *floats) {
    int64_t offsets[TMAC_BLOCK_POSITIONS];
    for (int i = 0; i < TMAC_BLOCK_POSITIONS; i++) offsets[i] = rows[i] * cache->rows.row_stride;
    s->kernels->caches[cache->type].widen(
        rows_of(cache, s->sequence, s->cache_head), offsets, NULL, NULL, floats, NULL,
        &(tmac_band){TMAC_BLOCK_POSITIONS, cache->head_size, cache->head_size * sizeof(float)});
}

static bool are_finite(const float *values, int count) {
    int is_any_other = 0;
    for (int i = 0; i < count; i++) is_any_other |= !(fabsf(values[i]) <= FLT_MAX);
    return !is_any_other;
}

/* A hidden row may be another sequence's, and hold anything, and a weight of 0 would not remove a NaN. */
static block read_block(const span *s, int64_t index, bool hides_some) {
    const tmac_attention *a = s->a;
    const int32_t *row_list = a->row_list.data ? row_of_token(a, a->row_list, token_of(s, 0)) : NULL;
    block b = {index * TMAC_BLOCK_POSITIONS};
    int64_t rows[TMAC_BLOCK_POSITIONS];
    for (int i = 0; i < TMAC_BLOCK_POSITIONS; i++) {
        rows[i] = b.first + i >= a->positions ? -1 : row_list ? row_list[b.first + i] : b.first + i;
        if (rows[i] < 0) {
            rows[i] = 0;
            b.absent |= 1u << i;
        }
    }
    widen(s, &a->keys, rows, s->keys);
    widen(s, &a->values, rows, s->values);
    for (int i = 0, size = a->values.head_size; (hides_some || b.absent) && i < TMAC_BLOCK_POSITIONS; i++) {
        if (are_finite(s->values + i * size, size)) continue;
        memset(s->values + i * size, 0, size * sizeof(float));
        b.non_finite |= 1u << i;
    }
    return b;
}

/* Makes the scores logits. A query that does see a non-finite row gets NaN. */
static void apply_mask(const span *s, const tile *t, block b, float scale) {
    const int width = s->tiles->queries, count = least(TMAC_BLOCK_POSITIONS, s->a->positions - b.first);
    _Alignas(TMAC_ALIGNMENT) float biases[TMAC_BLOCK_POSITIONS * TMAC_MAX_TILE_QUERIES];
    for (int lane = 0; lane < width; lane += SIDE) {
        float own[SIDE][TMAC_BLOCK_POSITIONS];
        const float *rows[SIDE];
        for (int i = 0; i < SIDE; i++) {
            uint16_t padded[TMAC_BLOCK_POSITIONS] = {0};
            const uint16_t *mask = t->masks[lane + i] ? t->masks[lane + i] + b.first : padded;
            if (count < TMAC_BLOCK_POSITIONS) mask = memmove(padded, mask, count * sizeof *mask);
            for (int at = 0; at < TMAC_BLOCK_POSITIONS; at++) own[i][at] = tmac_half_value(mask[at]);
            rows[i] = own[i];
        }
        into_lanes(rows, TMAC_BLOCK_POSITIONS, biases + lane, width);
    }
    for (int i = 0; i < TMAC_BLOCK_POSITIONS; i++) {
        float *restrict scores = s->scores + i * width;
        const float *own = biases + i * width, own_scale = b.non_finite >> i & 1 ? NAN : scale;
        const bool is_absent = b.absent >> i & 1;
        for (int lane = 0; lane < width; lane++) {
            const float logit = own_scale * scores[lane] + t->slopes[lane] * own[lane];
            scores[lane] = is_absent || own[lane] == -INFINITY ? -INFINITY : logit;
        }
    }
}

static void add_block(const span *s, tile *t, block b, int effect) {
    const tmac_attention *a = s->a;
    const tmac_tile_kernels *kernels = s->tiles;
    const bool is_masked = effect & CHANGES_SOME || b.absent || b.non_finite;
    const float scale = a->cap ? a->cap : a->scale;
    _Alignas(TMAC_ALIGNMENT) float fades[TMAC_MAX_TILE_QUERIES];
    kernels->score(s->keys, s->scores, t->queries, NULL, TMAC_BLOCK_POSITIONS, a->keys.head_size);
    if (a->cap) s->kernels->cap((tmac_scores *) s->scores, kernels->queries, TMAC_BLOCK_POSITIONS, a->scale / a->cap);
    if (is_masked) apply_mask(s, t, b, scale);
    kernels->weigh(s->scores, t->peaks, t->totals, fades, TMAC_BLOCK_POSITIONS, is_masked ? 1 : scale);
    kernels->mix(s->values, s->scores, t->sums, fades, TMAC_BLOCK_POSITIONS, a->values.head_size);
}

static void attend_span(const span *s, int64_t first_query, int64_t end_query) {
    const int64_t width = s->tiles->queries, count = parts_of(end_query - first_query, width);
    tile tiles[MAX_SPAN_TILES];
    float *room = s->scores + TMAC_BLOCK_POSITIONS * width;
    for (tile *t = tiles; t < tiles + count; t++, first_query += width) {
        t->first = first_query;
        t->count = least(width, end_query - first_query);
        t->queries = room;
        t->sums = room + width * s->a->keys.head_size;
        room = t->sums + width * s->a->values.head_size;
        begin_tile(s, t);
    }
    for (int64_t index = 0; index < blocks_of(s->a); index++) {
        int effects[MAX_SPAN_TILES], all = 0;
        for (int i = 0; i < count; i++)
            if ((effects[i] = effect_on(s, &tiles[i], index)) & SHOWS_SOME) all |= effects[i];
        if (!all) continue;
        const block b = read_block(s, index, all & CHANGES_SOME);
        for (int i = 0; i < count; i++)
            if (effects[i] & SHOWS_SOME) add_block(s, &tiles[i], b, effects[i]);
    }
    for (int i = 0; i < count; i++) end_tile(s, &tiles[i]);
}

void tmac_attend_prompt(const tmac_attention_kernels *kernels, const tmac_attention *a, void *memory,
                        const tmac_thread *thread) {
    workspace *shared = (workspace *) tmac_aligned((uintptr_t) memory);
    const int64_t tokens = all_tokens(a);
    for (int64_t token = tokens * thread->index / thread->count; token < tokens * (thread->index + 1) / thread->count;
         token++)
        classify_mask(a, token, shared->bytes);
    if (thread->index == 0) atomic_store_explicit(&shared->next_claim, 0, memory_order_relaxed);
    if (thread->count > 1) thread->barrier(thread->context);

    const int64_t sharing = a->heads / a->cache_heads, queries = a->tokens * sharing;
    span s = {kernels, tiles_for(kernels, queries), a, shared->bytes, .sharing = sharing};
    s.keys = (float *) (shared->bytes + effects_bytes(a)) + thread->index * thread_floats(kernels, a);
    s.values = s.keys + TMAC_BLOCK_POSITIONS * a->keys.head_size;
    s.scores = s.values + TMAC_BLOCK_POSITIONS * a->values.head_size;
    const int64_t caches = (int64_t) a->sequences * a->cache_heads;
    const int64_t tiles = caches * parts_of(queries, s.tiles->queries);
    const int64_t length =
        least(MAX_SPAN_TILES, parts_of(tiles, TMAC_CLAIMS_PER_THREAD * thread->count)) * s.tiles->queries;
    const int64_t spans = parts_of(queries, length);
    /* The last tokens see the most, so they go first. */
    for (int64_t claim;
         (claim = atomic_fetch_add_explicit(&shared->next_claim, 1, memory_order_relaxed)) < caches * spans;) {
        const int64_t first = (spans - 1 - claim / caches) * length;
        s.sequence = claim % caches / a->cache_heads;
        s.cache_head = claim % a->cache_heads;
        attend_span(&s, first, least(first + length, queries));
    }
}
