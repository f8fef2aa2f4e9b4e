/* Prints the runtime's choice: the threads, how many cores are chosen, and all the cores in its order. */
#include <stdio.h>
#include <stdlib.h>

#include "placement.h"

int main(void) {
    static tmac_placement placement;
    tmac_options options = TMAC_DEFAULT_OPTIONS;
    tmac_runtime *runtime;
    tmac_error error;
    options.kcfg_path = getenv("TMAC_KCFG_FILE");
    if (tmac_runtime_new(&tmac_linked_kernels, &options, &runtime, &error)) {
        puts(error.cause);
        return 1;
    }
    tmac_place(runtime, &placement, &error);
    printf("%d %d", placement.threads, placement.chosen);
    for (int i = 0; i < placement.count; i++) printf(" %d", placement.cpus[i]);
}
