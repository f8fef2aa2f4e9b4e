/* tmac-kernels: runs the generated kernels on a device, without llama.cpp. */
#include <string.h>

#include "timing.h"

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "multiply")) return multiply_command(argc - 2, argv + 2);
    require_usage(argc > 1 && !strcmp(argv[1], "time"), "tmac-kernels takes the command `multiply` or `time`");
    return time_command(argc - 2, argv + 2, NULL);
}
