/* A float16, by its bits. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline uint16_t tmac_half_bits(float value) {
    const _Float16 half = (_Float16) value;
    uint16_t bits;
    memcpy(&bits, &half, sizeof bits);
    return bits;
}

static inline float tmac_half_value(uint16_t bits) {
    _Float16 half;
    memcpy(&half, &bits, sizeof half);
    return half;
}
