/* tmac's state in the one ggml of this process, and its log. */
#pragma once

#include "host.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What only a llama.cpp with the overlay can tell or do. Any may be NULL. */
typedef struct {
    /* For a type that ggml itself does not know, which is INT_N. */
    bool (*describe)(const tmac_ggml_tensor *weight, tmac_tensor *tensor);
    /* In place of logging an error. While a model loads it can still be refused, and in a graph it cannot. */
    void (*on_failure)(const tmac_error *error, bool is_loading);
    const char *(*model_path)(void);
    const tmac_error *start_failure; /* why there is no runtime */
    bool is_own_build;               /* tmac's own programs, which report their tensors */
} tmac_ggml_overlay;

typedef struct {
    tmac_ggml_host host;
    tmac_ggml_overlay overlay;
    tmac_ggml_options options;
    tmac_runtime *runtime; /* if NULL, nothing is taken */
    void *device, *buffer_type;
    int32_t mul, mul_mat, mul_mat_id, get_rows, flash_attention; /* the host's numbers of its operations */
    int type_slot;                                               /* the word of a buffer that has its type */
    bool is_probing, has_held;                                   /* `has_held`: a model is in the buffer type */
    bool is_in_a_prompt; /* as the server says. Such tokens get the arithmetic of a long batch, however few they are */
} tmac_ggml_session;

extern tmac_ggml_session tmac_ggml;

void tmac_ggml_log(const char *line);
/* Logs a line only once, and returns whether it was new. */
__attribute__((format(printf, 1, 2))) bool tmac_ggml_say(const char *format, ...);
/* The same for a warning, which also goes into the record. */
__attribute__((format(printf, 1, 2))) void tmac_ggml_warn(const char *format, ...);
/* For a fault that can be worked round. `tmac validate` fails on it. */
void tmac_ggml_warn_of_fault(const tmac_error *why, const char *instead);
/* For a fault in loading, after which ggml's own kernels can do the work. The overlay refuses the model. */
void tmac_ggml_decline(const tmac_error *why);
void tmac_ggml_fail(const tmac_error *error, bool is_loading);
/* The error for a host that fails a probe. */
tmac_status tmac_unknown_host(tmac_error *error, const char *what);

static inline bool tmac_ggml_is_matrix(const tmac_ggml_tensor *t) { return t->ne[2] == 1 && t->ne[3] == 1; }
static inline int64_t tmac_ggml_rows(const tmac_ggml_tensor *t) { return t->ne[1] * t->ne[2] * t->ne[3]; }

#ifdef __cplusplus
}
#endif
