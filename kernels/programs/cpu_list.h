#pragma once

#include <sched.h>
#include <stdlib.h>

/* Reads a list such as "4,5,7" into `cpus`, and returns how many it held. */
static inline int tmac_parse_cpus(const char *text, int *cpus, int capacity) {
    int count = 0;
    for (char *end; count < capacity && *text >= '0' && *text <= '9'; text = end + (*end == ','))
        cpus[count++] = (int) strtol(text, &end, 10) % CPU_SETSIZE;
    return count;
}

/* The kernel silently narrows a mask to the cores that are allowed, so the result is read back. */
static inline int tmac_pin(const int *cpus, int count) {
    cpu_set_t wanted, granted;
    CPU_ZERO(&wanted);
    for (int i = 0; i < count; i++) CPU_SET(cpus[i], &wanted);
    return !sched_setaffinity(0, sizeof wanted, &wanted) && !sched_getaffinity(0, sizeof granted, &granted) &&
           CPU_EQUAL(&wanted, &granted);
}
