/* A tensor that owns its plan and its repacked weights: what Python and the timing program multiply by. */
#pragma once

#include "team.h"

typedef struct {
    tmac_plan plan;
    uint8_t *packed;
} tmac_matrix;

/* `kcfg_path` may be NULL. */
tmac_matrix *tmac_matrix_new(const tmac_layout *layout, const uint8_t *int_n, const tmac_kernel_set *set,
                             const char *kcfg_path, tmac_error *error);
void tmac_matrix_free(tmac_matrix *matrix);
/* `openmp` may be NULL, for threads of our own. */
bool tmac_matrix_multiply(tmac_matrix *matrix, const float *x, float *y, int64_t tokens, int threads,
                          const tmac_openmp *openmp, tmac_error *error);
void tmac_matrix_report(const tmac_matrix *matrix, char *text, size_t size);
