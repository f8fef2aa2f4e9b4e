/* Chooses a buffer type for a Q4_0 matrix as llama.cpp does, multiplies, and prints the type's name and the error. */
#include <stdio.h>
#include <string.h>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"

enum { ROWS = 64, COLS = 256 };

static ggml_backend_buffer_type_t choose(struct ggml_tensor *weight, struct ggml_tensor *product) {
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    ggml_backend_dev_get_extra_bufts_t extra =
        ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu), "ggml_backend_dev_get_extra_bufts");
    for (ggml_backend_buffer_type_t *type = extra(cpu); *type; type++) {
        weight->buffer = ggml_backend_buft_alloc_buffer(*type, 0);
        bool is_supported = ggml_backend_dev_supports_op(cpu, product);
        ggml_backend_buffer_free(weight->buffer);
        weight->buffer = NULL;
        if (is_supported) return *type;
    }
    return ggml_backend_cpu_buffer_type();
}

int main(void) {
    static float weights[ROWS * COLS];
    static char blocks[ROWS * COLS];
    ggml_backend_load_all();
    struct ggml_context *model = ggml_init((struct ggml_init_params){1 << 16, NULL, true});
    struct ggml_context *work = ggml_init((struct ggml_init_params){1 << 22, NULL, false});
    struct ggml_tensor *weight = ggml_new_tensor_2d(model, GGML_TYPE_Q4_0, COLS, ROWS);
    struct ggml_tensor *x = ggml_new_tensor_1d(work, GGML_TYPE_F32, COLS), *y = ggml_mul_mat(work, weight, x);
    ggml_backend_buffer_type_t type = choose(weight, y);
    ggml_backend_alloc_ctx_tensors_from_buft(model, type);

    for (int i = 0; i < ROWS * COLS; i++) weights[i] = i * 7919 % 101 - 50;
    for (int i = 0; i < COLS; i++) ((float *) x->data)[i] = i * 31 % 17 - 8;
    ggml_quantize_chunk(GGML_TYPE_Q4_0, weights, blocks, 0, ROWS, COLS, NULL);
    ggml_get_type_traits(GGML_TYPE_Q4_0)->to_float(blocks, weights, ROWS * COLS);
    ggml_backend_tensor_set(weight, blocks, 0, ggml_nbytes(weight));
    char part[1000]; /* which begins and ends within a block */
    ggml_backend_tensor_get(weight, part, 1001, sizeof part);
    if (memcmp(part, blocks + 1001, sizeof part)) {
        fputs("the weights read back wrong\n", stderr);
        return 1;
    }
    struct ggml_cgraph *graph = ggml_new_graph(work);
    ggml_build_forward_expand(graph, y);
    ggml_graph_compute_with_ctx(work, graph, 2);

    double signal = 0, noise = 0;
    for (int row = 0; row < ROWS; row++) {
        double exact = 0, found = ((float *) y->data)[row];
        for (int col = 0; col < COLS; col++) exact += weights[row * COLS + col] * ((float *) x->data)[col];
        signal += exact * exact;
        noise += (found - exact) * (found - exact);
    }
    printf("%s %g\n", ggml_backend_buft_name(type), noise / signal);
}
