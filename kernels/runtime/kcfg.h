/* Reads a kcfg.ini. tmac_py/intn/kcfg.py reads the same syntax. */
#pragma once

#include "layout.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tmac_kcfg tmac_kcfg;

tmac_kcfg *tmac_kcfg_load(const char *path, tmac_error *error);
void tmac_kcfg_free(tmac_kcfg *kcfg);

/* NULL if the kcfg, the section or the key is absent. */
const char *tmac_kcfg_get(const tmac_kcfg *kcfg, const char *section, const char *key);

bool tmac_kcfg_is_tuned(const tmac_kcfg *kcfg);

/* Completes a layout whose rows, cols and bits are set, from T-MAC's section for that shape. */
bool tmac_kcfg_layout(const tmac_kcfg *kcfg, tmac_layout *layout, tmac_error *error);

#ifdef __cplusplus
}
#endif
