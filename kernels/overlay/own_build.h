// What tmac's own programs have beyond an app's llama.cpp: they start the kernels themselves, and log to stderr.
#pragma once

#include "tmac_hooks.h"

namespace tmac {

// The one for all models of the process, with the kcfg of TMAC_KCFG_FILE. Null if it cannot be made.
tmac_runtime *shared_runtime();

ggml_backend_buffer_type_t buffer_type();

// As GGUF tools call it, such as "Q6_K".
std::string type_name_of(const ggml_tensor *weight);

// Prints which of a model's matrices the buffer type has taken, and which it has left.
void report_loaded(const named_tensors &tensors, bool may_repack);

// Before the buffer is first written. It is only a hint.
void ask_for_huge_pages(ggml_backend_buffer_t buffer);

// Whether a graph's results, either of which may be null, are free of NaN and overflow. If not, it logs an error.
bool are_finite(const ggml_tensor *hidden_state, const ggml_tensor *logits);

}  // namespace tmac
