/* Lists of cores as Linux writes them, such as "0-3,7". */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/affinity.h"

#define TMAC_CPU_TEXT_BYTES (5 * TMAC_MAX_CPUS)

/* Returns how many it held, or 0 if it is no such list. */
static inline int tmac_parse_cpus(const char *text, int *cpus, int capacity) {
    for (int count = 0;;) {
        long ends[2];
        text += strspn(text, " \t");
        for (int i = 0; i < 2; i++) {
            size_t digits = strspn(text, "0123456789");
            if (!digits || digits > 4) return 0;
            ends[1] = ends[i] = atol(text);
            if (*(text += digits) != '-' || i) break;
            text++;
        }
        if (ends[1] < ends[0] || ends[1] >= TMAC_MAX_CPUS || count + ends[1] - ends[0] >= capacity) return 0;
        while (ends[0] <= ends[1]) cpus[count++] = (int) ends[0]++;
        text += strspn(text, " \t");
        if (*text != ',') return *text ? 0 : count;
        text++;
    }
}

static inline const char *tmac_format_cpus(const int *cpus, int count, char text[TMAC_CPU_TEXT_BYTES]) {
    bool has[TMAC_MAX_CPUS + 1] = {false};
    int used = 0;
    for (int i = 0; i < count; i++) has[cpus[i]] = true;
    for (int first = 0, last; first < TMAC_MAX_CPUS; first = last + 1) {
        for (last = first; has[last] && has[last + 1];) last++;
        if (!has[first]) continue;
        used += snprintf(text + used, TMAC_CPU_TEXT_BYTES - used, used ? ",%d" : "%d", first);
        if (last > first) used += snprintf(text + used, TMAC_CPU_TEXT_BYTES - used, "-%d", last);
    }
    text[used] = 0;
    return text;
}
