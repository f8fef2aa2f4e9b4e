/* Products with ggml's own kernels, as llama.cpp would run them, over many copies of one matrix. */
#pragma once

#include "stream.h"

#define CANNOT_PIN "the device does not grant all of the cores. Wake it, or ask for fewer --threads"

typedef struct peer peer;

/* NULL if `repacked` is set and ggml has no repacked kernel for this type on this CPU. Its result is checked. */
peer *peer_new(int type, bool repacked, const tmac_layout *shape, const stream *operands, size_t cold_bytes,
               const int *cpus, int threads);
size_t peer_matrix_bytes(const peer *p);

/* Multiplies by every copy, and returns the nanoseconds of one product. */
int64_t peer_sweep(peer *p);
