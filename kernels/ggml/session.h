/* The one ggml of this process, and what the parts of tmac that serve it ask of each other. */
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
    bool reports_tensors; /* so that the kernels need not */
} tmac_ggml_overlay;

typedef struct {
    tmac_ggml_host host;
    tmac_ggml_overlay overlay;
    tmac_ggml_options options;
    tmac_runtime *runtime; /* if NULL, nothing is taken */
    void *device, *buffer_type;
    int32_t mul_mat, mul_mat_id, get_rows, flash_attention; /* the host's numbers of its operations */
    bool is_probing;
} tmac_ggml_session;

extern tmac_ggml_session tmac_ggml;

/* ---- session.c ---- */

/* The two first steps of tmac_ggml_join, and all that tmac's own llama.cpp needs. The second probes the host's
 * structures, and makes the buffer type. */
tmac_status tmac_ggml_start_runtime(const tmac_ggml_options *options, tmac_error *error);
tmac_status tmac_ggml_open(const tmac_ggml_host *host, tmac_error *error);

/* From now on, attention and the in-place products of every model are ours, unless the kcfg leaves them to ggml. */
void tmac_ggml_take_over(void);

/* ---- messages.c ---- */

/* A line that has been said is not said again. */
__attribute__((format(printf, 1, 2))) void tmac_ggml_say(const char *format, ...);
/* For a fault that can be worked round. It ends with its kind, by which `tmac validate` fails on it. */
void tmac_ggml_warn(const tmac_error *why, const char *instead);
/* For a fault in loading, after which ggml's own kernels can do the work. The overlay refuses the model. */
void tmac_ggml_decline(const tmac_error *why);
void tmac_ggml_fail(const tmac_error *error, bool is_loading);

typedef enum { TMAC_RAN_PRODUCT, TMAC_RAN_ATTENTION, TMAC_RAN_IN_PLACE, TMAC_KINDS_OF_WORK } tmac_work;
void tmac_ggml_count(tmac_work work, const tmac_ggml_thread *thread);

/* ---- shapes.c ---- */

#define TMAC_TYPE_NAME_BYTES 32
/* As GGUF tools call it, such as "Q6_K". */
const char *tmac_ggml_type_name(const tmac_ggml_tensor *weight, char name[TMAC_TYPE_NAME_BYTES]);

/* Of a matrix, or of one of a stack of experts. False if no source reads its type. */
bool tmac_ggml_describe(const tmac_ggml_tensor *weight, tmac_tensor *tensor);
/* Whether the kernels read its type, and are expected to be faster on it than ggml's. */
bool tmac_ggml_wants(const tmac_ggml_tensor *weight);

/* Tensors of one type and shape share one, which lasts until the program ends. */
typedef struct tmac_shape {
    int32_t type;
    int64_t cols, rows;
    tmac_plan *plan;
    bool serves_lookups; /* for an embedding that is multiplied by too. Any other is better left in the mapped file */
    struct tmac_shape *next;
} tmac_shape;

tmac_shape *tmac_ggml_shapes(void);
/* Those of the probes, before anything else has any. */
void tmac_ggml_forget_shapes(void);
/* NULL if it has no plan yet. */
tmac_shape *tmac_ggml_known_shape(const tmac_ggml_tensor *weight);
/* The first time, it chooses and checks the kernels. NULL if there are none. */
tmac_shape *tmac_ggml_shape_of(const tmac_ggml_tensor *weight, tmac_error *error);

/* ---- matrix_units.c ---- */

/* The name of the host's kernels for a matrix unit that would multiply by this weight, or NULL. */
const char *tmac_ggml_matrix_unit_for(const tmac_ggml_tensor *weight);

/* ---- buffer.c ---- */

bool tmac_ggml_holds(const tmac_ggml_tensor *weight);
/* NULL for a view of a part of a held tensor, or while its buffer is not yet full. */
const void *tmac_ggml_weights_of(const tmac_ggml_tensor *held);
/* Whether any model has been loaded into the buffer type. */
bool tmac_ggml_has_held(void);
/* Keeps all tensors of its buffer in RAM. */
void tmac_ggml_lock(const tmac_ggml_tensor *held);

/* ---- The operations ---- */

bool tmac_ggml_can_multiply(const tmac_ggml_tensor *weight, int32_t op);
bool tmac_ggml_decodes_in_place(const tmac_ggml_tensor *weight);

static inline bool tmac_ggml_is_matrix(const tmac_ggml_tensor *t) { return t->ne[2] == 1 && t->ne[3] == 1; }
static inline int64_t tmac_ggml_rows(const tmac_ggml_tensor *t) { return t->ne[1] * t->ne[2] * t->ne[3]; }

#ifdef __cplusplus
}
#endif
