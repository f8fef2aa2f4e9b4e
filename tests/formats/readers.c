/* What the runtime's readers make of a text, in forms that ctypes can take. */
#include "cores.h"
#include "kcfg.h"

const char *core_id(char *cpuinfo, int cpu) {
    static tmac_cores cores;
    tmac_cores_parse(cpuinfo, &cores, NULL);
    return cores.ids[tmac_core_type(&cores, cpu)];
}

tmac_kcfg *load_kcfg(const char *path, tmac_error *error) {
    tmac_kcfg *kcfg = NULL;
    tmac_kcfg_load(path, &kcfg, error);
    return kcfg;
}
