#define _GNU_SOURCE
#include "matrix.h"

#include <stdlib.h>

#define OUT_OF_MEMORY "out of memory. Free some, or use a smaller matrix"

tmac_matrix *tmac_matrix_new(const tmac_layout *layout, const uint8_t *int_n, const tmac_kernel_set *set,
                             const char *kcfg_path, tmac_error *error) {
    tmac_kcfg *kcfg = NULL;
    if (kcfg_path && !(kcfg = tmac_kcfg_load(kcfg_path, error))) return NULL;
    tmac_matrix *matrix = calloc(1, sizeof *matrix);
    bool ok = (matrix || tmac_fail(error, OUT_OF_MEMORY)) && tmac_plan_init(&matrix->plan, layout, set, kcfg, error) &&
              ((matrix->packed = tmac_allocate(tmac_packed_bytes(&matrix->plan))) || tmac_fail(error, OUT_OF_MEMORY)) &&
              tmac_repack(&matrix->plan, int_n, matrix->packed, error);
    tmac_kcfg_free(kcfg);
    if (ok) return matrix;
    tmac_matrix_free(matrix);
    return NULL;
}

void tmac_matrix_free(tmac_matrix *matrix) {
    if (matrix) tmac_release(matrix->packed, tmac_packed_bytes(&matrix->plan));
    free(matrix);
}

typedef struct {
    tmac_matrix *matrix;
    const float *x;
    float *y;
    int64_t tokens;
    void *workspace;
    bool has_failed;
} product;

static void take_share(void *argument, const tmac_thread *thread) {
    product *p = argument;
    tmac_plan *plan = &p->matrix->plan;
    if (!tmac_multiply(plan, p->matrix->packed, p->x, tmac_layout_width(&plan->layout), p->y, plan->layout.rows,
                       p->tokens, p->workspace, thread))
        __atomic_store_n(&p->has_failed, true, __ATOMIC_RELAXED);
}

bool tmac_matrix_multiply(tmac_matrix *matrix, const float *x, float *y, int64_t tokens, int threads,
                          const tmac_openmp *openmp, tmac_error *error) {
    product p = {matrix, x, y, tokens, malloc(tmac_workspace_bytes(&matrix->plan, tokens)), false};
    bool ok = p.workspace || tmac_fail(error, OUT_OF_MEMORY);
    if (ok && openmp && threads > 1) tmac_openmp_run(openmp, threads, take_share, &p);
    else if (ok) ok = tmac_team_run(threads, take_share, &p, error);
    free(p.workspace);
    return ok && (!p.has_failed || tmac_fail(error, OUT_OF_MEMORY));
}

void tmac_matrix_report(const tmac_matrix *matrix, char *text, size_t size) {
    FILE *stream = fmemopen(text, size, "w");
    if (!stream) return;
    tmac_plan_report(&matrix->plan, stream);
    fclose(stream);
}
