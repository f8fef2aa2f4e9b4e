/* Makes a plan: chooses its format and its kernels, and checks each of those before its first use. */
#include "choose.h"

#include <stdio.h>
#include <stdlib.h>

#include "panels/choose_panels.h"
#include "status.h"
#include "verify.h"

#define VERIFIED_COLS 256

static tmac_status choose_format(tmac_plan *plan, tmac_error *error) {
    const tmac_tensor *t = &plan->tensor;
    bool is_held = false;
    for (plan->format = plan->runtime->set->formats; plan->format->layout; plan->format++) {
        if (!tmac_reader_of(t)->fits(t, &plan->format->of)) continue;
        if (!tmac_is_tiled(plan) || tmac_plan_has_defaults(plan, plan->format)) return TMAC_OK;
        is_held = true;
    }
    if (is_held) return tmac_missing_schedule(plan, "at all", error);
    if (!tmac_is_int_n_source(t->source))
        return tmac_fail(error, TMAC_ERROR_MISSING_KERNEL, "Use the programs of `tmac build`, which have every format",
                         "missing kernel: this build is for other weights than %s", tmac_source_name(t->source));
    if (tmac_group_cols(t) % 32)
        return tmac_fail(error, TMAC_ERROR_MISSING_KERNEL, "Quantize the model with a group size of 32, 64 or 128",
                         "missing kernel: groups of %d columns are not a multiple of 32", tmac_group_cols(t));
    return tmac_fail(error, TMAC_ERROR_MISSING_KERNEL, "Use the programs of `tmac build`, which have every format",
                     "missing kernel: this build is for other weights than %d bits in groups of %d", t->bits,
                     tmac_group_cols(t));
}

static const char *tuned_schedule(const tmac_plan *plan, int type, int phase) {
    const tmac_runtime *runtime = plan->runtime;
    if (runtime->table_bits == 16) return NULL; /* the tuner times 8-bit tables */
    char shape[TMAC_SHAPE_NAME_BYTES], key[96];
    snprintf(key, sizeof key, "%s.%s", tmac_phase_names[phase], tmac_shape_name(&plan->tensor, shape));
    const char *own = tmac_tuned_value(runtime, type, key);
    if (own || plan->tensor.source != TMAC_SOURCE_Q2_0) return own;
    /* The same kernels serve INT_N of this shape, under whose name older kcfgs have Q2_0. */
    snprintf(key, sizeof key, "%s.%s", tmac_phase_names[phase], tmac_int_n_shape_name(&plan->tensor, shape));
    return tmac_tuned_value(runtime, type, key);
}

/* The weights are in memory once, so the tuned schedules decide their layout for the untuned ones too. */
static tmac_status follow_tuned_layout(tmac_plan *plan, tmac_error *error) {
    const tmac_kernel *first = NULL;
    for (int index = 0; index < plan->runtime->cores.type_count * TMAC_PHASES; index++) {
        const char *tuned = tuned_schedule(plan, index / TMAC_PHASES, index % TMAC_PHASES);
        tmac_choice choice;
        if (!tuned || tmac_plan_find(plan, tuned, &choice, NULL)) continue;
        if (!first) {
            first = choice.kernel;
            plan->format = first->format;
        }
        if (choice.kernel->format != plan->format)
            return tmac_fail(error, TMAC_ERROR_KCFG, "Run `tmac tune` again",
                             "the kcfg gives one shape both %s and %s, "
                             "which read the weights in different layouts",
                             first->schedule, choice.kernel->schedule);
    }
    return TMAC_OK;
}

static tmac_status choose(tmac_plan *plan, int type, int phase, tmac_error *error) {
    const char *tuned = tuned_schedule(plan, type, phase);
    if (!tuned) return tmac_choose_default(plan, type, phase, error);
    tmac_choice *choice = &plan->choices[type][phase];
    tmac_error why;
    if (tmac_plan_find(plan, tuned, choice, &why)) {
        TMAC_TRY(tmac_fall_back(plan->runtime, &why, error));
        return tmac_choose_default(plan, type, phase, error);
    }
    choice->is_tuned = true;
    if (phase == TMAC_PREFILL || tmac_can_decode(choice->kernel)) return TMAC_OK;
    return tmac_fail(error, TMAC_ERROR_KCFG, "Run `tmac tune` again",
                     "the kcfg's decode schedule %s takes more than one "
                     "token",
                     choice->kernel->schedule);
}

/* The threads share one batch of prepared activations, and a result must not depend on which core claimed its tile. A
 * tuned core decides the family, and among defaults the last type does, which by convention is the fastest. */
static tmac_status agree_on_family(tmac_plan *plan, int role, tmac_error *error) {
    int types = plan->runtime->cores.type_count;
    tmac_choice leader = plan->choices[types - 1][role];
    for (int type = 0; type < types; type++)
        if (plan->choices[type][role].is_tuned) leader = plan->choices[type][role];
    for (int type = 0; type < types; type++) {
        tmac_choice *choice = &plan->choices[type][role];
        if (choice->kernel->preparation == leader.kernel->preparation) continue;
        if (choice->is_tuned)
            return tmac_fail(error, TMAC_ERROR_KCFG, "Run `tmac tune` again",
                             "the kcfg gives one shape both %s and %s, "
                             "and all cores must %s by one family of kernels",
                             choice->kernel->schedule, leader.kernel->schedule, tmac_phase_names[role]);
        *choice = (tmac_choice){.kernel = leader.kernel, .prefetch_bytes = leader.prefetch_bytes};
    }
    return TMAC_OK;
}

/* The remainder kernel is checked first, so that its fault is not blamed on a larger kernel that calls it. */
static tmac_status verify_once(const tmac_plan *plan, tmac_choice choice, tmac_error *error) {
    const tmac_kernel *kernel = choice.kernel;
    atomic_bool *is_verified = &plan->runtime->is_verified[kernel - plan->runtime->set->kernels][plan->tensor.source];
    if (*is_verified) return TMAC_OK;
    if (kernel->remainder != kernel) TMAC_TRY(verify_once(plan, (tmac_choice){.kernel = kernel->remainder}, error));
    int32_t cols = tmac_has_super_blocks(&plan->format->of) ? 2 * TMAC_SUPER_BLOCK_COLS : VERIFIED_COLS;
    tmac_plan forced = *plan;
    tmac_plan_force(&forced, choice);
    TMAC_TRY(tmac_verify(&forced, cols, error));
    *is_verified = true;
    return TMAC_OK;
}

tmac_status tmac_plan_init(tmac_plan *plan, tmac_runtime *runtime, const tmac_tensor *tensor, tmac_error *error) {
    *plan = (tmac_plan){.runtime = runtime, .tensor = *tensor};
    TMAC_TRY(choose_format(plan, error));
    TMAC_TRY(follow_tuned_layout(plan, error));
    *plan = tmac_plan_resized(plan, tensor);
    if (!tmac_is_tiled(plan)) return tmac_choose_panels(plan, error);
    for (int role = 0; role < TMAC_ROLES; role++) {
        for (int type = 0; type < runtime->cores.type_count; type++)
            TMAC_TRY((role < TMAC_PHASES ? choose : tmac_choose_default)(plan, type, role, error));
        TMAC_TRY(agree_on_family(plan, role, error));
    }
    for (int role = 0; role < TMAC_ROLES; role++)
        for (int type = 0; type < runtime->cores.type_count; type++)
            TMAC_TRY(verify_once(plan, plan->choices[type][role], error));
    return runtime->table_bits == 16 ? TMAC_OK : tmac_choose_panels(plan, error);
}

tmac_status tmac_plan_new(tmac_runtime *runtime, const tmac_tensor *given, tmac_plan **result, tmac_error *error) {
    tmac_tensor tensor = *given;
    tmac_plan plan;
    TMAC_TRY(tmac_tensor_complete(&tensor, error));
    TMAC_TRY(tmac_plan_init(&plan, runtime, &tensor, error));
    if (!(*result = malloc(sizeof plan))) return tmac_out_of_memory(error);
    **result = plan;
    return TMAC_OK;
}
