/* A plan's insides, for the rest of the runtime and for the programs that time single schedules. */
#pragma once

#include "runtime.h"
#include "sources/blocks.h"

typedef struct {
    const tmac_kernel *kernel;
    int32_t prefetch_bytes;
    bool is_tuned; /* it came from a kcfg */
    bool has_run;
} tmac_choice;

typedef struct {
    const tmac_microkernel *kernel;
    bool is_tuned, has_run;
} tmac_microkernel_choice;

/* One weight format. In each phase all cores run kernels of one family, each with a schedule for its type. */
struct tmac_plan {
    tmac_runtime *runtime;
    tmac_tensor tensor;
    const tmac_weight_format *format;
    int32_t tiles, groups;
    size_t tile_bytes;
    tmac_choice choices[TMAC_MAX_CORE_TYPES][TMAC_ROLES]; /* empty if untiled */
    const tmac_fold *fold;                                /* or NULL */
    int32_t panel_tokens;                                 /* from which a batch goes to panels, or 0 for never */
    tmac_microkernel_choice microkernels[TMAC_MAX_CORE_TYPES];
};

/* Most plans repack their weights into tiles, and have kernels for any batch. An untiled plan, which is a grid type's,
 * keeps the rows of blocks as the file has them, and multiplies only on panels. Its `format` describes the tiles that
 * each panel's blocks are expanded to. */
static inline bool tmac_is_tiled(const tmac_plan *plan) { return !tmac_is_grid(plan->tensor.source); }

static inline size_t tmac_untiled_row_bytes(const tmac_plan *plan) {
    return plan->tile_bytes / plan->format->tile_rows;
}

/* As a kcfg and the reports have them: a type such as "q4_k", and a shape such as "m4096_k4096_b2_g128_z1" or
 * "m4096_k4096_q4_k". */
#define TMAC_SHAPE_NAME_BYTES 64
const char *tmac_type_key(const tmac_tensor *tensor, char name[TMAC_SHAPE_NAME_BYTES]);
const char *tmac_shape_name(const tmac_tensor *tensor, char name[TMAC_SHAPE_NAME_BYTES]);
const char *tmac_int_n_shape_name(const tmac_tensor *tensor, char name[TMAC_SHAPE_NAME_BYTES]);
extern const char *const tmac_phase_names[TMAC_PHASES];

/* From the kcfg's section for a type of core, if that is for these kernels. NULL if there is none. */
const char *tmac_tuned_value(const tmac_runtime *runtime, int type, const char *key);

bool tmac_plan_has_defaults(const tmac_plan *plan, const tmac_weight_format *format);
tmac_status tmac_choose_default(tmac_plan *plan, int type, int role, tmac_error *error);
/* For a tuned kernel that is missing: tells the runtime's `on_fallback`, or without one fails. */
tmac_status tmac_fall_back(const tmac_runtime *runtime, const tmac_error *why, tmac_error *error);
tmac_status tmac_missing_schedule(const tmac_plan *plan, const char *schedule, tmac_error *error);

static inline bool tmac_can_decode(const tmac_kernel *kernel) { return kernel->min_tokens == 1; }

/* The same format and kernels for a tensor of another size. */
tmac_plan tmac_plan_resized(const tmac_plan *plan, const tmac_tensor *tensor);

/* The kernel may read another layout than the plan has. */
tmac_status tmac_plan_find(const tmac_plan *plan, const char *schedule, tmac_choice *choice, tmac_error *error);

/* Makes every core run one schedule for as many tokens as it can take. It is not verified, and the plan takes its
 * layout, and with that perhaps another size. */
void tmac_plan_force(tmac_plan *plan, tmac_choice choice);

/* NULL if it is not linked, or if this CPU cannot run it. */
const tmac_microkernel *tmac_find_microkernel(const tmac_runtime *runtime, const char *name);
/* NULL if there is none for the plan's layout. */
const tmac_fold *tmac_find_fold(const tmac_plan *plan, const tmac_microkernel *kernel);

/* Makes every core multiply every batch on panels. It is not verified. False if there is no such fold. */
bool tmac_plan_force_panels(tmac_plan *plan, const tmac_microkernel *kernel);

/* Forces a schedule or a microkernel by its name; or "off", for the plan's own kernels without panels. */
#define TMAC_NO_PANELS "off"
tmac_status tmac_plan_force_named(tmac_plan *plan, const char *name, tmac_error *error);

/* For a matrix whose plan has taken another layout. */
tmac_status tmac_matrix_repack(tmac_matrix *matrix, const void *data, tmac_error *error);

/* One weight of each of `rows` rows, and perhaps of the others in their last tile. `first_row` begins a tile. */
void tmac_read_column(const tmac_plan *plan, const uint8_t *weights, int32_t col, int64_t first_row, int64_t rows,
                      float *values);

/* The column map, if any, follows the tiles. */
static inline size_t tmac_all_tiles_bytes(const tmac_plan *plan) { return plan->tile_bytes * plan->tiles; }

static inline float *tmac_results_of(tmac_output y, int64_t token) {
    return y.data + (y.list ? y.list[token] : token) * y.stride;
}
