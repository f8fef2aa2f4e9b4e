/* What `tmac bench` compares the kernels with. */
#pragma once

#include "timing.h"

/* Reads memory in one of five ways, and does nothing with it. */
readiness make_reader(int way, contender *self);

/* Multiplies as fast as the core can, in its registers alone. */
readiness make_peak(contender *self);

/* ggml's own product, as llama.cpp would run it. Absent if `is_repacked` and ggml has no such kernel on this CPU.
 * `cols` is the layer's true width, where ours has more columns to hold it. */
readiness make_ggml_product(int type, bool is_repacked, int cols, contender *self);
