#include "floats.h"

#include <stdatomic.h>

#include "preference.h"
#include "runtime.h"

static const tmac_float_kernels *_Atomic taken;

void tmac_take_floats(void) {
    const tmac_float_kernels *kernels = &tmac_ggml.runtime->set->floats;
    tmac_error why;
    if (tmac_kcfg_leaves_to_ggml(tmac_ggml.runtime, "F32")) return;
    if (tmac_verify_floats(kernels, &why)) tmac_ggml_decline(&why);
    else taken = kernels;
}

const tmac_float_kernels *tmac_ggml_float_kernels(void) { return taken; }

static bool has_rows_of_floats(const tmac_ggml_tensor *t) {
    return t->type == TMAC_GGML_F32 && t->nb[0] == sizeof(float);
}

bool tmac_is_float_operation(const tmac_ggml_tensor *op, const char *name, int sources, int known_params) {
    if (!taken || strcmp(tmac_ggml.host.op_desc(op), name) || !has_rows_of_floats(op) || !tmac_ggml_rows(op))
        return false;
    for (int i = 0; i < TMAC_GGML_SOURCES; i++)
        if (op->src[i] && (i >= sources || !has_rows_of_floats(op->src[i]))) return false;
    for (int i = known_params; i < TMAC_GGML_OP_PARAMS; i++)
        if (op->op_params[i]) return false;
    return true;
}

size_t tmac_no_workspace(const tmac_ggml_tensor *op, int threads) { return 0; }
