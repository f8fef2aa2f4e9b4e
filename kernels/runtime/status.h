#pragma once

#include "tmac.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Returns the status, so that a failing check reads `return tmac_fail(...)`. The fix is one sentence. */
__attribute__((format(printf, 4, 5))) tmac_status tmac_fail(tmac_error *error, tmac_status status, const char *fix,
                                                            const char *cause, ...);

tmac_status tmac_out_of_memory(tmac_error *error);

#define TMAC_WRONG_KERNEL_FIX "Run `tmac cache prune --all` and try again; if it persists, report it"

#define TMAC_TRY(call)                \
    do {                              \
        tmac_status status_ = (call); \
        if (status_) return status_;  \
    } while (0)

#ifdef __cplusplus
}
#endif
