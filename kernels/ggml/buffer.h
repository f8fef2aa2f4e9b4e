// The CPU buffer type that repacks weights as they load, and multiplies by them on ggml's threads.
#pragma once

#include <optional>
#include <vector>

#include "ggml-backend.h"
#include "tmac.h"

namespace tmac {

// Defined by whoever links the buffer type in, for types that only it knows. The overlay's is INT_N.
std::optional<tmac_tensor> describe_own_type(const ggml_tensor *weight);

// Nothing if no source reads this tensor's type, or if it is no matrix.
std::optional<tmac_tensor> describe(const ggml_tensor *weight);

// The one for all models of the process, with the kcfg of TMAC_KCFG_FILE. Null if it cannot be made.
tmac_runtime *shared_runtime(tmac_error *error);

ggml_backend_buffer_type_t buffer_type();
bool holds(const ggml_tensor *weight);

// Chooses and checks its kernels. Throws if there are none.
void plan_for(const ggml_tensor *weight);

// Prints how many of the file's tensors the buffer type has taken in this context.
void report_loaded(ggml_context *context, const std::vector<const ggml_tensor *> &in_file);

}  // namespace tmac
