// What llama.cpp's loader asks of the overlay, beside the buffer type itself.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <stdexcept>

#include "status.h"
#include "tmac_hooks.h"

namespace tmac {

ggml_backend_buffer_type_t buffer_type_for(const ggml_tensor *weight, ggml_op op) {
    if (!can_multiply(weight, op)) {
        tmac_error error;
        char line[TMAC_ERROR_LINE_BYTES];
        tmac_fail(&error, TMAC_ERROR_MISSING_KERNEL, "Pack the model again with `tmac pack`",
                  "missing kernel: %s is stored as INT_N, which only matrix products can read", weight->name);
        throw std::runtime_error(tmac_error_line(&error, line));
    }
    plan_for(weight);
    return buffer_type();
}

bool has_tensors_to_repack(const std::vector<const ggml_tensor *> &in_file) {
    return std::any_of(in_file.begin(), in_file.end(), wants);
}

// The file's pages would otherwise stay resident beside their repacked copy. An output layer can be a fifth of a model,
// so they go as they are read.
void repack_from_mapping(ggml_tensor *held, const void *data) {
    uintptr_t page = sysconf(_SC_PAGESIZE), start = reinterpret_cast<uintptr_t>(data), first = start / page * page;
    repack(held, data, [&] { madvise(reinterpret_cast<void *>(first), start + ggml_nbytes(held) - first, MADV_DONTNEED); });
}

}  // namespace tmac
