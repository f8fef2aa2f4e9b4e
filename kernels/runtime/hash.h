/* Tells apart damaged or different weights, as fast as memory gives them. It does not stand up to an attacker. */
#pragma once

#include <stdint.h>
#include <string.h>

typedef uint64_t tmac_hash_lanes __attribute__((vector_size(32)));

static inline uint64_t tmac_hash_word(uint64_t state, uint64_t word) {
    state = (state ^ word) * 0xbf58476d1ce4e5b9u;
    state = (state ^ state >> 29) * 0x9e3779b97f4a7c15u;
    return state ^ state >> 32;
}

/* The bulk is read as four distant streams. Each word is mixed with a key for its place, and adds itself and the
 * product of its halves to a lane. The lanes and the last few bytes are then hashed one after another. */
static inline uint64_t tmac_hash(uint64_t seed, const void *data, size_t bytes) {
    enum { STREAMS = 4, LINE = 64, AHEAD = 512 };
    const size_t stream_bytes = bytes / (STREAMS * LINE) * LINE;
    tmac_hash_lanes sums[STREAMS] = {{0}}, key = {0}, words;
    for (size_t at = 0; at < stream_bytes; at += sizeof words) {
        key += 0x9e3779b97f4a7c15u;
#pragma GCC unroll 4
        for (int stream = 0; stream < STREAMS; stream++) {
            const char *next = (const char *) data + stream * stream_bytes + at;
            __builtin_prefetch((const void *) ((uintptr_t) next + AHEAD));
            memcpy(&words, next, sizeof words);
            sums[stream] += words + ((words ^ key) & 0xffffffff) * ((words ^ key) >> 32);
        }
    }
    uint64_t hash = tmac_hash_word(seed, bytes + 1);
    for (int lane = 0; lane < 4 * STREAMS; lane++) hash = tmac_hash_word(hash, sums[lane / 4][lane % 4]);
    for (size_t at = STREAMS * stream_bytes; at < bytes; at++)
        hash = tmac_hash_word(hash, ((const uint8_t *) data)[at]);
    return hash;
}
