/* Holding threads on cores. A phone parks its big cores while they are idle, and refuses them until load wakes them. */
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TMAC_MAX_CPUS 1024

/* Negative if the system does not say. */
int tmac_os_current_cpu(void);

/* If the calling thread is on this core and may use another, it moves there. It is held to none afterwards. */
void tmac_os_leave_cpu(int cpu);
/* Lets a thread run that waits for this core. */
void tmac_os_yield(void);

bool tmac_os_is_android(void);
bool tmac_os_parks_cores(void);

/* Notes the cores that the process was started on, as by taskset. Call it before any thread is pinned. */
void tmac_os_note_allowed_cores(void);

/* Keeps, in their order, those of `cpus` that this process may have and can wake, and returns how many they are. */
int tmac_os_keep_granted(int *cpus, int count);

/* Gives the calling thread exactly these cores. The kernel narrows a mask in silence, so the result is read back. */
bool tmac_os_pin(const int *cpus, int count);

/* The same, with up to two seconds of load if a core is parked. */
bool tmac_os_pin_awake(const int *cpus, int count);

/* From now on a thread of the lowest priority keeps this core from being parked. */
void tmac_os_keep_awake(int cpu);

#ifdef __cplusplus
}
#endif
