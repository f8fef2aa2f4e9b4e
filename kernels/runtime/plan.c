#include "plan.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "status.h"
#include "text.h"
#include "verify.h"

#define VERIFIED_COLS 256
#define BUILD_IT "Build it in with `tmac build --kcfg FILE`, or unset TMAC_KCFG_FILE"

static const char *const phase_names[TMAC_PHASES] = {"decode", "prefill"};

const char *tmac_type_key(const tmac_tensor *t, char name[TMAC_SHAPE_NAME_BYTES]) {
    snprintf(name, TMAC_SHAPE_NAME_BYTES, "%s", tmac_source_name(t->source));
    return tmac_lowered(name);
}

static const char *int_n_shape_name(const tmac_tensor *t, char name[TMAC_SHAPE_NAME_BYTES]) {
    snprintf(name, TMAC_SHAPE_NAME_BYTES, "m%d_k%d_b%d_g%d_z%d", t->rows, t->cols, t->bits, t->group_size, t->zeros);
    return name;
}

const char *tmac_shape_name(const tmac_tensor *t, char name[TMAC_SHAPE_NAME_BYTES]) {
    if (t->source == TMAC_SOURCE_INT_N) return int_n_shape_name(t, name);
    char type[TMAC_SHAPE_NAME_BYTES];
    snprintf(name, TMAC_SHAPE_NAME_BYTES, "m%d_k%d_%.8s", t->rows, t->cols, tmac_type_key(t, type));
    return name;
}

const char *tmac_tuned_value(const tmac_runtime *runtime, int type, const char *key) {
    char section[96];
    snprintf(section, sizeof section, "tmac.core.%s", runtime->cores.ids[type]);
    const char *isa = tmac_kcfg_get(runtime->kcfg, section, "isa");
    return isa && !strcmp(isa, runtime->set->isa) ? tmac_kcfg_get(runtime->kcfg, section, key) : NULL;
}

static bool can_hold(const tmac_weight_format *format, const tmac_tensor *t) {
    if (format->bits != t->bits || tmac_group_cols(t) % format->group_cols) return false;
    if (format->factors == TMAC_FACTORS_NONE) return tmac_group_cols(t) == t->cols;
    return format->factors == tmac_factors_of(t);
}

static bool suits(const tmac_plan *plan, const tmac_weight_format *format, const tmac_kernel *kernel) {
    return kernel->format == format && kernel->preparation->table_bits == plan->runtime->table_bits;
}

static bool has_defaults(const tmac_plan *plan, const tmac_weight_format *format) {
    const tmac_default *row = plan->runtime->set->defaults;
    while (row->designs && !suits(plan, format, row->kernels[TMAC_DECODE])) row++;
    return row->designs;
}

static tmac_status missing_schedule(const tmac_plan *plan, const char *schedule, tmac_error *error) {
    return tmac_fail(error, TMAC_ERROR_MISSING_KERNEL, BUILD_IT, "missing kernel: this %s build has no schedule %s for "
                     "%d-bit weights and %d-bit tables", plan->runtime->set->isa, schedule, plan->tensor.bits,
                     plan->runtime->table_bits);
}

static tmac_status choose_format(tmac_plan *plan, tmac_error *error) {
    const tmac_tensor *t = &plan->tensor;
    bool is_held = false;
    for (plan->format = plan->runtime->set->formats; plan->format->layout; plan->format++) {
        if (can_hold(plan->format, t) && has_defaults(plan, plan->format)) return TMAC_OK;
        is_held |= can_hold(plan->format, t);
    }
    if (is_held) return missing_schedule(plan, "at all", error);
    if (t->source != TMAC_SOURCE_INT_N)
        return tmac_fail(error, TMAC_ERROR_MISSING_KERNEL, "Use the programs of `tmac build`, which have every format",
                         "missing kernel: this build is for other weights than %s", tmac_source_name(t->source));
    if (tmac_group_cols(t) % 32)
        return tmac_fail(error, TMAC_ERROR_MISSING_KERNEL, "Quantize the model with a group size of 32, 64 or 128",
                         "missing kernel: groups of %d columns are not a multiple of 32", tmac_group_cols(t));
    return tmac_fail(error, TMAC_ERROR_MISSING_KERNEL, "Use the programs of `tmac build`, which have every format",
                     "missing kernel: this build is for other weights than %d bits in groups of %d", t->bits,
                     tmac_group_cols(t));
}

tmac_plan tmac_plan_resized(const tmac_plan *plan, const tmac_tensor *tensor) {
    tmac_plan resized = *plan;
    resized.tensor = *tensor;
    resized.tiles = (tensor->rows + plan->format->tile_rows - 1) / plan->format->tile_rows;
    resized.groups = tensor->cols / plan->format->group_cols;
    resized.tile_bytes = tmac_size_of(plan->format->tile, resized.groups);
    return resized;
}

static bool suits_in_any_layout(const tmac_plan *plan, const tmac_kernel *kernel) {
    const tmac_weight_format *own = plan->format, *other = kernel->format;
    return other->bits == own->bits && other->group_cols == own->group_cols && other->factors == own->factors &&
           suits(plan, other, kernel) && has_defaults(plan, other);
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
    return missing_schedule(plan, schedule, error);
}

static bool can_decode(const tmac_kernel *kernel) { return kernel->min_tokens == 1; }

static const char *tuned_schedule(const tmac_plan *plan, int type, int phase) {
    const tmac_runtime *runtime = plan->runtime;
    if (runtime->table_bits == 16) return NULL; /* the tuner times 8-bit tables */
    char shape[TMAC_SHAPE_NAME_BYTES], key[96];
    snprintf(key, sizeof key, "%s.%s", phase_names[phase], tmac_shape_name(&plan->tensor, shape));
    const char *own = tmac_tuned_value(runtime, type, key);
    if (own || tmac_factors_of(&plan->tensor) > TMAC_FACTORS_ZEROS) return own;
    /* The same kernels serve INT_N of this shape, under whose name older kcfgs have Q2_0. */
    snprintf(key, sizeof key, "%s.%s", phase_names[phase], int_n_shape_name(&plan->tensor, shape));
    return tmac_tuned_value(runtime, type, key);
}

static tmac_status choose_default(tmac_plan *plan, int type, int phase, tmac_error *error) {
    char design[sizeof "41-d05"];
    snprintf(design, sizeof design, "%.6s", plan->runtime->cores.ids[type]);
    for (const tmac_default *row = plan->runtime->set->defaults; row->designs; row++) {
        if (!suits(plan, plan->format, row->kernels[phase])) continue;
        if (*row->designs && !strstr(row->designs, design)) continue;
        plan->choices[type][phase] = (tmac_choice){.kernel = row->kernels[phase], .prefetch_bytes = row->prefetch_bytes};
        return TMAC_OK;
    }
    return missing_schedule(plan, "at all", error);
}

void tmac_plan_force(tmac_plan *plan, tmac_choice choice) {
    const bool is_other_layout = choice.kernel->format != plan->format;
    plan->format = choice.kernel->format;
    for (int type = 0; type < plan->runtime->cores.type_count; type++) {
        if (can_decode(choice.kernel)) plan->choices[type][TMAC_DECODE] = choice;
        else if (is_other_layout) choose_default(plan, type, TMAC_DECODE, NULL);
        plan->choices[type][TMAC_PREFILL] = choice;
    }
}

/* The weights are in memory once, so the tuned schedules decide their layout for the untuned ones too. */
static tmac_status follow_tuned_layout(tmac_plan *plan, tmac_error *error) {
    const tmac_kernel *first = NULL;
    for (int index = 0; index < plan->runtime->cores.type_count * TMAC_PHASES; index++) {
        const char *tuned = tuned_schedule(plan, index / TMAC_PHASES, index % TMAC_PHASES);
        tmac_choice choice;
        if (!tuned || tmac_plan_find(plan, tuned, &choice, NULL)) continue;
        if (!first) plan->format = (first = choice.kernel)->format;
        if (choice.kernel->format != plan->format)
            return tmac_fail(error, TMAC_ERROR_KCFG, "Run `tmac tune` again", "the kcfg gives one shape both %s and %s, "
                             "which read the weights in different layouts", first->schedule, choice.kernel->schedule);
    }
    return TMAC_OK;
}

static tmac_status choose(tmac_plan *plan, int type, int phase, tmac_error *error) {
    const char *tuned = tuned_schedule(plan, type, phase);
    if (!tuned) return choose_default(plan, type, phase, error);
    tmac_choice *choice = &plan->choices[type][phase];
    tmac_error why;
    if (tmac_plan_find(plan, tuned, choice, &why)) {
        if (!plan->runtime->on_fallback) return tmac_fail(error, why.status, why.fix, "%s", why.cause);
        plan->runtime->on_fallback(&why, plan->runtime->context);
        return choose_default(plan, type, phase, error);
    }
    choice->is_tuned = true;
    if (phase == TMAC_PREFILL || can_decode(choice->kernel)) return TMAC_OK;
    return tmac_fail(error, TMAC_ERROR_KCFG, "Run `tmac tune` again", "the kcfg's decode schedule %s takes more than one "
                     "token", choice->kernel->schedule);
}

/* The threads share one batch of prepared activations, and a result must not depend on which core claimed its tile. A
 * tuned core decides the family, and among defaults the last type does, which by convention is the fastest. */
static tmac_status agree_on_family(tmac_plan *plan, int phase, tmac_error *error) {
    int types = plan->runtime->cores.type_count;
    tmac_choice leader = plan->choices[types - 1][phase];
    for (int type = 0; type < types; type++)
        if (plan->choices[type][phase].is_tuned) leader = plan->choices[type][phase];
    for (int type = 0; type < types; type++) {
        tmac_choice *choice = &plan->choices[type][phase];
        if (choice->kernel->preparation == leader.kernel->preparation) continue;
        if (choice->is_tuned)
            return tmac_fail(error, TMAC_ERROR_KCFG, "Run `tmac tune` again", "the kcfg gives one shape both %s and %s, "
                             "and all cores must %s by one family of kernels", choice->kernel->schedule,
                             leader.kernel->schedule, phase_names[phase]);
        *choice = (tmac_choice){.kernel = leader.kernel, .prefetch_bytes = leader.prefetch_bytes};
    }
    return TMAC_OK;
}

/* Its edge kernel comes first, so that a fault is laid to the kernel that has it. */
static tmac_status verify_once(const tmac_plan *plan, tmac_choice choice, tmac_error *error) {
    const tmac_kernel *kernel = choice.kernel;
    atomic_bool *is_verified = &plan->runtime->is_verified[kernel - plan->runtime->set->kernels][plan->tensor.source];
    if (*is_verified) return TMAC_OK;
    if (kernel->edge != kernel) TMAC_TRY(verify_once(plan, (tmac_choice){.kernel = kernel->edge}, error));
    int32_t cols = tmac_has_super_blocks(plan->format->factors) ? 2 * TMAC_SUPER_BLOCK_COLS : VERIFIED_COLS;
    TMAC_TRY(tmac_verify(plan, choice, cols, error));
    *is_verified = true;
    return TMAC_OK;
}

tmac_status tmac_plan_init(tmac_plan *plan, tmac_runtime *runtime, const tmac_tensor *tensor, tmac_error *error) {
    *plan = (tmac_plan){.runtime = runtime, .tensor = *tensor};
    TMAC_TRY(choose_format(plan, error));
    TMAC_TRY(follow_tuned_layout(plan, error));
    *plan = tmac_plan_resized(plan, tensor);
    for (int phase = 0; phase < TMAC_PHASES; phase++) {
        for (int type = 0; type < runtime->cores.type_count; type++) TMAC_TRY(choose(plan, type, phase, error));
        TMAC_TRY(agree_on_family(plan, phase, error));
    }
    for (int phase = 0; phase < TMAC_PHASES; phase++)
        for (int type = 0; type < runtime->cores.type_count; type++)
            TMAC_TRY(verify_once(plan, plan->choices[type][phase], error));
    return TMAC_OK;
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
                     phase_names[phase], tmac_shape_name(&plan->tensor, shape), choice->kernel->schedule,
                     choice->prefetch_bytes,
                     choice->is_tuned ? "tuned" : runtime->table_bits == 16 ? "16-bit tables" : "default");
        }
    }
}
