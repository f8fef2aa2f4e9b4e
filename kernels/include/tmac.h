/* tmac's runtime: products by low-bit weights, on the generated kernels.
 *
 *   tmac_runtime   the instruction set, the cores and the tuning; made once
 *   tmac_plan      how one tensor is repacked and multiplied, with the caller's memory and threads
 *   tmac_matrix    a plan with memory and threads of its own
 *
 * A handle must outlive those that were made from it, and may be used from several threads. A function that can fail
 * returns a status, and fills `error` unless that is NULL. Nothing here prints, or ends the program.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

typedef enum {
    TMAC_OK,
    TMAC_ERROR_ARGUMENT,
    TMAC_ERROR_OUT_OF_MEMORY,
    TMAC_ERROR_THREADS,
    TMAC_ERROR_CPU_FEATURES,
    TMAC_ERROR_KCFG,
    TMAC_ERROR_MODEL,
    TMAC_ERROR_MISSING_KERNEL,
    TMAC_ERROR_WRONG_KERNEL,
    TMAC_ERROR_HOST,
} tmac_status;

typedef struct {
    tmac_status status;
    char cause[768], fix[256]; /* in words for the user, without a closing full stop */
} tmac_error;

/* The fault's kind in tmac's reports, such as "missing-kernel". */
const char *tmac_status_name(tmac_status status);

/* Writes "tmac: error: CAUSE. FIX. [KIND]", the form in which `tmac doctor` reads an error from a log. */
#define TMAC_ERROR_LINE_BYTES 1100
const char *tmac_error_line(const tmac_error *error, char line[TMAC_ERROR_LINE_BYTES]);

/* ---- The runtime ---- */

/* Generated kernels, for one instruction set or several. */
typedef struct tmac_kernels tmac_kernels;
extern const tmac_kernels tmac_linked_kernels;

typedef void tmac_fallback_fn(const tmac_error *why, void *context);

/* Start from TMAC_DEFAULT_OPTIONS. Zero is the default of every field, and new ones go at the end. */
typedef struct {
    size_t size;           /* of this struct, as the caller knows it */
    const char *isa;       /* by default, the best that is linked and that the CPU has */
    const char *kcfg_path; /* tuned schedules, from a file... */
    const char *kcfg_text; /* ...or from its text; by default, those that the library was made with */
    int32_t table_bits;    /* 8 or 16; by default the kcfg's, or else 8 */
    /* If set, a tuned schedule that is not linked is no error: the default runs, and this is told. */
    tmac_fallback_fn *on_fallback;
    void *context; /* for that function */
} tmac_options;
#define TMAC_DEFAULT_OPTIONS {sizeof(tmac_options), NULL, NULL, NULL, 0, NULL, NULL}

typedef struct tmac_runtime tmac_runtime;

/* Whether this CPU can run any of the kernels. It and tmac_runtime_new are safe on every CPU of the architecture. */
tmac_status tmac_check_cpu(const tmac_kernels *kernels, tmac_error *error);

/* `options` may be NULL. */
tmac_status tmac_runtime_new(const tmac_kernels *kernels, const tmac_options *options, tmac_runtime **runtime,
                             tmac_error *error);
void tmac_runtime_free(tmac_runtime *runtime);

const char *tmac_runtime_isa(const tmac_runtime *runtime);
int32_t tmac_runtime_table_bits(const tmac_runtime *runtime);
/* Whether its kcfg has schedules, for whatever cores. */
bool tmac_runtime_has_schedules(const tmac_runtime *runtime);

/* ---- Tensors ---- */

typedef enum {
    TMAC_SOURCE_INT_N = 0,
    TMAC_SOURCE_Q2_0 = 1,
    TMAC_SOURCE_Q1_0 = 2,
    TMAC_SOURCE_TQ1_0 = 3,
    TMAC_SOURCE_TQ2_0 = 4,
    TMAC_SOURCE_Q4_0 = 5,
    TMAC_SOURCE_Q4_1 = 6,
    TMAC_SOURCE_Q2_K = 7,
    TMAC_SOURCE_Q3_K = 8,
    TMAC_SOURCE_Q4_K = 9,
    TMAC_SOURCE_Q5_0 = 10,
    TMAC_SOURCE_Q5_1 = 11,
    TMAC_SOURCE_Q5_K = 12,
    TMAC_SOURCE_Q6_K = 13,
    TMAC_SOURCE_Q8_0 = 14,
    TMAC_SOURCE_IQ4_NL = 15,
    TMAC_SOURCE_IQ4_XS = 16,
    TMAC_SOURCE_MXFP4 = 17,
    TMAC_SOURCE_NVFP4 = 18,
    /* These are for long batches. They are not repacked, and a few tokens take nearly as long as 16. */
    TMAC_SOURCE_IQ1_S = 19,
    TMAC_SOURCE_IQ1_M = 20,
    TMAC_SOURCE_IQ2_XXS = 21,
    TMAC_SOURCE_IQ2_XS = 22,
    TMAC_SOURCE_IQ2_S = 23,
    TMAC_SOURCE_IQ3_XXS = 24,
    TMAC_SOURCE_IQ3_S = 25,
    /* INT_N with a table of levels for the matrix, or at 2 bits one for each row. */
    TMAC_SOURCE_INT_N_LEVELS = 26,
    TMAC_SOURCE_INT_N_ROW_LEVELS = 27,
    TMAC_SOURCE_COUNT
} tmac_source;

/* A matrix as it lies in a file. */
typedef struct {
    tmac_source source;
    int32_t rows, cols;
    /* The rest is for INT_N, and docs/formats.md explains it. A stock type fixes its own. */
    int32_t bits;
    int32_t group_size; /* 0: one scale for the whole tensor */
    int32_t zeros, bm, kfactor;
    int32_t inputs; /* if not 0, the width of x, and the floats are followed by the input that each column reads */
} tmac_tensor;

/* As GGUF tools call it, such as "Q2_0". */
const char *tmac_source_name(tmac_source source);

/* Checks the description, and fills in what its source fixes. */
tmac_status tmac_tensor_complete(tmac_tensor *tensor, tmac_error *error);

/* In the file. The description must be complete. */
size_t tmac_tensor_bytes(const tmac_tensor *tensor);

/* Whether the tensor is better here than on ggml's own kernels: as the kcfg says, or else as is usual for this CPU. */
bool tmac_runtime_prefers(const tmac_runtime *runtime, const tmac_tensor *tensor);

/* ---- Plans ---- */

#define TMAC_ALIGNMENT 64    /* of repacked weights */
#define TMAC_BATCH_TOKENS 64 /* the most that are prepared at once */
#define TMAC_FEW_TOKENS 8

typedef struct tmac_plan tmac_plan;

/* Chooses the kernels for each type of core, and compares each with a plain product before it is first used. */
tmac_status tmac_plan_new(tmac_runtime *runtime, const tmac_tensor *tensor, tmac_plan **plan, tmac_error *error);
void tmac_plan_free(tmac_plan *plan);

bool tmac_plan_is_tuned(const tmac_plan *plan);
/* A line for each schedule that has run, and where. What does not fit is left out. */
void tmac_plan_report(const tmac_plan *plan, char *text, size_t size);

/* Zeroed and aligned, on huge pages where the system offers them. NULL when memory has run out. */
void *tmac_allocate(size_t bytes);
void tmac_release(void *memory, size_t bytes);

size_t tmac_plan_weight_bytes(const tmac_plan *plan);
/* Only reads `data`, which may be a read-only mapping. */
tmac_status tmac_repack(const tmac_plan *plan, const void *data, void *weights, tmac_error *error);

/* The same in parts, between which a caller may drop the pages that were read. `first_row` is a multiple of
 * TMAC_REPACK_ROWS, and so is `rows`, which may pass the end. */
#define TMAC_REPACK_ROWS 32
tmac_status tmac_repack_rows(const tmac_plan *plan, const void *data, void *weights, int32_t first_row, int32_t rows,
                             tmac_error *error);

/* One row of W, for an embedding that is an output layer too. The tensor must have no column map. */
void tmac_read_row(const tmac_plan *plan, const void *weights, int32_t row, float *values);

/* ---- Products ---- */

/* One of `count` threads that make the same call together. NULL stands for a thread that works alone. */
typedef struct {
    int index, count;
    void (*barrier)(void *context);
    void *context;
} tmac_thread;

/* Token i is the row `list[i]` of an array, or row i if there is no list. The stride counts floats. */
typedef struct {
    const float *data;
    int64_t stride;
    const int32_t *list;
} tmac_input;

typedef struct {
    float *data;
    int64_t stride;
    const int32_t *list;
} tmac_output;

/* The threads share a workspace. After a product they must meet before it is used again. If a call fails on any
 * thread, y is not to be used. */
size_t tmac_workspace_bytes(const tmac_plan *plan, int64_t tokens);

/* y[token] = W x[token]. Up to TMAC_FEW_TOKENS, each has the same bits as alone. Longer batches round differently. */
tmac_status tmac_multiply(tmac_plan *plan, const void *weights, tmac_input x, tmac_output y, int64_t tokens,
                          void *workspace, const tmac_thread *thread, tmac_error *error);

/* The same in two steps and without panels, for up to TMAC_BATCH_TOKENS. What is prepared once serves any weights of
 * the same plan, and those of other plans with the same width and kind of kernel; with others the product fails. */
tmac_status tmac_prepare(const tmac_plan *plan, const void *weights, tmac_input x, int64_t tokens, void *workspace,
                         const tmac_thread *thread, tmac_error *error);
tmac_status tmac_multiply_prepared(tmac_plan *plan, const void *weights, tmac_output y, void *workspace,
                                   const tmac_thread *thread, tmac_error *error);

/* ---- Matrices ---- */

#define TMAC_MAX_THREADS 256

typedef struct tmac_matrix tmac_matrix;

/* The entry points of an OpenMP library that the process has already loaded. */
typedef struct {
    void (*parallel)(void (*job)(void *), void *argument, unsigned count, unsigned flags);
    void (*barrier)(void);
    int (*thread_num)(void), (*num_threads)(void);
} tmac_openmp;

/* `data` is not needed afterwards. */
tmac_status tmac_matrix_new(tmac_runtime *runtime, const tmac_tensor *tensor, const void *data, tmac_matrix **matrix,
                            tmac_error *error);
void tmac_matrix_free(tmac_matrix *matrix);
tmac_plan *tmac_matrix_plan(tmac_matrix *matrix);

/* x and y are contiguous. The threads are OpenMP's, or tmac's own if `openmp` is NULL. */
tmac_status tmac_matrix_multiply(tmac_matrix *matrix, const float *x, float *y, int64_t tokens, int threads,
                                 const tmac_openmp *openmp, tmac_error *error);

#ifdef __cplusplus
}
#endif
