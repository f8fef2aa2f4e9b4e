#include <string.h>

#include "indexing.h"
#include "plan.h"
#include "status.h"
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

void tmac_attend(const tmac_attention_kernels *kernels, const tmac_attention_schedule *schedule, const tmac_attention *a,
                 void *workspace, const tmac_thread *thread) {
    if (is_prompt(a)) tmac_attend_prompt(kernels, a, workspace, thread);
    else tmac_attend_decoding(kernels, schedule, a, workspace, thread);
}

const tmac_attention_schedule *tmac_find_attention(const tmac_attention_kernels *kernels, const char *name) {
    const tmac_attention_schedule *schedule = kernels->schedules;
    while (schedule && schedule->name && strcmp(schedule->name, name)) schedule++;
    return schedule && schedule->name ? schedule : NULL;
}

tmac_status tmac_choose_attention(const tmac_runtime *runtime, const tmac_attention_schedule **by_core_type, tmac_error *error) {
    const tmac_attention_kernels *kernels = &runtime->set->attention;
    for (int type = 0; type < runtime->cores.type_count; type++) {
        const char *tuned = tmac_tuned_value(runtime, type, "attention");
        const tmac_attention_schedule *named = tuned ? tmac_find_attention(kernels, tuned) : NULL;
        if (tuned && !named) {
            tmac_error why;
            tmac_fail(&why, TMAC_ERROR_MISSING_KERNEL, "Run `tmac tune` on this device, and build with its kcfg",
                      "missing kernel: this %s build has no schedule %.40s for attention", runtime->set->isa, tuned);
            TMAC_TRY(tmac_fall_back(runtime, &why, error));
        }
        by_core_type[type] = named ? named : kernels->schedules;
        if (!type || by_core_type[type] != by_core_type[type - 1])
            TMAC_TRY(tmac_verify_attention(kernels, by_core_type[type], error));
    }
    return TMAC_OK;
}
