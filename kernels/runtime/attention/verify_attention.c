/* Checks the kernels of attention against the formula, in doubles, on random caches. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "attention.h"
#include "random.h"
#include "status.h"

/* One segment of two blocks. The queries are whole steps, and so lose nothing when they are rounded. */
enum { WIDE_TOKENS = TMAC_MAX_TILE_QUERIES / TMAC_MAX_QUERIES, POSITIONS = TMAC_BLOCK_POSITIONS + 27, HEAD_SIZE = 96 };
enum { Q8_0_COLS = 32, Q8_0_BYTES = 34 };
#define MAX_ERROR 5e-4 /* some kernels make the weights float16 */

typedef struct {
    uint8_t stored[POSITIONS][2 * HEAD_SIZE];
    float exact[POSITIONS][HEAD_SIZE];
} sample_cache;

typedef struct {
    sample_cache keys, values;
    _Float16 mask[POSITIONS];
    float queries[TMAC_MAX_QUERIES][HEAD_SIZE], out[WIDE_TOKENS * TMAC_MAX_QUERIES][HEAD_SIZE];
} sample;

static tmac_cache random_cache(sample_cache *cache, tmac_cache_type type, uint64_t *seed) {
    for (int position = 0; position < POSITIONS; position++) {
        for (int col = 0; col < HEAD_SIZE; col++) {
            if (type == TMAC_CACHE_F16) {
                _Float16 value = tmac_random_between(seed, -1, 1);
                memcpy(cache->stored[position] + 2 * col, &value, 2);
                cache->exact[position][col] = value;
                continue;
            }
            uint8_t *block = cache->stored[position] + col / Q8_0_COLS * Q8_0_BYTES;
            _Float16 scale = (1 + (position + col / Q8_0_COLS) % 3) / 384.0f;
            memcpy(block, &scale, 2);
            cache->exact[position][col] =
                (float) scale * (int8_t) (block[2 + col % Q8_0_COLS] = tmac_random_word(seed));
        }
    }
    return (tmac_cache){{cache->stored, sizeof cache->stored[0], 0, 0}, type, HEAD_SIZE};
}

static bool agrees(const sample *s, const tmac_attention *a, int query) {
    const int head = query % a->heads;
    double total = 0, sums[HEAD_SIZE] = {0};
    for (int position = 0; position < POSITIONS; position++) {
        double logit = 0;
        for (int col = 0; col < HEAD_SIZE; col++)
            logit += a->scale * s->queries[head][col] * s->keys.exact[position][col];
        double weight = exp((a->cap ? a->cap * tanh(logit / a->cap) : logit) + s->mask[position]);
        total += weight;
        for (int col = 0; col < HEAD_SIZE; col++) sums[col] += weight * s->values.exact[position][col];
    }
    for (int col = 0; col < HEAD_SIZE; col++)
        if (!(fabs(s->out[query][col] - sums[col] / total) <= MAX_ERROR)) return false;
    return true;
}

static tmac_status verify_shape(const tmac_attention_kernels *kernels, const tmac_attention_schedule *schedule,
                                tmac_attention a, int tokens, int heads, const sample *s, tmac_error *error) {
    a.tokens = tokens;
    a.is_prompt = tokens > 1;
    a.heads = heads;
    a.cap = heads % 2 ? 0 : 3;
    void *workspace = malloc(tmac_attention_workspace_bytes(kernels, &a, 1));
    if (!workspace) return tmac_out_of_memory(error);
    tmac_attend(kernels, schedule, &a, workspace, &(tmac_thread){.count = 1});
    free(workspace);
    for (int query = 0; query < heads * tokens; query++)
        if (!agrees(s, &a, query))
            return tmac_fail(error, TMAC_ERROR_WRONG_KERNEL, TMAC_WRONG_KERNEL_FIX,
                             "wrong kernel: attention of %d heads on a cache of %s misses the reference on this "
                             "CPU",
                             heads, a.keys.type == TMAC_CACHE_F16 ? "F16" : "Q8_0");
    return TMAC_OK;
}

tmac_status tmac_verify_attention(const tmac_attention_kernels *kernels, const tmac_attention_schedule *schedule,
                                  tmac_error *error) {
    sample *s = malloc(sizeof *s);
    if (!s) return tmac_out_of_memory(error);
    uint64_t seed = 1;
    for (int head = 0; head < TMAC_MAX_QUERIES; head++)
        for (int col = 0; col < HEAD_SIZE; col++)
            s->queries[head][col] =
                (col % Q8_0_COLS == head ? 127 : (int8_t) tmac_random_word(&seed) | 1) / (64.0f * (1 + col / 64));
    /* It rises, so that the second block has the peak. */
    for (int i = 0; i < POSITIONS; i++) s->mask[i] = i % 9 == 4 ? -INFINITY : i / 32.0f;
    tmac_attention a = {
        .sequences = 1,
        .positions = POSITIONS,
        .cache_heads = 1,
        .scale = 0.3f,
        .out = s->out[0],
        .queries = {s->queries, 0, sizeof s->queries[0], 0},
        .mask = {s->mask},
    };
    const tmac_tile_kernels *tiles[] = {&kernels->narrow_tiles, &kernels->wide_tiles};
    tmac_status status = TMAC_OK;
    for (tmac_cache_type type = 0; !status && type < TMAC_CACHE_TYPES; type++) {
        a.keys = random_cache(&s->keys, type, &seed);
        a.values = random_cache(&s->values, type, &seed);
        for (int heads = 1; !status && heads <= TMAC_MAX_QUERIES; heads++)
            status = verify_shape(kernels, schedule, a, 1, heads, s, error);
        for (int i = 0; !status && i < 2; i++)
            status =
                verify_shape(kernels, schedule, a, tiles[i]->queries / TMAC_MAX_QUERIES, TMAC_MAX_QUERIES, s, error);
    }
    free(s);
    return status;
}
