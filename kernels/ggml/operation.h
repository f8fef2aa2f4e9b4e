/* An operation of ggml's that tmac takes over. Each has a file of its own, and a line in the table of operations.c. */
#pragma once

#include <string.h>

#include "session.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TMAC_LEAVE_IT_TO_GGML "Put `kernels = ggml` in a kcfg's [tmac] section, or pass --no-repack"

typedef struct {
    /* For the record, and for the log with a %lld for how often it ran. Both are NULL if that is not reported. */
    const char *name, *count_line;
    /* Checks the kernels against plain C and then enables `takes`, unless the kcfg leaves the work to ggml. NULL if the
     * buffer type or another operation enables it. */
    void (*take_over)(void);
    /* If it declines an operation of its own kind, it logs why. */
    bool (*takes)(const tmac_ggml_tensor *op);
    size_t (*workspace_bytes)(const tmac_ggml_tensor *op, int threads);
    /* False leaves it to ggml after all. All threads must say the same. */
    bool (*compute)(const tmac_ggml_thread *thread, tmac_ggml_tensor *op);
} tmac_operation;

extern const tmac_operation tmac_product_operation, tmac_lookup_operation, tmac_attention_operation,
    tmac_in_place_operation, tmac_grid_operation, tmac_scaling_operation, tmac_activation_operation,
    tmac_convolution_operation, tmac_delta_net_operation, tmac_state_copy_operation, tmac_spreading_operation;

bool tmac_ggml_decodes_in_place(const tmac_ggml_tensor *weight);

/* For the probe. */
void tmac_take_attention(bool is_taken);
void tmac_leave_attention_to_ggml(void);
void tmac_leave_row_lists_to_ggml(void);

static inline bool tmac_ggml_can_multiply(const tmac_ggml_tensor *weight, int32_t op) {
    return (op == tmac_ggml.mul_mat && tmac_ggml_is_matrix(weight)) ||
           (op == tmac_ggml.mul_mat_id && weight->ne[3] == 1);
}

static inline bool tmac_ggml_is_output_layer(const tmac_ggml_tensor *weight) {
    return !strcmp(weight->name, "output.weight") || !strcmp(weight->name, "token_embd.weight");
}

/* The output layer gets one token of a prompt, however that is cut up, and so counts as decoding. */
static inline bool tmac_ggml_is_of_a_prompt(const tmac_ggml_tensor *product) {
    return tmac_ggml.is_in_a_prompt && !tmac_ggml_is_output_layer(product->src[0]);
}

/* Whether a product's tokens must each get the bits that they would alone. */
static inline bool tmac_ggml_decodes(const tmac_ggml_tensor *product) {
    const int64_t tokens = product->op == tmac_ggml.mul_mat_id ? product->ne[2] : tmac_ggml_rows(product);
    return tokens <= TMAC_FEW_TOKENS && !tmac_ggml_is_of_a_prompt(product);
}

/* What ggml has repacked is in a buffer of its own, which does not count as the host's. */
static inline bool tmac_ggml_is_as_in_file(const tmac_ggml_tensor *weight) {
    return weight->buffer && tmac_ggml.host.backend_buffer_is_host(weight->buffer) && !weight->view_src &&
           tmac_ggml.host.backend_buffer_get_usage(weight->buffer) == TMAC_GGML_USAGE_WEIGHTS;
}

static inline tmac_thread tmac_thread_of(const tmac_ggml_thread *own) {
    const tmac_thread thread = {own->index, own->count, tmac_ggml.host.barrier, own->pool};
    return thread;
}

/* The rows are numbered through all matrices. */
static inline float *tmac_row_of(const tmac_ggml_tensor *t, int64_t index) {
    int64_t matrix = index / t->ne[1];
    size_t offset = index % t->ne[1] * t->nb[1] + matrix % t->ne[2] * t->nb[2] + matrix / t->ne[2] * t->nb[3];
    return (float *) ((char *) t->data + offset);
}

static inline bool tmac_is_dense(const tmac_ggml_tensor *floats) {
    size_t stride = sizeof(float);
    for (int axis = 0; axis < 4; stride *= floats->ne[axis++])
        if (floats->ne[axis] != 1 && floats->nb[axis] != stride) return false;
    return true;
}

#ifdef __cplusplus
}
#endif
