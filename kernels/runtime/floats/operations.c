#include "floats.h"

#include <math.h>
#include <string.h>

#include "transpose.h"

void tmac_activate(tmac_activation_fn *kernel, const float *x, const float *gates, float *y, int64_t count) {
    const int64_t left = count % TMAC_VECTOR_COLS, done = count - left;
    kernel(x, gates, y, count);
    if (!left) return;
    float own[TMAC_VECTOR_COLS] = {0}, own_gates[TMAC_VECTOR_COLS] = {0};
    memcpy(own, x + done, left * sizeof(float));
    if (gates) memcpy(own_gates, gates + done, left * sizeof(float));
    kernel(own, own_gates, own, TMAC_VECTOR_COLS);
    memcpy(y + done, own, left * sizeof(float));
}

/* The lanes are tokens, so the results are transposed before they are stored. */
static void convolve_square(const tmac_convolution *c, int64_t token, int64_t channel) {
    side square[SIDE] = {0};
    for (int64_t tap = 0; tap < c->taps; tap++) {
        for (int i = 0; i < SIDE; i++) {
            const side x = *(const side *) (c->x + (channel + i) * (c->tokens + c->taps - 1) + token + tap);
            const float filter = c->filters[(channel + i) * c->taps + tap];
            for (int lane = 0; lane < SIDE; lane++) square[i][lane] = __builtin_fmaf(x[lane], filter, square[i][lane]);
        }
    }
    transpose(square);
    for (int i = 0; i < SIDE; i++) *(side *) (c->y + (token + i) * c->channels + channel) = square[i];
}

static float convolve_one(const tmac_convolution *c, int64_t token, int64_t channel) {
    const float *x = c->x + channel * (c->tokens + c->taps - 1) + token;
    float sum = 0;
    for (int64_t tap = 0; tap < c->taps; tap++) sum = __builtin_fmaf(x[tap], c->filters[channel * c->taps + tap], sum);
    return sum;
}

void tmac_convolve(const tmac_convolution *c, int64_t first, int64_t end) {
    for (; first < end; first += TMAC_CHANNEL_MULTIPLE) {
        int64_t token = 0;
        for (; token + SIDE <= c->tokens; token += SIDE)
            for (int64_t channel = first; channel < first + TMAC_CHANNEL_MULTIPLE; channel += SIDE)
                convolve_square(c, token, channel);
        for (; token < c->tokens; token++)
            for (int64_t channel = first; channel < first + TMAC_CHANNEL_MULTIPLE; channel++)
                c->y[token * c->channels + channel] = convolve_one(c, token, channel);
    }
}
