// A context that computes in float32 whatever llama.cpp would round.
#pragma once

#include "ggml-cpu.h"
#include "llama_program.h"

// ggml rounds the activations of a quantized layer, such as the output, to 8 bits. That would be a larger error than
// the faults that are looked for, so each such product is done again in float32.
inline bool multiply_exactly(ggml_tensor *y, bool is_asking, void *) {
    const ggml_tensor *weight = y->src[0], *x = y->src[1], *ids = y->op == GGML_OP_MUL_MAT_ID ? y->src[2] : nullptr;
    if (is_asking)
        return (ids || (y->op == GGML_OP_MUL_MAT && ggml_is_matrix(weight))) && ggml_is_quantized(weight->type) &&
               ggml_backend_buffer_is_host(weight->buffer) && ggml_is_contiguous_rows(x) && x->type == GGML_TYPE_F32;
    auto at = [](const ggml_tensor *t, int64_t i1, int64_t i2, int64_t i3 = 0) {
        return static_cast<char *>(t->data) + i1 * t->nb[1] + i2 * t->nb[2] + i3 * t->nb[3];
    };
    std::vector<std::vector<std::pair<float *, float *>>> work(weight->ne[2]);  // each expert's inputs and results
    for (int64_t index = 0; index < ggml_nrows(y); index++) {
        int64_t i1 = index % y->ne[1], i2 = index / y->ne[1] % y->ne[2], i3 = index / y->ne[1] / y->ne[2];
        work.at(ids ? reinterpret_cast<int32_t *>(at(ids, i2, 0))[i1] : 0)
            .emplace_back(reinterpret_cast<float *>(at(x, i1 % x->ne[1], i2, i3)),
                          reinterpret_cast<float *>(at(y, i1, i2, i3)));
    }
    const ggml_vec_dot_t dot = ggml_get_type_traits_cpu(GGML_TYPE_F32)->vec_dot;
    std::vector<float> values(weight->ne[0]);
    for (int64_t expert = 0; expert < weight->ne[2]; expert++) {
        for (int64_t row = 0; row < weight->ne[1] && !work[expert].empty(); row++) {
            ggml_get_type_traits(weight->type)->to_float(at(weight, row, expert), values.data(), weight->ne[0]);
            for (auto [input, results] : work[expert])
                dot(int(values.size()), results + row, 0, values.data(), 0, input, 0, 1);
        }
    }
    return true;
}

inline llama_context_params exact_context_params(llama_context_params parameters) {
    parameters.type_k = parameters.type_v = GGML_TYPE_F32;
    parameters.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    parameters.cb_eval = multiply_exactly;
    return parameters;
}
