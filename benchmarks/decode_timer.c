/* Preloaded into a program of llama.cpp, it logs the time of each llama_decode of one token. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "llama.h"

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

/* node loads the library for its add-on alone, where RTLD_NEXT does not look. */
int32_t llama_decode(struct llama_context *context, struct llama_batch batch) {
    static __typeof__(llama_decode) *real;
    if (!real) real = dlsym(dlopen(getenv("LIBLLAMA"), RTLD_LAZY | RTLD_NOLOAD), "llama_decode");
    const double start = seconds();
    const int32_t status = real(context, batch);
    if (batch.n_tokens == 1) fprintf(stderr, "llama_decode: %f\n", seconds() - start);
    return status;
}
