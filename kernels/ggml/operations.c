#include "operations.h"

#include <stdatomic.h>
#include <string.h>

#include "objects.h"
#include "plan.h"
#include "report.h"
#include "shapes.h"

/* ggml takes an entry for a C++ `tensor_traits`. */
typedef struct {
    tmac_object object;
    const tmac_operation *operation;
    atomic_llong runs;
} entry;

static entry table[] = {
    {.operation = &tmac_product_operation},     {.operation = &tmac_spreading_operation},
    {.operation = &tmac_lookup_operation},      {.operation = &tmac_attention_operation},
    {.operation = &tmac_in_place_operation},    {.operation = &tmac_grid_operation},
    {.operation = &tmac_scaling_operation},     {.operation = &tmac_activation_operation},
    {.operation = &tmac_convolution_operation}, {.operation = &tmac_delta_net_operation},
    {.operation = &tmac_state_copy_operation},
};
#define TABLE_END (table + sizeof table / sizeof *table)

static bool work_size(const entry *self, int threads, const tmac_ggml_tensor *op, size_t *bytes) {
    *bytes = self->operation->workspace_bytes(op, threads);
    return true;
}

static bool compute_forward(entry *self, const tmac_ggml_thread *thread, tmac_ggml_tensor *op) {
    if (!self->operation->compute(thread, op)) return false;
    if (!thread->index && !tmac_ggml.is_probing) atomic_fetch_add_explicit(&self->runs, 1, memory_order_relaxed);
    return true;
}

void tmac_ggml_take_over(void) {
    static atomic_bool has_begun;
    if (!tmac_ggml.runtime || atomic_exchange(&has_begun, true)) return;
    for (const entry *own = table; own < TABLE_END; own++)
        if (own->operation->take_over) own->operation->take_over();
}

static bool serves_lookups(const tmac_ggml_tensor *table) {
    const tmac_shape *shape = tmac_ggml_known_shape(table);
    return shape && shape->serves_lookups && tmac_ggml_is_matrix(table);
}

/* llama.cpp's loader asks this of each weight, in a buffer of no size, to choose where it goes. */
static bool supports_op(const tmac_object *self, void *device, const tmac_ggml_tensor *op) {
    const tmac_ggml_tensor *weight = op->src[0], *x = op->src[1];
    if (!weight) return false;
    tmac_tensor described;
    /* Models of floats are left alone, so that one of them is a reference that shares nothing with the kernels. */
    const bool is_loading = !weight->data && !tmac_ggml.is_probing;
    if (is_loading && (tmac_ggml_describe(weight, &described) || tmac_ggml_describe_grid(weight, &described)))
        tmac_ggml_take_over();
    if (tmac_lookup_operation.takes(op)) return serves_lookups(weight);
    if (!tmac_product_operation.takes(op) || x->type != TMAC_GGML_F32 || x->nb[0] != sizeof(float)) return false;
    if (weight->data) return true;
    tmac_error why;
    if (!tmac_ggml_wants(weight)) return false;
    if (tmac_ggml_shape_of(weight, &why)) return true;
    tmac_ggml_decline(&why);
    return false;
}

static void notice_if_idle(const tmac_ggml_tensor *op) {
    static bool has_looked;
    if (op->op != tmac_ggml.mul_mat || tmac_ggml.overlay.is_own_build || tmac_ggml.is_probing) return;
    if (__atomic_load_n(&has_looked, __ATOMIC_RELAXED) || !op->data || !op->src[0]->data) return;
    __atomic_store_n(&has_looked, true, __ATOMIC_RELAXED);
    if (!__atomic_load_n(&tmac_ggml.has_held, __ATOMIC_RELAXED))
        tmac_ggml_warn(
            "no tensor of this model is on the lookup-table kernels. They take most quantized "
            "types on the CPU, unless repacking is turned off, or a GPU or a matrix unit has the first claim; "
            "`tmac inspect` says more.");
}

static entry *get_tensor_traits(const tmac_object *self, const tmac_ggml_tensor *op) {
    notice_if_idle(op);
    for (entry *own = table; own < TABLE_END; own++)
        if (own->operation->takes(op)) return own;
    return NULL;
}

tmac_object tmac_extra_type;

void tmac_make_extra_type(void) {
    for (entry *own = table; own < TABLE_END; own++)
        tmac_make_object(&own->object, (tmac_method *) work_size, (tmac_method *) compute_forward);
    tmac_make_object(&tmac_extra_type, (tmac_method *) supports_op, (tmac_method *) get_tensor_traits);
}

static void report_schedules(void) {
    for (const tmac_shape *shape = tmac_ggml_shapes(); shape; shape = shape->next) {
        char text[4096];
        tmac_plan_report(shape->plan, text, sizeof text);
        for (const char *line = text, *end; (end = strchr(line, '\n')); line = end + 1)
            tmac_ggml_say("%.*s", (int) (end - line), line);
    }
}

void tmac_ggml_report_work(void) {
    for (const entry *own = table; own < TABLE_END; own++)
        if (own->runs && own->operation->count_line)
            tmac_report_runs(own->operation->name, own->operation->count_line, own->runs);
    if (tmac_ggml.runtime && tmac_runtime_has_schedules(tmac_ggml.runtime)) report_schedules();
}
