// ggml's two matrix products and its lookup of rows, on weights that the buffer type has repacked.
#pragma once

#include "tmac.h"
#include "traits.h"

namespace tmac {

// Tensors of one type and shape share one.
struct planned_product : ggml::cpu::tensor_traits {
    tmac_plan *plan = nullptr;
    bool serves_lookups = false;

    // Experts lie one after another, each repacked by itself.
    size_t matrix_bytes() const { return GGML_PAD(tmac_plan_weight_bytes(plan), TMAC_ALIGNMENT); }

    bool work_size(int threads, const ggml_tensor *op, size_t &size) override;
    bool compute_forward(ggml_compute_params *params, ggml_tensor *y) override;
};

long long products_run();

tmac_thread thread_of(const ggml_compute_params *params);

// Throws, for llama.cpp's loader to report.
[[noreturn]] void refuse(const tmac_error &error);

// Where ggml has no way to pass a failure on.
[[noreturn]] void stop(const tmac_error &error);

}  // namespace tmac
