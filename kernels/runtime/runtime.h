#pragma once

#include <stdatomic.h>

#include "cores.h"
#include "kcfg.h"
#include "kernels.h"

struct tmac_runtime {
    const tmac_kernel_set *set;
    const tmac_design *designs;
    tmac_fallback_fn *on_fallback;
    void *context;
    tmac_kcfg *kcfg; /* or NULL */
    int32_t table_bits;
    tmac_cores cores;
    atomic_bool
        is_verified[][TMAC_MAX_SOURCES]; /* for each kernel of the set, and then each fold with each microkernel */
};
