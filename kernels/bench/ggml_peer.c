#define _GNU_SOURCE
#include <string.h>
#include <sys/mman.h>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "peers.h"
#include "random.h"

#define DISTINCT_ROWS 64
#define MAX_COPIES 4096
#define MAX_NMSE 1e-3

typedef struct {
    struct ggml_cgraph *graph;
    struct ggml_cplan plan;
    size_t copies;
    int64_t start;
} peer;

/* The first of ggml's extra buffer types that takes the weight, as llama.cpp chooses: AMX, if it is there. Or NULL. */
static ggml_backend_buffer_type_t repacking_buffer_type(struct ggml_context *context, struct ggml_tensor *weight) {
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    ggml_backend_dev_get_extra_bufts_t list = (ggml_backend_dev_get_extra_bufts_t) ggml_backend_reg_get_proc_address(
        ggml_backend_dev_backend_reg(cpu), "ggml_backend_dev_get_extra_bufts");
    require_usage(*list(cpu), "ggml was built without its repacked kernels");
    struct ggml_tensor *product =
        ggml_mul_mat(context, weight, ggml_new_tensor_1d(context, GGML_TYPE_F32, weight->ne[0]));
    for (ggml_backend_buffer_type_t *type = list(cpu); *type; type++) {
        weight->buffer = ggml_backend_buft_alloc_buffer(*type, 0);
        const bool is_taken = ggml_backend_dev_supports_op(cpu, product);
        ggml_backend_buffer_free(weight->buffer);
        weight->buffer = NULL;
        if (is_taken) return *type;
    }
    return NULL;
}

/* The graph's first nodes pin ggml's threads like ours, and start the clock once all are awake. */
static void get_ready(struct ggml_tensor *result, const struct ggml_tensor *input, int index, int count, void *own) {
    contender *self = own;
    take_core(self, index);
    if (index == 0) ((peer *) self->own)->start = now();
}

static int64_t sample(contender *self) {
    peer *p = self->own;
    ggml_graph_compute(p->graph, &p->plan);
    return (now() - p->start) / p->copies;
}

static uint8_t *quantized_matrix(const struct ggml_tensor *like) {
    int64_t cols = like->ne[0], rows = like->ne[1] < DISTINCT_ROWS ? like->ne[1] : DISTINCT_ROWS;
    float *values = allocate(rows * cols * sizeof(float));
    uint8_t *matrix = allocate(ggml_nbytes(like));
    tmac_random_activations(values, rows * cols, 6);
    ggml_quantize_chunk(like->type, values, matrix, 0, rows, cols, NULL);
    for (int64_t row = rows; row < like->ne[1]; row++)
        memcpy(matrix + row * like->nb[1], matrix + row % rows * like->nb[1], like->nb[1]);
    return matrix;
}

static bool is_right(const struct ggml_tensor *like, const uint8_t *matrix, const float *x, const float *y) {
    float *weights = allocate(like->ne[0] * sizeof(float));
    double signal = 0, noise = 0;
    for (int64_t row = 0; row < like->ne[1] && row < DISTINCT_ROWS; row++) {
        ggml_get_type_traits(like->type)->to_float(matrix + row * like->nb[1], weights, like->ne[0]);
        double exact = 0;
        for (int64_t col = 0; col < like->ne[0]; col++) exact += (double) weights[col] * x[col];
        signal += exact * exact;
        noise += (y[row] - exact) * (y[row] - exact);
    }
    return noise < MAX_NMSE * signal;
}

readiness make_ggml_product(int type, bool is_repacked, int cols, contender *self) {
    ggml_cpu_init();
    const workload *work = self->work;
    const tmac_tensor *shape = &work->plan.tensor;
    peer *p = self->own = allocate(sizeof *p);
    self->bytes = ggml_row_size(type, cols) * shape->rows;
    self->sample = sample;
    p->copies = work->cold_bytes / self->bytes < MAX_COPIES ? work->cold_bytes / self->bytes + 1 : MAX_COPIES;
    size_t nodes = 2 * MAX_COPIES + 8;
    struct ggml_init_params room = {nodes * ggml_tensor_overhead() + ggml_graph_overhead_custom(nodes, 0), NULL, true};
    struct ggml_context *weights = ggml_init(room), *products = ggml_init(room);
    for (size_t i = 0; i < p->copies; i++) ggml_new_tensor_2d(weights, type, cols, shape->rows);
    struct ggml_tensor *first = ggml_get_first_tensor(weights);
    ggml_backend_buffer_type_t kind =
        is_repacked ? repacking_buffer_type(products, first) : ggml_backend_cpu_buffer_type();
    if (!kind) return CONTENDER_ABSENT;
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors_from_buft(weights, kind);
    tmac_error error;
    if (!buffer) require(tmac_out_of_memory(&error), &error);
#ifdef MADV_HUGEPAGE
    /* llama.cpp does not ask for huge pages. Our weights have them, so the peer's get them too. */
    madvise((void *) ((uintptr_t) first->data & -65536), ggml_backend_buffer_get_size(buffer), MADV_HUGEPAGE);
#endif

    struct ggml_tensor *x = ggml_new_tensor_2d(products, GGML_TYPE_F32, cols, work->tokens), *ready = x;
    x->data = work->x[0];
    for (int i = 0; i < 2; i++) ready = ggml_map_custom1_inplace(products, ready, get_ready, GGML_N_TASKS_MAX, self);
    p->graph = ggml_new_graph_custom(products, nodes, false);
    ggml_build_forward_expand(p->graph, ready);
    uint8_t *matrix = quantized_matrix(first);
    ggml_backend_tensor_set(first, matrix, 0, self->bytes);
    for (struct ggml_tensor *w = first; w; w = ggml_get_next_tensor(weights, w)) {
        if (w != first) memcpy(w->data, first->data, ggml_backend_buft_get_alloc_size(kind, first));
        struct ggml_tensor *y = ggml_mul_mat(products, w, x);
        y->data = work->y;
        ggml_build_forward_expand(p->graph, y);
    }
    struct ggml_threadpool_params pool = ggml_threadpool_params_default(self->threads);
    pool.poll = 0; /* idle workers must not spin while another contender is timed */
    p->plan = ggml_graph_plan(p->graph, self->threads, ggml_threadpool_new(&pool));
    p->plan.work_data = allocate(p->plan.work_size);
    sample(self);
    return is_right(first, matrix, x->data, work->y) ? CONTENDER_READY : CONTENDER_WRONG;
}
