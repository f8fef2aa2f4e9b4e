#define _GNU_SOURCE
#include "cores.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

static char ids[TMAC_MAX_CORE_TYPES][48] = {"unknown"};
static int type_count = 1;
static unsigned char type_of_cpu[CPU_SETSIZE];
static pthread_once_t once = PTHREAD_ONCE_INIT;

static void record(int cpu, const char *id) {
    int type = 1;
    while (type < type_count && strcmp(ids[type], id)) type++;
    if (cpu < 0 || cpu >= CPU_SETSIZE || type == TMAC_MAX_CORE_TYPES) return;
    if (type == type_count) snprintf(ids[type_count++], sizeof ids[0], "%s", id);
    type_of_cpu[cpu] = type;
}

/* "CPU part" on ARM and "model" on x86 are the last of their core's identifying lines. */
static void read_cpuinfo(void) {
    FILE *file = fopen("/proc/cpuinfo", "r");
    char line[4096], id[48], vendor[16] = "";
    int cpu = -1, family = 0, model;
    unsigned implementer = 0, variant = 0, part;
    while (file && fgets(line, sizeof line, file)) {
        sscanf(line, "processor : %d", &cpu);
        sscanf(line, "CPU implementer : %x", &implementer);
        sscanf(line, "CPU variant : %x", &variant);
        sscanf(line, "vendor_id : %15[A-Za-z]", vendor);
        sscanf(line, "cpu family : %d", &family);
        if (sscanf(line, "CPU part : %x", &part) == 1)
            snprintf(id, sizeof id, "%02x-%03x-%x", implementer, part, variant);
        else if (sscanf(line, "model : %d", &model) == 1)
            snprintf(id, sizeof id, "%s-%d-%d", vendor, family, model);
        else
            continue;
        record(cpu, id);
    }
    if (file) fclose(file);
}

int tmac_core_type_count(void) {
    pthread_once(&once, read_cpuinfo);
    return type_count;
}

const char *tmac_core_type_id(int type) {
    pthread_once(&once, read_cpuinfo);
    return ids[type];
}

int tmac_current_core_type(void) {
    pthread_once(&once, read_cpuinfo);
    int cpu = sched_getcpu();
    return cpu >= 0 && cpu < CPU_SETSIZE ? type_of_cpu[cpu] : 0;
}
