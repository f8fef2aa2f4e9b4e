/* How tensors of one layout are repacked and multiplied. */
#pragma once

#include "cores.h"
#include "kcfg.h"
#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TMAC_MAX_TILE_ROWS 32
#define TMAC_ALIGNMENT 64

enum { TMAC_DECODE, TMAC_PREFILL, TMAC_PHASES };

typedef struct {
    const tmac_kernel *kernel;
    int32_t prefetch_bytes;
    bool tuned; /* it came from a kcfg */
    bool used;  /* a thread has run it */
} tmac_choice;

typedef struct {
    tmac_layout layout;
    const tmac_kernel_set *set;
    tmac_format format;
    int32_t tile_rows, tiles, groups, table_bits;
    size_t tile_bytes, token_bytes;
    tmac_choice edge;
    tmac_choice choices[TMAC_MAX_CORE_TYPES][TMAC_PHASES];
} tmac_plan;

/* One of `count` threads that make the same call together. */
typedef struct {
    int index, count;
    void (*barrier)(void *context);
    void *context;
} tmac_thread;

/* Sizes alone, with no kernels chosen. */
void tmac_plan_shape(tmac_plan *plan, const tmac_layout *layout, const tmac_kernel_set *set);

/* A plan starts with 8. Choose its kernels after this. */
void tmac_plan_set_table_bits(tmac_plan *plan, int32_t bits);

/* Gives each core type its schedules from `kcfg` (which may be NULL), and checks each against the reference. */
bool tmac_plan_init(tmac_plan *plan, const tmac_layout *layout, const tmac_kernel_set *set, const tmac_kcfg *kcfg,
                    tmac_error *error);

bool tmac_plan_find(const tmac_plan *plan, const char *schedule, tmac_choice *choice, tmac_error *error);

/* Makes every core run one schedule for as many tokens as it can take, and the edge kernel for fewer. */
void tmac_plan_force(tmac_plan *plan, tmac_choice choice);

/* Prints a line for each schedule that has run, and where. */
void tmac_plan_report(const tmac_plan *plan, FILE *stream);

/* The column map, if any, follows the tiles. */
static inline size_t tmac_all_tiles_bytes(const tmac_plan *plan) { return plan->tile_bytes * plan->tiles; }

/* With room for a pipelined kernel to load one chunk too many. */
static inline size_t tmac_packed_bytes(const tmac_plan *plan) {
    return tmac_all_tiles_bytes(plan) + tmac_layout_map_bytes(&plan->layout) + 2 * TMAC_ALIGNMENT;
}

/* Only reads `int_n`, which may be a read-only mapping. */
bool tmac_repack(const tmac_plan *plan, const uint8_t *int_n, uint8_t *packed, tmac_error *error);

size_t tmac_workspace_bytes(const tmac_plan *plan, int64_t tokens);

/* y[token] = W x[token]. Strides count floats. The threads share the workspace, and must meet before it is reused.
 * False on a thread that ran out of memory, and y is then not to be used. */
__attribute__((warn_unused_result))
bool tmac_multiply(tmac_plan *plan, const uint8_t *packed, const float *x, int64_t x_stride, float *y,
                   int64_t y_stride, int64_t tokens, void *workspace, const tmac_thread *thread);

/* Zeroed, on huge pages where the system allows it. NULL when memory has run out. */
void *tmac_allocate(size_t bytes);
void tmac_release(void *memory, size_t bytes);

#ifdef __cplusplus
}
#endif
