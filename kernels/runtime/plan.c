#include "plan.h"

#include <stdlib.h>
#include <string.h>

#include "verify.h"

#define MAX_PREFETCH_BYTES 65536

static const char *const phase_names[TMAC_PHASES] = {"decode", "prefill"};

void tmac_plan_shape(tmac_plan *plan, const tmac_layout *l, const tmac_kernel_set *set) {
    *plan = (tmac_plan){.layout = *l, .set = set, .tile_rows = 2 * set->lanes};
    plan->tiles = (l->rows + plan->tile_rows - 1) / plan->tile_rows;
    plan->groups = l->cols / tmac_layout_group_cols(l);
    plan->block_cols = tmac_layout_group_cols(l) % 64 ? 32 : 64;
    size_t row_bytes = sizeof(float) + (size_t) l->cols * l->bits / 8 + (size_t) plan->groups * 2 * (1 + l->zeros);
    plan->tile_bytes = plan->tile_rows * row_bytes;
    size_t table_bytes = 4 * (size_t) l->cols + (l->cols / plan->block_cols * 2 + 1) * sizeof(float);
    /* An odd number of cache lines, so that the tokens of a tile fall into different cache sets. */
    plan->table_bytes = ((table_bytes + TMAC_ALIGNMENT - 1) / TMAC_ALIGNMENT | 1) * TMAC_ALIGNMENT;
}

bool tmac_plan_find(const tmac_plan *plan, const char *schedule, tmac_choice *choice, tmac_error *error) {
    const tmac_layout *l = &plan->layout;
    for (int i = 0; i < plan->set->count; i++) {
        const tmac_kernel *kernel = &plan->set->kernels[i];
        size_t length = strlen(kernel->schedule);
        if (kernel->bits != l->bits || kernel->block_cols != plan->block_cols || kernel->zeros != l->zeros ||
            strncmp(schedule, kernel->schedule, length) || strncmp(schedule + length, ".p", 2))
            continue;
        char *end;
        const char *digits = schedule + length + 2;
        long prefetch_bytes = strtol(digits, &end, 10);
        if (end == digits || *end || prefetch_bytes < 0 || prefetch_bytes > MAX_PREFETCH_BYTES) break;
        *choice = (tmac_choice){.kernel = kernel, .prefetch_bytes = (int32_t) prefetch_bytes};
        return true;
    }
    return tmac_fail(error, "missing kernel: this %s build has no schedule %s for %d-bit weights. Build it in with "
                            "`tmac build --kcfg FILE`, or unset TMAC_KCFG_FILE", plan->set->isa, schedule, l->bits);
}

void tmac_plan_force(tmac_plan *plan, tmac_choice choice) {
    for (int type = 0; type < TMAC_MAX_CORE_TYPES; type++)
        for (int phase = 0; phase < TMAC_PHASES; phase++) plan->choices[type][phase] = choice;
}

static const char *tuned_schedule(const tmac_plan *plan, const tmac_kcfg *kcfg, int type, int phase) {
    char section[96], shape[64], key[96];
    snprintf(section, sizeof section, "tmac.core.%s", tmac_core_type_id(type));
    tmac_layout_name(&plan->layout, shape);
    snprintf(key, sizeof key, "%s.%s", phase_names[phase], shape);
    const char *isa = tmac_kcfg_get(kcfg, section, "isa");
    return isa && !strcmp(isa, plan->set->isa) ? tmac_kcfg_get(kcfg, section, key) : NULL;
}

bool tmac_plan_init(tmac_plan *plan, const tmac_layout *layout, const tmac_kernel_set *set, const tmac_kcfg *kcfg,
                    tmac_error *error) {
    if (!tmac_layout_check(layout, error)) return false;
    if (tmac_layout_group_cols(layout) % 32)
        return tmac_fail(error, "missing kernel: groups of %d columns are not a multiple of 32. Quantize the model "
                                "with a group size of 32, 64 or 128", tmac_layout_group_cols(layout));
    tmac_plan_shape(plan, layout, set);
    if (!tmac_plan_find(plan, set->edge, &plan->edge, error)) return false;
    const tmac_kernel *verified[TMAC_PHASES] = {NULL};
    for (int type = 0; type < tmac_core_type_count(); type++) {
        for (int phase = 0; phase < TMAC_PHASES; phase++) {
            const char *tuned = tuned_schedule(plan, kcfg, type, phase);
            const char *fallback = phase == TMAC_DECODE ? set->decode : set->prefill;
            tmac_choice *choice = &plan->choices[type][phase];
            if (!tmac_plan_find(plan, tuned ? tuned : fallback, choice, error)) return false;
            if (phase == TMAC_DECODE && choice->kernel->tokens != 1)
                return tmac_fail(error, "the kcfg's decode schedule %s takes more than one token. Run `tmac tune` "
                                        "again", choice->kernel->schedule);
            choice->tuned = tuned != NULL;
            if (choice->kernel != verified[phase] && !tmac_verify(plan, *choice, 256, error)) return false;
            verified[phase] = choice->kernel;
        }
    }
    return true;
}

void tmac_plan_report(const tmac_plan *plan, FILE *stream) {
    char shape[64];
    tmac_layout_name(&plan->layout, shape);
    for (int type = 0; type < tmac_core_type_count(); type++) {
        for (int phase = 0; phase < TMAC_PHASES; phase++) {
            const tmac_choice *choice = &plan->choices[type][phase];
            if (choice->used)
                fprintf(stream, "tmac: core %s ran %s.%s with %s.p%d (%s)\n", tmac_core_type_id(type),
                        phase_names[phase], shape, choice->kernel->schedule, choice->prefetch_bytes,
                        choice->tuned ? "tuned" : "default");
        }
    }
}
