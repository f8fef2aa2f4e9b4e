/* Makes tensors by ggml's public functions, and looks for what went in where host.h expects it. No pointer is followed
 * before it has been recognised. */
#include <string.h>

#include "probes.h"
#include "status.h"

#define host tmac_ggml.host
#define CONTEXT_BYTES (2 << 20)

typedef tmac_ggml_tensor tensor;

void *tmac_probe_context(void) { return host.init((tmac_ggml_init_params){CONTEXT_BYTES, NULL, false}); }

tensor *tmac_probe_tensor(void *context, int type, int64_t cols, int64_t rows, int64_t matrices) {
    return host.new_tensor_4d(context, type, cols, rows, matrices, 1);
}

static bool has_known_fields(void *context) {
    static _Alignas(TMAC_ALIGNMENT) char memory[4096];
    tensor *whole = host.set_name(host.new_tensor_4d(context, TMAC_GGML_F16, 2, 3, 5, 7), "probe");
    const tensor *part = host.view_1d(context, whole, 4, 6);
    if (whole->type != TMAC_GGML_F16 || memcmp(whole->ne, (int64_t[]){2, 3, 5, 7}, sizeof whole->ne) ||
        memcmp(whole->nb, (size_t[]){2, 4, 12, 60}, sizeof whole->nb) || memcmp(whole->name, "probe", sizeof "probe") ||
        part->view_src != whole || part->view_offs != 6 || (uintptr_t) part->data != (uintptr_t) whole->data + 6)
        return false;
    void *buffer = host.backend_cpu_buffer_from_ptr(memory, sizeof memory);
    whole->data = NULL;
    host.backend_tensor_alloc(buffer, whole, memory);
    const bool is_known = whole->buffer == buffer && whole->data == memory;
    host.backend_buffer_free(buffer);
    return is_known;
}

static bool has_known_types(void) {
    const struct {
        int number;
        const char *name;
        int64_t cols;
        size_t bytes;
    } known[] = {
        {TMAC_GGML_F32, "f32", 1, 4},     {TMAC_GGML_F16, "f16", 1, 2}, {TMAC_GGML_Q4_0, "q4_0", 32, 18},
        {TMAC_GGML_Q8_0, "q8_0", 32, 34}, {13, "q5_K", 256, 176},       {14, "q6_K", 256, 210},
        {15, "q8_K", 256, 292},           {TMAC_GGML_I32, "i32", 1, 4},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        const char *name = host.type_name(known[i].number);
        const tmac_ggml_type *type = host.get_type_traits(known[i].number);
        if (!name || strcmp(name, known[i].name) || type->name != name || type->block_cols != known[i].cols ||
            type->block_bytes != known[i].bytes || type->is_quantized != (known[i].cols > 1))
            return false;
    }
    return true;
}

static bool has_sources(const tensor *op, const tensor *first, const tensor *second, const tensor *third) {
    return op->op > 0 && op->src[0] == first && op->src[1] == second && op->src[2] == third;
}

static bool has_known_operations(void *c) {
    tensor *matrix = tmac_probe_tensor(c, TMAC_GGML_F32, 32, 8, 1),
           *stack = tmac_probe_tensor(c, TMAC_GGML_F32, 32, 8, 2);
    tensor *x = tmac_probe_tensor(c, TMAC_GGML_F32, 32, 1, 1), *ids = tmac_probe_tensor(c, TMAC_GGML_I32, 1, 1, 1);
    tensor *keys = tmac_probe_tensor(c, TMAC_GGML_F16, 32, 8, 1),
           *values = tmac_probe_tensor(c, TMAC_GGML_F16, 32, 8, 1);
    const tensor *product = host.mul_mat(c, matrix, x), *experts = host.mul_mat_id(c, stack, x, ids);
    const tensor *rows = host.get_rows(c, matrix, ids),
                 *attention = host.flash_attn_ext(c, x, keys, values, NULL, 2, 0, 3);
    const tensor *scaled = host.mul(c, matrix, x);
    tmac_ggml.mul = scaled->op;
    tmac_ggml.mul_mat = product->op;
    tmac_ggml.mul_mat_id = experts->op;
    tmac_ggml.get_rows = rows->op;
    tmac_ggml.flash_attention = attention->op;
    return has_sources(product, matrix, x, NULL) && has_sources(experts, stack, x, ids) &&
           has_sources(scaled, matrix, x, NULL) && has_sources(rows, matrix, ids, NULL) &&
           has_sources(attention, x, keys, values) && product->op != experts->op;
}

static tmac_status probe(void *context, tmac_slots *slots, tmac_error *error) {
    if (!has_known_types()) return tmac_unknown_host(error, "types are");
    if (!has_known_fields(context)) return tmac_unknown_host(error, "tensors are");
    if (!has_known_operations(context)) return tmac_unknown_host(error, "operations are");
    return tmac_find_slots(tmac_probe_tensor(context, TMAC_GGML_F32, 8, 1, 1), slots, error);
}

tmac_status tmac_probe_structures(tmac_slots *slots, tmac_error *error) {
    void *context = tmac_probe_context();
    if (!context) return tmac_out_of_memory(error);
    tmac_status status = probe(context, slots, error);
    host.free(context);
    return status;
}
