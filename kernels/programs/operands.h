/* What the commands of tmac-kernels share. */
#pragma once

#include <stdlib.h>

#include "plan.h"

#define LAYOUT_ARGUMENTS 8

_Noreturn static inline void die(const char *text) {
    fprintf(stderr, "tmac: error: %s.\n", text);
    exit(1);
}

static inline void *allocate_or_die(size_t bytes) {
    void *memory = tmac_allocate(bytes);
    if (!memory) die("out of memory. Close other programs on the device");
    return memory;
}

/* ROWS COLS BITS GROUP_SIZE ZEROS BM KFACTOR INPUTS */
static inline tmac_layout parse_layout(char **a) {
    tmac_layout layout = {atoi(a[0]), atoi(a[1]), atoi(a[2]), atoi(a[3]), atoi(a[4]), atoi(a[5]), atoi(a[6]),
                          atoi(a[7])};
    tmac_error error;
    if (!tmac_layout_check(&layout, &error)) die(error.text);
    return layout;
}

/* With the schedules of the kcfg that TMAC_KCFG_FILE names, if any. */
static inline tmac_plan plan_or_die(char **layout_arguments) {
    tmac_layout layout = parse_layout(layout_arguments);
    tmac_error error;
    tmac_plan plan;
    const char *path = getenv("TMAC_KCFG_FILE");
    tmac_kcfg *kcfg = path && *path ? tmac_kcfg_load(path, &error) : NULL;
    if ((path && *path && !kcfg) || !tmac_plan_init(&plan, &layout, &tmac_linked_kernels, kcfg, &error)) die(error.text);
    tmac_kcfg_free(kcfg);
    return plan;
}

int multiply_command(int argc, char **argv);
int time_command(int argc, char **argv);
