#include "status.h"

#include <stdarg.h>
#include <stdio.h>

const char *tmac_status_name(tmac_status status) {
    switch (status) {
    case TMAC_OK: return "ok";
    case TMAC_ERROR_ARGUMENT: return "arguments";
    case TMAC_ERROR_OUT_OF_MEMORY: return "out-of-memory";
    case TMAC_ERROR_THREADS: return "threads";
    case TMAC_ERROR_CPU_FEATURES: return "cpu-features";
    case TMAC_ERROR_KCFG: return "kcfg";
    case TMAC_ERROR_MODEL: return "model";
    case TMAC_ERROR_MISSING_KERNEL: return "missing-kernel";
    case TMAC_ERROR_WRONG_KERNEL: return "wrong-kernel";
    case TMAC_ERROR_HOST: return "unknown-host";
    }
    return "unknown";
}

const char *tmac_error_line(const tmac_error *error, char line[TMAC_ERROR_LINE_BYTES]) {
    snprintf(line, TMAC_ERROR_LINE_BYTES, "tmac: error: %s. %s. [%s]", error->cause, error->fix,
             tmac_status_name(error->status));
    return line;
}

tmac_status tmac_fail(tmac_error *error, tmac_status status, const char *fix, const char *cause, ...) {
    if (!error) return status;
    va_list arguments;
    va_start(arguments, cause);
    vsnprintf(error->cause, sizeof error->cause, cause, arguments);
    va_end(arguments);
    snprintf(error->fix, sizeof error->fix, "%s", fix);
    error->status = status;
    return status;
}

tmac_status tmac_out_of_memory(tmac_error *error) {
    return tmac_fail(error, TMAC_ERROR_OUT_OF_MEMORY, "Close other programs, or use a smaller model", "out of memory");
}
