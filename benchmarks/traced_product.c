/* traced_product (WAY GGML_TYPE SOURCE BITS ROWS COLS TOKENS)...
 *
 * Does each product twice, the second time between two calls of trace_mark, for stock_types.py. WAY is one of tmac's
 * schedules or microkernels, or "plain" or "repacked" for ggml's kernels.
 * It prints 1 for each, or 0 if there is no such way. INT_N has groups of 128 with zeros.
 */
#include <string.h>

#include "command.h"
#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "random.h"
#include "verify.h"

__attribute__((noinline)) void trace_mark(void) { __asm__ volatile(""); }

static bool on_ggml(int type, bool is_repacked, const tmac_tensor *t, const uint8_t *data, float *x, float *y,
                    int tokens) {
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    ggml_backend_dev_get_extra_bufts_t extra = (ggml_backend_dev_get_extra_bufts_t) ggml_backend_reg_get_proc_address(
        ggml_backend_dev_backend_reg(cpu), "ggml_backend_dev_get_extra_bufts");
    struct ggml_context *context = ggml_init((struct ggml_init_params){1 << 20, NULL, true});
    struct ggml_tensor *weight = ggml_new_tensor_2d(context, type, t->cols, t->rows);
    ggml_backend_alloc_ctx_tensors_from_buft(context, is_repacked ? extra(cpu)[0] : ggml_backend_cpu_buffer_type());
    if (is_repacked && !weight->extra) return false;
    ggml_backend_tensor_set(weight, data, 0, ggml_nbytes(weight));
    struct ggml_tensor *input = ggml_new_tensor_2d(context, GGML_TYPE_F32, t->cols, tokens);
    struct ggml_tensor *result = ggml_mul_mat(context, weight, input);
    input->data = x;
    result->data = y;
    struct ggml_cgraph *graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph, result);
    struct ggml_threadpool_params pool = ggml_threadpool_params_default(1);
    struct ggml_cplan plan = ggml_graph_plan(graph, 1, ggml_threadpool_new(&pool));
    plan.work_data = allocate(plan.work_size + 1);
    ggml_graph_compute(graph, &plan);
    trace_mark();
    ggml_graph_compute(graph, &plan);
    trace_mark();
    return true;
}

static bool multiply(tmac_runtime *runtime, char **argv) {
    const char *way = argv[1];
    int tokens = atoi(argv[7]);
    tmac_tensor tensor = {atoi(argv[3]), atoi(argv[5]), atoi(argv[6]), atoi(argv[4]), 128, 1, 32, 16};
    tmac_error error;
    require(tmac_tensor_complete(&tensor, &error), &error);
    uint8_t *data = allocate(tmac_tensor_bytes(&tensor));
    float *x = allocate(sizeof(float) * tokens * tensor.cols), *y = allocate(sizeof(float) * tokens * tensor.rows);
    tmac_random_tensor(&tensor, data, 1);
    tmac_random_activations(x, (size_t) tokens * tensor.cols, 2);
    if (!strchr(way, '.')) return on_ggml(atoi(argv[2]), !strcmp(way, "repacked"), &tensor, data, x, y, tokens);

    tmac_matrix *matrix;
    require(tmac_matrix_new(runtime, &tensor, data, &matrix, &error), &error);
    require(tmac_plan_force_named(tmac_matrix_plan(matrix), way, &error), &error);
    require(tmac_matrix_repack(matrix, data, &error), &error);
    require(tmac_matrix_multiply(matrix, x, y, tokens, 1, NULL, &error), &error);
    x[0] += 1; /* or the prepared token would be kept */
    trace_mark();
    require(tmac_matrix_multiply(matrix, x, y, tokens, 1, NULL, &error), &error);
    trace_mark();
    return true;
}

int main(int argc, char **argv) {
    require_usage(argc % 7 == 1, "traced_product is run by stock_types.py");
    tmac_runtime *runtime = start_runtime();
    for (; argv[1]; argv += 7) printf("%d\n", multiply(runtime, argv));
    return 0;
}
