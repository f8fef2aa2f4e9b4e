/* Which kind of core a thread is on. tmac_py/devices/cpu.py derives the same ids. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#define TMAC_MAX_CORE_TYPES 8

/* Type 0 is "unknown": a core that /proc/cpuinfo did not list when the program started. */
int tmac_core_type_count(void);
const char *tmac_core_type_id(int type);
int tmac_current_core_type(void);

#ifdef __cplusplus
}
#endif
