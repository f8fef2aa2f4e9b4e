#include "placement.h"

#include "cpu_list.h"
#include "os/os.h"
#include "runtime.h"
#include "status.h"

typedef struct {
    long capacity, rank, max_khz, first_of_cluster; /* in the order in which they rank a core */
    int cpu, type;
    bool is_little, is_chosen;
} core;

static long sysfs_number(int cpu, const char *name) {
    char path[96];
    size_t size;
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/%s", cpu, name);
    char *text = tmac_os_read_file(path, 32, &size);
    long number = text ? atol(text) : 0;
    free(text);
    return number;
}

static core describe(const tmac_runtime *runtime, int cpu) {
    core found = {.cpu = cpu, .type = runtime->cores.type_of_cpu[cpu], .first_of_cluster = cpu};
#if defined(__aarch64__) /* x86 cores report turbo limits that differ from core to core */
    const tmac_design *design = runtime->designs;
    while (strncmp(design->id, runtime->cores.ids[found.type], strlen(design->id))) design++;
    found.rank = design->rank;
    found.is_little = design->is_little;
    found.max_khz = sysfs_number(cpu, "cpufreq/cpuinfo_max_freq");
#endif
    found.capacity = sysfs_number(cpu, "cpu_capacity");
    return found;
}

static int list_cores(const tmac_runtime *runtime, core *cores) {
    int count = 0;
    bool has_capacities = true;
    for (int cpu = 0; cpu < TMAC_MAX_CPUS; cpu++) {
        if (!runtime->cores.is_listed[cpu]) continue;
        cores[count] = describe(runtime, cpu);
        has_capacities &= cores[count++].capacity > 0;
    }
    for (core *own = cores; own < cores + count; own++) {
        const core *first = cores;
        while (first->type != own->type || first->max_khz != own->max_khz) first++;
        own->first_of_cluster = first->cpu;
        own->capacity = has_capacities ? first->capacity : 0;
    }
    return count;
}

static int best_first(const void *left, const void *right) {
    const core *a = left, *b = right;
    long leads[] = {b->is_chosen - a->is_chosen,
                    b->capacity - a->capacity,
                    b->rank - a->rank,
                    b->max_khz - a->max_khz,
                    b->first_of_cluster - a->first_of_cluster,
                    a->cpu - b->cpu};
    for (size_t i = 0; i < sizeof leads / sizeof *leads; i++)
        if (leads[i]) return leads[i] < 0 ? -1 : 1;
    return 0;
}

/* A kcfg that has schedules must have them for this core, or its numbers mean another device's cores. */
static bool is_meant(const tmac_runtime *runtime, int cpu) {
    char section[96];
    snprintf(section, sizeof section, "tmac.core.%s", runtime->cores.ids[runtime->cores.type_of_cpu[cpu]]);
    return runtime->cores.is_listed[cpu] &&
           (!tmac_kcfg_has_schedules(runtime->kcfg) || tmac_kcfg_get(runtime->kcfg, section, "isa"));
}

static tmac_status choose_by_kcfg(const tmac_runtime *runtime, core *cores, tmac_placement *p, tmac_error *error) {
    const char *cpus = tmac_kcfg_get(runtime->kcfg, "tmac", "cpus"),
               *threads = tmac_kcfg_get(runtime->kcfg, "tmac", "threads");
    if (!cpus || !p->count) return TMAC_OK;
    int count = tmac_parse_cpus(cpus, p->cpus, TMAC_MAX_CPUS);
    bool is_number = threads && strlen(threads) < 10 && !threads[strspn(threads, "0123456789")];
    if (!count || !is_number || atoi(threads) < 1 || atoi(threads) > count)
        return tmac_fail(error, TMAC_ERROR_KCFG,
                         "Write them as in `cpus = 4-7` and `threads = 4`, with no more threads "
                         "than cores",
                         "cpus or threads in [tmac] of the kcfg is malformed");
    for (int i = 0; i < count; i++)
        if (!is_meant(runtime, p->cpus[i]))
            return tmac_fail(error, TMAC_ERROR_KCFG, "Run `tmac tune` for this device",
                             "the kcfg's cores %.40s are those of another device", cpus);
    for (core *own = cores; own < cores + p->count; own++) {
        for (int i = 0; i < count; i++) own->is_chosen |= own->cpu == p->cpus[i];
        p->chosen += own->is_chosen;
    }
    p->threads = atoi(threads);
    return TMAC_OK;
}

/* One big core alone is slower than all the cores together. */
static void choose_big_cores(core *cores, tmac_placement *p) {
    int big = 0;
    for (int i = 0; i < p->count; i++) big += !cores[i].is_little;
    if (big < 2 || big == p->count) return;
    for (int i = 0; i < p->count; i++) cores[i].is_chosen = !cores[i].is_little;
    p->threads = p->chosen = big;
}

tmac_status tmac_place(const tmac_runtime *runtime, tmac_placement *p, tmac_error *error) {
    *p = (tmac_placement){0};
    core *cores = malloc(TMAC_MAX_CPUS * sizeof *cores);
    if (!cores) return tmac_out_of_memory(error);
    p->count = list_cores(runtime, cores);
    tmac_status status = choose_by_kcfg(runtime, cores, p, error);
    if (!p->chosen) choose_big_cores(cores, p);
    qsort(cores, p->count, sizeof *cores, best_first);
    for (int i = 0; i < p->count; i++) {
        p->cpus[i] = cores[i].cpu;
        p->is_mixed |= cores[i].first_of_cluster != cores->first_of_cluster;
    }
    free(cores);
    return status;
}
