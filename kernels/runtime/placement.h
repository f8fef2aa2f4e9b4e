/* Which cores a model should run on. tmac_py/llama_run/core_placement.py decides the same for other people's programs,
 * and tests/devices/test_placement.py compares the two. */
#pragma once

#include "os/affinity.h"
#include "tmac.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    int cpus[TMAC_MAX_CPUS],
        count;           /* all that the system lists: the chosen ones, then the others, each fastest first */
    int chosen, threads; /* the kcfg's, or else the cores that are not little; 0 if nothing is preferred */
    bool is_mixed;       /* whether the cores differ in speed */
} tmac_placement;

/* If the kcfg's choice cannot be used, `placement` is the one without it, and the status says why. */
tmac_status tmac_place(const tmac_runtime *runtime, tmac_placement *placement, tmac_error *error);

#ifdef __cplusplus
}
#endif
