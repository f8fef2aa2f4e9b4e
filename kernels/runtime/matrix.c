#include <stdlib.h>

#include "os/team.h"
#include "plan.h"
#include "status.h"

struct tmac_matrix {
    tmac_plan *plan;
    void *weights;
    size_t bytes;
};

tmac_status tmac_matrix_repack(tmac_matrix *matrix, const void *data, tmac_error *error) {
    if (matrix->weights) tmac_release(matrix->weights, matrix->bytes);
    matrix->bytes = tmac_plan_weight_bytes(matrix->plan);
    if (!(matrix->weights = tmac_allocate(matrix->bytes))) return tmac_out_of_memory(error);
    return tmac_repack(matrix->plan, data, matrix->weights, error);
}

static tmac_status fill(tmac_matrix *matrix, tmac_runtime *runtime, const tmac_tensor *tensor, const void *data,
                        tmac_error *error) {
    TMAC_TRY(tmac_plan_new(runtime, tensor, &matrix->plan, error));
    return tmac_matrix_repack(matrix, data, error);
}

tmac_status tmac_matrix_new(tmac_runtime *runtime, const tmac_tensor *tensor, const void *data, tmac_matrix **result,
                            tmac_error *error) {
    tmac_matrix *matrix = calloc(1, sizeof *matrix);
    if (!matrix) return tmac_out_of_memory(error);
    tmac_status status = fill(matrix, runtime, tensor, data, error);
    if (status) tmac_matrix_free(matrix);
    else *result = matrix;
    return status;
}

void tmac_matrix_free(tmac_matrix *matrix) {
    if (!matrix) return;
    if (matrix->weights) tmac_release(matrix->weights, matrix->bytes);
    tmac_plan_free(matrix->plan);
    free(matrix);
}

tmac_plan *tmac_matrix_plan(tmac_matrix *matrix) { return matrix->plan; }

typedef struct {
    tmac_matrix *matrix;
    tmac_input x;
    tmac_output y;
    int64_t tokens;
    void *workspace;
    atomic_bool ran_out_of_memory;
} product;

static void take_part(void *argument, const tmac_thread *thread) {
    product *p = argument;
    if (tmac_multiply(p->matrix->plan, p->matrix->weights, p->x, p->y, p->tokens, p->workspace, thread, NULL))
        p->ran_out_of_memory = true;
}

tmac_status tmac_matrix_multiply(tmac_matrix *matrix, const float *x, float *y, int64_t tokens, int threads,
                                 const tmac_openmp *openmp, tmac_error *error) {
    const tmac_tensor *t = &matrix->plan->tensor;
    product p = {matrix, {x, tmac_input_width(t), NULL}, {y, t->rows, NULL}, tokens, NULL, false};
    if (!(p.workspace = malloc(tmac_workspace_bytes(matrix->plan, tokens)))) return tmac_out_of_memory(error);
    tmac_status status = TMAC_OK;
    if (openmp && threads > 1) tmac_openmp_run(openmp, threads, take_part, &p);
    else status = tmac_team_run(threads, take_part, &p, error);
    free(p.workspace);
    return p.ran_out_of_memory ? tmac_out_of_memory(error) : status;
}
