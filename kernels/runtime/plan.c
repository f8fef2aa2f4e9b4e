#include "plan.h"

#include <stdlib.h>
#include <string.h>

#include "verify.h"

#define MAX_PREFETCH_BYTES 65536

static const char *const phase_names[TMAC_PHASES] = {"decode", "prefill"};

/* tmac_py/codegen/schedule.py derives the same. */
static tmac_format format_of(const tmac_layout *l) {
    int32_t cols = tmac_layout_group_cols(l);
    if (cols == l->cols && cols % 64 == 0) return (tmac_format){l->bits, 64, 0};
    return (tmac_format){l->bits, cols % 128 == 0 ? 128 : cols % 64 == 0 ? 64 : 32, 1 + l->zeros};
}

static bool has_format(const tmac_plan *plan, const tmac_format *format) {
    return !memcmp(&plan->format, format, sizeof *format);
}

void tmac_plan_shape(tmac_plan *plan, const tmac_layout *l, const tmac_kernel_set *set) {
    *plan = (tmac_plan){.layout = *l, .set = set, .tile_rows = 2 * set->lanes};
    plan->tiles = (l->rows + plan->tile_rows - 1) / plan->tile_rows;
    plan->format = format_of(l);
    plan->groups = l->cols / plan->format.group_cols;
    size_t float_bytes = plan->format.floats ? (size_t) plan->groups * 2 * plan->format.floats + 4 : 8;
    plan->tile_bytes = plan->tile_rows * ((size_t) l->cols * l->bits / 8 + float_bytes);
    tmac_plan_set_table_bits(plan, 8);
}

void tmac_plan_set_table_bits(tmac_plan *plan, int32_t bits) {
    plan->table_bits = bits;
    /* The tables. A direct kernel's activations take less. */
    size_t table_bytes = bits / 2 * (size_t) plan->layout.cols + (3 * (size_t) plan->groups + 2) * sizeof(float);
    /* An odd number of cache lines, so that the tokens of a tile fall into different cache sets. */
    plan->token_bytes = ((table_bytes + TMAC_ALIGNMENT - 1) / TMAC_ALIGNMENT | 1) * TMAC_ALIGNMENT;
}

bool tmac_plan_find(const tmac_plan *plan, const char *schedule, tmac_choice *choice, tmac_error *error) {
    const tmac_layout *l = &plan->layout;
    for (int i = 0; i < plan->set->count; i++) {
        const tmac_kernel *kernel = &plan->set->kernels[i];
        size_t length = strlen(kernel->schedule);
        if (!has_format(plan, &kernel->format) || kernel->table_bits != plan->table_bits ||
            strncmp(schedule, kernel->schedule, length) || strncmp(schedule + length, ".p", 2))
            continue;
        char *end;
        const char *digits = schedule + length + 2;
        long prefetch_bytes = strtol(digits, &end, 10);
        if (end == digits || *end || prefetch_bytes < 0 || prefetch_bytes > MAX_PREFETCH_BYTES) break;
        *choice = (tmac_choice){.kernel = kernel, .prefetch_bytes = (int32_t) prefetch_bytes};
        return true;
    }
    return tmac_fail(error, "missing kernel: this %s build has no schedule %s for %d-bit weights%s. Build it in with "
                            "`tmac build --kcfg FILE`, or unset TMAC_KCFG_FILE", plan->set->isa, schedule, l->bits,
                     plan->table_bits == 16 ? " and 16-bit tables" : "");
}

void tmac_plan_force(tmac_plan *plan, tmac_choice choice) {
    for (int type = 0; type < TMAC_MAX_CORE_TYPES; type++) {
        plan->choices[type][TMAC_DECODE] = choice.kernel->tokens == 1 ? choice : plan->edge;
        plan->choices[type][TMAC_PREFILL] = choice;
    }
}

static const char *tuned_schedule(const tmac_plan *plan, const tmac_kcfg *kcfg, int type, int phase) {
    if (plan->table_bits == 16) return NULL; /* the tuner times 8-bit tables */
    char section[96], shape[64], key[96];
    snprintf(section, sizeof section, "tmac.core.%s", tmac_core_type_id(type));
    tmac_layout_name(&plan->layout, shape);
    snprintf(key, sizeof key, "%s.%s", phase_names[phase], shape);
    const char *isa = tmac_kcfg_get(kcfg, section, "isa");
    return isa && !strcmp(isa, plan->set->isa) ? tmac_kcfg_get(kcfg, section, key) : NULL;
}

static const char *default_schedule(const tmac_plan *plan, int type, int phase) {
    if (plan->table_bits == 16) return plan->set->wide[phase];
    char design[sizeof "41-d05"];
    snprintf(design, sizeof design, "%.6s", tmac_core_type_id(type));
    for (int i = 0; i < plan->set->default_count; i++) {
        const tmac_default *row = &plan->set->defaults[i];
        if (has_format(plan, &row->format) && (!*row->designs || strstr(row->designs, design)))
            return row->schedules[phase];
    }
    return "default";
}

/* The two methods round differently, and a result must not depend on which core claimed its tile. */
static bool settle_prefill_method(tmac_plan *plan, tmac_error *error) {
    const tmac_choice *leader = NULL;
    for (int type = 0; type < tmac_core_type_count(); type++)
        if (plan->choices[type][TMAC_PREFILL].tuned) leader = &plan->choices[type][TMAC_PREFILL];
    for (int type = 0; leader && type < tmac_core_type_count(); type++) {
        tmac_choice *choice = &plan->choices[type][TMAC_PREFILL];
        if (choice->kernel->is_direct == leader->kernel->is_direct) continue;
        if (choice->tuned)
            return tmac_fail(error, "the kcfg gives one shape both %s and %s, and all cores must prefill either "
                                    "directly or by tables. Run `tmac tune` again", choice->kernel->schedule,
                             leader->kernel->schedule);
        *choice = (tmac_choice){.kernel = leader->kernel, .prefetch_bytes = leader->prefetch_bytes};
    }
    return true;
}

bool tmac_plan_init(tmac_plan *plan, const tmac_layout *layout, const tmac_kernel_set *set, const tmac_kcfg *kcfg,
                    tmac_error *error) {
    if (!tmac_layout_check(layout, error)) return false;
    if (tmac_layout_group_cols(layout) % 32)
        return tmac_fail(error, "missing kernel: groups of %d columns are not a multiple of 32. Quantize the model "
                                "with a group size of 32, 64 or 128", tmac_layout_group_cols(layout));
    tmac_plan_shape(plan, layout, set);
    const char *table_bits = tmac_kcfg_get(kcfg, "tmac", "table_bits");
    bool is_wide = table_bits && strcmp(table_bits, "8");
    if (is_wide && strcmp(table_bits, "16"))
        return tmac_fail(error, "the kcfg gives table_bits as %.20s. Make it 8 or 16", table_bits);
    if (is_wide) tmac_plan_set_table_bits(plan, 16);
    if (!tmac_plan_find(plan, is_wide ? set->wide[TMAC_DECODE] : set->edge, &plan->edge, error)) return false;
    const tmac_kernel *verified[TMAC_PHASES] = {NULL};
    for (int type = 0; type < tmac_core_type_count(); type++) {
        for (int phase = 0; phase < TMAC_PHASES; phase++) {
            const char *tuned = tuned_schedule(plan, kcfg, type, phase);
            tmac_choice *choice = &plan->choices[type][phase];
            if (!tmac_plan_find(plan, tuned ? tuned : default_schedule(plan, type, phase), choice, error)) return false;
            if (phase == TMAC_DECODE && choice->kernel->tokens != 1)
                return tmac_fail(error, "the kcfg's decode schedule %s takes more than one token. Run `tmac tune` "
                                        "again", choice->kernel->schedule);
            choice->tuned = tuned != NULL;
            if (choice->kernel != verified[phase] && !tmac_verify(plan, *choice, 256, error)) return false;
            verified[phase] = choice->kernel;
        }
    }
    return settle_prefill_method(plan, error);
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
                        choice->tuned ? "tuned" : plan->table_bits == 16 ? "16-bit tables" : "default");
        }
    }
}
