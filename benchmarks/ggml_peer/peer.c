/* Products with ggml's own kernels, as llama.cpp would run them, over many copies of one matrix. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"

typedef struct {
    struct ggml_context *weights, *products;
    ggml_backend_buffer_t buffer;
    struct ggml_cgraph *graph;
    struct ggml_cplan plan;
} peer;

static ggml_backend_buffer_type_t repacking_buffer_type(void) {
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    ggml_backend_dev_get_extra_bufts_t list = (ggml_backend_dev_get_extra_bufts_t) ggml_backend_reg_get_proc_address(
        ggml_backend_dev_backend_reg(cpu), "ggml_backend_dev_get_extra_bufts");
    for (ggml_backend_buffer_type_t *type = list(cpu); *type; type++)
        if (!strcmp(ggml_backend_buft_name(*type), "CPU_REPACK")) return *type;
    return NULL;
}

void peer_free(peer *p) {
    if (p->plan.threadpool) ggml_threadpool_free(p->plan.threadpool);
    free(p->plan.work_data);
    ggml_free(p->products), ggml_backend_buffer_free(p->buffer), ggml_free(p->weights), free(p);
}

/* NULL if `repacked` is set and ggml has no repacked kernel for this type on this CPU. */
peer *peer_new(int type, const float *matrix, int rows, int cols, int copies, const float *x, int tokens, int threads,
               int repacked) {
    ggml_cpu_init();
    peer *p = calloc(1, sizeof *p);
    p->weights = ggml_init((struct ggml_init_params){copies * ggml_tensor_overhead(), NULL, true});
    for (int i = 0; i < copies; i++) ggml_new_tensor_2d(p->weights, type, cols, rows);
    p->buffer = ggml_backend_alloc_ctx_tensors_from_buft(
        p->weights, repacked ? repacking_buffer_type() : ggml_backend_cpu_buffer_type());
    struct ggml_tensor *first = ggml_get_first_tensor(p->weights);
    if (repacked && !first->extra) return peer_free(p), NULL;
    /* llama.cpp does not ask for huge pages. Our weights have them, so the peer's get them too. */
    madvise((void *) ((uintptr_t) first->data & -4096), ggml_backend_buffer_get_size(p->buffer), MADV_HUGEPAGE);

    void *quantized = malloc(ggml_nbytes(first));
    ggml_quantize_chunk(type, matrix, quantized, 0, rows, cols, NULL);
    size_t floats = (size_t) tokens * (cols + (size_t) copies * rows);
    p->products = ggml_init((struct ggml_init_params){4 * floats + (16 << 20), NULL, false});
    struct ggml_tensor *input = ggml_new_tensor_2d(p->products, GGML_TYPE_F32, cols, tokens);
    memcpy(input->data, x, ggml_nbytes(input));
    p->graph = ggml_new_graph(p->products);
    for (struct ggml_tensor *w = first; w; w = ggml_get_next_tensor(p->weights, w)) {
        ggml_backend_tensor_set(w, quantized, 0, ggml_nbytes(w));
        ggml_build_forward_expand(p->graph, ggml_mul_mat(p->products, w, input));
    }
    free(quantized);
    struct ggml_threadpool_params pool = ggml_threadpool_params_default(threads);
    pool.poll = 0; /* idle workers must not spin while the other contender is timed */
    p->plan = ggml_graph_plan(p->graph, threads, ggml_threadpool_new(&pool));
    p->plan.work_data = malloc(p->plan.work_size);
    return p;
}

/* Multiplies by every copy, and returns the last result. */
const float *peer_sweep(peer *p) {
    ggml_graph_compute(p->graph, &p->plan);
    return ggml_graph_node(p->graph, -1)->data;
}

/* Only reads: the limit that memory sets. */
uint64_t peer_read(const uint64_t *words, size_t count) {
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++) sum += words[i];
    return sum;
}
