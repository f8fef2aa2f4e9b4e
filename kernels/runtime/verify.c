#include "verify.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define OUT_OF_MEMORY "out of memory while checking a kernel. Free some memory"
#define MAX_NMSE 2e-4
#define MAX_WIDE_NMSE 1e-6 /* under what the high bytes alone would give */
#define MAX_ERROR_OVER_RMS 0.08 /* catches one wrong row, which a mean could hide */

static uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005ull + 1442695040888963407ull;
    return (*state ^ *state >> 29) * 0xbf58476d1ce4e5b9ull >> 32;
}

static float uniform(uint64_t *state) { return (float) next_random(state) / 4294967296.0f; }

void tmac_random_tensor(const tmac_layout *l, uint8_t *int_n, uint64_t seed) {
    size_t code_bytes = tmac_layout_code_bytes(l);
    for (size_t i = 0; i < code_bytes; i += 4) {
        uint32_t word = (uint32_t) next_random(&seed);
        memcpy(int_n + i, &word, 4);
    }
    for (size_t i = 0; i < tmac_layout_floats(l); i++) {
        float value = l->zeros && i / 8 % 2 ? 0.04f * uniform(&seed) - 0.03f : 0.01f + 0.02f * uniform(&seed);
        memcpy(int_n + code_bytes + 4 * i, &value, 4);
    }
}

void tmac_random_activations(float *x, size_t count, uint64_t seed) {
    for (size_t i = 0; i < count; i++) x[i] = uniform(&seed) + uniform(&seed) + uniform(&seed) - 1.5f;
}

/* Reads the file's layout directly, so it shares nothing with the repacking or the kernels. */
static void dequantize_row(const tmac_layout *l, const uint8_t *int_n, int row, float *weights) {
    static const float bits_of[16][4] = {
#define BITS(n) {n & 1, n >> 1 & 1, n >> 2 & 1, n >> 3}
        BITS(0), BITS(1), BITS(2),  BITS(3),  BITS(4),  BITS(5),  BITS(6),  BITS(7),
        BITS(8), BITS(9), BITS(10), BITS(11), BITS(12), BITS(13), BITS(14), BITS(15)};
    memset(weights, 0, l->cols * sizeof(float));
    for (int plane = 0; plane < l->bits; plane++) {
        int64_t plane_row = tmac_layout_plane_row(l, row, plane);
        const uint8_t *bytes = int_n + tmac_layout_plane_offset(l, plane_row);
        for (int quad = 0; quad < l->cols / 4; quad++) {
            int nibble = bytes[tmac_layout_quad_offset(l, quad)] >> tmac_layout_plane_shift(plane_row) & 15;
            for (int i = 0; i < 4; i++) weights[4 * quad + i] += bits_of[nibble][i] * (1 << plane);
        }
    }
    int width = tmac_layout_group_cols(l);
    for (int group = 0; group < l->cols / width; group++) {
        const uint8_t *at = int_n + tmac_layout_code_bytes(l) + 4 * tmac_layout_scale_index(l, row, group);
        float scale, zero = 0;
        memcpy(&scale, at, 4);
        if (l->zeros) memcpy(&zero, at + 32, 4);
        for (int k = group * width; k < (group + 1) * width; k++)
            weights[k] = scale * (weights[k] - (1 << (l->bits - 1))) - zero;
    }
}

static bool agrees(const tmac_layout *l, const uint8_t *int_n, const float *x, const float *y, int tokens, float *row,
                   double max_nmse, double *nmse) {
    double signal = 0, noise = 0, worst = 0;
    for (int m = 0; m < l->rows; m++) {
        dequantize_row(l, int_n, m, row);
        for (int token = 0; token < tokens; token++) {
            double exact = 0;
            for (int k = 0; k < l->cols; k++) exact += (double) row[k] * x[(size_t) token * l->cols + k];
            double miss = fabs(y[token * l->rows + m] - exact);
            signal += exact * exact, noise += miss * miss, worst = fmax(worst, miss);
        }
    }
    *nmse = noise / signal;
    return *nmse <= max_nmse && worst <= MAX_ERROR_OVER_RMS * sqrt(signal / l->rows / tokens);
}

bool tmac_verify(const tmac_plan *plan, tmac_choice choice, int32_t max_cols, tmac_error *error) {
    /* Two passes of the kernel, then rows and a token that are left over for the edge kernel. */
    tmac_layout l = plan->layout;
    int tokens = choice.kernel->tokens * (1 + choice.kernel->is_direct) + (choice.kernel->tokens > 1);
    int width = tmac_layout_group_cols(&l), is_one_group = width == l.cols;
    l.inputs = 0;
    l.rows = (2 * choice.kernel->rows + 31) / 32 * 32 + 32, l.bm = 32 * l.bits, l.kfactor = 8;
    if (l.cols > max_cols) {
        if (width > max_cols / 2) width = plan->format.group_cols * (is_one_group ? 3 : 1);
        l.cols = is_one_group ? width : max_cols / width * width;
        l.group_size = l.group_size ? width : 0;
    }
    tmac_plan small;
    tmac_plan_shape(&small, &l, plan->set);
    tmac_plan_set_table_bits(&small, plan->table_bits);
    small.edge = plan->edge;
    tmac_plan_force(&small, choice);

    size_t floats = (size_t) (tokens + 1) * l.cols + tokens * l.rows;
    size_t bytes = tmac_packed_bytes(&small) + 4 * floats + tmac_workspace_bytes(&small, tokens) + tmac_layout_bytes(&l);
    uint8_t *packed = tmac_allocate(bytes);
    if (!packed) return tmac_fail(error, OUT_OF_MEMORY);
    float *x = (float *) (packed + tmac_packed_bytes(&small)), *row = x + (size_t) tokens * l.cols, *y = row + l.cols;
    uint8_t *workspace = (uint8_t *) (x + floats), *int_n = workspace + tmac_workspace_bytes(&small, tokens);
    tmac_random_tensor(&l, int_n, 1);
    tmac_random_activations(x, (size_t) tokens * l.cols, 2);
    for (int i = 0; i < tokens * l.rows; i++) y[i] = NAN;

    double nmse = 0;
    bool ok = tmac_repack(&small, int_n, packed, error) &&
              (tmac_multiply(&small, packed, x, l.cols, y, l.rows, tokens, workspace, &(tmac_thread){.count = 1}) ||
               tmac_fail(error, OUT_OF_MEMORY));
    if (ok) {
        ok = agrees(&l, int_n, x, y, tokens, row, plan->table_bits == 16 ? MAX_WIDE_NMSE : MAX_NMSE, &nmse) ||
             tmac_fail(error, "wrong kernel: the %d-bit %s schedule %s misses the reference on this CPU (NMSE %.1e). "
                              "Delete tmac's cache and build again; if it persists, report it", l.bits,
                       plan->set->isa, choice.kernel->schedule, nmse);
    }
    tmac_release(packed, bytes);
    return ok;
}
