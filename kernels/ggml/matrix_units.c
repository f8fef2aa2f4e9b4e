/* A host may have kernels for a matrix unit. Nobody has timed ours against those, so they keep what they can take. */
#include "matrix_units.h"

#include <string.h>

#include "os/os.h"

#define host tmac_ggml.host
#define CONTEXT_BYTES 8192 /* for four tensors without data */

/* NULL for any other buffer type. ggml lists AMX only on a CPU that has it, but KleidiAI on any. */
static const char *unit_of(void *buffer_type) {
    const char *name = host.backend_buft_name(buffer_type);
    if (!strcmp(name, "AMX")) return "AMX";
    return !strcmp(name, "CPU_KLEIDIAI") && !tmac_os_missing_feature("sme") ? "KleidiAI SME" : NULL;
}

/* Asks as llama.cpp's loader does: about a product by the weight, in a buffer of no size. */
static bool would_take(void *buffer_type, const tmac_ggml_tensor *like) {
    void *context = host.init((tmac_ggml_init_params){CONTEXT_BYTES, NULL, true});
    if (!context) return false;
    tmac_ggml_tensor *weight = host.new_tensor_4d(context, like->type, like->ne[0], like->ne[1], like->ne[2], 1);
    tmac_ggml_tensor *x = host.new_tensor_4d(context, TMAC_GGML_F32, like->ne[0], 1, 1, 1);
    tmac_ggml_tensor *ids = like->ne[2] > 1 ? host.new_tensor_4d(context, TMAC_GGML_I32, 1, 1, 1, 1) : NULL;
    const tmac_ggml_tensor *product = ids ? host.mul_mat_id(context, weight, x, ids) : host.mul_mat(context, weight, x);
    weight->buffer = host.backend_buft_alloc_buffer(buffer_type, 0);
    const bool is_taken = weight->buffer && host.backend_dev_supports_op(tmac_ggml.device, product);
    host.backend_buffer_free(weight->buffer);
    host.free(context);
    return is_taken;
}

const char *tmac_ggml_matrix_unit_for(const tmac_ggml_tensor *weight) {
    void **(*offered)(void *) = host.backend_reg_get_proc_address(host.cpu, host.extra_types_query);
    for (void **type = offered ? offered(tmac_ggml.device) : NULL; type && *type; type++)
        if (unit_of(*type) && would_take(*type, weight)) return unit_of(*type);
    return NULL;
}
