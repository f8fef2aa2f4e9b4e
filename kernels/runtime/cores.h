/* Which type of core each CPU is. tests/formats/test_both_readers.py compares it with Python's reader. */
#pragma once

#include "os/affinity.h"
#include "tmac.h"

#define TMAC_MAX_CORE_TYPES 8

/* Type 0 is "unknown": a CPU that /proc/cpuinfo did not describe. */
typedef struct {
    int type_count;
    char ids[TMAC_MAX_CORE_TYPES][48];
    uint8_t type_of_cpu[TMAC_MAX_CPUS];
    bool is_listed[TMAC_MAX_CPUS];
} tmac_cores;

/* Changes `cpuinfo`. */
tmac_status tmac_cores_parse(char *cpuinfo, tmac_cores *cores, tmac_error *error);

static inline int tmac_core_type(const tmac_cores *cores, int cpu) {
    return cpu >= 0 && cpu < TMAC_MAX_CPUS ? cores->type_of_cpu[cpu] : 0;
}
