/* The keys of tmac's sections of a kcfg. tmac_py/formats/kcfg_keys.py has the same rules, since an app reads a kcfg
 * without Python, and Python without a compiler. tests/formats/test_both_readers.py compares the two. */
#pragma once

#include <stdbool.h>

/* Any key may be a note, except one that is nearly a setting, or a setting in a section where it would do nothing. */
bool tmac_is_mistaken_key(const char *section, const char *key);
bool tmac_is_mistaken_section(const char *section);
