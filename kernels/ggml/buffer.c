/* The CPU buffer type that repacks weights as they load. */
#include "buffer.h"

#include <string.h>

#include "held.h"
#include "operations.h"
#include "plan.h"
#include "report.h"
#include "restore.h"
#include "shapes.h"
#include "status.h"
#include "store/store.h"

#define host tmac_ggml.host

static tmac_slots slots;

static void fail_at_raw_use(const tmac_ggml_tensor *held, const char *use) {
    tmac_error error;
    tmac_fail(&error, TMAC_ERROR_MISSING_KERNEL, TMAC_LEAVE_IT_TO_GGML,
              "missing kernel: llama.cpp reads %s of %s, which the kernels hold only repacked", use, held->name);
    tmac_ggml_fail(&error, false);
}

/* tmac's own programs count the whole model instead, in overlay/report.cpp. */
static void report_tensors(const tmac_store *store) {
    tmac_tensor_counts counts[TMAC_MAX_SOURCES] = {0};
    const tmac_plan *plan;
    for (size_t i = 0; (plan = tmac_store_plan(store, i)); i++) {
        counts[plan->tensor.source].taken++;
        counts[plan->tensor.source].tuned += tmac_plan_is_tuned(plan);
    }
    for (tmac_source source = 0; source < TMAC_MAX_SOURCES; source++)
        if (counts[source].taken) tmac_report_taken(tmac_source_name(source), counts[source]);
}

static void report_cache(const tmac_store *store) {
    if (tmac_store_note_is_warning(store)) tmac_ggml_warn("%s", tmac_store_note(store));
    else if (*tmac_store_note(store)) tmac_ggml_say("tmac: %s", tmac_store_note(store));
}

/* Its result is ggml's status, in which 0 is success. */
static int init_tensor(void *buffer, tmac_ggml_tensor *tensor) {
    if (tmac_ggml_is_partial_view(tensor)) fail_at_raw_use(tensor->view_src, "a part");
    if (tensor->view_src) return -tmac_ggml_is_partial_view(tensor);
    tmac_error error;
    const tmac_shape *shape = tmac_ggml_shape_of(tensor, &error);
    if (shape && !tmac_store_announce(tmac_ggml_store_of(buffer), tmac_ggml_offset_of(tensor), shape->plan,
                                      tensor->ne[2], &error))
        return 0;
    tmac_ggml_fail(&error, true);
    return -1;
}

static void set_tensor(void *buffer, tmac_ggml_tensor *tensor, const void *data, size_t offset, size_t bytes) {
    if (offset || bytes != host.nbytes(tensor) || tmac_ggml_is_partial_view(tensor))
        return fail_at_raw_use(tensor, "a part");
    tmac_store *store = tmac_ggml_store_of(buffer);
    tmac_error error, named;
    if (!tmac_ggml.is_probing) {
        const char *path = tmac_ggml.overlay.model_path ? tmac_ggml.overlay.model_path() : NULL;
        tmac_store_use_cache(store, tmac_ggml.options.weight_cache, path);
    }
    if (tmac_store_fill(store, tmac_ggml_offset_of(tensor), data, &error)) {
        tmac_fail(&named, error.status, error.fix, "in %s, %s", tensor->name, error.cause);
        /* A quantizer writes NaN for an expert that its text never reached, and that other text may not reach either.
         */
        const bool may_be_idle =
            tensor->ne[2] > 1 && !tmac_is_int_n_source(tmac_ggml_known_shape(tensor)->plan->tensor.source);
        if (may_be_idle) tmac_ggml_warn("%s, so no token can use that expert.", named.cause);
        else tmac_ggml_fail(&named, true);
    }
    if (!tmac_store_is_full(store) || tmac_ggml.is_probing) return;
    __atomic_store_n(&tmac_ggml.has_held, true, __ATOMIC_RELAXED);
    if (!tmac_ggml.overlay.is_own_build) report_tensors(store);
    report_cache(store);
    if (tmac_ggml.options.lock_weights) tmac_ggml_lock(tensor);
}

static void get_tensor(void *buffer, const tmac_ggml_tensor *tensor, void *data, size_t offset, size_t bytes) {
    const tmac_shape *shape = tmac_ggml_known_shape(tensor);
    const uint8_t *weights = tmac_ggml_weights_of(tensor);
    if (!shape || !weights || tmac_is_int_n_source(shape->plan->tensor.source)) { /* whose floats have been rounded */
        memset(data, 0xff, bytes); /* NaN scales, which nothing can take for the weights */
        return fail_at_raw_use(tensor, "the bytes");
    }
    const size_t matrix_bytes = tmac_tensor_bytes(&shape->plan->tensor);
    for (size_t done = 0, part; done < bytes; done += part) {
        const size_t matrix = (offset + done) / matrix_bytes, within = (offset + done) % matrix_bytes;
        part = matrix_bytes - within < bytes - done ? matrix_bytes - within : bytes - done;
        tmac_restore(shape->plan, weights + matrix * tmac_stored_matrix_bytes(shape->plan), within, part,
                     (uint8_t *) data + done);
    }
}

/* Its tensors are filled afterwards, whatever it held. */
static void clear(void *buffer, uint8_t value) {}

static void free_buffer(void *buffer) { tmac_store_free(tmac_ggml_store_of(buffer)); }

/* Only the host knows how large its buffers are, so this takes one of the CPU's and changes its methods. */
static void *allocate(void *type, size_t bytes) {
    tmac_store *store = tmac_store_new(bytes);
    if (!store) return NULL;
    tmac_method **buffer = host.backend_cpu_buffer_from_ptr(tmac_store_range(store), bytes), *base = buffer[slots.base];
    memset(buffer, 0, slots.type * sizeof *buffer);
    buffer[slots.base] = base;
    buffer[slots.free] = (tmac_method *) free_buffer;
    buffer[slots.init_tensor] = (tmac_method *) init_tensor;
    buffer[slots.clear] = (tmac_method *) clear;
    buffer[slots.set] = (tmac_method *) set_tensor;
    buffer[slots.get] = (tmac_method *) get_tensor;
    memcpy(&buffer[slots.type], &type, sizeof type);
    return buffer;
}

static const char *name(void) { return "CPU_TMAC"; }
static size_t alignment(void) { return TMAC_ALIGNMENT; }

static size_t tensor_bytes(void *type, const tmac_ggml_tensor *tensor) {
    const tmac_shape *shape = tmac_ggml_shape_of(tensor, NULL);
    const size_t repacked = shape ? tmac_stored_matrix_bytes(shape->plan) * tensor->ne[2] : 0;
    /* A debug build of ggml allows no less room than the file's. The overlay excepts INT_N, whose floats shrink. */
    const bool may_shrink = shape && tmac_is_int_n_source(shape->plan->tensor.source);
    return may_shrink || repacked > host.nbytes(tensor) ? repacked : host.nbytes(tensor);
}

void tmac_make_buffer_type(const tmac_slots *found) {
    static void *type[TMAC_METHODS];
    slots = *found;
    tmac_ggml.type_slot = slots.type;
    type[slots.name] = (void *) name;
    type[slots.allocate] = (void *) allocate;
    type[slots.alignment] = (void *) alignment;
    type[slots.tensor_bytes] = (void *) tensor_bytes;
    type[slots.device] = tmac_ggml.device;
    type[slots.device + 1] = &tmac_extra_type;
    tmac_make_extra_type();
    tmac_ggml.buffer_type = type;
}
