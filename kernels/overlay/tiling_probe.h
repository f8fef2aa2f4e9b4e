// A file of T-MAC's does not record its tiling, and with the wrong one its weights are shuffled.
#pragma once

#include "llama.h"

namespace tmac {

// For the model that was loaded last. False, with an error in the log, if its kcfg's tiling makes nonsense of it.
bool has_plausible_tiling(llama_model *model);

}  // namespace tmac
