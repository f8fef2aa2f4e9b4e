/* What the operations on floats share. `kernels.f32 = ggml` leaves them all to ggml. */
#pragma once

#include "floats/floats.h"
#include "operation.h"

void tmac_take_floats(void);

/* NULL until they have been taken over. */
const tmac_float_kernels *tmac_ggml_float_kernels(void);

/* Whether it has this name, only floats in rows, so many sources at most, and no parameters past the known ones. */
bool tmac_is_float_operation(const tmac_ggml_tensor *op, const char *name, int sources, int known_params);

size_t tmac_no_workspace(const tmac_ggml_tensor *op, int threads);

/* Where this thread's even share of `count` items begins; with `after`, where it ends. */
static inline int64_t tmac_share_of(int64_t count, const tmac_ggml_thread *own, bool after) {
    return count * (own->index + after) / own->count;
}
