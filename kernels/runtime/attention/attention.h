/* Attention over a KV cache, as ggml's flash attention defines it. For each token and head:
 *
 *   logits = scale * (keys . query), or with a soft cap, cap * tanh(that / cap)
 *   out = softmax(logits + slope * mask, and the head's sink if there is one) . values
 *
 * The bits of a result depend neither on the threads nor on the other tokens, but a prompt rounds differently. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#include "contracts.h"

/* An array [sequence][head][row], where a row is a token's or a position's. Strides count bytes, and may be 0. */
typedef struct {
    const void *data;
    int64_t row_stride, head_stride, sequence_stride;
} tmac_rows;

typedef struct {
    tmac_rows rows;
    tmac_cache_type type;
    int32_t head_size;
} tmac_cache;

typedef struct {
    int32_t sequences, tokens, positions;
    int32_t heads, cache_heads; /* consecutive heads share one of the cache's */
    tmac_rows queries;          /* float32 */
    tmac_cache keys, values;
    tmac_rows row_list; /* an int32 for each position: its row of the cache, or under 0 for none. Without data, position
                           i is row i */
    tmac_rows mask;     /* a float16 for each position, the same for all heads, or no data. -inf hides a position. */
    const float *sinks; /* or NULL */
    float scale, cap;   /* a cap of 0 is none */
    float max_bias;     /* gives ALiBi's slopes; with 0 they are 1 */
    bool is_prompt;     /* implied by over TMAC_FEW_TOKENS tokens */
    float *out;         /* [sequence][token][head][values.head_size]; 0 where nothing is visible */
} tmac_attention;

/* NULL if it is not linked. */
const tmac_attention_schedule *tmac_find_attention(const tmac_attention_kernels *kernels, const char *name);

/* Compares every kernel that the schedule runs, on this CPU, with plain C. */
tmac_status tmac_verify_attention(const tmac_attention_kernels *kernels, const tmac_attention_schedule *schedule,
                                  tmac_error *error);

/* The kcfg's, or else the default; verified. */
tmac_status tmac_choose_attention(const tmac_runtime *runtime, const tmac_attention_schedule **by_core_type,
                                  tmac_error *error);

bool tmac_can_attend(const tmac_attention_kernels *kernels, const tmac_attention *work);
size_t tmac_attention_workspace_bytes(const tmac_attention_kernels *kernels, const tmac_attention *work, int threads);
/* The threads share the workspace. Each may have its own schedule. */
void tmac_attend(const tmac_attention_kernels *kernels, const tmac_attention_schedule *schedule,
                 const tmac_attention *work, void *workspace, const tmac_thread *thread);

#ifdef __cplusplus
}
#endif
