/* Multiplies each row by a number of its own, as the experts' results are by their weights. ggml does that an element
 * at a time, which takes a seventh of a small model's prompt. The bits are the same. */
#include "floats.h"

typedef tmac_ggml_tensor tensor;

static bool is_plain(const tensor *t) { return t->type == TMAC_GGML_F32 && tmac_is_dense(t); }

static bool takes(const tensor *op) {
    if (op->op != tmac_ggml.mul || !tmac_ggml_float_kernels()) return false;
    const tensor *rows = op->src[0], *factors = op->src[1];
    return factors->ne[0] == 1 && tmac_ggml_rows(factors) == tmac_ggml_rows(rows) && is_plain(rows) &&
           is_plain(factors) && is_plain(op);
}

static bool compute(const tmac_ggml_thread *own, tensor *op) {
    const int64_t rows = tmac_ggml_rows(op), cols = op->ne[0];
    for (int64_t row = tmac_share_of(rows, own, false); row < tmac_share_of(rows, own, true); row++) {
        const float *from = (const float *) op->src[0]->data + row * cols,
                    factor = ((const float *) op->src[1]->data)[row];
        float *to = (float *) op->data + row * cols;
        /* The two are apart or the same, and the compiler's own test would take the second for an overlap. */
#pragma clang loop vectorize(assume_safety)
        for (int64_t col = 0; col < cols; col++) to[col] = from[col] * factor;
    }
    return true;
}

const tmac_operation tmac_scaling_operation = {
    .name = "scaling",
    .count_line = "tmac: the rows' scaling ran %lld times",
    .take_over = tmac_take_floats,
    .takes = takes,
    .workspace_bytes = tmac_no_workspace,
    .compute = compute,
};
