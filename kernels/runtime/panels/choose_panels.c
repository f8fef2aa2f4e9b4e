#include "choose_panels.h"

#include <stdio.h>
#include <string.h>

#include "status.h"
#include "verify.h"

#define VERIFIED_COLS (2 * TMAC_PANEL_COLS)

static const tmac_microkernel *default_for(const tmac_runtime *runtime, int type) {
    char design[sizeof "41-d05"];
    snprintf(design, sizeof design, "%.6s", runtime->cores.ids[type]);
    const tmac_microkernel *usual = NULL;
    for (const tmac_microkernel *kernel = runtime->set->microkernels; kernel->name; kernel++) {
        if (kernel->designs && !*kernel->designs) usual = kernel;
        else if (kernel->designs && strstr(kernel->designs, design)) return kernel;
    }
    return usual;
}

static tmac_status choose(const tmac_runtime *runtime, int type, const char *tuned, tmac_microkernel_choice *choice,
                          tmac_error *error) {
    const tmac_microkernel *named = tuned ? tmac_find_microkernel(runtime, tuned) : NULL;
    *choice = (tmac_microkernel_choice){named ? named : default_for(runtime, type), .is_tuned = named};
    if (named || !tuned) return TMAC_OK;
    tmac_error why;
    tmac_fail(&why, TMAC_ERROR_MISSING_KERNEL, "Run `tmac tune` on this device, and build with its kcfg",
              "missing kernel: this %s build has no microkernel %.40s that this CPU can run", runtime->set->isa, tuned);
    return tmac_fall_back(runtime, &why, error);
}

static tmac_status verify_once(const tmac_plan *plan, const tmac_microkernel *kernel, tmac_error *error) {
    const tmac_kernel_set *set = plan->runtime->set;
    const size_t pair = (plan->fold - set->folds) * set->microkernel_count + (kernel - set->microkernels);
    atomic_bool *is_verified = &plan->runtime->is_verified[set->kernel_count + pair][plan->tensor.source];
    if (*is_verified) return TMAC_OK;
    tmac_plan forced = *plan;
    tmac_plan_force_panels(&forced, kernel);
    TMAC_TRY(tmac_verify(&forced, VERIFIED_COLS, error));
    *is_verified = true;
    return TMAC_OK;
}

/* The threads share the rounded tokens, so all cores take the instruction of a tuned one, or else of the last type. */
tmac_status tmac_choose_panels(tmac_plan *plan, tmac_error *error) {
    const int types = plan->runtime->cores.type_count;
    const tmac_microkernel_choice *leader = &plan->microkernels[types - 1];
    bool are_off = false;
    for (int type = 0; type < types; type++) {
        const char *tuned = tmac_tuned_value(plan->runtime, type, "panels");
        const bool is_off = tuned && !strcmp(tuned, TMAC_NO_PANELS);
        TMAC_TRY(choose(plan->runtime, type, is_off ? NULL : tuned, &plan->microkernels[type], error));
        if (plan->microkernels[type].is_tuned) leader = &plan->microkernels[type];
        are_off |= is_off;
    }
    plan->fold = tmac_find_fold(plan, leader->kernel);
    if (!plan->fold) return TMAC_OK; /* its format never goes to panels; a grid type always has one */
    for (int type = 0, way = plan->fold->way; type < types; type++)
        if (plan->microkernels[type].kernel->ways[way].round != leader->kernel->ways[way].round)
            plan->microkernels[type] = *leader;
    plan->panel_tokens = are_off ? 0 : plan->fold->min_tokens;
    for (int type = 0; type < types && (plan->panel_tokens || !tmac_is_tiled(plan)); type++)
        TMAC_TRY(verify_once(plan, plan->microkernels[type].kernel, error));
    return TMAC_OK;
}
