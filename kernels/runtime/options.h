/* An options struct begins with its size, so that a caller may have been compiled with an older, shorter one. */
#pragma once

#include <string.h>

#include "status.h"

/* Copies the fields that the caller knows over `options`, which holds the defaults. `given` may be NULL. */
static inline tmac_status tmac_copy_options(void *options, size_t size, const void *given, const char *fix,
                                            tmac_error *error) {
    if (!given) return TMAC_OK;
    const size_t given_size = *(const size_t *) given;
    if (given_size < sizeof given_size || given_size > size)
        return tmac_fail(error, TMAC_ERROR_ARGUMENT, fix, "the options give their size as %zu bytes", given_size);
    memcpy(options, given, given_size);
    return TMAC_OK;
}
