/* Puts ggml's threads on the cores that the tuner chose, one to a core. insertions.toml calls these. */
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The thread count where the user gives none. `otherwise` is the program's own choice. */
int tmac_usual_threads(int otherwise);

/* Before each graph: how many of the `wanted` threads get a core. `mask` is the user's -C, or all false. */
int tmac_place_threads(int wanted, const bool *mask, int mask_size);

/* Each thread calls this as a graph starts, because its core may have been parked since the last one. */
void tmac_take_core(int thread);

/* The caller's thread is let go after a graph, or the threads that it starts would inherit its one core. */
void tmac_leave_core(void);

#ifdef __cplusplus
}
#endif
