/* Preloaded into qemu, it gives the emulated program VIRTUAL_CORES cores to pin itself to, whatever the host has, and
 * parks them as a phone's kernel does. Its settings are hex numbers in files of /virtual-cores:
 *
 *   parked   cores that never come
 *   idle     cores that return while five threads are runnable, and are parked after 100 ms without work
 *   narrows  if set, a new mask loses the cores that are parked at that moment, for good
 *   lone     if set, a thread that asks for one idle core and no other gets it
 *   slept    seconds that the phone has spent asleep
 *
 * Nothing runs in the background. The state is brought up to date whenever a thread asks, so a busy host changes
 * little. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define WAKING_THREADS 5
#define PARKING_SECONDS 0.1
#define CENSUS_SECONDS 0.005
#define MAX_THREADS 256

typedef unsigned long mask;

/* For all processes of the phone. */
static struct {
    _Atomic mask awake;
    double last_used[64];
} *cores;

static struct thread {
    _Atomic int id;
    int core;
} threads[MAX_THREADS];

static __thread struct thread *self;
static __thread mask own_mask;
static __thread double last_asked, cpu_when_asked;
static __thread int order;
static long (*real)(long, ...);

static mask setting(const char *name) {
    char text[64];
    snprintf(text, sizeof text, "/virtual-cores/%s", name);
    int file = open(text, O_RDONLY | O_CLOEXEC), size = file < 0 ? 0 : read(file, text, sizeof text - 1);
    if (file >= 0) close(file);
    text[size > 0 ? size : 0] = 0;
    return strtoul(text, NULL, 16);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    static int (*read_clock)(clockid_t, struct timespec *);
    if (!read_clock) read_clock = dlsym(RTLD_NEXT, "clock_gettime");
    int status = read_clock(clock, time);
    if (clock == CLOCK_BOOTTIME) time->tv_sec += setting("slept");
    return status;
}

static double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static mask existing(void) {
    const char *count = getenv("VIRTUAL_CORES");
    if (!count) abort();
    return ((1ul << atoi(count)) - 1) & ~setting("parked");
}

static mask granted_of(mask asked) {
    bool is_lone = __builtin_popcountl(asked & existing()) == 1 && setting("lone");
    return asked & existing() & (is_lone ? ~0ul : cores->awake | ~setting("idle"));
}

/* A thread whose cores have all been parked is moved to the others. */
static mask current_mask(void) { return granted_of(own_mask) ?: granted_of(~0ul); }

/* Threads take the cores of their mask in turn. */
static int current_core(void) {
    mask left = current_mask();
    for (int skip = order % __builtin_popcountl(left); skip; skip--) left &= left - 1;
    return __builtin_ctzl(left);
}

static bool is_runnable(int id) {
    char text[128];
    snprintf(text, sizeof text, "/proc/self/task/%d/stat", id);
    int file = open(text, O_RDONLY | O_CLOEXEC), size = file < 0 ? 0 : read(file, text, sizeof text - 1);
    if (file >= 0) close(file);
    text[size > 0 ? size : 0] = 0;
    return strstr(text, ") R ");
}

static void update_parking(void) {
    static _Atomic double last_census;
    double now = seconds(CLOCK_MONOTONIC), cpu = seconds(CLOCK_THREAD_CPUTIME_ID), before = last_census;
    bool has_worked = (cpu - cpu_when_asked) * 20 > now - last_asked;
    last_asked = now;
    cpu_when_asked = cpu;
    if (has_worked) cores->last_used[self->core] = now;
    if (now < before + CENSUS_SECONDS || !setting("idle")) return;
    last_census = now;
    int runnable = 1;
    for (struct thread *other = threads; other < threads + MAX_THREADS; other++)
        if (other != self && other->id && is_runnable(other->id)) {
            runnable++;
            cores->last_used[other->core] = now;
        }
    for (int core = 0; core < 64; core++) {
        if (runnable >= WAKING_THREADS) {
            cores->last_used[core] = now;
            cores->awake |= 1ul << core;
        } else if (now > cores->last_used[core] + PARKING_SECONDS) {
            cores->awake &= ~(1ul << core);
        }
    }
}

static void enrol(mask inherited) {
    int id = real(SYS_gettid), none = 0;
    for (self = threads; self < threads + MAX_THREADS - 1 && !atomic_compare_exchange_strong(&self->id, &none, id);) {
        self++;
        none = 0;
    }
    own_mask = inherited;
    last_asked = seconds(CLOCK_MONOTONIC);
    self->core = current_core();
}

/* The main thread's mask lies in a file, where it survives exec. */
static const char *process_name(void) {
    static __thread char name[16];
    snprintf(name, sizeof name, "%d", getpid());
    return name;
}

static void after_fork(void) {
    memset(threads, 0, sizeof threads);
    enrol(own_mask);
}

__attribute__((constructor)) static void start(void) {
    if (real) return;
    real = dlsym(RTLD_NEXT, "syscall");
    int file = open("/virtual-cores/state", O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (ftruncate(file, sizeof *cores)) abort();
    cores = mmap(NULL, sizeof *cores, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    enrol(setting(process_name()) ?: ~0ul);
    pthread_atfork(NULL, NULL, after_fork);
}

struct birth {
    void *(*run)(void *), *argument;
    mask inherited;
    int order;
};

static pthread_key_t departure;
static void depart(void *thread) { ((struct thread *) thread)->id = 0; }

static void *be_born(void *argument) {
    struct birth birth = *(struct birth *) argument;
    free(argument);
    order = birth.order;
    enrol(birth.inherited);
    pthread_setspecific(departure, self);
    return birth.run(birth.argument);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument) {
    static _Atomic int born;
    start();
    struct birth *birth = malloc(sizeof *birth);
    *birth = (struct birth){run, argument, own_mask, born++}; /* the first is qemu's own helper */
    if (!birth->order) pthread_key_create(&departure, depart);
    return ((__typeof__(&pthread_create)) dlsym(RTLD_NEXT, "pthread_create"))(thread, attributes, be_born, birth);
}

static long set_mask(mask asked) {
    if (!granted_of(asked)) {
        errno = EINVAL;
        return -1;
    }
    own_mask = setting("narrows") ? granted_of(asked) : asked;
    self->core = current_core();
    char path[64];
    snprintf(path, sizeof path, "/virtual-cores/%s", process_name());
    FILE *file = real(SYS_gettid) == getpid() ? fopen(path, "w") : NULL;
    if (file) {
        fprintf(file, "%lx", own_mask);
        fclose(file);
    }
    return 0;
}

long syscall(long number, ...) {
    long a[6];
    va_list arguments;
    va_start(arguments, number);
    for (int i = 0; i < 6; i++) a[i] = va_arg(arguments, long);
    va_end(arguments);
    start();
    if (number != SYS_getcpu && number != SYS_sched_getaffinity && number != SYS_sched_setaffinity)
        return real(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    update_parking();
    self->core = current_core();
    if (number == SYS_getcpu) {
        *(unsigned *) a[0] = self->core;
        return 0;
    }
    if (number == SYS_sched_setaffinity) return set_mask(*(mask *) a[2]);
    memset((void *) a[2], 0, (unsigned) a[1]);
    *(mask *) a[2] = current_mask();
    return 8;
}
