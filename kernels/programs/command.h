/* What the commands of tmac-kernels share. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "plan.h"
#include "status.h"

_Noreturn static inline void exit_with(const tmac_error *error) {
    char line[TMAC_ERROR_LINE_BYTES];
    fprintf(stderr, "%s\n", tmac_error_line(error, line));
    exit(1);
}

static inline void require(tmac_status status, const tmac_error *error) {
    if (status) exit_with(error);
}

_Noreturn static inline void exit_for_usage(const char *cause) {
    tmac_error error;
    tmac_fail(&error, TMAC_ERROR_ARGUMENT, "Leave this program to tmac", "%s", cause);
    exit_with(&error);
}

static inline void require_usage(bool is_right, const char *otherwise) {
    if (!is_right) exit_for_usage(otherwise);
}

static inline void *allocate(size_t bytes) {
    tmac_error error;
    void *memory = tmac_allocate(bytes);
    if (!memory) require(tmac_out_of_memory(&error), &error);
    return memory;
}

/* With the kcfg that TMAC_KCFG_FILE names, if any. */
static inline tmac_runtime *start_runtime(void) {
    const char *path = getenv("TMAC_KCFG_FILE");
    tmac_options options = TMAC_DEFAULT_OPTIONS;
    options.kcfg_path = path && *path ? path : NULL;
    tmac_runtime *runtime;
    tmac_error error;
    require(tmac_runtime_new(&tmac_linked_kernels, &options, &runtime, &error), &error);
    return runtime;
}

static inline void print_report(const tmac_plan *plan) {
    char text[4096];
    tmac_plan_report(plan, text, sizeof text);
    fputs(text, stdout);
}

int multiply_command(int argc, char **argv);
