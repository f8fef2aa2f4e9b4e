/* macOS pins no thread. It gives the performance cores to those of a high class of service, so pinning asks for that.
 */
#if defined(__APPLE__)
#include <pthread/qos.h>

#include "affinity.h"

int tmac_os_current_cpu(void) { return -1; }
void tmac_os_leave_cpu(int cpu) {}
void tmac_os_yield(void) {}
bool tmac_os_is_android(void) { return false; }
bool tmac_os_parks_cores(void) { return false; }
void tmac_os_note_allowed_cores(void) {}
int tmac_os_keep_granted(int *cpus, int count) { return count; }
bool tmac_os_pin(const int *cpus, int count) { return !pthread_set_qos_class_self_np(QOS_CLASS_USER_INTERACTIVE, 0); }
bool tmac_os_pin_awake(const int *cpus, int count) { return tmac_os_pin(cpus, count); }
void tmac_os_keep_awake(int cpu) {}
#endif
