/* Checks the kernels for floats against their formulas, in doubles. */
#include <math.h>

#include "floats.h"
#include "random.h"
#include "status.h"

enum { ROWS = TMAC_DELTA_ROWS, SIZE = 2 * TMAC_VECTOR_COLS };

static bool is_near(float found, double exact) { return fabs(found - exact) <= 1e-5 * (1 + fabs(exact)); }

static double exact_tanh(double x) { return 1 - 2 / (exp(2 * x) + 1); }

static double exact_activation(tmac_activation which, double x, double gate) {
    if (which == TMAC_TANH) return exact_tanh(x);
    if (which == TMAC_SIGMOID) return 1 / (1 + exp(-x));
    return x * (1 + exact_tanh(0.7978845608 * (x + 0.044715 * x * x * x))) / 2 * (which == TMAC_GEGLU ? gate : 1);
}

static bool activates(const tmac_float_kernels *kernels, tmac_activation which) {
    float x[SIZE + 3], gates[SIZE + 3], y[SIZE + 3];
    for (int i = 0; i < SIZE + 3; i++) {
        x[i] = (i - 17) * fabsf(i - 17.0f) / 20;
        gates[i] = i % 5 - 1.5f;
        y[i] = NAN;
    }
    tmac_activate(kernels->activations[which], x, gates, y, SIZE + 3);
    for (int i = 0; i < SIZE + 3; i++)
        if (!is_near(y[i], exact_activation(which, x[i], gates[i]))) return false;
    return true;
}

static bool follows_the_delta_rule(const tmac_float_kernels *kernels) {
    const float decay = 0.9f, beta = 0.6f, scale = 0.2f;
    float given[ROWS + 3][SIZE], after[ROWS][SIZE] = {0}, out[ROWS] = {0};
    const float *q = given[ROWS], *k = given[ROWS + 1], *v = given[ROWS + 2];
    uint64_t seed = 1;
    for (int i = 0; i < (ROWS + 3) * SIZE; i++) given[i / SIZE][i % SIZE] = tmac_random_between(&seed, -1, 1);
    kernels->delta_rule(given[0], after[0], q, k, v, out, SIZE, decay, beta, scale);
    for (int row = 0; row < ROWS; row++) {
        double missed = v[row], result = 0;
        for (int col = 0; col < SIZE; col++) missed -= (double) decay * given[row][col] * k[col];
        for (int col = 0; col < SIZE; col++) {
            const double state = (double) decay * given[row][col] + beta * missed * k[col];
            if (!is_near(after[row][col], state)) return false;
            result += scale * state * q[col];
        }
        if (!is_near(out[row], result)) return false;
    }
    return true;
}

tmac_status tmac_verify_floats(const tmac_float_kernels *kernels, tmac_error *error) {
    const char *wrong = follows_the_delta_rule(kernels) ? NULL : "the delta net";
    for (tmac_activation which = 0; which < TMAC_ACTIVATIONS; which++)
        if (!activates(kernels, which)) wrong = "an activation function";
    if (!wrong) return TMAC_OK;
    return tmac_fail(error, TMAC_ERROR_WRONG_KERNEL, TMAC_WRONG_KERNEL_FIX,
                     "wrong kernel: %s misses the reference on this CPU", wrong);
}
