// Decoding with matrices of over 4 bits, such as an output layer. They stay in the file, and ggml does their prefill.
#pragma once

#include "traits.h"

namespace tmac {

// From now on, for all matrices of its type in the process, unless there is no kernel or the kcfg leaves the type to
// ggml. Throws if the kernel is wrong.
void take_over_in_place(const ggml_tensor *weight);

bool decodes_in_place(const ggml_tensor *weight);

// Null for an operation that stays with ggml.
ggml::cpu::tensor_traits *in_place_product_for(const ggml_tensor *op);

}  // namespace tmac
