/* ggml's C++ objects, as C sees them, and the operations that tmac takes over through them. */
#pragma once

#include "session.h"

#define TMAC_METHODS 32 /* more than any of ggml's tables has */

#define TMAC_LEAVE_IT_TO_GGML "Put `kernels = ggml` in a kcfg's [tmac] section, or pass --no-repack"

typedef void tmac_method(void);

/* After two destructors, an extra buffer type has supports_op and get_tensor_traits, and a tensor's traits have
 * work_size and compute_forward. */
enum { TMAC_FIRST_VIRTUAL = 2, TMAC_SECOND_VIRTUAL };
typedef struct {
    tmac_method **table;
    tmac_method *methods[TMAC_METHODS];
} tmac_object;

/* All other methods do nothing, and return 0. */
void tmac_make_object(tmac_object *object, tmac_method *first, tmac_method *second);

/* The buffer type's context, which ggml asks about every operation. */
extern tmac_object tmac_extra_type;
void tmac_make_extra_type(void);

typedef struct {
    size_t (*workspace_bytes)(const tmac_ggml_tensor *op, int threads);
    /* False leaves it to ggml after all. All threads must say the same. */
    bool (*compute)(const tmac_ggml_thread *thread, tmac_ggml_tensor *op);
} tmac_operation;

extern const tmac_operation tmac_product_operation, tmac_attention_operation, tmac_in_place_operation;

/* Each compares its kernels with plain C. If they agree, it takes its operations unless the kcfg leaves them to ggml. */
void tmac_take_over_attention(void);
void tmac_take_over_in_place(void);
/* For the probe. */
void tmac_take_attention(bool is_taken);
void tmac_leave_attention_to_ggml(void);
void tmac_leave_row_lists_to_ggml(void);

bool tmac_takes_attention(const tmac_ggml_tensor *op);
bool tmac_takes_in_place(const tmac_ggml_tensor *op);

tmac_thread tmac_thread_of(const tmac_ggml_thread *thread);
bool tmac_is_dense(const tmac_ggml_tensor *floats);

static inline size_t tmac_aligned(size_t bytes) { return (bytes + TMAC_ALIGNMENT - 1) / TMAC_ALIGNMENT * TMAC_ALIGNMENT; }
