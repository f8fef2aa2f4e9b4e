// llama.cpp's own rounding to its K types, as a library for `--rounding stock`. The linker drops the rest of the file.
#include "ggml-quants.c"

__attribute__((visibility("default"))) bool tmac_round_to_k_type(int type, const float *values, void *blocks,
                                                                 int64_t count) {
    switch (type) {
    case GGML_TYPE_Q2_K: quantize_row_q2_K_ref(values, blocks, count); return true;
    case GGML_TYPE_Q3_K: quantize_row_q3_K_ref(values, blocks, count); return true;
    case GGML_TYPE_Q4_K: quantize_row_q4_K_ref(values, blocks, count); return true;
    case GGML_TYPE_Q6_K: quantize_row_q6_K_ref(values, blocks, count); return true;
    default: return false;
    }
}
