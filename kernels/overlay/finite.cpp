// A sampler takes NaN for a number, and goes on to write empty or wrong text.
#include <cmath>

#include "own_build.h"

namespace {

// Minus infinity is how some models forbid a token.
bool is_finite(const ggml_tensor *t) {
    const bool was_computed = t && t->data && t->flags & GGML_TENSOR_FLAG_COMPUTE;
    if (!was_computed || t->type != GGML_TYPE_F32 || !ggml_is_contiguous(t)) return true;
    const float *values = static_cast<const float *>(t->data);
    int is_any_bad = 0;
    for (int64_t i = 0, count = ggml_nelements(t); i < count; i++) is_any_bad |= !(values[i] < INFINITY);
    return !is_any_bad;
}

}  // namespace

// The logits alone would not do: ggml rounds NaN activations to 0 for a quantized output layer.
bool tmac::are_finite(const ggml_tensor *hidden_state, const ggml_tensor *logits) {
    if (is_finite(hidden_state) && is_finite(logits)) return true;
    tmac_ggml_say(
        "tmac: error: the model's output is NaN or infinite: it has met such a weight, or a sum has overflowed. "
        "Give the model and any adapter to `tmac doctor`, which names such weights. [not-finite]");
    return false;
}
