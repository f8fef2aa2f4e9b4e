/* Tells ggml which operations are ours, and passes each to its kernels. */
#include "operations.h"

#include "status.h"

static uintptr_t do_nothing(void) { return 0; }

void tmac_make_object(tmac_object *object, tmac_method *first, tmac_method *second) {
    for (int i = 0; i < TMAC_METHODS; i++) object->methods[i] = (tmac_method *) do_nothing;
    object->methods[TMAC_FIRST_VIRTUAL] = first, object->methods[TMAC_SECOND_VIRTUAL] = second;
    object->table = object->methods;
}

tmac_thread tmac_thread_of(const tmac_ggml_thread *own) {
    return (tmac_thread){own->index, own->count, tmac_ggml.host.barrier, own->pool};
}

bool tmac_is_dense(const tmac_ggml_tensor *t) {
    size_t stride = sizeof(float);
    for (int axis = 0; axis < 4; stride *= t->ne[axis++])
        if (t->ne[axis] != 1 && t->nb[axis] != stride) return false;
    return true;
}

bool tmac_ggml_can_multiply(const tmac_ggml_tensor *weight, int32_t op) {
    return (op == tmac_ggml.mul_mat && tmac_ggml_is_matrix(weight)) || (op == tmac_ggml.mul_mat_id && weight->ne[3] == 1);
}

typedef struct {
    tmac_object object;
    const tmac_operation *operation;
} traits;

static traits products = {.operation = &tmac_product_operation}, attention = {.operation = &tmac_attention_operation},
              in_place = {.operation = &tmac_in_place_operation};

static bool work_size(const traits *self, int threads, const tmac_ggml_tensor *op, size_t *bytes) {
    return *bytes = self->operation->workspace_bytes(op, threads), true;
}

static bool compute_forward(const traits *self, const tmac_ggml_thread *thread, tmac_ggml_tensor *op) {
    return self->operation->compute(thread, op);
}

static bool is_lookup(const tmac_ggml_tensor *op) {
    return op->op == tmac_ggml.get_rows && tmac_ggml_holds(op->src[0]) && tmac_ggml_rows(op->src[1]) == 1;
}

static bool is_product(const tmac_ggml_tensor *op) {
    return op->src[0] && tmac_ggml_can_multiply(op->src[0], op->op) && tmac_ggml_holds(op->src[0]);
}

static bool serves_lookups(const tmac_ggml_tensor *table) {
    const tmac_shape *shape = tmac_ggml_known_shape(table);
    return shape && shape->serves_lookups && tmac_ggml_is_matrix(table);
}

/* llama.cpp's loader asks this of each weight, in a buffer of no size, to choose where it goes. */
static bool supports_op(const tmac_object *self, void *device, const tmac_ggml_tensor *op) {
    const tmac_ggml_tensor *weight = op->src[0], *x = op->src[1];
    tmac_tensor described;
    /* Models of floats are left alone, so that one of them is a reference that shares nothing with the kernels. */
    if (weight && !weight->data && !tmac_ggml.is_probing && tmac_ggml_describe(weight, &described)) tmac_ggml_take_over();
    if (is_lookup(op)) return serves_lookups(weight);
    if (!is_product(op) || x->type != TMAC_GGML_F32 || x->nb[0] != sizeof(float)) return false;
    if (weight->data) return true;
    tmac_error why;
    if (!tmac_ggml_wants(weight)) return false;
    return tmac_ggml_shape_of(weight, &why) || (tmac_ggml_decline(&why), false);
}

static void notice_if_idle(const tmac_ggml_tensor *op) {
    static bool has_looked;
    if (op->op != tmac_ggml.mul_mat || tmac_ggml.overlay.reports_tensors || tmac_ggml.is_probing) return;
    if (__atomic_load_n(&has_looked, __ATOMIC_RELAXED) || !op->data || !op->src[0]->data) return;
    __atomic_store_n(&has_looked, true, __ATOMIC_RELAXED);
    if (!tmac_ggml_has_held())
        tmac_ggml_say("tmac: warning: no tensor of this model is on the lookup-table kernels. They take Q1_0 to Q4_K on the "
                      "CPU, unless repacking is turned off, or a GPU or a matrix unit has the first claim; `tmac inspect` "
                      "says more.");
}

static const traits *get_tensor_traits(const tmac_object *self, const tmac_ggml_tensor *op) {
    if (is_lookup(op) || is_product(op)) return &products;
    if (op->op == tmac_ggml.flash_attention) return tmac_takes_attention(op) ? &attention : NULL;
    notice_if_idle(op);
    return tmac_takes_in_place(op) ? &in_place : NULL;
}

tmac_object tmac_extra_type;

void tmac_make_extra_type(void) {
    traits *const all[] = {&products, &attention, &in_place};
    for (int i = 0; i < 3; i++)
        tmac_make_object(&all[i]->object, (tmac_method *) work_size, (tmac_method *) compute_forward);
    tmac_make_object(&tmac_extra_type, (tmac_method *) supports_op, (tmac_method *) get_tensor_traits);
}
