/* Finds a ggml that is in shared libraries, whatever they are called and however privately they were loaded. */
#pragma once

#include "host.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `address` is any in ggml's own library, or in one that depends on it. */
tmac_status tmac_find_ggml(const void *address, tmac_ggml_host *host, tmac_error *error);

/* From the library that holds `address`, or from one that it depends on. NULL if there is none. */
void *tmac_symbol_near(const void *address, const char *name);

#ifdef __cplusplus
}
#endif
