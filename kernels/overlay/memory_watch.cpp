#include "memory_watch.h"

#include <cstdio>

#include "ggml.h"
#include "os/affinity.h"
#include "session.h"

namespace {

constexpr long harmless_swap_kib = 32 << 10;

// adbd shields its children from the killer, so a model that is too large would take the user's apps down first.
__attribute__((constructor)) void be_first_to_be_killed() {
    if (FILE *file = tmac_os_is_android() ? fopen("/proc/self/oom_score_adj", "w") : nullptr) {
        fputs("1000", file);
        fclose(file);
    }
}

long swapped_kib() {
    FILE *file = fopen("/proc/self/status", "r");
    long kib = 0;
    for (char line[256]; file && fgets(line, sizeof line, file);) sscanf(line, "VmSwap: %ld", &kib);
    if (file) fclose(file);
    return kib;
}

}  // namespace

void tmac::watch_memory() {
    static int64_t next_look = 0;
    if (ggml_time_us() < next_look) return;
    next_look = ggml_time_us() + 1'000'000;
    if (long kib = swapped_kib(); kib > harmless_swap_kib) {
        tmac_ggml_warn("%ld MiB of this program has been swapped out, which makes it slow. Close other apps, "
                       "or use a smaller model or context.",
                       kib >> 10);
        next_look = INT64_MAX;
    }
}
