/* Reads a kcfg.ini. tests/formats/test_both_readers.py compares it with Python's reader. */
#pragma once

#include "tmac.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tmac_kcfg tmac_kcfg;

tmac_status tmac_kcfg_load(const char *path, tmac_kcfg **kcfg, tmac_error *error);
tmac_status tmac_kcfg_parse(const char *text, tmac_kcfg **kcfg, tmac_error *error);
void tmac_kcfg_free(tmac_kcfg *kcfg);

/* NULL if the kcfg, the section or the key is absent. */
const char *tmac_kcfg_get(const tmac_kcfg *kcfg, const char *section, const char *key);

int32_t tmac_kcfg_table_bits(const tmac_kcfg *kcfg);
bool tmac_kcfg_has_schedules(const tmac_kcfg *kcfg);
bool tmac_kcfg_has_tilings(const tmac_kcfg *kcfg);

/* Completes an INT_N tensor whose rows, cols and bits are set, from T-MAC's section for that shape. */
tmac_status tmac_kcfg_tiling(const tmac_kcfg *kcfg, tmac_tensor *tensor, tmac_error *error);

#ifdef __cplusplus
}
#endif
