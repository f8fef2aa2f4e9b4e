// ggml chooses its BF16 prefill as it is compiled, and the avx512 programs also run on CPUs without BF16 instructions.
// So this is a second copy of that code with them. It is called only for BF16, so the compiler drops the rest.
#include <cstdint>

#define SGEMM(name)                                                                                                 \
    bool name(const struct ggml_compute_params *params, int64_t m, int64_t n, int64_t k, const void *a,             \
              int64_t a_stride, const void *b, int64_t b_stride, void *c, int64_t c_stride, int a_type, int b_type, \
              int c_type)

extern "C" {
static SGEMM(sgemm_with_bf16);
SGEMM(tmac_plain_sgemm);
#include "os/os.h"
}

#define llamafile_sgemm sgemm_with_bf16
#include "llamafile/sgemm.cpp"
#undef llamafile_sgemm

extern "C" SGEMM(llamafile_sgemm) {
    static const bool has_bf16 = !tmac_os_missing_feature("avx512_bf16");
    if (has_bf16 && a_type == GGML_TYPE_BF16)
        return sgemm_with_bf16(params, m, n, k, a, a_stride, b, b_stride, c, c_stride, GGML_TYPE_BF16, b_type, c_type);
    return tmac_plain_sgemm(params, m, n, k, a, a_stride, b, b_stride, c, c_stride, a_type, b_type, c_type);
}
