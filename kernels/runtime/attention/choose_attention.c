/* Gives each core type its schedule for decoding. */
#include <string.h>

#include "attention.h"
#include "plan.h"
#include "status.h"

const tmac_attention_schedule *tmac_find_attention(const tmac_attention_kernels *kernels, const char *name) {
    const tmac_attention_schedule *schedule = kernels->schedules;
    while (schedule && schedule->name && strcmp(schedule->name, name)) schedule++;
    return schedule && schedule->name ? schedule : NULL;
}

tmac_status tmac_choose_attention(const tmac_runtime *runtime, const tmac_attention_schedule **by_core_type,
                                  tmac_error *error) {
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
