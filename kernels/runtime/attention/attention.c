#include "indexing.h"
#include "ways.h"

static bool is_prompt(const tmac_attention *a) { return a->is_prompt || a->tokens > TMAC_FEW_TOKENS; }

bool tmac_can_attend(const tmac_attention_kernels *kernels, const tmac_attention *a) {
    return a->keys.head_size % kernels->caches[a->keys.type].block_cols == 0 &&
           a->values.head_size % kernels->caches[a->values.type].block_cols == 0 && all_tokens(a) > 0 &&
           a->cache_heads > 0 && a->heads % a->cache_heads == 0;
}

size_t tmac_attention_workspace_bytes(const tmac_attention_kernels *kernels, const tmac_attention *a, int threads) {
    return is_prompt(a) ? tmac_prompt_workspace_bytes(kernels, a, threads) : tmac_decoding_workspace_bytes(a, threads);
}

void tmac_attend(const tmac_attention_kernels *kernels, const tmac_attention_schedule *schedule,
                 const tmac_attention *a, void *workspace, const tmac_thread *thread) {
    if (is_prompt(a)) tmac_attend_prompt(kernels, a, workspace, thread);
    else tmac_attend_decoding(kernels, schedule, a, workspace, thread);
}
