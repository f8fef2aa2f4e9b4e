/* tmac-cores CPUS: wakes these cores, and prints those that the system grants. */
#include "cpu_list.h"

int main(int argc, char **argv) {
    int cpus[TMAC_MAX_CPUS], count = argc == 2 ? tmac_parse_cpus(argv[1], cpus, TMAC_MAX_CPUS) : 0;
    char text[TMAC_CPU_TEXT_BYTES];
    puts(tmac_format_cpus(cpus, tmac_os_keep_granted(cpus, count), text));
}
