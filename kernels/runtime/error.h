#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>

/* A cause and its fix, in words for the user. */
typedef struct {
    char text[1024];
} tmac_error;

/* Returns false, so that a failing check reads `return tmac_fail(...)`. */
__attribute__((format(printf, 2, 3))) static inline bool tmac_fail(tmac_error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    return false;
}
