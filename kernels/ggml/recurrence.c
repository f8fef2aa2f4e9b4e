/* A recurrent layer's work: its convolution, its gated delta net, and the copies of its state. The threads share the
 * last two out alike, so a part of the state stays with one core. */
#include <math.h>

#include "counting.h"
#include "floats.h"

#define SHORTEST_STATE (1 << 16) /* floats in a row, for a copy that is worth sharing out */

typedef tmac_ggml_tensor tensor;

static bool is_convolution(const tensor *op) {
    return tmac_is_float_operation(op, "SSM_CONV", 2, 0) && tmac_is_dense(op) && tmac_is_dense(op->src[0]) &&
           tmac_is_dense(op->src[1]) && op->ne[0] % TMAC_CHANNEL_MULTIPLE == 0 && op->src[0]->ne[1] == op->ne[0] &&
           op->src[0]->ne[0] == op->ne[1] + op->src[1]->ne[0] - 1;
}

static bool convolve(const tmac_ggml_thread *own, tensor *op) {
    const int64_t channels = op->ne[0], groups = channels / TMAC_CHANNEL_MULTIPLE;
    for (int64_t sequence = 0; sequence < op->ne[2]; sequence++) {
        const tmac_convolution work = {tmac_row_of(op->src[0], sequence * channels),
                                       op->src[1]->data,
                                       tmac_row_of(op, sequence * op->ne[1]),
                                       op->ne[1],
                                       channels,
                                       op->src[1]->ne[0]};
        tmac_convolve(&work, tmac_share_of(groups, own, false) * TMAC_CHANNEL_MULTIPLE,
                      tmac_share_of(groups, own, true) * TMAC_CHANNEL_MULTIPLE);
    }
    return true;
}

enum { Q, K, V, GATE, BETA, STATE, SOURCES };

/* What its arguments mean has changed between ggml's releases, so only that of tmac's own build is taken. */
static bool is_delta_net(const tensor *op) {
    if (!tmac_ggml.overlay.is_own_build || !tmac_is_float_operation(op, "GATED_DELTA_NET", SOURCES, 1)) return false;
    const tensor *v = op->src[V], *state = op->src[STATE];
    return op->op_params[0] >= 1 && v->ne[0] % TMAC_DELTA_ROWS == 0 && op->src[GATE]->ne[0] == 1 &&
           tmac_is_dense(state) && state->ne[0] == v->ne[0] && state->ne[1] == v->ne[0] &&
           op->src[Q]->ne[3] == v->ne[3] && op->src[K]->ne[3] == v->ne[3];
}

/* Of an array [sequence][token][head], whose heads repeat if it has fewer. */
static const float *vector_of(const tensor *t, int64_t sequence, int64_t token, int64_t head) {
    return (const float *) ((const char *) t->data + sequence * t->nb[3] + token * t->nb[2] +
                            head % t->ne[1] * t->nb[1]);
}

/* A head's vectors lie far apart from token to token. */
static void prefetch_token(const tensor *op, int64_t sequence, int64_t token, int64_t head) {
    for (int source = Q; source <= BETA; source++)
        for (int64_t col = 0; col < op->src[source]->ne[0]; col += TMAC_VECTOR_COLS)
            __builtin_prefetch(vector_of(op->src[source], sequence, token, head) + col);
}

/* The result is the outputs, and then the states after the last token, the one before it, and so on. */
static void run_head(const tensor *op, int64_t sequence, int64_t head) {
    const int64_t size = op->src[V]->ne[0], heads = op->src[V]->ne[1], tokens = op->src[V]->ne[2];
    const int64_t all_rows = op->src[V]->ne[3] * heads * size, first = (sequence * heads + head) * size * size;
    const float *before = (const float *) op->src[STATE]->data + first, scale = 1 / __builtin_sqrtf(size);
    for (int64_t token = 0; token < tokens; token++) {
        const float *given[STATE];
        for (int source = Q; source <= BETA; source++)
            given[source] = vector_of(op->src[source], sequence, token, head);
        if (token + 1 < tokens) prefetch_token(op, sequence, token + 1, head);
        float *after =
            (float *) op->data + all_rows * (tokens + least(tokens - 1 - token, op->op_params[0] - 1) * size) + first;
        float *out = (float *) op->data + ((sequence * tokens + token) * heads + head) * size;
        const float decay = expf(*given[GATE]);
        for (int64_t row = 0; row < size; row += TMAC_DELTA_ROWS)
            tmac_ggml_float_kernels()->delta_rule(before + row * size, after + row * size, given[Q], given[K],
                                                  given[V] + row, out + row, size, decay, *given[BETA], scale);
        before = after;
    }
}

static bool run_delta_net(const tmac_ggml_thread *own, tensor *op) {
    const int64_t heads = op->src[V]->ne[1], count = op->src[V]->ne[3] * heads;
    for (int64_t i = tmac_share_of(count, own, false); i < tmac_share_of(count, own, true); i++)
        run_head(op, i / heads, i % heads);
    return true;
}

static bool is_gathering(const tensor *op) {
    const tensor *table = op->src[0], *ids = op->src[1];
    return op->op == tmac_ggml.get_rows && tmac_ggml_float_kernels() && table->type == TMAC_GGML_F32 &&
           table->nb[0] == sizeof(float) && op->type == TMAC_GGML_F32 && tmac_ggml_is_matrix(table) &&
           tmac_ggml_rows(ids) == 1;
}

/* ggml gives each row to one thread. */
static bool is_copy_of_states(const tensor *op) {
    if (op->ne[0] < SHORTEST_STATE) return false;
    return is_gathering(op) || (tmac_is_float_operation(op, "CPY", 2, 0) && op->src[0]->ne[0] == op->ne[0]);
}

static bool copy_states(const tmac_ggml_thread *own, tensor *op) {
    const tensor *from = op->src[0], *ids = op->op == tmac_ggml.get_rows ? op->src[1] : NULL;
    const int64_t first = tmac_share_of(op->ne[0], own, false), end = tmac_share_of(op->ne[0], own, true);
    for (int64_t row = 0; row < tmac_ggml_rows(op); row++) {
        const int64_t source = ids ? *(const int32_t *) ((const char *) ids->data + row * ids->nb[0]) : row;
        if (source < 0 || source >= tmac_ggml_rows(from)) return false; /* for ggml to report */
        memcpy(tmac_row_of(op, row) + first, tmac_row_of(from, source) + first, (end - first) * sizeof(float));
    }
    return true;
}

const tmac_operation tmac_convolution_operation = {
    .takes = is_convolution,
    .workspace_bytes = tmac_no_workspace,
    .compute = convolve,
};
const tmac_operation tmac_delta_net_operation = {
    .name = "delta_net",
    .count_line = "tmac: the delta net's kernel ran %lld times",
    .takes = is_delta_net,
    .workspace_bytes = tmac_no_workspace,
    .compute = run_delta_net,
};
const tmac_operation tmac_state_copy_operation = {
    .takes = is_copy_of_states,
    .workspace_bytes = tmac_no_workspace,
    .compute = copy_states,
};
