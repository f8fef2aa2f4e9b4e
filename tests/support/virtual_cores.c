/* Preloaded into qemu, it gives the emulated program VIRTUAL_CORES cores to pin itself to, whatever the host has.
 * Cores in the hex mask of /virtual-cores/parked are refused, as a phone refuses its parked cores. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static __thread unsigned long own_mask;
static __thread int order = -1;
static int threads_seen;

static unsigned long read_mask(const char *path) {
    unsigned long mask = 0;
    FILE *file = fopen(path, "r");
    if (file && fscanf(file, "%lx", &mask) != 1) mask = 0;
    if (file) fclose(file);
    return mask;
}

static unsigned long allowed(void) {
    return ((1ul << atoi(getenv("VIRTUAL_CORES"))) - 1) & ~read_mask("/virtual-cores/parked");
}

/* The main thread's mask lies in a file, where it survives exec and where new threads find it. */
static const char *process_file(void) {
    static __thread char path[64];
    snprintf(path, sizeof path, "/virtual-cores/%d", getpid());
    return path;
}

static unsigned long current_mask(void) {
    if (!own_mask) own_mask = read_mask(process_file());
    return own_mask ? own_mask : (own_mask = allowed());
}

/* Threads take the cores of their mask in turn. */
static unsigned current_core(void) {
    unsigned long mask = current_mask();
    if (order < 0) order = __atomic_fetch_add(&threads_seen, 1, __ATOMIC_RELAXED);
    for (int skip = order % __builtin_popcountl(mask); skip; skip--) mask &= mask - 1;
    return __builtin_ctzl(mask);
}

long syscall(long number, ...) {
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall"), a[6];
    va_list arguments;
    va_start(arguments, number);
    for (int i = 0; i < 6; i++) a[i] = va_arg(arguments, long);
    va_end(arguments);
    if (number == SYS_getcpu) return *(unsigned *) a[0] = current_core(), 0;
    if (number == SYS_sched_getaffinity) {
        memset((void *) a[2], 0, (unsigned) a[1]);
        return *(unsigned long *) a[2] = current_mask(), 8;
    }
    if (number != SYS_sched_setaffinity) return real(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    unsigned long granted = *(unsigned long *) a[2] & allowed();
    if (!granted) return errno = EINVAL, -1;
    own_mask = granted;
    FILE *file = real(SYS_gettid) == getpid() ? fopen(process_file(), "w") : NULL;
    if (file) fprintf(file, "%lx", granted), fclose(file);
    return 0;
}
