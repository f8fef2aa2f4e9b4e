/* With TMAC_PROFILE=1, a program times each operation of its graphs, and prints the medians as it ends. */
#pragma once

#include "ggml.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The first thread calls it as each operation begins, and with NULL when the graph has ended. */
void tmac_profile(const struct ggml_tensor *next);

#ifdef __cplusplus
}
#endif
