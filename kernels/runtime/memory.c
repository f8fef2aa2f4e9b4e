#define _GNU_SOURCE
#include <sys/mman.h>

#include "plan.h"

void *tmac_allocate(size_t bytes) {
    void *memory = mmap(NULL, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return NULL;
    /* Decoding streams the weights, and small pages stop the hardware prefetcher every 4 KB. Only a hint. */
    madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

void tmac_release(void *memory, size_t bytes) {
    if (memory) munmap(memory, bytes + 1);
}
