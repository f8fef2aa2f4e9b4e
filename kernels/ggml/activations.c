/* The activation functions that ggml works out a number at a time, and a row on one thread. */
#include "counting.h"
#include "floats.h"

#define PIECE_COLS 512

typedef tmac_ggml_tensor tensor;

/* TMAC_ACTIVATIONS for any other operation. The first parameter names the function, and GEGLU's second swaps the
 * halves. */
static tmac_activation activation_of(const tensor *op) {
    static const char *const names[TMAC_ACTIVATIONS] = {"TANH", "SIGMOID", "GELU", "GEGLU"};
    tmac_activation which = 0;
    for (; which < TMAC_ACTIVATIONS; which++) {
        const int most = which == TMAC_GEGLU ? 2 : 1;
        if (tmac_is_float_operation(op, names[which], most, most)) break;
    }
    return which;
}

static bool takes(const tensor *op) { return activation_of(op) < TMAC_ACTIVATIONS; }

static bool compute(const tmac_ggml_thread *own, tensor *op) {
    const tmac_activation which = activation_of(op);
    const int64_t cols = op->ne[0], pieces = parts_of(cols, PIECE_COLS), count = pieces * tmac_ggml_rows(op);
    for (int64_t i = tmac_share_of(count, own, false); i < tmac_share_of(count, own, true); i++) {
        const int64_t row = i / pieces, col = i % pieces * PIECE_COLS;
        const float *x = tmac_row_of(op->src[0], row) + col, *gates = NULL;
        if (op->src[1]) {
            gates = tmac_row_of(op->src[1], row) + col;
        } else if (which == TMAC_GEGLU && op->op_params[1]) {
            gates = x;
            x += cols;
        } else if (which == TMAC_GEGLU) {
            gates = x + cols;
        }
        tmac_activate(tmac_ggml_float_kernels()->activations[which], x, gates, tmac_row_of(op, row) + col,
                      least(PIECE_COLS, cols - col));
    }
    return true;
}

const tmac_operation tmac_activation_operation = {
    .name = "activations",
    .count_line = "tmac: the activation kernels ran %lld times",
    .takes = takes,
    .workspace_bytes = tmac_no_workspace,
    .compute = compute,
};
