/* tmac-kernels: runs the generated kernels on a device, without llama.cpp. */
#include <string.h>

#include "operands.h"

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc > 1 && !strcmp(argv[1], "multiply")) return multiply_command(argc - 2, argv + 2);
    if (argc > 1 && !strcmp(argv[1], "time")) return time_command(argc - 2, argv + 2);
    die("tmac-kernels takes the command `multiply` or `time`. It is run by tmac, not by hand");
}
