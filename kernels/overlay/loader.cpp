// What llama.cpp's loader asks of the overlay, to open INT_N files and to hold a tied embedding once.
#include <algorithm>
#include <optional>
#include <stdexcept>
#include <utility>

#include "status.h"
#include "tmac_hooks.h"

namespace tmac {
namespace {

thread_local std::optional<tmac_error> failure;
thread_local std::string model_path;

// For llama.cpp's loader to report.
[[noreturn]] void refuse(const tmac_error &error) {
    char line[TMAC_ERROR_LINE_BYTES];
    throw std::runtime_error(tmac_error_line(&error, line));
}

void refuse_if_failed() {
    if (const auto error = std::exchange(failure, std::nullopt)) refuse(*error);
}

bool describe_int_n(const tmac_ggml_tensor *weight, tmac_tensor *tensor) {
    const ggml_type type = ggml_type(weight->type);
    if (tmac_is_int_n(type)) *tensor = *tmac_type_layout(type);
    return tmac_is_int_n(type);
}

tmac_shape &shape_of(const ggml_tensor *weight) {
    tmac_error error;
    tmac_shape *shape = tmac_ggml_shape_of(as_ours(weight), &error);
    if (!shape) refuse(error);
    return *shape;
}

}  // namespace

void defer_failure(const tmac_error &error) {
    if (!failure) failure = error;
}

void begin_loading(const std::string &path) {
    [[maybe_unused]] static const bool is_set = [] {
        tmac_ggml.overlay.describe = describe_int_n;
        tmac_ggml.overlay.model_path = [] { return model_path.empty() ? nullptr : model_path.c_str(); };
        return true;
    }();
    model_path = path;
    failure.reset();
}

ggml_backend_buffer_type_t buffer_type_for(const ggml_tensor *weight, ggml_op op, bool is_tied_and_ours) {
    tmac_error error;
    if (tmac_is_int_n(weight->type) && !tmac_ggml.buffer_type) {
        tmac_fail(&error, TMAC_ERROR_ARGUMENT,
                  "Call tmac_add_to_ggml before the model is loaded, and look at its error",
                  "%s is stored as INT_N, and the kernels have not been added", weight->name);
        refuse(error);
    }
    if (tmac_ggml.overlay.start_failure && has_a_source(weight)) refuse(*tmac_ggml.overlay.start_failure);
    refuse_if_failed();
    if (tmac_is_int_n(weight->type) && !tmac_ggml_can_multiply(as_ours(weight), op)) {
        tmac_fail(&error, TMAC_ERROR_MISSING_KERNEL, "Pack the model again with `tmac pack`",
                  "missing kernel: %s is stored as INT_N, which only matrix products can read", weight->name);
        refuse(error);
    }
    if (tmac_is_int_n(weight->type)) shape_of(weight);
    else if (is_tied_and_ours && tmac_ggml_wants(as_ours(weight))) shape_of(weight).serves_lookups = true;
    else return nullptr;
    return static_cast<ggml_backend_buffer_type_t>(tmac_ggml.buffer_type);
}

bool has_tensors_to_repack(const std::vector<const ggml_tensor *> &in_file) {
    return std::any_of(in_file.begin(), in_file.end(),
                       [](const ggml_tensor *t) { return tmac_ggml_wants(as_ours(t)); });
}

void finish_loading(const named_tensors &tensors, bool may_repack, bool should_lock) {
    if (may_repack && std::any_of(tensors.begin(), tensors.end(), [](const auto &x) { return has_a_source(x.second); }))
        tmac_ggml_take_over();
    refuse_if_failed();
    auto held = std::find_if(tensors.begin(), tensors.end(), [](const auto &x) { return holds(x.second); });
    if (should_lock && held != tensors.end()) tmac_ggml_lock(as_ours(held->second));
}

}  // namespace tmac
