/* ggml allocates its buffers with posix_memalign. This one gives them the huge pages that our weights have. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#ifdef MADV_HUGEPAGE
#define HUGE_PAGE_BYTES (2 << 20)

int posix_memalign(void **memory, size_t alignment, size_t bytes) {
    if (bytes >= HUGE_PAGE_BYTES) alignment = HUGE_PAGE_BYTES;
    if (!(*memory = aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment))) return ENOMEM;
    if (bytes >= HUGE_PAGE_BYTES) madvise(*memory, bytes, MADV_HUGEPAGE);
    return 0;
}
#endif
