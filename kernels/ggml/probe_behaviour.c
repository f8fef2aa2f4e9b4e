/* Runs small graphs on one thread: first with stubs that record what ggml calls, and then on the kernels, against
 * ggml's own.
 */
#include <string.h>

#include "operations.h"
#include "probes.h"
#include "random.h"
#include "shapes.h"
#include "status.h"
#include "verify.h"

#define host tmac_ggml.host
#define ASKED_BYTES 123456
#define MAX_NMSE 1e-3 /* both sides round their activations */

typedef tmac_ggml_tensor tensor;

typedef struct {
    void *context, *backend, *pool;
} rig;

static bool run(const rig *b, tensor *result) {
    void *graph = host.new_graph(b->context);
    host.build_forward_expand(graph, result);
    return !host.backend_graph_compute(b->backend, graph);
}

static tensor *random_floats(const rig *b, int type, int64_t cols, int64_t rows, int64_t matrices) {
    static uint64_t seed;
    tensor *t = tmac_probe_tensor(b->context, type, cols, rows, matrices);
    if (type == TMAC_GGML_F32) {
        tmac_random_activations(t->data, cols * rows * matrices, ++seed);
        return t;
    }
    /* Of either sign, between 0.5 and 1. */
    for (int64_t i = 0; i < cols * rows * matrices; i++)
        ((uint16_t *) t->data)[i] = (tmac_random_word(&seed) & 0x83ff) | 0x3800;
    return t;
}

/* ---- What ggml calls ---- */

static struct {
    const rig *rig;
    const tensor *op;
    tmac_object traits;
    bool was_asked, was_planned, was_computed;
} spy;

static bool supports_op(void *self, void *device, const tensor *op) {
    spy.was_asked = device == tmac_ggml.device && op == spy.op;
    return false;
}

static tmac_object *get_tensor_traits(void *self, const tensor *op) { return op == spy.op ? &spy.traits : NULL; }

static bool work_size(void *self, int threads, const tensor *op, size_t *bytes) {
    if (threads != 1 || op != spy.op) return false;
    *bytes = ASKED_BYTES;
    spy.was_planned = true;
    return true;
}

static bool compute_forward(void *self, const tmac_ggml_thread *thread, tensor *op) {
    if (!spy.was_planned || op != spy.op) return false;
    spy.was_computed = !thread->index && thread->count == 1 && thread->pool == spy.rig->pool && thread->workspace &&
                       thread->workspace_bytes >= ASKED_BYTES && thread->workspace_bytes < 2 * ASKED_BYTES;
    return true;
}

static tmac_status probe_calls(const rig *b, tmac_error *error) {
    tensor *weight = random_floats(b, TMAC_GGML_F32, 32, 4, 1);
    tensor *op = host.mul_mat(b->context, weight, random_floats(b, TMAC_GGML_F32, 32, 1, 1));
    spy.rig = b;
    spy.op = op;
    spy.was_asked = spy.was_planned = spy.was_computed = false;
    tmac_make_object(&spy.traits, (tmac_method *) work_size, (tmac_method *) compute_forward);
    tmac_make_object(&tmac_extra_type, (tmac_method *) supports_op, (tmac_method *) get_tensor_traits);
    weight->buffer = host.backend_buft_alloc_buffer(tmac_ggml.buffer_type, 0);
    host.backend_dev_supports_op(tmac_ggml.device, op);
    host.backend_buffer_free(weight->buffer);
    weight->buffer = NULL;
    if (spy.was_asked) run(b, op);
    tmac_make_extra_type();
    if (!spy.was_asked || !spy.was_planned) return tmac_unknown_host(error, "extra buffer types are");
    return spy.was_computed ? TMAC_OK : tmac_unknown_host(error, "threads are");
}

/* ---- Whole operations ---- */

static bool agree(const tensor *theirs, const tensor *ours) {
    const float *expected = theirs->data, *found = ours->data;
    double signal = 0, noise = 0;
    for (size_t i = 0; i < host.nbytes(theirs) / sizeof(float); i++) {
        signal += expected[i] * expected[i];
        noise += (found[i] - expected[i]) * (found[i] - expected[i]);
    }
    return noise < MAX_NMSE * signal;
}

static tensor *product(const rig *b, tensor *weight, tensor *x, tensor *ids) {
    return ids ? host.mul_mat_id(b->context, weight, x, ids) : host.mul_mat(b->context, weight, x);
}

/* Of one matrix, or with `experts` over 1 of a stack. */
static tmac_status probe_product(const rig *b, int experts, tmac_error *error) {
    enum { ROWS = 32, COLS = 128, TOKENS = 3, SLOTS = 2 };
    tensor *plain = tmac_probe_tensor(b->context, TMAC_GGML_Q4_0, COLS, ROWS, experts);
    tensor *held = tmac_probe_tensor(b->context, TMAC_GGML_Q4_0, COLS, ROWS, experts);
    tensor *ids = experts > 1 ? tmac_probe_tensor(b->context, TMAC_GGML_I32, SLOTS, TOKENS, 1) : NULL;
    tensor *x = random_floats(b, TMAC_GGML_F32, COLS, SLOTS, TOKENS);
    tmac_tensor described = {TMAC_SOURCE_Q4_0, ROWS * experts, COLS};
    TMAC_TRY(tmac_tensor_complete(&described, error));
    tmac_random_tensor(&described, plain->data, 1);
    for (int i = 0; ids && i < SLOTS * TOKENS; i++) ((int32_t *) ids->data)[i] = i % experts;
    if (!tmac_ggml_shape_of(held, error)) return error->status;

    const size_t bytes = host.backend_buft_get_alloc_size(tmac_ggml.buffer_type, held);
    void *buffer = host.backend_buft_alloc_buffer(tmac_ggml.buffer_type, bytes);
    if (!buffer) return tmac_out_of_memory(error);
    held->data = NULL;
    host.backend_tensor_alloc(buffer, held, host.backend_buffer_get_base(buffer));
    host.backend_tensor_set(held, plain->data, 0, host.nbytes(plain));
    tensor *theirs = product(b, plain, x, ids), *ours = product(b, held, x, ids);
    const bool has_run = host.backend_dev_supports_op(tmac_ggml.device, ours) && run(b, theirs) && run(b, ours);
    host.backend_buffer_free(buffer);
    return has_run && agree(theirs, ours) ? TMAC_OK : tmac_unknown_host(error, "matrix products are");
}

/* With shared heads, a mask, ALiBi, a soft cap and sinks. A ggml that has no lists of rows ignores one, and so differs.
 */
static bool attends_alike(const rig *b, bool with_row_list) {
    enum { SIZE = 32, POSITIONS = 256, HEADS = 4, TOKENS = 2, PADDED_TOKENS = 64, HIDDEN = 0xfc00 };
    tensor *queries = random_floats(b, TMAC_GGML_F32, SIZE, TOKENS, HEADS);
    tensor *sinks = random_floats(b, TMAC_GGML_F32, HEADS, 1, 1);
    tensor *keys = random_floats(b, TMAC_GGML_F16, SIZE, POSITIONS, 2);
    tensor *values = random_floats(b, TMAC_GGML_F16, SIZE, POSITIONS, 2);
    tensor *mask = random_floats(b, TMAC_GGML_F16, POSITIONS, PADDED_TOKENS, 1), *results[2];
    for (int i = 0; i < POSITIONS * PADDED_TOKENS; i++)
        if (i % POSITIONS > 4 + i / POSITIONS) ((uint16_t *) mask->data)[i] = HIDDEN;
    tensor *row_list = with_row_list ? tmac_probe_tensor(b->context, TMAC_GGML_I32, POSITIONS, 1, 1) : NULL;
    for (int i = 0; row_list && i < POSITIONS; i++) ((int32_t *) row_list->data)[i] = (7 * i + 3) % POSITIONS;
    bool has_run = true;
    for (int is_ours = 0; is_ours < 2; is_ours++) {
        results[is_ours] = host.flash_attn_ext(b->context, queries, keys, values, mask, 0.7f, 1.5f, 2);
        host.flash_attn_ext_add_sinks(results[is_ours], sinks);
        results[is_ours]->src[5] = row_list;
        tmac_take_attention(is_ours);
        has_run &= run(b, results[is_ours]);
    }
    tmac_take_attention(false);
    return has_run && agree(results[0], results[1]);
}

static tmac_status probe(const rig *b, tmac_error *error) {
    TMAC_TRY(probe_calls(b, error));
    TMAC_TRY(probe_product(b, 1, error));
    TMAC_TRY(probe_product(b, 3, error));
    if (attends_alike(b, false)) {
        if (!attends_alike(b, true)) tmac_leave_row_lists_to_ggml();
        return TMAC_OK;
    }
    tmac_leave_attention_to_ggml();
    tmac_ggml_warn("this llama.cpp's attention is not as tmac knows, so it stays on ggml's kernels.");
    return TMAC_OK;
}

tmac_status tmac_probe_behaviour(tmac_error *error) {
    _Alignas(TMAC_ALIGNMENT) char pool_params[8192] = {0}; /* room for whatever the host's are */
    host.threadpool_params_init(pool_params, 1);
    const rig b = {tmac_probe_context(), host.backend_dev_init(tmac_ggml.device, NULL),
                   host.threadpool_new(pool_params)};
    const bool is_ready = b.context && b.backend && b.pool;
    if (is_ready) {
        host.backend_cpu_set_n_threads(b.backend, 1);
        host.backend_cpu_set_threadpool(b.backend, b.pool);
    }
    const tmac_status status = is_ready ? probe(&b, error) : tmac_out_of_memory(error);
    if (b.backend) host.backend_free(b.backend);
    if (b.pool) host.threadpool_free(b.pool);
    if (b.context) host.free(b.context);
    return status;
}
