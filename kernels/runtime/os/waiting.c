#define _GNU_SOURCE
#include "waiting.h"

#include <limits.h>
#include <sched.h>
#include <stdint.h>
#include <time.h>

#ifdef __linux__
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

static void sleep_on(atomic_int *word, int old) { syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, old, NULL); }
static void wake_all(atomic_int *word) { syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX); }
#else
static void sleep_on(atomic_int *word, int old) {
    (void) word;
    (void) old;
    sched_yield();
}

static void wake_all(atomic_int *word) { (void) word; }
#endif

enum {
    SPIN_NANOSECONDS = 50000, /* about what it costs to sleep and be woken */
    SPINS_BETWEEN_CLOCKS = 64,
};

static atomic_int sleepers;

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

void tmac_os_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
}

void tmac_os_wait_for_change(atomic_int *word, int old) {
    for (int64_t deadline = 0, now = 0; now <= deadline;) {
        for (int spin = 0; spin < SPINS_BETWEEN_CLOCKS; spin++, tmac_os_relax())
            if (*word != old) return;
        now = nanoseconds();
        if (!deadline) deadline = now + SPIN_NANOSECONDS;
    }
    sleepers++;
    while (*word == old) sleep_on(word, old);
    sleepers--;
}

void tmac_os_advance(atomic_int *word) {
    ++*word;
    if (sleepers) wake_all(word);
}
