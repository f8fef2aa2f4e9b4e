/* Decoding with matrices of over 4 bits, such as an output layer. They stay in the file, and ggml does their prefill. */
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "in_place_kernels.h"
#include "operations.h"
#include "preference.h"
#include "random.h"
#include "status.h"

#define host tmac_ggml.host
#define CLAIMS_PER_THREAD 8
#define LEAST_ROWS_CLAIMED 64

typedef tmac_ggml_tensor tensor;

/* GGUF's numbers of each type, and of the one that ggml rounds activations to for it. */
typedef struct {
    const char *name;
    int32_t number, input;
} known_type;

static const known_type known_types[] = {{"F16", 1, 0}, {"Q8_0", 8, 8}, {"Q5_K", 13, 15}, {"Q6_K", 14, 15}};
enum { KNOWN_TYPES = sizeof known_types / sizeof *known_types };
static const tmac_in_place_kernel *_Atomic taken[KNOWN_TYPES];

static int index_of(int32_t type) {
    int index = 0;
    while (index < KNOWN_TYPES && known_types[index].number != type) index++;
    return index;
}

static size_t row_bytes_of(int32_t type, int64_t cols) {
    return cols / host.get_type_traits(type)->block_cols * host.get_type_traits(type)->block_bytes;
}

static void from_floats(int32_t type, const float *values, void *row, int64_t cols) {
    if (type == TMAC_GGML_F32) memcpy(row, values, cols * sizeof(float));
    else host.get_type_traits_cpu(type)->from_float(values, row, cols);
}

/* The rows are split into four runs, which are read side by side. */
static void multiply(const tmac_in_place_kernel *kernel, const uint8_t *rows, int64_t row_bytes, int64_t count,
                     const void *x, int64_t cols, float *y) {
    const int64_t run = count / TMAC_ROWS_AT_ONCE, blocks = cols / kernel->block_cols;
    float dots[TMAC_ROWS_AT_ONCE];
    for (int64_t row = 0; row < run; row++) {
        kernel->run(rows + row * row_bytes, x, dots, run * row_bytes, blocks);
        for (int i = 0; i < TMAC_ROWS_AT_ONCE; i++) y[row + i * run] = dots[i];
    }
    for (int64_t row = run * TMAC_ROWS_AT_ONCE; row < count; row++) {
        kernel->run(rows + row * row_bytes, x, dots, 0, blocks);
        y[row] = dots[0];
    }
}

static size_t input_bytes(const tensor *weight) {
    return tmac_aligned(row_bytes_of(known_types[index_of(weight->type)].input, weight->ne[0]));
}

/* The number of the next claim, and then each thread's own rounding of x. */
static size_t workspace_bytes(const tensor *op, int threads) { return TMAC_ALIGNMENT + threads * input_bytes(op->src[0]); }

static bool compute(const tmac_ggml_thread *own, tensor *y) {
    const tensor *weight = y->src[0];
    const int64_t cols = weight->ne[0], rows = weight->ne[1], index = index_of(weight->type);
    if (own->workspace_bytes < workspace_bytes(y, own->count)) return false; /* planned before the takeover */
    atomic_int *next_claim = own->workspace;
    void *x = (char *) own->workspace + TMAC_ALIGNMENT + own->index * input_bytes(weight);
    from_floats(known_types[index].input, y->src[1]->data, x, cols);
    if (!own->index) *next_claim = 0;
    host.barrier(own->pool);
    const int64_t share = own->count == 1 ? rows : rows / (CLAIMS_PER_THREAD * own->count);
    const int64_t runs = (share + TMAC_ROWS_AT_ONCE - 1) / TMAC_ROWS_AT_ONCE;
    const int64_t claimed = share > LEAST_ROWS_CLAIMED ? runs * TMAC_ROWS_AT_ONCE : LEAST_ROWS_CLAIMED;
    for (int64_t first; (first = claimed * (*next_claim)++) < rows;)
        multiply(taken[index], (const uint8_t *) weight->data + first * weight->nb[1], weight->nb[1],
                 claimed < rows - first ? claimed : rows - first, x, cols, (float *) y->data + first);
    tmac_ggml_count(TMAC_RAN_IN_PLACE, own);
    return true;
}

const tmac_operation tmac_in_place_operation = {workspace_bytes, compute};

enum { ROWS = 2 * TMAC_ROWS_AT_ONCE + 1, COLS = 768 };
typedef struct {
    float weights[ROWS * COLS], x[COLS], y[ROWS];
    _Alignas(TMAC_ALIGNMENT) uint8_t stored[ROWS * COLS * sizeof(float)], input[2 * COLS * sizeof(float)];
} sample;

/* Against ggml's own reading of random rows. Rounding leaves x as it is, since every block of it spans -127 to 127. */
static bool is_right(const tmac_in_place_kernel *kernel, known_type type, sample *s) {
    uint64_t seed = 1;
    for (int i = 0; i < ROWS * COLS; i++) s->weights[i] = tmac_random_between(&seed, -1 - i / 32 % 5, 1 + i / 16 % 7);
    for (int i = 0; i < COLS; i++) s->x[i] = (1 + i / 256) * (i % 32 ? (int) (tmac_random_word(&seed) % 253) - 126 : 127);
    from_floats(type.number, s->weights, s->stored, ROWS * COLS);
    host.get_type_traits(type.number)->to_float(s->stored, s->weights, ROWS * COLS);
    from_floats(type.input, s->x, s->input, COLS);
    multiply(kernel, s->stored, row_bytes_of(type.number, COLS), ROWS, s->input, COLS, s->y);
    for (int row = 0; row < ROWS; row++) {
        double dot = 0, magnitude = 0;
        for (int col = 0; col < COLS; col++)
            dot += s->weights[row * COLS + col] * s->x[col], magnitude += fabsf(s->weights[row * COLS + col] * s->x[col]);
        if (!(fabs(s->y[row] - dot) <= 1e-6 * magnitude)) return false;
    }
    return true;
}

static tmac_status take_over(int index, sample *room, tmac_error *error) {
    const known_type type = known_types[index];
    const tmac_in_place_kernel *kernel = tmac_linked_in_place;
    while (kernel->type && strcmp(kernel->type, type.name)) kernel++;
    if (!kernel->type || tmac_kcfg_leaves_to_ggml(tmac_ggml.runtime, type.name)) return TMAC_OK;
    if (!room) return tmac_out_of_memory(error);
    if (!is_right(kernel, type, room))
        return tmac_fail(error, TMAC_ERROR_WRONG_KERNEL, TMAC_WRONG_KERNEL_FIX,
                         "wrong kernel: the product of %s in place misses the reference on this CPU", type.name);
    taken[index] = kernel;
    return TMAC_OK;
}

void tmac_take_over_in_place(void) {
    sample *room = tmac_allocate(sizeof *room);
    tmac_error why;
    for (int index = 0; index < KNOWN_TYPES; index++)
        if (take_over(index, room, &why)) tmac_ggml_decline(&why);
    tmac_release(room, sizeof *room);
}

/* What ggml has repacked is in a buffer of its own, which does not count as the host's. */
static bool is_as_in_file(const tensor *weight) {
    return weight->buffer && host.backend_buffer_is_host(weight->buffer) && tmac_ggml_is_matrix(weight) &&
           !weight->view_src && host.backend_buffer_get_usage(weight->buffer) == TMAC_GGML_USAGE_WEIGHTS;
}

bool tmac_ggml_decodes_in_place(const tensor *weight) {
    const tmac_in_place_kernel *kernel = index_of(weight->type) < KNOWN_TYPES ? taken[index_of(weight->type)] : NULL;
    return kernel && is_as_in_file(weight) && weight->ne[0] % kernel->block_cols == 0;
}

bool tmac_takes_in_place(const tensor *op) {
    if (op->op != tmac_ggml.mul_mat || !tmac_ggml_decodes_in_place(op->src[0])) return false;
    const tensor *x = op->src[1];
    return x->type == TMAC_GGML_F32 && op->type == TMAC_GGML_F32 && tmac_ggml_rows(x) == 1 && tmac_is_dense(x);
}
