// The CPU buffer type that repacks weights as they load, and multiplies by them on ggml's threads.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ggml-backend.h"
#include "tmac.h"

namespace tmac {

// Defined by whoever links the buffer type in, for types that only it knows. The overlay's is INT_N.
std::optional<tmac_tensor> describe_own_type(const ggml_tensor *weight);

// Of a matrix, or of one of a stack of experts. Nothing if no source reads its type.
std::optional<tmac_tensor> describe(const ggml_tensor *weight);

// The one for all models of the process, with the kcfg of TMAC_KCFG_FILE. Null if it cannot be made.
tmac_runtime *shared_runtime(tmac_error *error);

ggml_backend_buffer_type_t buffer_type();
bool holds(const ggml_tensor *weight);
bool is_tuned(const ggml_tensor *held);

// Fills a tensor from its bytes in the file, a few MiB at a time. Throws if they are damaged.
void repack(ggml_tensor *held, const void *data, const std::function<void()> &after_part);

bool can_multiply(const ggml_tensor *weight, ggml_op op);
// Whether the kernels read its type, and are expected to be faster on it than ggml's. Throws if the kcfg is unusable.
bool wants(const ggml_tensor *weight);

// Whether the kcfg says so of "attention", or of a type. Throws if it is unusable.
bool is_left_to_ggml(const std::string &subject);

// Chooses and checks its kernels. Throws if there are none.
void plan_for(const ggml_tensor *weight);

// For an embedding that is multiplied by too. Any other is better left in the mapped file, and is declined.
void allow_lookups(const ggml_tensor *weight);

// As GGUF tools call it, such as "Q6_K".
std::string type_name_of(const ggml_tensor *weight);

// Prints which of a model's matrices the buffer type has taken, and which it has left.
void report_loaded(const std::vector<std::pair<std::string, ggml_tensor *>> &tensors);

}  // namespace tmac
