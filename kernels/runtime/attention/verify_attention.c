/* Holds the kernels of attention against the formula, in doubles, on random caches. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "attention.h"
#include "random.h"
#include "status.h"

/* So many tokens that each has one segment, of two blocks. Only the first sees anything. */
enum { TOKENS = 16, POSITIONS = TMAC_BLOCK_POSITIONS + 27, HEAD_SIZE = 64, Q8_0_COLS = 32, Q8_0_BYTES = 34 };
#define MAX_ERROR 1e-4

typedef struct {
    uint8_t stored[POSITIONS][2 * HEAD_SIZE];
    float exact[POSITIONS][HEAD_SIZE];
} sample_cache;

typedef struct {
    sample_cache keys, values;
    _Float16 mask[TOKENS][POSITIONS];
    float queries[TMAC_MAX_HEADS][HEAD_SIZE], out[TOKENS * TMAC_MAX_HEADS][HEAD_SIZE];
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
            cache->exact[position][col] = (float) scale * (int8_t) (block[2 + col % Q8_0_COLS] = tmac_random_word(seed));
        }
    }
    return (tmac_cache){{cache->stored, sizeof cache->stored[0], 0, 0}, type, HEAD_SIZE};
}

static bool agrees(const sample *s, const tmac_attention *a, int query) {
    const int head = query % a->heads;
    double total = 0, sums[HEAD_SIZE] = {0};
    for (int position = 0; position < POSITIONS; position++) {
        double logit = 0;
        for (int col = 0; col < HEAD_SIZE; col++) logit += a->scale * s->queries[head][col] * s->keys.exact[position][col];
        double weight = exp((a->cap ? a->cap * tanh(logit / a->cap) : logit) + s->mask[0][position]);
        total += weight;
        for (int col = 0; col < HEAD_SIZE; col++) sums[col] += weight * s->values.exact[position][col];
    }
    for (int col = 0; col < HEAD_SIZE; col++)
        if (!(fabs(s->out[query][col] - sums[col] / total) <= MAX_ERROR)) return false;
    return true;
}

static tmac_status verify_heads(const tmac_attention_kernels *kernels, tmac_attention a, int heads, bool as_prompt,
                                const sample *s, tmac_error *error) {
    if (as_prompt) a.mask.row_stride = 0; /* so that every lane of a tile is checked */
    a.heads = heads, a.cap = heads % 2 ? 0 : 3;
    void *workspace = malloc(as_prompt ? tmac_prompt_workspace_bytes(kernels, &a, 1) : tmac_attention_workspace_bytes(&a));
    if (!workspace) return tmac_out_of_memory(error);
    (as_prompt ? tmac_attend_prompt : tmac_attend)(kernels, &a, workspace, &(tmac_thread){.count = 1});
    free(workspace);
    for (int query = 0; query < heads * (as_prompt ? TOKENS : 1); query++)
        if (!agrees(s, &a, query))
            return tmac_fail(error, TMAC_ERROR_WRONG_KERNEL, TMAC_WRONG_KERNEL_FIX,
                             "wrong kernel: attention of %d heads on a cache of %s misses the reference on this "
                             "CPU", heads, a.keys.type == TMAC_CACHE_F16 ? "F16" : "Q8_0");
    return TMAC_OK;
}

tmac_status tmac_verify_attention(const tmac_attention_kernels *kernels, tmac_error *error) {
    sample *s = malloc(sizeof *s);
    if (!s) return tmac_out_of_memory(error);
    uint64_t seed = 1;
    tmac_random_activations(s->queries[0], TMAC_MAX_HEADS * HEAD_SIZE, 2);
    for (int token = 0; token < TOKENS; token++) /* it rises, so that the second block has the peak */
        for (int i = 0; i < POSITIONS; i++) s->mask[token][i] = token || i % 9 == 4 ? -INFINITY : i / 32.0f;
    tmac_attention a = {
        .sequences = 1, .tokens = TOKENS, .positions = POSITIONS, .cache_heads = 1, .scale = 0.4f, .out = s->out[0],
        .queries = {s->queries, 0, sizeof s->queries[0], 0}, .mask = {s->mask, sizeof s->mask[0], 0, 0},
    };
    tmac_status status = TMAC_OK;
    for (tmac_cache_type type = 0; !status && type < TMAC_CACHE_TYPES; type++) {
        a.keys = random_cache(&s->keys, type, &seed), a.values = random_cache(&s->values, type, &seed);
        for (int heads = 1; !status && heads <= TMAC_MAX_HEADS; heads++)
            status = verify_heads(kernels, a, heads, false, s, error);
        if (!status) status = verify_heads(kernels, a, TMAC_MAX_HEADS, true, s, error);
    }
    free(s);
    return status;
}
