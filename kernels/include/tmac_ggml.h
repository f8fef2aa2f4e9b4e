/* Adds tmac's kernels to the llama.cpp that a program already has. Models that are loaded afterwards run on them. */
#pragma once

#include "tmac.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Gets one line, without its line end. Any thread may call it. */
typedef void tmac_log_fn(const char *line, void *context);

/* Start from TMAC_DEFAULT_GGML_OPTIONS. Zero is the default of every field, and new ones go at the end. The strings are
 * copied. */
typedef struct {
    size_t size;           /* of this struct, as the caller knows it */
    const char *kcfg_path; /* as in tmac_options */
    const char *kcfg_text;
    /* Where repacked weights are kept: "beside" the model, in a folder that this names, or with "off" in memory. By
     * default they are beside a large model on Android, and on any other system that has no huge pages. */
    const char *weight_cache;
    bool lock_weights; /* for a program that has llama.cpp lock its own */
    tmac_log_fn *log;  /* without it nothing is said */
    void *context;     /* for that function */
} tmac_ggml_options;
#define TMAC_DEFAULT_GGML_OPTIONS {sizeof(tmac_ggml_options), NULL, NULL, NULL, false, NULL, NULL}

/* Call it once ggml's back ends are loaded, and before the first model, while no other thread uses ggml. It first
 * probes ggml. After a failure llama.cpp is as it was, and runs on its own kernels. After a success, further calls do
 * nothing. `options` may be NULL. */
tmac_status tmac_add_to_ggml(const tmac_ggml_options *options, tmac_error *error);

#ifdef __cplusplus
}
#endif
