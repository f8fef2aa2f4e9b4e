/* ggml's two matrix products and its lookup of rows, on weights that the buffer type has repacked. The grid types stay
 * where they are, and only their long batches are taken. */
#include <math.h>
#include <stdatomic.h>

#include "counting.h"
#include "held.h"
#include "inputs.h"
#include "multiply.h"
#include "operation.h"
#include "preference.h"
#include "shapes.h"
#include "status.h"
#include "store/store.h"

#define USUAL_PROMPT_TOKENS 128

typedef tmac_ggml_tensor tensor;

/* One thread's part in a series of products, which share ggml's workspace. */
typedef struct {
    tmac_plan *plan;
    tmac_arithmetic arithmetic;
    const uint8_t *weights;
    size_t matrix_bytes;
    tmac_thread thread;
    void *workspace;
    size_t workspace_bytes;
    bool has_begun;
    tmac_error error;
} series;

static const uint8_t *weights_of(const series *s, int64_t matrix) { return s->weights + matrix * s->matrix_bytes; }

static void wait_for_workspace(series *s) {
    if (s->has_begun) s->thread.barrier(s->thread.context);
    s->has_begun = true;
}

static void multiply(series *s, int64_t matrix, tmac_input x, tmac_output y, int64_t tokens) {
    wait_for_workspace(s);
    tmac_multiply_by(s->arithmetic, s->plan, weights_of(s, matrix), x, y, tokens, s->workspace, &s->thread, &s->error);
}

static int64_t stride_of(const tensor *t) { return t->nb[1] / sizeof(float); }

static void multiply_matrix(series *s, tensor *y) {
    const tensor *x = y->src[1];
    const bool is_contiguous = tmac_is_dense(x) && tmac_is_dense(y);
    const int64_t tokens = is_contiguous ? tmac_ggml_rows(x) : x->ne[1];
    for (int64_t first = 0; first < tmac_ggml_rows(x); first += tokens)
        multiply(s, 0, (tmac_input){tmac_row_of(x, first), is_contiguous ? x->ne[0] : stride_of(x), NULL},
                 (tmac_output){tmac_row_of(y, first), is_contiguous ? y->ne[0] : stride_of(y), NULL}, tokens);
}

/* The rows of a [token][slot] array, which need not be contiguous, are numbered in this one stride. */
static size_t common_stride(const tensor *t) {
    size_t a = t->nb[1], b = t->nb[2];
    for (size_t rest; b; a = b, b = rest) rest = a % b;
    return a;
}

static int32_t slot_row(const tensor *t, size_t stride, int64_t token, int64_t slot) {
    return (int32_t) ((token * t->nb[2] + slot % t->ne[1] * t->nb[1]) / stride);
}

static int32_t id_at(const tensor *ids, int64_t token, int64_t slot) {
    return *(const int32_t *) ((const char *) ids->data + token * ids->nb[1] + slot * ids->nb[0]);
}

static bool are_in_range(series *s, const tensor *ids, int64_t count) {
    for (int64_t token = 0; token < ids->ne[1]; token++)
        for (int64_t slot = 0; slot < ids->ne[0]; slot++)
            if (id_at(ids, token, slot) < 0 || id_at(ids, token, slot) >= count)
                return !tmac_fail(&s->error, TMAC_ERROR_MODEL, "Download the model again",
                                  "the model asks for number %d of "
                                  "%lld rows or experts",
                                  id_at(ids, token, slot), (long long) count);
    return true;
}

static size_t sorting_bytes(const tensor *y) {
    if (y->op != tmac_ggml.mul_mat_id) return 0;
    const int64_t experts = y->src[0]->ne[2], choices = y->src[2]->ne[0] * y->src[2]->ne[1];
    return tmac_aligned(sizeof(tmac_gemv) * experts + sizeof(int32_t) * (experts + 1 + 2 * choices));
}

/* Each expert's rows of x and of y. Those of expert e end at ends[e], and begin where the one before ends. */
typedef struct {
    tmac_gemv *gemvs; /* room for one of each expert */
    int32_t *ends;
    tmac_input x;
    tmac_output y;
} routing;

/* Every thread sorts for itself, which is quicker than waiting for one that does. */
static routing sort_tokens(const tensor *y, tmac_gemv *room) {
    const tensor *x = y->src[1], *ids = y->src[2];
    const int64_t experts = y->src[0]->ne[2], slots = ids->ne[0], tokens = ids->ne[1];
    const size_t x_stride = common_stride(x), y_stride = common_stride(y);
    int32_t *ends = (int32_t *) (room + experts), *from = ends + experts + 1, *to = from + slots * tokens;
    for (int64_t expert = 0; expert <= experts; expert++) ends[expert] = 0;
    for (int64_t choice = 0; choice < tokens * slots; choice++) ends[id_at(ids, choice / slots, choice % slots) + 1]++;
    for (int64_t expert = 0; expert < experts; expert++) ends[expert + 1] += ends[expert];
    /* Each is now its expert's start, and grows to its end. */
    for (int64_t token = 0; token < tokens; token++) {
        for (int64_t slot = 0; slot < slots; slot++) {
            int32_t at = ends[id_at(ids, token, slot)]++;
            from[at] = slot_row(x, x_stride, token, slot);
            to[at] = slot_row(y, y_stride, token, slot);
        }
    }
    return (routing){room, ends, {x->data, x_stride / sizeof(float), from}, {y->data, y_stride / sizeof(float), to}};
}

typedef struct {
    int64_t tokens;
    tmac_input x;
    tmac_output y;
} expert_batch;

static expert_batch batch_of(routing r, int64_t expert) {
    const int32_t start = expert ? r.ends[expert - 1] : 0;
    r.x.list += start;
    r.y.list += start;
    return (expert_batch){r.ends[expert] - start, r.x, r.y};
}

/* An expert with at most so many tokens is one thread's work, and no other waits for it. */
static int64_t small_batch(const tensor *y, int threads) {
    return tmac_ggml_rows(y) / (TMAC_CLAIMS_PER_THREAD * threads);
}

static size_t small_workspace_bytes(const tmac_plan *plan, const tensor *y, int threads) {
    return tmac_aligned(tmac_workspace_bytes(plan, most(1, small_batch(y, threads))));
}

/* The claims' counter, and then each thread's own. */
static size_t small_workspaces_bytes(const tmac_plan *plan, const tensor *y, int threads) {
    return TMAC_ALIGNMENT + threads * small_workspace_bytes(plan, y, threads);
}

/* The larger ones go first, so that the threads end together. */
static void multiply_small_experts(series *s, const tensor *y, routing r, int64_t fewest) {
    const int64_t experts = y->src[0]->ne[2], limit = small_batch(y, s->thread.count),
                  mean = tmac_ggml_rows(y) / experts;
    atomic_int *next = s->workspace;
    const size_t each = small_workspace_bytes(s->plan, y, s->thread.count);
    uint8_t *own = (uint8_t *) s->workspace + TMAC_ALIGNMENT + s->thread.index * each;
    wait_for_workspace(s);
    if (!s->thread.index) *next = 0;
    s->thread.barrier(s->thread.context);
    for (int64_t claim; (claim = (*next)++) < 2 * experts;) {
        const expert_batch b = batch_of(r, claim % experts);
        if (b.tokens >= fewest && b.tokens <= limit && (b.tokens > mean) == (claim < experts))
            tmac_multiply_by(s->arithmetic, s->plan, weights_of(s, claim % experts), b.x, b.y, b.tokens, own, NULL,
                             &s->error);
    }
}

/* y[token][slot] = experts[ids[token][slot]] x[token][slot], where x may have one slot for all. Each expert is read
 * once, for all its tokens. The experts with one token, as all have in decoding, are shared out together. */
static void multiply_experts(series *s, tensor *y, void *room) {
    /* OpenMP may have given fewer threads than the workspace was planned for. */
    const bool has_room = small_workspaces_bytes(s->plan, y, s->thread.count) <= s->workspace_bytes;
    const int64_t experts = y->src[0]->ne[2], limit = has_room ? small_batch(y, s->thread.count) : 0;
    if (!are_in_range(s, y->src[2], experts)) return;
    const routing r = sort_tokens(y, room);
    const int64_t fewest = !tmac_is_tiled(s->plan) || s->arithmetic != TMAC_BY_SIZE ? 1 : 2;
    int64_t gemv_count = 0, small_count = 0;
    for (int64_t expert = 0; expert < experts; expert++) {
        const expert_batch b = batch_of(r, expert);
        if (!b.tokens) continue;
        if (b.tokens < fewest)
            r.gemvs[gemv_count++] = (tmac_gemv){weights_of(s, expert), tmac_token_of(b.x, 0), tmac_results_of(b.y, 0)};
        else if (b.tokens > limit) multiply(s, expert, b.x, b.y, b.tokens);
        else small_count++;
    }
    if (small_count) multiply_small_experts(s, y, r, fewest);
    if (!gemv_count) return;
    wait_for_workspace(s);
    tmac_multiply_gemvs(s->plan, r.gemvs, gemv_count, s->workspace, &s->thread, &s->error);
}

static void look_up_rows(series *s, tensor *y) {
    const tensor *ids = y->src[1];
    if (!are_in_range(s, ids, y->src[0]->ne[1])) return;
    for (int64_t index = s->thread.index; index < ids->ne[0]; index += s->thread.count)
        tmac_read_row(s->plan, s->weights, id_at(ids, 0, index), tmac_row_of(y, index));
}

/* An operation cannot return an error to ggml, so a failed one gives NaN. */
static void fill_with_nan(tensor *y) {
    for (int64_t row = 0; row < tmac_ggml_rows(y); row++)
        for (int64_t col = 0; col < y->ne[0]; col++) tmac_row_of(y, row)[col] = NAN;
}

static const uint8_t *data_of(const tensor *weight) {
    return tmac_ggml_holds(weight) ? tmac_ggml_weights_of(weight) : weight->data;
}

static tmac_plan *plan_of(const tensor *weight) {
    const tmac_shape *shape = data_of(weight) ? tmac_ggml_shape_of(weight, NULL) : NULL;
    return shape ? shape->plan : NULL;
}

/* Whether a prompt gives each matrix enough tokens to repay its panels. It must not depend on this prompt's length. */
static bool suits_panels(const tmac_plan *plan, const tensor *op) {
    if (op->op != tmac_ggml.mul_mat_id) return plan->panel_tokens;
    return plan->panel_tokens && USUAL_PROMPT_TOKENS * op->src[2]->ne[0] >= plan->panel_tokens * op->src[0]->ne[2];
}

static tmac_arithmetic arithmetic_of(const tmac_plan *plan, const tensor *op) {
    if (!tmac_ggml_is_of_a_prompt(op)) return TMAC_BY_SIZE;
    return plan && suits_panels(plan, op) ? TMAC_AS_PROMPT : TMAC_AS_PROMPT_WITHOUT_PANELS;
}

static size_t workspace_bytes(const tensor *op, int threads) {
    const tmac_plan *plan = op->src[0]->data ? plan_of(op->src[0]) : NULL;
    if (!plan || op->op == tmac_ggml.get_rows) return 0;
    const size_t apart = op->op == tmac_ggml.mul_mat_id ? small_workspaces_bytes(plan, op, threads) : 0;
    return threads * sorting_bytes(op) + most(apart, tmac_workspace_bytes(plan, tmac_ggml_rows(op)));
}

static bool compute(const tmac_ggml_thread *own, tensor *y) {
    const tensor *weight = y->src[0];
    uint8_t *sorting = own->workspace;
    void *own_sorting = sorting + own->index * sorting_bytes(y);
    series s;
    s.plan = plan_of(weight);
    s.weights = data_of(weight);
    s.thread = tmac_thread_of(own);
    s.arithmetic = arithmetic_of(s.plan, y);
    s.matrix_bytes = s.plan && tmac_ggml_holds(weight) ? tmac_stored_matrix_bytes(s.plan) : weight->nb[2];
    s.workspace = sorting + own->count * sorting_bytes(y);
    s.has_begun = false;
    s.error.status = TMAC_OK;
    s.workspace_bytes = own->workspace_bytes - own->count * sorting_bytes(y);
    if (!s.plan)
        tmac_fail(&s.error, TMAC_ERROR_MISSING_KERNEL, TMAC_LEAVE_IT_TO_GGML,
                  "missing kernel: %s is a part of a matrix, or its model is only partly loaded", y->src[0]->name);
    else if (y->op == tmac_ggml.get_rows) look_up_rows(&s, y);
    else if (y->op == tmac_ggml.mul_mat_id) multiply_experts(&s, y, own_sorting);
    else multiply_matrix(&s, y);
    if (s.error.status) {
        tmac_ggml_fail(&s.error, false);
        fill_with_nan(y);
    }
    return true;
}

static bool is_product(const tensor *op) {
    return op->src[0] && tmac_ggml_can_multiply(op->src[0], op->op) && tmac_ggml_holds(op->src[0]);
}

static bool is_lookup(const tensor *op) {
    return op->op == tmac_ggml.get_rows && tmac_ggml_holds(op->src[0]) && tmac_ggml_rows(op->src[1]) == 1;
}

static atomic_bool are_grids_taken;

static void take_grids(void) { are_grids_taken = true; }

/* A wrong kernel is reported once, and ggml then keeps all the grid types. */
static bool is_long_batch_of_grid(const tensor *op) {
    const tensor *weight = op->src[0], *x = op->src[1];
    tmac_tensor described;
    tmac_error why;
    if (!weight || !tmac_ggml_can_multiply(weight, op->op) || !are_grids_taken || tmac_ggml_decodes(op)) return false;
    if (!weight->data || !tmac_ggml_is_as_in_file(weight) || !tmac_ggml_describe_grid(weight, &described)) return false;
    if (x->type != TMAC_GGML_F32 || x->nb[0] != sizeof(float) || op->type != TMAC_GGML_F32) return false;
    const tmac_shape *shape = tmac_ggml_known_shape(weight);
    if (!shape && !tmac_runtime_prefers(tmac_ggml.runtime, &described)) return false;
    if (!shape && !(shape = tmac_ggml_shape_of(weight, &why))) {
        if (atomic_exchange(&are_grids_taken, false)) tmac_ggml_decline(&why);
        return false;
    }
    if (tmac_ggml_is_of_a_prompt(op)) return suits_panels(shape->plan, op);
    const int64_t each = op->op == tmac_ggml.mul_mat_id ? tmac_ggml_rows(op) / weight->ne[2] : x->ne[1];
    return shape->plan->panel_tokens && each >= shape->plan->panel_tokens;
}

const tmac_operation tmac_grid_operation = {
    .name = "grid_products",
    .count_line = "tmac: the panels ran %lld products of the IQ1 to IQ3 types",
    .take_over = take_grids,
    .takes = is_long_batch_of_grid,
    .workspace_bytes = workspace_bytes,
    .compute = compute,
};
const tmac_operation tmac_product_operation = {
    .name = "products",
    .count_line = "tmac: the lookup-table kernels ran %lld products",
    .takes = is_product,
    .workspace_bytes = workspace_bytes,
    .compute = compute,
};
const tmac_operation tmac_lookup_operation = {
    .takes = is_lookup,
    .workspace_bytes = workspace_bytes,
    .compute = compute,
};
