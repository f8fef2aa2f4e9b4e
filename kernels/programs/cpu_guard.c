/* Linked into every program that has kernels, so that a CPU without their instructions gets a message. */
#include <stdio.h>
#include <unistd.h>

#include "tmac.h"

/* The earliest constructor: later ones may already use the instructions in question. */
__attribute__((constructor(101))) void tmac_guard_cpu(void) {
    tmac_error error;
    char line[TMAC_ERROR_LINE_BYTES];
    if (!tmac_check_cpu(&tmac_linked_kernels, &error)) return;
    fprintf(stderr, "%s\n", tmac_error_line(&error, line));
    _exit(1);
}
