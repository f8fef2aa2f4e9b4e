// What llama.cpp's loader asks of the overlay, beside the buffer type itself.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "attention.h"
#include "in_place.h"
#include "product.h"
#include "status.h"
#include "tmac_hooks.h"

namespace tmac {

ggml_backend_buffer_type_t buffer_type_for(const ggml_tensor *weight, ggml_op op) {
    if (!can_multiply(weight, op)) {
        tmac_error error;
        tmac_fail(&error, TMAC_ERROR_MISSING_KERNEL, "Pack the model again with `tmac pack`",
                  "missing kernel: %s is stored as INT_N, which only matrix products can read", weight->name);
        refuse(error);
    }
    plan_for(weight);
    return buffer_type();
}

bool has_tensors_to_repack(const std::vector<const ggml_tensor *> &in_file) {
    return std::any_of(in_file.begin(), in_file.end(), wants);
}

// Other models are left alone, so that one of floats is a reference that shares nothing with the kernels.
void finish_loading(const std::vector<std::pair<std::string, ggml_tensor *>> &tensors, bool may_repack) {
    auto is_low_bit = [](const auto &named) { return describe(named.second).has_value(); };
    if (may_repack && std::any_of(tensors.begin(), tensors.end(), is_low_bit)) {
        take_over_attention();
        for (const auto &[name, tensor] : tensors) take_over_in_place(tensor);
    }
    report_loaded(tensors);
}

// The file's pages would otherwise stay resident beside their repacked copy. An output layer can be a fifth of a model,
// so they go as they are read.
void repack_from_mapping(ggml_tensor *held, const void *data) {
    uintptr_t page = sysconf(_SC_PAGESIZE), start = reinterpret_cast<uintptr_t>(data), first = start / page * page;
    repack(held, data, [&] { madvise(reinterpret_cast<void *>(first), start + ggml_nbytes(held) - first, MADV_DONTNEED); });
}

}  // namespace tmac
