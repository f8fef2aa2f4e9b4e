// ggml's flash attention, on the generated kernels.
#pragma once

#include "traits.h"

namespace tmac {

// From now on, for every model of the process, unless the kcfg leaves attention to ggml. Throws if a kernel is wrong.
void take_over_attention();

// Null for a flash attention that stays with ggml.
ggml::cpu::tensor_traits *attention_for(const ggml_tensor *op);

}  // namespace tmac
