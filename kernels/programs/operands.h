/* What the commands of tmac-kernels share. */
#pragma once

#include <stdlib.h>

#include "plan.h"

#define LAYOUT_ARGUMENTS 7

static inline void die(const char *text) {
    fprintf(stderr, "tmac: error: %s.\n", text);
    exit(1);
}

static inline void *allocate_or_die(size_t bytes) {
    void *memory = tmac_allocate(bytes);
    if (!memory) die("out of memory. Close other programs on the device");
    return memory;
}

/* ROWS COLS BITS GROUP_SIZE ZEROS BM KFACTOR */
static inline tmac_layout parse_layout(char **a) {
    tmac_layout layout = {atoi(a[0]), atoi(a[1]), atoi(a[2]), atoi(a[3]), atoi(a[4]), atoi(a[5]), atoi(a[6])};
    tmac_error error;
    if (!tmac_layout_check(&layout, &error)) die(error.text);
    return layout;
}

int multiply_command(int argc, char **argv);
int time_command(int argc, char **argv);
