#include "verify.h"

#include <math.h>

#include "random.h"
#include "status.h"

#define MAX_ERROR_OVER_RMS 0.08 /* catches one wrong row, which a mean could hide */
#define MAX_NMSE_OF_PANELS 3e-4 /* they round the weights too */
#define MAX_NMSE_OF_ROWS 1e-6   /* leaves room for float16 scales and offsets */

tmac_plan tmac_sample_plan(const tmac_plan *plan, int32_t rows, int32_t max_cols) {
    tmac_tensor t = plan->tensor;
    int width = tmac_group_cols(&t);
    bool is_one_group = width == t.cols;
    t.rows = rows;
    t.inputs = 0;
    if (t.cols > max_cols) {
        if (width > max_cols / 2) width = plan->format->of.group_cols * (is_one_group ? 3 : 1);
        t.cols = is_one_group ? width : max_cols / width * width;
        t.group_size = t.group_size ? width : 0;
    }
    tmac_reader_of(&t)->fit_sample(&t);
    return tmac_plan_resized(plan, &t);
}

void tmac_random_tensor(const tmac_tensor *tensor, uint8_t *data, uint64_t seed) {
    for (size_t i = 0, bytes = tmac_tensor_bytes(tensor); i < bytes; i++) data[i] = (uint8_t) tmac_random_word(&seed);
    tmac_reader_of(tensor)->make_random_valid(tensor, data, &seed);
}

static bool agrees(const tmac_tensor *t, const uint8_t *data, const float *x, const float *y, int tokens,
                   float *weights, double max_nmse, double *nmse) {
    double signal = 0, noise = 0, worst = 0;
    for (int row = 0; row < t->rows; row++) {
        tmac_reader_of(t)->dequantize_row(t, data, row, weights);
        for (int token = 0; token < tokens; token++) {
            double exact = 0;
            for (int col = 0; col < t->cols; col++) exact += (double) weights[col] * x[(size_t) token * t->cols + col];
            double miss = fabs(y[token * t->rows + row] - exact);
            signal += exact * exact;
            noise += miss * miss;
            worst = fmax(worst, miss);
        }
    }
    *nmse = noise / signal;
    return *nmse <= max_nmse && worst <= MAX_ERROR_OVER_RMS * sqrt(signal / t->rows / tokens);
}

/* Whether rows and columns read back as the source has them. `rows` has room for two. */
static bool reads_back(const tmac_plan *plan, const uint8_t *weights, const uint8_t *data, float *rows) {
    const tmac_tensor *t = &plan->tensor;
    double signal = 0, noise = 0;
    for (int row = 0; row < 2 * TMAC_MAX_TILE_ROWS; row += 3) {
        tmac_reader_of(t)->dequantize_row(t, data, row, rows);
        tmac_read_row(plan, weights, row, rows + t->cols);
        for (int col = 0; col < t->cols; col++) {
            signal += pow(rows[col], 2);
            noise += pow(rows[col] - rows[t->cols + col], 2);
        }
        const int lane = row % plan->format->tile_rows;
        for (int col = row % 7; col < t->cols; col += 7) {
            float column[TMAC_MAX_TILE_ROWS];
            tmac_read_column(plan, weights, col, row - lane, lane + 1, column);
            noise += pow(rows[col] - column[lane], 2);
        }
    }
    return noise <= MAX_NMSE_OF_ROWS * signal;
}

/* What a forced plan runs. */
typedef struct {
    const char *kind, *name;
    int rows, tokens; /* of a sample */
    double max_nmse;
} subject;

/* At least two passes of rows. A kernel that takes a batch gets whole tiles of tokens, and part of another. */
static subject subject_of(const tmac_plan *forced) {
    const tmac_microkernel *own = forced->microkernels[0].kernel;
    if (forced->panel_tokens)
        return (subject){"microkernel", own->name, TMAC_PANEL_ROWS + TMAC_MAX_TILE_ROWS, own->tokens + 1,
                         MAX_NMSE_OF_PANELS};
    const tmac_kernel *kernel = forced->choices[0][TMAC_PREFILL].kernel;
    return (subject){"schedule", kernel->schedule, (2 * kernel->rows / TMAC_MAX_TILE_ROWS + 2) * TMAC_MAX_TILE_ROWS,
                     kernel->takes_batch ? 2 * kernel->tokens + 1 : kernel->tokens, kernel->preparation->max_nmse};
}

tmac_status tmac_verify(const tmac_plan *plan, int32_t max_cols, tmac_error *error) {
    const subject tested = subject_of(plan);
    const int rows = tested.rows, tokens = tested.tokens;
    tmac_plan sample = tmac_sample_plan(plan, rows, max_cols);
    const tmac_tensor *t = &sample.tensor;
    size_t weight_bytes = tmac_plan_weight_bytes(&sample), workspace_bytes = tmac_workspace_bytes(&sample, tokens);
    size_t floats = (size_t) (tokens + 2) * t->cols + tokens * rows;
    size_t bytes = weight_bytes + floats * sizeof(float) + workspace_bytes + tmac_tensor_bytes(t);
    uint8_t *weights = tmac_allocate(bytes);
    if (!weights) return tmac_out_of_memory(error);
    float *x = (float *) (weights + weight_bytes), *one_row = x + (size_t) tokens * t->cols, *y = one_row + 2 * t->cols;
    uint8_t *workspace = (uint8_t *) (x + floats), *data = workspace + workspace_bytes;
    tmac_random_tensor(t, data, 1);
    tmac_random_activations(x, (size_t) tokens * t->cols, 2);
    for (int i = 0; i < tokens * rows; i++) y[i] = NAN;

    double nmse;
    tmac_status status = tmac_repack(&sample, data, weights, error);
    if (!status)
        status = tmac_multiply(&sample, weights, (tmac_input){x, t->cols, NULL}, (tmac_output){y, rows, NULL}, tokens,
                               workspace, NULL, error);
    if (!status && !agrees(t, data, x, y, tokens, one_row, tested.max_nmse, &nmse))
        status = tmac_fail(error, TMAC_ERROR_WRONG_KERNEL, TMAC_WRONG_KERNEL_FIX,
                           "wrong kernel: the %d-bit %s %s %s misses the reference on this CPU (NMSE %.1e)", t->bits,
                           plan->runtime->set->isa, tested.kind, tested.name, nmse);
    if (!status && !plan->panel_tokens && !reads_back(&sample, weights, data, one_row))
        status = tmac_fail(error, TMAC_ERROR_WRONG_KERNEL, "Report it",
                           "wrong kernel: %s weights do not read back from the %s layout", tmac_source_name(t->source),
                           plan->runtime->set->isa);
    tmac_release(weights, bytes);
    return status;
}
