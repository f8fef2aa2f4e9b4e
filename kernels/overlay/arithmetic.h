/* Tells ggml's own products when a token must get the same bits whatever else is in its batch. */
#pragma once

#include "ggml.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Whether each of a product's few tokens must be multiplied as if it were alone. */
bool tmac_decodes(const struct ggml_tensor *product);

/* A prompt's tokens are multiplied as in a long batch, however few they are. Only the server says so. */
bool tmac_is_in_a_prompt(void);
void tmac_set_in_a_prompt(bool is_in_one);

#ifdef __cplusplus
}
#endif
