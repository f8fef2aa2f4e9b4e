#if defined(__linux__)
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "affinity.h"

#define LOAD_THREADS 16 /* a prime core returns when more tasks are runnable than the other big cores can take */
#define TICK_MICROSECONDS 5000
#define WAKING_TICKS 400
#define LOOKING_TICKS 60

int tmac_os_current_cpu(void) { return sched_getcpu(); }
bool tmac_os_is_android(void) { return !access("/system/bin/linker64", F_OK); }

bool tmac_os_parks_cores(void) {
    return tmac_os_is_android() || !access("/sys/devices/system/cpu/cpu0/core_ctl", F_OK);
}

static cpu_set_t own_mask(void) {
    cpu_set_t mask;
    if (sched_getaffinity(0, sizeof mask, &mask)) CPU_ZERO(&mask);
    return mask;
}

void tmac_os_leave_cpu(int cpu) {
    if (cpu < 0 || cpu != sched_getcpu() || tmac_os_parks_cores())
        return; /* a mask read there would lack parked cores */
    cpu_set_t allowed = own_mask(), others = allowed;
    CPU_CLR(cpu, &others);
    if (CPU_COUNT(&others) && !sched_setaffinity(0, sizeof others, &others))
        sched_setaffinity(0, sizeof allowed, &allowed);
}

void tmac_os_yield(void) { sched_yield(); }

static void unpin(void) {
    cpu_set_t all;
    memset(&all, 0xff, sizeof all);
    sched_setaffinity(0, sizeof all, &all);
}

bool tmac_os_pin(const int *cpus, int count) {
    cpu_set_t wanted;
    CPU_ZERO(&wanted);
    for (int i = 0; i < count; i++) CPU_SET(cpus[i], &wanted);
    if (sched_setaffinity(0, sizeof wanted, &wanted)) return false;
    cpu_set_t granted = own_mask();
    return CPU_EQUAL(&wanted, &granted);
}

/* Some kernels do not widen a mask when cores return, so it is asked for again and again. */
static void *make_load(void *is_over) {
    while (!*(atomic_bool *) is_over) {
        unpin();
        for (int spins = 0; spins < 100000 && !*(atomic_bool *) is_over; spins++) {}
    }
    return NULL;
}

/* Loads every core until `is_done`, for at most so many ticks. */
static bool under_load(int ticks, bool (*is_done)(void *), void *argument) {
    bool done = is_done(argument);
    if (done || !tmac_os_parks_cores()) return done;
    atomic_bool is_over = false;
    pthread_t threads[LOAD_THREADS];
    int started = 0;
    while (started < LOAD_THREADS && !pthread_create(&threads[started], NULL, make_load, &is_over)) started++;
    while (ticks-- && !(done = is_done(argument))) usleep(TICK_MICROSECONDS);
    is_over = true;
    while (started) pthread_join(threads[--started], NULL);
    return done;
}

typedef struct {
    const int *cpus;
    int count;
    cpu_set_t granted;
} request;

static bool pin_all(void *argument) { return tmac_os_pin(((request *) argument)->cpus, ((request *) argument)->count); }

bool tmac_os_pin_awake(const int *cpus, int count) {
    return under_load(WAKING_TICKS, pin_all, &(request){.cpus = cpus, .count = count});
}

/* A mask cannot be put back as it was, because reading it hides the parked cores. So trials get a thread of their own.
 */
static void on_spare_thread(void *(*job)(void *), void *argument) {
    pthread_t thread;
    if (!pthread_create(&thread, NULL, job, argument)) pthread_join(thread, NULL);
}

static cpu_set_t allowed, awake_at_start;

static void *find_awake(void *mask) {
    unpin();
    *(cpu_set_t *) mask = own_mask();
    return NULL;
}

static bool widen_allowed(void *unused) {
    cpu_set_t visible = own_mask();
    CPU_OR(&allowed, &allowed, &visible);
    return false;
}

static void note_allowed(void) {
    cpu_set_t both;
    awake_at_start = allowed = own_mask();
    if (!tmac_os_parks_cores()) return;
    on_spare_thread(find_awake, &awake_at_start);
    CPU_AND(&both, &allowed, &awake_at_start);
    if (CPU_EQUAL(&both, &awake_at_start)) memset(&allowed, 0xff, sizeof allowed); /* only parking narrows it */
    else under_load(LOOKING_TICKS, widen_allowed, NULL);
}

void tmac_os_note_allowed_cores(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, note_allowed);
}

/* One at a time, because some kernels grant a parked core only to a thread that asks for no other. */
static bool try_each(void *argument) {
    request *asked = argument;
    bool has_all = true;
    for (const int *cpu = asked->cpus; cpu < asked->cpus + asked->count; cpu++) {
        if (!CPU_ISSET(*cpu, &allowed) || CPU_ISSET(*cpu, &asked->granted)) continue;
        if (tmac_os_pin(cpu, 1)) CPU_SET(*cpu, &asked->granted);
        else has_all = false;
    }
    unpin();
    return has_all;
}

static void *wake_each(void *asked) {
    under_load(WAKING_TICKS, try_each, asked);
    return NULL;
}

int tmac_os_keep_granted(int *cpus, int count) {
    tmac_os_note_allowed_cores();
    request asked = {.cpus = cpus, .count = count};
    CPU_AND(&asked.granted, &allowed, &awake_at_start);
    if (tmac_os_parks_cores()) on_spare_thread(wake_each, &asked);
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (CPU_ISSET(cpus[i], &asked.granted)) cpus[kept++] = cpus[i];
    return kept;
}

static void *stay_busy(void *argument) {
    int cpu = (int) (intptr_t) argument;
    pthread_setschedparam(pthread_self(), SCHED_IDLE, &(struct sched_param){0});
    for (;;) {
        if (sched_getcpu() == cpu || tmac_os_pin(&cpu, 1)) sched_yield();
        else usleep(TICK_MICROSECONDS);
    }
    return NULL;
}

void tmac_os_keep_awake(int cpu) {
    static atomic_bool is_kept[TMAC_MAX_CPUS];
    pthread_t thread;
    if (!atomic_exchange(&is_kept[cpu], true) && !pthread_create(&thread, NULL, stay_busy, (void *) (intptr_t) cpu))
        pthread_detach(thread);
}
#endif
