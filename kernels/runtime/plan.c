#include "plan.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/os.h"
#include "status.h"
#include "text.h"

#define BUILD_IT "Build it in with `tmac build --kcfg FILE`, or unset TMAC_KCFG_FILE"

const char *const tmac_phase_names[TMAC_PHASES] = {"decode", "prefill"};

const char *tmac_type_key(const tmac_tensor *t, char name[TMAC_SHAPE_NAME_BYTES]) {
    snprintf(name, TMAC_SHAPE_NAME_BYTES, "%s", tmac_source_name(t->source));
    return tmac_lowered(name);
}

const char *tmac_int_n_shape_name(const tmac_tensor *t, char name[TMAC_SHAPE_NAME_BYTES]) {
    const char *levels = t->source == TMAC_SOURCE_INT_N_LEVELS       ? "_l1"
                         : t->source == TMAC_SOURCE_INT_N_ROW_LEVELS ? "_l2"
                                                                     : "";
    snprintf(name, TMAC_SHAPE_NAME_BYTES, "m%d_k%d_b%d_g%d_z%d%s", t->rows, t->cols, t->bits, t->group_size, t->zeros,
             levels);
    return name;
}

const char *tmac_shape_name(const tmac_tensor *t, char name[TMAC_SHAPE_NAME_BYTES]) {
    if (tmac_is_int_n_source(t->source)) return tmac_int_n_shape_name(t, name);
    char type[TMAC_SHAPE_NAME_BYTES];
    snprintf(name, TMAC_SHAPE_NAME_BYTES, "m%d_k%d_%.8s", t->rows, t->cols, tmac_type_key(t, type));
    return name;
}

static bool inherits_from(const tmac_kernel_set *set, const char *isa) {
    const char *const *base = set->bases;
    while (*base && strcmp(*base, isa)) base++;
    return *base || !strcmp(set->isa, isa);
}

const char *tmac_tuned_value(const tmac_runtime *runtime, int type, const char *key) {
    char section[96];
    snprintf(section, sizeof section, "tmac.core.%s", runtime->cores.ids[type]);
    const char *isa = tmac_kcfg_get(runtime->kcfg, section, "isa");
    return isa && inherits_from(runtime->set, isa) ? tmac_kcfg_get(runtime->kcfg, section, key) : NULL;
}

static bool suits(const tmac_plan *plan, const tmac_weight_format *format, const tmac_kernel *kernel) {
    return kernel->format == format && kernel->preparation->table_bits == plan->runtime->table_bits;
}

bool tmac_plan_has_defaults(const tmac_plan *plan, const tmac_weight_format *format) {
    const tmac_default *row = plan->runtime->set->defaults;
    while (row->designs && !suits(plan, format, row->kernels[TMAC_DECODE])) row++;
    return row->designs;
}

tmac_status tmac_fall_back(const tmac_runtime *runtime, const tmac_error *why, tmac_error *error) {
    if (!runtime->on_fallback) return tmac_fail(error, why->status, why->fix, "%s", why->cause);
    runtime->on_fallback(why, runtime->context);
    return TMAC_OK;
}

tmac_status tmac_missing_schedule(const tmac_plan *plan, const char *schedule, tmac_error *error) {
    return tmac_fail(error, TMAC_ERROR_MISSING_KERNEL, BUILD_IT,
                     "missing kernel: this %s build has no schedule %s for "
                     "%d-bit weights and %d-bit tables",
                     plan->runtime->set->isa, schedule, plan->tensor.bits, plan->runtime->table_bits);
}

tmac_plan tmac_plan_resized(const tmac_plan *plan, const tmac_tensor *tensor) {
    tmac_plan resized = *plan;
    resized.tensor = *tensor;
    resized.tiles = (tensor->rows + plan->format->tile_rows - 1) / plan->format->tile_rows;
    resized.groups = tensor->cols / plan->format->of.group_cols;
    resized.tile_bytes = tmac_size_of(plan->format->tile, resized.groups);
    if (!tmac_is_tiled(&resized))
        resized.tile_bytes = tmac_tensor_bytes(tensor) / tensor->rows * plan->format->tile_rows;
    return resized;
}

static bool suits_in_any_layout(const tmac_plan *plan, const tmac_kernel *kernel) {
    const tmac_weight_format *other = kernel->format;
    return !memcmp(&other->of, &plan->format->of, sizeof other->of) && suits(plan, other, kernel) &&
           tmac_plan_has_defaults(plan, other);
}

tmac_status tmac_plan_find(const tmac_plan *plan, const char *schedule, tmac_choice *choice, tmac_error *error) {
    const tmac_kernel_set *set = plan->runtime->set;
    for (const tmac_kernel *kernel = set->kernels; kernel->run; kernel++) {
        size_t length = strlen(kernel->schedule);
        if (strncmp(schedule, kernel->schedule, length) || strncmp(schedule + length, ".p", 2)) continue;
        if (!suits_in_any_layout(plan, kernel)) continue;
        const char *digits = schedule + length + 2;
        if (!*digits || strlen(digits) > 5 || digits[strspn(digits, "0123456789")]) break;
        *choice = (tmac_choice){.kernel = kernel, .prefetch_bytes = atoi(digits)};
        if (choice->prefetch_bytes <= set->max_prefetch_bytes) return TMAC_OK;
    }
    return tmac_missing_schedule(plan, schedule, error);
}

/* As many bytes are on their way from memory as in decoding, however many streams they come in. */
static int32_t prefetch_like(tmac_choice decode, const tmac_kernel *kernel) {
    return decode.prefetch_bytes * decode.kernel->rows / kernel->rows;
}

tmac_status tmac_choose_default(tmac_plan *plan, int type, int role, tmac_error *error) {
    char design[sizeof "41-d05"];
    snprintf(design, sizeof design, "%.6s", plan->runtime->cores.ids[type]);
    tmac_choice *choices = plan->choices[type];
    for (const tmac_default *row = plan->runtime->set->defaults; row->designs; row++) {
        const tmac_kernel *kernel = row->kernels[role];
        if (!suits(plan, plan->format, kernel) || (*row->designs && !strstr(row->designs, design))) continue;
        choices[role] =
            (tmac_choice){kernel, role < TMAC_PHASES ? row->prefetch_bytes : prefetch_like(*choices, kernel)};
        return TMAC_OK;
    }
    return tmac_missing_schedule(plan, "at all", error);
}

void tmac_plan_force(tmac_plan *plan, tmac_choice choice) {
    const bool is_other_layout = choice.kernel->format != plan->format;
    plan->format = choice.kernel->format;
    plan->panel_tokens = 0;
    *plan = tmac_plan_resized(plan, &plan->tensor);
    for (int type = 0; type < plan->runtime->cores.type_count; type++) {
        if (tmac_can_decode(choice.kernel)) plan->choices[type][TMAC_DECODE] = choice;
        else if (is_other_layout) tmac_choose_default(plan, type, TMAC_DECODE, NULL);
        for (int role = TMAC_PREFILL; role < TMAC_ROLES; role++) plan->choices[type][role] = choice;
    }
}

const tmac_microkernel *tmac_find_microkernel(const tmac_runtime *runtime, const char *name) {
    const tmac_microkernel *kernel = runtime->set->microkernels;
    while (kernel->name && strcmp(kernel->name, name)) kernel++;
    return kernel->name && !(*kernel->needs && tmac_os_missing_feature(kernel->needs)) ? kernel : NULL;
}

const tmac_fold *tmac_find_fold(const tmac_plan *plan, const tmac_microkernel *kernel) {
    for (const tmac_fold *fold = plan->runtime->set->folds; fold->run; fold++)
        if (fold->format == plan->format && fold->slice_cols == kernel->slice_cols &&
            fold->weight_bias == kernel->weight_bias)
            return fold;
    return NULL;
}

bool tmac_plan_force_panels(tmac_plan *plan, const tmac_microkernel *kernel) {
    for (int type = 0; type < plan->runtime->cores.type_count; type++)
        plan->microkernels[type] = (tmac_microkernel_choice){kernel};
    plan->fold = tmac_find_fold(plan, kernel);
    plan->panel_tokens = plan->fold != NULL;
    return plan->fold;
}

tmac_status tmac_plan_force_named(tmac_plan *plan, const char *name, tmac_error *error) {
    const tmac_microkernel *kernel = tmac_find_microkernel(plan->runtime, name);
    if (kernel && tmac_plan_force_panels(plan, kernel)) return TMAC_OK;
    plan->panel_tokens = 0;
    if (!strcmp(name, TMAC_NO_PANELS) && tmac_is_tiled(plan)) return TMAC_OK;
    tmac_choice choice;
    TMAC_TRY(tmac_plan_find(plan, name, &choice, error));
    tmac_plan_force(plan, choice);
    return TMAC_OK;
}

void tmac_plan_free(tmac_plan *plan) { free(plan); }

bool tmac_plan_is_tuned(const tmac_plan *plan) {
    for (int type = 0; type < plan->runtime->cores.type_count; type++)
        if (plan->choices[type][TMAC_DECODE].is_tuned) return true;
    return false;
}

void tmac_plan_report(const tmac_plan *plan, char *text, size_t size) {
    const tmac_runtime *runtime = plan->runtime;
    char shape[TMAC_SHAPE_NAME_BYTES];
    if (size) *text = 0;
    for (int type = 0; size && type < runtime->cores.type_count; type++) {
        for (int phase = 0; phase < TMAC_PHASES; phase++) {
            const tmac_choice *choice = &plan->choices[type][phase];
            if (!__atomic_load_n(&choice->has_run, __ATOMIC_RELAXED)) continue;
            size_t used = strlen(text);
            snprintf(text + used, size - used, "tmac: core %s ran %s.%s with %s.p%d (%s)\n", runtime->cores.ids[type],
                     tmac_phase_names[phase], tmac_shape_name(&plan->tensor, shape), choice->kernel->schedule,
                     choice->prefetch_bytes,
                     choice->is_tuned            ? "tuned"
                     : runtime->table_bits == 16 ? "16-bit tables"
                                                 : "default");
        }
        const tmac_microkernel_choice *own = &plan->microkernels[type];
        if (!__atomic_load_n(&own->has_run, __ATOMIC_RELAXED)) continue;
        size_t used = strlen(text);
        snprintf(text + used, size - used, "tmac: core %s ran panels of %s with %s%s\n", runtime->cores.ids[type],
                 tmac_shape_name(&plan->tensor, shape), own->kernel->name, own->is_tuned ? " (tuned)" : "");
    }
}
