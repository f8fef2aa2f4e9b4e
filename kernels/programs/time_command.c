/* time SOURCE ROWS COLS BITS GROUP_SIZE ZEROS  TOKENS COLD_BYTES READ_BYTES SAMPLE_NANOSECONDS
 *      MIN_ROUNDS MAX_ROUNDS MILLISECONDS CHECKED_COLS  NAME@CPUS...
 *
 * Checks each contender, and then times them all in interleaved rounds, one pinned thread to each of its CPUS. A NAME
 * is a schedule of products or of attention, a microkernel, "kcfg" for the plan's own kernels, "off" for those without
 * panels, or a peer's. With SAMPLE_NANOSECONDS 0, each sample passes over all the weights. It prints, as things happen:
 *
 *   checking I | wrong I | absent I | unpinned I | bytes I BYTES | midr N | checked
 *   time I NANOSECONDS | lost I | round CLOCK_NANOSECONDS CAP_KHZ
 */
#define _GNU_SOURCE
#include <string.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/auxv.h>
#endif

#include "choose.h"
#include "cpu_list.h"
#include "os/team.h"
#include "random.h"
#include "timing.h"
#include "verify.h"

enum {
    SOURCE,
    ROWS,
    COLS,
    BITS,
    GROUP_SIZE,
    ZEROS,
    TOKENS,
    COLD_BYTES,
    READ_BYTES,
    SAMPLE_NANOSECONDS,
    MIN_ROUNDS,
    MAX_ROUNDS,
    MILLISECONDS,
    CHECKED_COLS,
    NUMBERS
};

#define REST_MICROSECONDS 3000 /* lets the threads of another pool stop spinning */
#define ATTEMPTS 4             /* at a sample during which a core was taken away */

void check_core(contender *self, int thread) {
    int cpu = tmac_os_current_cpu();
    if (cpu >= 0 && cpu != self->cpus[thread]) self->has_lost_core = true;
}

/* A core that had to be woken would be parked again while the other contenders take their turns. */
static bool pin(int cpu) {
    if (tmac_os_pin(&cpu, 1)) return true;
    if (!tmac_os_pin_awake(&cpu, 1)) return false;
    tmac_os_keep_awake(cpu);
    return true;
}

void take_core(contender *self, int thread) {
    if (!pin(self->cpus[thread])) self->has_lost_core = true;
    check_core(self, thread);
}

typedef struct {
    contender *self;
    void (*part)(contender *self, const tmac_thread *thread);
    int64_t nanoseconds;
} team_sample;

static void take_part(void *argument, const tmac_thread *thread) {
    team_sample *sample = argument;
    take_core(sample->self, thread->index);
    if (thread->count > 1) thread->barrier(thread->context);
    int64_t start = now();
    sample->part(sample->self, thread);
    if (thread->count > 1) thread->barrier(thread->context);
    if (thread->index == 0) sample->nanoseconds = now() - start;
    check_core(sample->self, thread->index);
}

int64_t time_on_team(contender *self, void (*part)(contender *self, const tmac_thread *thread)) {
    team_sample sample = {self, part, 0};
    tmac_error error;
    require(tmac_team_run(self->threads, take_part, &sample, &error), &error);
    return sample.nanoseconds;
}

static void fill_workload(workload *w) {
    const tmac_tensor *t = &w->plan.tensor;
    for (int i = 0; i < 2; i++) {
        w->x[i] = allocate(w->tokens * t->cols * sizeof(float));
        tmac_random_activations(w->x[i], w->tokens * t->cols, 4 + i);
    }
    w->y = allocate(w->tokens * t->rows * sizeof(float));
    w->copies = w->repeats = w->cold_bytes / tmac_all_tiles_bytes(&w->plan) + 1;
}

/* Copies of a few random tiles, as the kernels take the same time whatever the values. Each layout has its own. */
static const uint8_t *weights_for(workload *w, const tmac_plan *plan) {
    uint8_t **weights = &w->weights[plan->format->layout];
    if (*weights) return *weights;
    tmac_plan few = tmac_sample_plan(plan, TMAC_MAX_TILE_ROWS, plan->tensor.cols);
    size_t piece = tmac_all_tiles_bytes(&few), total = w->copies * tmac_all_tiles_bytes(plan);
    *weights = allocate(total + tmac_plan_weight_bytes(&few));
    uint8_t *data = allocate(tmac_tensor_bytes(&few.tensor));
    tmac_error error;
    tmac_random_tensor(&few.tensor, data, 3);
    require(tmac_repack(&few, data, *weights, &error), &error);
    for (size_t at = piece; at < total; at += piece) memcpy(*weights + at, *weights, piece);
    return *weights;
}

typedef struct {
    tmac_plan plan;
    const uint8_t *weights;
    void *workspace;
} our_product;

/* The threads meet between products, as they do in llama.cpp. */
static void multiply_copies(contender *self, const tmac_thread *thread) {
    const workload *w = self->work;
    our_product *ours = self->own;
    for (size_t turn = w->next_copy; turn < w->next_copy + w->repeats; turn++) {
        if (turn > w->next_copy && thread->count > 1) thread->barrier(thread->context);
        tmac_input x = {w->x[turn % 2], w->plan.tensor.cols, NULL};
        tmac_output y = {w->y, w->plan.tensor.rows, NULL};
        tmac_error error;
        require(tmac_multiply(&ours->plan, ours->weights + turn % w->copies * self->bytes, x, y, w->tokens,
                              ours->workspace, thread, &error),
                &error);
    }
}

static int64_t sample_ours(contender *self) {
    int64_t nanoseconds = time_on_team(self, multiply_copies);
    self->work->next_copy += self->work->repeats;
    return nanoseconds / self->work->repeats;
}

static readiness make_ours(const char *schedule, int checked_cols, contender *self) {
    our_product *ours = self->own = allocate(sizeof *ours);
    ours->plan = self->work->plan;
    if (strcmp(schedule, "kcfg")) {
        tmac_error error;
        require(tmac_plan_force_named(&ours->plan, schedule, &error), &error);
        tmac_status status = tmac_verify(&ours->plan, checked_cols, &error);
        if (status == TMAC_ERROR_WRONG_KERNEL) return CONTENDER_WRONG;
        require(status, &error);
    }
    ours->weights = weights_for(self->work, &ours->plan);
    ours->workspace = allocate(tmac_workspace_bytes(&ours->plan, self->work->tokens));
    self->bytes = tmac_all_tiles_bytes(&ours->plan);
    self->sample = sample_ours;
    return CONTENDER_READY;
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
#if defined(__aarch64__) && defined(__linux__)
    enum { CPUID = 1 << 11 };
    unsigned long midr;
    if (!(getauxval(AT_HWCAP) & CPUID)) return;
    __asm__ volatile("mrs %0, midr_el1" : "=r"(midr));
    printf("midr %lu\n", midr);
#endif
}

/* A contender that cannot take part is left without `sample`. */
static void drop(contender *self, const char *why, int index) {
    self->sample = NULL;
    printf("%s %d\n", why, index);
}

static void enter(contender *self, int index, char *name, int checked_cols, peer_fn *make_peer) {
    char *cpus = strchr(name, '@');
    require_usage(cpus && (make_peer || !strchr(name, ':')), "a contender is SCHEDULE@CPUS");
    *cpus = 0;
    self->threads = tmac_parse_cpus(cpus + 1, self->cpus, TMAC_MAX_THREADS);
    printf("checking %d\n", index);
    if (!pin(*self->cpus)) return drop(self, "unpinned", index);
    if (index == 0) print_midr();
    readiness found = strchr(name, ':')            ? make_peer(name, self)
                      : !strncmp(name, "rows.", 5) ? make_attention(name, self)
                                                   : make_ours(name, checked_cols, self);
    if (found == CONTENDER_READY) printf("bytes %d %zu\n", index, self->bytes);
    else drop(self, found == CONTENDER_WRONG ? "wrong" : "absent", index);
}

/* Negative if there is no sample. */
static int64_t take_sample(contender *self, int index) {
    if (!self->sample) return -1;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        self->has_lost_core = false;
        int64_t nanoseconds = self->sample(self);
        if (!self->has_lost_core) return nanoseconds;
        printf("lost %d\n", index);
    }
    drop(self, "unpinned", index);
    return -1;
}

static void shorten_samples(workload *work, contender *contenders, int count, int64_t wanted_nanoseconds) {
    int64_t nanoseconds = -1;
    work->repeats = 1;
    for (int i = 0; i < count && nanoseconds < 0; i++) nanoseconds = take_sample(&contenders[i], i);
    if (nanoseconds >= 0) work->repeats = wanted_nanoseconds / (nanoseconds + 1) + 1;
}

int time_command(int argc, char **argv, peer_fn *make_peer) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    int count = argc - NUMBERS;
    require_usage(count > 0, "time has too few arguments");
    int64_t n[NUMBERS];
    for (int i = 0; i < NUMBERS; i++) n[i] = atoll(argv[i]);

    tmac_tensor shape = {n[SOURCE], n[ROWS], n[COLS], n[BITS], n[GROUP_SIZE], n[ZEROS]};
    workload work = {.tokens = n[TOKENS], .cold_bytes = n[COLD_BYTES], .read_bytes = n[READ_BYTES]};
    tmac_error error;
    require(tmac_plan_init(&work.plan, start_runtime(), &shape, &error), &error);
    int64_t deadline = now() + n[MILLISECONDS] * 1000000;
    fill_workload(&work);

    contender *contenders = allocate(count * sizeof(contender));
    for (int i = 0; i < count; i++) {
        contenders[i].work = &work;
        enter(&contenders[i], i, argv[NUMBERS + i], n[CHECKED_COLS], make_peer);
    }
    puts("checked");
    if (n[SAMPLE_NANOSECONDS]) shorten_samples(&work, contenders, count, n[SAMPLE_NANOSECONDS]);

    for (int round = 0; round < n[MAX_ROUNDS] && (round < n[MIN_ROUNDS] || now() < deadline); round++) {
        /* Back and forth, so that a drift favours no contender. */
        for (int turn = 0; turn < count; turn++) {
            int i = round % 2 ? count - 1 - turn : turn;
            if (make_peer) usleep(REST_MICROSECONDS);
            int64_t nanoseconds = take_sample(&contenders[i], i);
            if (nanoseconds >= 0) printf("time %d %lld\n", i, (long long) nanoseconds);
        }
        if (contenders[0].sample) pin(contenders[0].cpus[0]);
        printf("round %lld %ld\n", (long long) clock_probe(), frequency_cap(contenders[0].cpus[0]));
    }
    return 0;
}
