/* The functions and structures of ggml that tmac relies on. Nothing in this folder includes ggml's headers, since one
 * build has to serve many of its releases. The probes check every structure here against the host before anything
 * relies on it. */
#pragma once

#include "tmac_ggml.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As GGUF files number them. */
enum { TMAC_GGML_F32 = 0, TMAC_GGML_F16 = 1, TMAC_GGML_Q4_0 = 2, TMAC_GGML_Q8_0 = 8, TMAC_GGML_I32 = 26 };
enum { TMAC_GGML_TYPES = 256, TMAC_GGML_SOURCES = 10, TMAC_GGML_OP_PARAMS = 16, TMAC_GGML_USAGE_WEIGHTS = 1 };

/* The leading members of ggml_tensor. */
typedef struct tmac_ggml_tensor {
    int32_t type;
    void *buffer;
    int64_t ne[4];
    size_t nb[4];
    int32_t op, op_params[TMAC_GGML_OP_PARAMS], flags;
    struct tmac_ggml_tensor *src[TMAC_GGML_SOURCES], *view_src;
    size_t view_offs;
    void *data;
    char name[64];
} tmac_ggml_tensor;

/* Those of ggml_compute_params. */
typedef struct {
    int index, count;
    size_t workspace_bytes;
    void *workspace, *pool;
} tmac_ggml_thread;

typedef struct {
    size_t bytes;
    void *memory;
    bool has_no_data;
} tmac_ggml_init_params;

/* Those of ggml_type_traits and of ggml_type_traits_cpu. */
typedef struct {
    const char *name;
    int64_t block_cols, interleaving;
    size_t block_bytes;
    bool is_quantized;
    void (*to_float)(const void *blocks, float *values, int64_t count);
} tmac_ggml_type;

typedef struct {
    void (*from_float)(const float *values, void *blocks, int64_t count);
} tmac_ggml_cpu_type;

/* F(result, its name after "ggml_", arguments). The first list is from ggml-base, and the second from ggml-cpu. */
#define TMAC_GGML_FUNCTIONS(F, T)                                           \
    F(void *, init, tmac_ggml_init_params)                                  \
    F(void, free, void *)                                                   \
    F(T *, new_tensor_4d, void *, int, int64_t, int64_t, int64_t, int64_t)  \
    F(T *, view_1d, void *, T *, int64_t, size_t)                           \
    F(T *, set_name, T *, const char *)                                     \
    F(T *, mul, void *, T *, T *)                                           \
    F(T *, mul_mat, void *, T *, T *)                                       \
    F(T *, mul_mat_id, void *, T *, T *, T *)                               \
    F(T *, get_rows, void *, T *, T *)                                      \
    F(T *, flash_attn_ext, void *, T *, T *, T *, T *, float, float, float) \
    F(void, flash_attn_ext_add_sinks, T *, T *)                             \
    F(void *, new_graph, void *)                                            \
    F(void, build_forward_expand, void *, T *)                              \
    F(size_t, nbytes, const T *)                                            \
    F(const char *, op_desc, const T *)                                     \
    F(const char *, type_name, int)                                         \
    F(const tmac_ggml_type *, get_type_traits, int)                         \
    F(void, threadpool_params_init, void *, int)                            \
    F(const char *, backend_reg_name, void *)                               \
    F(void *, backend_reg_dev_get, void *, size_t)                          \
    F(void *, backend_reg_get_proc_address, void *, const char *)           \
    F(void *, backend_dev_init, void *, const char *)                       \
    F(bool, backend_dev_supports_op, void *, const T *)                     \
    F(int, backend_graph_compute, void *, void *)                           \
    F(void, backend_free, void *)                                           \
    F(const char *, backend_buft_name, void *)                              \
    F(void *, backend_buft_alloc_buffer, void *, size_t)                    \
    F(size_t, backend_buft_get_alignment, void *)                           \
    F(size_t, backend_buft_get_alloc_size, void *, const T *)               \
    F(void *, backend_buft_get_device, void *)                              \
    F(void *, backend_cpu_buffer_from_ptr, void *, size_t)                  \
    F(void *, backend_buffer_get_type, void *)                              \
    F(void *, backend_buffer_get_base, void *)                              \
    F(int, backend_buffer_init_tensor, void *, T *)                         \
    F(bool, backend_buffer_is_host, void *)                                 \
    F(int, backend_buffer_get_usage, void *)                                \
    F(void, backend_buffer_clear, void *, uint8_t)                          \
    F(void, backend_buffer_free, void *)                                    \
    F(int, backend_tensor_alloc, void *, T *, void *)                       \
    F(void, backend_tensor_set, T *, const void *, size_t, size_t)          \
    F(void, backend_tensor_get, const T *, void *, size_t, size_t)
#define TMAC_GGML_CPU_FUNCTIONS(F, T)                   \
    F(void, barrier, void *)                            \
    F(void *, threadpool_new, void *)                   \
    F(void, threadpool_free, void *)                    \
    F(void, backend_cpu_set_n_threads, void *, int)     \
    F(void, backend_cpu_set_threadpool, void *, void *) \
    F(const tmac_ggml_cpu_type *, get_type_traits_cpu, int)

typedef struct tmac_ggml_host {
#define TMAC_MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
    TMAC_GGML_FUNCTIONS(TMAC_MEMBER, tmac_ggml_tensor)
    TMAC_GGML_CPU_FUNCTIONS(TMAC_MEMBER, tmac_ggml_tensor)
#undef TMAC_MEMBER
    void *cpu;                     /* the back end's registration */
    const char *extra_types_query; /* the name under which it offers ggml_backend_dev_get_extra_bufts */
    /* Puts a buffer type first among the CPU's extra ones, or takes it out again. False if that cannot be done. */
    bool (*set_extra)(void *buffer_type, bool is_listed);
} tmac_ggml_host;

/* What tmac_add_to_ggml does, once a file of hosts/ has found the functions. */
tmac_status tmac_ggml_join(const tmac_ggml_host *host, const tmac_ggml_options *options, tmac_error *error);
bool tmac_ggml_has_joined(void);

/* The first two steps of tmac_ggml_join, and all that tmac's own llama.cpp needs. The second probes the host's
 * structures, and makes the buffer type. */
tmac_status tmac_ggml_start_runtime(const tmac_ggml_options *options, tmac_error *error);
tmac_status tmac_ggml_open(const tmac_ggml_host *host, tmac_error *error);

/* Logs how often each kind of kernel has run. */
void tmac_ggml_report_work(void);

/* For a plug-in to give ggml: the registration of a back end without devices. NULL if the host's is not understood. */
void *tmac_ggml_empty_registration(void);

#ifdef __cplusplus
}
#endif
