/* All that the runtime asks of the operating system, besides tmac_allocate, tmac_release and the other headers here. */
#pragma once

#include "tmac.h"

/* Up to `max_bytes` of a file and a closing zero, for the caller to free. NULL if it cannot be read. */
char *tmac_os_read_file(const char *path, size_t max_bytes, size_t *size);

/* Why this thread's last call failed. */
const char *tmac_os_last_error(void);

/* One mutex for the whole library. */
void tmac_os_lock(void);
void tmac_os_unlock(void);

/* NULL if the CPU has the feature that /proc/cpuinfo calls `word`, and else its name for people. */
const char *tmac_os_missing_feature(const char *word);

/* Memory of the calling thread's own, aligned, and freed when it ends. It keeps its contents until it has to grow, and
 * then starts with TMAC_ALIGNMENT zeros. NULL when memory has run out. */
void *tmac_os_thread_memory(size_t bytes);
