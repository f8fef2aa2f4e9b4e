/* Some programs start their threads anew for each token, and the system now and then puts one on the caller's own core.
 * The two then spin at ggml's barriers for each other's time slices. So at a graph's first operation such a thread
 * moves. */
#include <stdatomic.h>

#include "operation.h"
#include "os/affinity.h"

static atomic_int callers_cpu = -1;

static bool is_first(const tmac_ggml_tensor *op) {
    return op->op == tmac_ggml.get_rows && tmac_ggml.has_held && !tmac_ggml.overlay.is_own_build &&
           !strcmp(op->src[0]->name, "token_embd.weight");
}

/* The caller asks this before it starts the others. */
static size_t workspace_bytes(const tmac_ggml_tensor *op, int threads) {
    callers_cpu = tmac_os_current_cpu();
    return 0;
}

static bool compute(const tmac_ggml_thread *own, tmac_ggml_tensor *op) {
    if (own->index) tmac_os_leave_cpu(callers_cpu);
    else if (own->count > 1) tmac_os_yield();
    return tmac_lookup_operation.takes(op) && tmac_lookup_operation.compute(own, op);
}

const tmac_operation tmac_spreading_operation = {
    .takes = is_first,
    .workspace_bytes = workspace_bytes,
    .compute = compute,
};
