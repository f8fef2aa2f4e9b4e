/* time LAYOUT TOKENS COLD_BYTES MIN_ROUNDS MAX_ROUNDS MILLISECONDS CHECKED_COLS SCHEDULE@CPUS...
 *
 * Checks each candidate, and then times them all in interleaved rounds, one pinned thread to each of its CPUS.
 * The schedule "kcfg" is what TMAC_KCFG_FILE gives each core. It prints, as things happen:
 *
 *   checking I | checked | wrong I TEXT | unpinned I | time I NANOSECONDS | round CLOCK_NANOSECONDS CAP_KHZ | midr N
 */
#define _GNU_SOURCE
#include <string.h>
#include <sys/auxv.h>

#include "cpu_list.h"
#include "stream.h"
#include "team.h"

#define SAMPLE_NANOSECONDS 2000000

typedef struct {
    tmac_plan plan;
    int cpus[TMAC_MAX_THREADS], threads;
    bool dropped;
} candidate;

static struct {
    stream stream;
    int64_t next, repeats, nanoseconds;
    bool unpinned;
} bench;

static void take_sample(void *argument, const tmac_thread *thread) {
    candidate *c = argument;
    int cpu = c->cpus[thread->index];
    bool pinned = tmac_pin(&cpu, 1) && sched_getcpu() == cpu;
    if (thread->count > 1) thread->barrier(thread->context);
    int64_t start = now();
    for (int64_t i = 0; i < bench.repeats; i++) stream_multiply(&bench.stream, &c->plan, bench.next + i, thread);
    if (thread->index == 0) bench.nanoseconds = (now() - start) / bench.repeats;
    if (!pinned || sched_getcpu() != cpu) __atomic_store_n(&bench.unpinned, true, __ATOMIC_RELAXED);
}

static bool sample(candidate *c, int index) {
    tmac_error error;
    bench.unpinned = false;
    if (!tmac_team_run(c->threads, take_sample, c, &error)) die(error.text);
    bench.next += bench.repeats;
    if (bench.unpinned) c->dropped = true, printf("unpinned %d\n", index);
    return !c->dropped;
}

/* A fixed chain of dependent operations: its time follows the core's clock and nothing else. */
static int64_t clock_probe(void) {
    int64_t best = INT64_MAX;
    for (int attempt = 0; attempt < 3; attempt++) {
        int64_t start = now();
        uint64_t value = 1;
        for (int i = 0; i < 50000; i++) {
            value = value * value + 1;
            __asm__ volatile("" : "+r"(value));
        }
        int64_t took = now() - start;
        best = took < best ? took : best;
    }
    return best;
}

static long frequency_cap(int cpu) {
    char path[96];
    long khz = 0;
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/cpufreq/scaling_max_freq", cpu);
    FILE *file = fopen(path, "r");
    if (file && fscanf(file, "%ld", &khz) != 1) khz = 0;
    if (file) fclose(file);
    return khz;
}

static void print_midr(void) {
#if defined(__aarch64__)
    enum { CPUID = 1 << 11 };
    unsigned long midr;
    if (!(getauxval(AT_HWCAP) & CPUID)) return;
    __asm__ volatile("mrs %0, midr_el1" : "=r"(midr));
    printf("midr %lu\n", midr);
#endif
}

static void prepare(candidate *c, int index, const tmac_plan *plan, int checked_cols, char *text) {
    char *cpus = strchr(text, '@');
    if (!cpus) die("a candidate is SCHEDULE@CPUS");
    *cpus = 0;
    c->plan = *plan;
    c->threads = tmac_parse_cpus(cpus + 1, c->cpus, TMAC_MAX_THREADS);
    printf("checking %d\n", index);
    if (!tmac_pin(c->cpus, 1)) {
        c->dropped = true, printf("unpinned %d\n", index);
        return;
    }
    if (index == 0) print_midr();
    if (!strcmp(text, "kcfg")) return;
    tmac_choice choice;
    tmac_error error;
    if (!tmac_plan_find(plan, text, &choice, &error)) die(error.text);
    tmac_plan_force(&c->plan, choice);
    if (!tmac_verify(plan, choice, checked_cols, &error)) c->dropped = true, printf("wrong %d %s\n", index, error.text);
}

int time_command(int argc, char **argv) {
    int count = argc - LAYOUT_ARGUMENTS - 6;
    if (count < 1) die("time has too few arguments");
    tmac_plan plan = plan_or_die(argv);
    argv += LAYOUT_ARGUMENTS;
    int min_rounds = atoi(argv[2]), max_rounds = atoi(argv[3]);
    int64_t deadline = now() + atoll(argv[4]) * 1000000;

    candidate *candidates = allocate_or_die(count * sizeof(candidate));
    for (int i = 0; i < count; i++) prepare(&candidates[i], i, &plan, atoi(argv[5]), argv[6 + i]);
    puts("checked");

    bench.stream = stream_new(&plan, atoi(argv[0]), atoll(argv[1])), bench.repeats = 1;
    for (int i = 0; i < count; i++) {
        if (candidates[i].dropped || !sample(&candidates[i], i)) continue;
        bench.repeats = SAMPLE_NANOSECONDS / (bench.nanoseconds + 1) + 1;
        break;
    }

    for (int round = 0; round < max_rounds && (round < min_rounds || now() < deadline); round++) {
        /* Back and forth, so that a drift favours no candidate. */
        for (int turn = 0; turn < count; turn++) {
            int i = round % 2 ? count - 1 - turn : turn;
            if (!candidates[i].dropped && sample(&candidates[i], i)) printf("time %d %lld\n", i, (long long) bench.nanoseconds);
        }
        tmac_pin(candidates[0].cpus, 1);
        printf("round %lld %ld\n", (long long) clock_probe(), frequency_cap(candidates[0].cpus[0]));
    }
    return 0;
}
