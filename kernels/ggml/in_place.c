/* Decoding with F16 matrices, such as an output layer. They stay in the file, and ggml does their prefill. */
#include <math.h>
#include <stdatomic.h>

#include "counting.h"
#include "half.h"
#include "operation.h"
#include "preference.h"
#include "random.h"
#include "runtime.h"
#include "status.h"

#define host tmac_ggml.host
#define CLAIMS_PER_THREAD (2 * TMAC_CLAIMS_PER_THREAD) /* these do not shrink towards the end */
#define LEAST_ROWS_CLAIMED 64

typedef tmac_ggml_tensor tensor;

static const tmac_in_place_kernel *_Atomic taken;

/* Some rows of a matrix, times a few tokens. */
typedef struct {
    const uint8_t *rows;
    int64_t row_bytes, count, cols;
    const float *x;
    float *y;
    int64_t tokens, y_stride;
} product;

/* The rows are split into runs, which are read side by side. They are still in the cache for the next token. */
static void multiply(const tmac_in_place_kernel *kernel, product p) {
    const int64_t run = p.count / kernel->rows, blocks = p.cols / kernel->block_cols;
    float dots[TMAC_MAX_ROWS_IN_PLACE];
    for (int64_t row = 0; row < run; row++) {
        for (int64_t token = 0; token < p.tokens; token++) {
            kernel->run(p.rows + row * p.row_bytes, p.x + token * p.cols, dots, run * p.row_bytes, blocks);
            for (int i = 0; i < kernel->rows; i++) p.y[token * p.y_stride + row + i * run] = dots[i];
        }
    }
    for (int64_t row = run * kernel->rows; row < p.count; row++) {
        for (int64_t token = 0; token < p.tokens; token++) {
            kernel->run(p.rows + row * p.row_bytes, p.x + token * p.cols, dots, 0, blocks);
            p.y[token * p.y_stride + row] = dots[0];
        }
    }
}

/* For the number of the next claim. */
static size_t workspace_bytes(const tensor *op, int threads) { return TMAC_ALIGNMENT; }

static bool compute(const tmac_ggml_thread *own, tensor *y) {
    const tensor *weight = y->src[0];
    const int64_t cols = weight->ne[0], rows = weight->ne[1];
    if (own->workspace_bytes < workspace_bytes(y, own->count)) return false; /* planned before the takeover */
    atomic_int *next_claim = own->workspace;
    if (!own->index) *next_claim = 0;
    host.barrier(own->pool);
    const int64_t share = own->count == 1 ? rows : rows / (CLAIMS_PER_THREAD * own->count);
    const int64_t runs = parts_of(share, taken->rows);
    const int64_t claimed = share > LEAST_ROWS_CLAIMED ? runs * taken->rows : LEAST_ROWS_CLAIMED;
    for (int64_t first; (first = claimed * (*next_claim)++) < rows;)
        multiply(taken, (product){(const uint8_t *) weight->data + first * weight->nb[1], weight->nb[1],
                                  least(claimed, rows - first), cols, y->src[1]->data, (float *) y->data + first,
                                  tmac_ggml_rows(y), rows});
    return true;
}

static bool is_right(const tmac_in_place_kernel *kernel) {
    enum { ROWS = 2 * TMAC_MAX_ROWS_IN_PLACE + 1, COLS = 192 };
    uint16_t weights[ROWS * COLS];
    float x[COLS], y[ROWS];
    uint64_t seed = 1;
    for (int i = 0; i < ROWS * COLS; i++) weights[i] = tmac_half_bits(tmac_random_between(&seed, -1, 1));
    tmac_random_activations(x, COLS, 2);
    multiply(kernel, (product){(const uint8_t *) weights, sizeof weights / ROWS, ROWS, COLS, x, y, .tokens = 1});
    for (int row = 0; row < ROWS; row++) {
        double dot = 0, magnitude = 0;
        for (int col = 0; col < COLS; col++) {
            const double term = (double) tmac_half_value(weights[row * COLS + col]) * x[col];
            dot += term;
            magnitude += fabs(term);
        }
        if (!(fabs(y[row] - dot) <= 1e-6 * magnitude)) return false;
    }
    return true;
}

static void take_over(void) {
    const tmac_in_place_kernel *kernel = &tmac_ggml.runtime->set->in_place;
    if (tmac_kcfg_leaves_to_ggml(tmac_ggml.runtime, "F16")) return;
    if (is_right(kernel)) {
        taken = kernel;
        return;
    }
    tmac_error why;
    tmac_fail(&why, TMAC_ERROR_WRONG_KERNEL, TMAC_WRONG_KERNEL_FIX,
              "wrong kernel: the product of F16 in place misses the reference on this CPU");
    tmac_ggml_decline(&why);
}

bool tmac_ggml_decodes_in_place(const tensor *weight) {
    return taken && weight->type == TMAC_GGML_F16 && tmac_ggml_is_as_in_file(weight) && tmac_ggml_is_matrix(weight) &&
           weight->ne[0] % taken->block_cols == 0;
}

static bool takes(const tensor *op) {
    if (op->op != tmac_ggml.mul_mat || !tmac_ggml_decodes_in_place(op->src[0])) return false;
    const tensor *x = op->src[1];
    return x->type == TMAC_GGML_F32 && op->type == TMAC_GGML_F32 && tmac_ggml_decodes(op) && tmac_is_dense(x) &&
           tmac_is_dense(op);
}

const tmac_operation tmac_in_place_operation = {
    .name = "in_place",
    .count_line = "tmac: the in-place kernels ran %lld products",
    .take_over = take_over,
    .takes = takes,
    .workspace_bytes = workspace_bytes,
    .compute = compute,
};
