/* Each fails with the reason why the host cannot be trusted. They run in this order. */
#pragma once

#include "slots.h"

/* Tensors, types, buffers and buffer types. It notes the numbers of the operations. */
tmac_status tmac_probe_structures(tmac_slots *slots, tmac_error *error);

/* With the buffer type among the extra ones: what ggml calls and passes, and then whole operations against its own. */
tmac_status tmac_probe_behaviour(tmac_error *error);

/* For the probes' tensors, with their data. NULL when memory has run out. */
void *tmac_probe_context(void);
tmac_ggml_tensor *tmac_probe_tensor(void *context, int type, int64_t cols, int64_t rows, int64_t matrices);
