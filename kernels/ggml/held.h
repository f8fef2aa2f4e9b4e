/* The tensors that the buffer type holds. */
#pragma once

#include "session.h"

#ifdef __cplusplus
extern "C" {
#endif

bool tmac_ggml_holds(const tmac_ggml_tensor *weight);
/* NULL for a view of a part of a held tensor, or while its buffer is not yet full. */
const void *tmac_ggml_weights_of(const tmac_ggml_tensor *held);
/* Keeps all tensors of its buffer in RAM. */
void tmac_ggml_lock(const tmac_ggml_tensor *held);

/* Where a held tensor lies. */
struct tmac_store *tmac_ggml_store_of(void *buffer);
size_t tmac_ggml_offset_of(const tmac_ggml_tensor *held);
bool tmac_ggml_is_partial_view(const tmac_ggml_tensor *view);

#ifdef __cplusplus
}
#endif
