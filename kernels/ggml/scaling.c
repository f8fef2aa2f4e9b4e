/* Multiplies each row by a number of its own, as the experts' results are by their weights. ggml does that an element at
 * a time, which takes a seventh of a small model's prompt. The bits are the same. */
#include <stdatomic.h>

#include "operation.h"
#include "preference.h"

typedef tmac_ggml_tensor tensor;

static atomic_bool is_taken;

static void take_over(void) { is_taken = !tmac_kcfg_leaves_to_ggml(tmac_ggml.runtime, "F32"); }

static bool is_plain(const tensor *t) { return t->type == TMAC_GGML_F32 && tmac_is_dense(t); }

static bool takes(const tensor *op) {
    if (op->op != tmac_ggml.mul || !is_taken) return false;
    const tensor *rows = op->src[0], *factors = op->src[1];
    return factors->ne[0] == 1 && tmac_ggml_rows(factors) == tmac_ggml_rows(rows) && is_plain(rows) && is_plain(factors) &&
           is_plain(op);
}

static size_t workspace_bytes(const tensor *op, int threads) { return 0; }

static bool compute(const tmac_ggml_thread *own, tensor *op) {
    const int64_t rows = tmac_ggml_rows(op), cols = op->ne[0];
    for (int64_t row = rows * own->index / own->count; row < rows * (own->index + 1) / own->count; row++) {
        const float *from = (const float *) op->src[0]->data + row * cols, factor = ((const float *) op->src[1]->data)[row];
        float *to = (float *) op->data + row * cols;
        /* The two are apart or the same, and the compiler's own test would take the second for an overlap. */
#pragma clang loop vectorize(assume_safety)
        for (int64_t col = 0; col < cols; col++) to[col] = from[col] * factor;
    }
    return true;
}

const tmac_operation tmac_scaling_operation = {
    "tmac: the rows' scaling ran %lld times", take_over, takes, workspace_bytes, compute,
};
