#pragma once

#include "tmac.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Whether the kcfg's [tmac] section names an owner for its type, or for all types. */
bool tmac_kcfg_states_owner(const tmac_runtime *runtime, const tmac_tensor *tensor);

/* For work that has no plan, and is ours unless the kcfg says otherwise: "attention", or a type such as "Q6_K". */
bool tmac_kcfg_leaves_to_ggml(const tmac_runtime *runtime, const char *subject);

#ifdef __cplusplus
}
#endif
