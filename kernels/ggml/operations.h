/* Tells ggml which operations are ours, and passes each to its kernels. */
#pragma once

#include "operation.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The buffer type's context, which ggml asks about every operation. */
extern struct tmac_object tmac_extra_type;
void tmac_make_extra_type(void);

/* From now on, attention and the products in place of every model are ours, unless the kcfg leaves them to ggml. */
void tmac_ggml_take_over(void);

#ifdef __cplusplus
}
#endif
