/* Which source reads a tensor of ggml's, and the plan for each type and shape. */
#pragma once

#include "session.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TMAC_TYPE_NAME_BYTES 32
/* As GGUF tools call it, such as "Q6_K". */
const char *tmac_ggml_type_name(const tmac_ggml_tensor *weight, char name[TMAC_TYPE_NAME_BYTES]);

/* Of a matrix, or of one of a stack of experts. False if no source reads its type. */
bool tmac_ggml_describe(const tmac_ggml_tensor *weight, tmac_tensor *tensor);
/* The same for the types that are never held. */
bool tmac_ggml_describe_grid(const tmac_ggml_tensor *weight, tmac_tensor *tensor);
/* Whether the kernels read its type, and are expected to be faster on it than ggml's. */
bool tmac_ggml_wants(const tmac_ggml_tensor *weight);

/* Tensors of one type and shape share a plan, which lasts until the program ends. */
typedef struct tmac_shape {
    int32_t type;
    int64_t cols, rows;
    tmac_plan *plan;
    bool serves_lookups; /* for an embedding that is multiplied by too. Any other is better left in the mapped file */
    struct tmac_shape *next;
} tmac_shape;

tmac_shape *tmac_ggml_shapes(void);
/* Frees the probes' shapes. No model may have been loaded yet. */
void tmac_ggml_forget_shapes(void);
/* NULL if it has no plan yet. */
tmac_shape *tmac_ggml_known_shape(const tmac_ggml_tensor *weight);
/* The first time, it chooses and checks the kernels. NULL if there are none. */
tmac_shape *tmac_ggml_shape_of(const tmac_ggml_tensor *weight, tmac_error *error);

#ifdef __cplusplus
}
#endif
