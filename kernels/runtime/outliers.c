#include "outliers.h"

#include <string.h>

#define MIN_SHARE 0.25f /* of the sum of squares */
#define LANES 16        /* every group of columns is a multiple */
#define KEPT_COLUMNS 13
#define KEPT_ROWS 256

typedef float floats __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t masks __attribute__((vector_size(4 * LANES)));

/* Its column, or -1. There is none if the squares overflow, vanish or have a NaN. */
static int32_t find_outlier(const float *x, int32_t cols) {
    floats sums = {0}, peaks = {0};
    for (int32_t col = 0; col < cols; col += LANES) {
        floats values = *(const floats *) (x + col), squares = values * values;
        masks is_higher = squares > peaks;
        sums += squares;
        peaks = (floats) (((masks) squares & is_higher) | ((masks) peaks & ~is_higher));
    }
    float sum = 0, peak = 0;
    int32_t col = 0;
    for (int lane = 0; lane < LANES; lane++) {
        sum += sums[lane];
        if (peaks[lane] > peak) {
            peak = peaks[lane];
            col = lane;
        }
    }
    if (!(peak > MIN_SHARE * sum)) return -1;
    while (x[col] * x[col] != peak) col += LANES;
    return col;
}

const float *tmac_take_outliers(const float *x, int32_t cols, float *room, tmac_outliers *taken) {
    int32_t col;
    for (taken->count = 0; taken->count < TMAC_MAX_OUTLIERS && (col = find_outlier(x, cols)) >= 0; taken->count++) {
        if (x != room) x = memcpy(room, x, cols * sizeof(float));
        taken->cols[taken->count] = col;
        taken->values[taken->count] = x[col];
        room[col] = 0;
    }
    return x;
}

/* Most tokens have their outliers in the same few columns, so those are kept. */
void tmac_add_outliers(const tmac_plan *plan, const uint8_t *weights, const tmac_outliers *outliers, int64_t tokens,
                       int64_t first_row, int64_t end_row, tmac_output y) {
    for (; first_row < end_row; first_row += KEPT_ROWS, y.data += KEPT_ROWS) {
        const int64_t rows = end_row - first_row < KEPT_ROWS ? end_row - first_row : KEPT_ROWS;
        float kept[KEPT_COLUMNS][KEPT_ROWS];
        int32_t kept_cols[KEPT_COLUMNS];
        memset(kept_cols, -1, sizeof kept_cols);
        for (int64_t token = 0; token < tokens; token++) {
            float *results = tmac_results_of(y, token);
            for (int i = 0; i < outliers[token].count; i++) {
                const int32_t col = outliers[token].cols[i], slot = col % KEPT_COLUMNS;
                const float value = outliers[token].values[i];
                if (kept_cols[slot] != col) {
                    kept_cols[slot] = col;
                    tmac_read_column(plan, weights, col, first_row, rows, kept[slot]);
                }
                for (int64_t row = 0; row < rows; row++) results[row] += value * kept[slot][row];
            }
        }
    }
}
