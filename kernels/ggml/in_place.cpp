#include "in_place.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "buffer.h"
#include "ggml-cpu.h"
#include "in_place_kernels.h"
#include "product.h"
#include "random.h"
#include "status.h"

namespace tmac {
namespace {

constexpr int64_t claims_per_thread = 8, least_rows_claimed = 64;

std::atomic<long long> in_place_count{0};

struct in_place_product : ggml::cpu::tensor_traits {
    const tmac_in_place_kernel *kernel;
    ggml_type input_type;

    in_place_product(const tmac_in_place_kernel *kernel, ggml_type type)
        : kernel(kernel), input_type(type == GGML_TYPE_F16 ? GGML_TYPE_F32 : ggml_get_type_traits_cpu(type)->vec_dot_type) {}

    size_t input_bytes(int64_t cols) const { return GGML_PAD(ggml_row_size(input_type, cols), TMAC_ALIGNMENT); }

    // The rows are split into four runs, which are read side by side.
    void multiply(const uint8_t *rows, int64_t row_bytes, int64_t count, const void *x, int64_t cols, float *y) const {
        const int64_t run = count / TMAC_ROWS_AT_ONCE, blocks = cols / kernel->block_cols;
        float dots[TMAC_ROWS_AT_ONCE];
        for (int64_t row = 0; row < run; row++) {
            kernel->run(rows + row * row_bytes, x, dots, run * row_bytes, blocks);
            for (int i = 0; i < TMAC_ROWS_AT_ONCE; i++) y[row + i * run] = dots[i];
        }
        for (int64_t row = run * TMAC_ROWS_AT_ONCE; row < count; row++) {
            kernel->run(rows + row * row_bytes, x, dots, 0, blocks);
            y[row] = dots[0];
        }
    }

    bool work_size(int threads, const ggml_tensor *op, size_t &size) override {
        size = threads * input_bytes(op->src[0]->ne[0]);
        return true;
    }

    bool compute_forward(ggml_compute_params *params, ggml_tensor *y) override {
        const ggml_tensor *weight = y->src[0];
        const int64_t cols = weight->ne[0], rows = weight->ne[1];
        if (params->wsize < params->nth * input_bytes(cols)) return false;  // planned before the takeover
        void *x = static_cast<char *>(params->wdata) + params->ith * input_bytes(cols);
        ggml_get_type_traits_cpu(input_type)->from_float(static_cast<const float *>(y->src[1]->data), x, cols);
        if (params->ith == 0) ggml_threadpool_chunk_set(params->threadpool, 0), in_place_count++;
        ggml_barrier(params->threadpool);
        const int64_t share = params->nth == 1 ? rows : rows / (claims_per_thread * params->nth);
        const int64_t claimed = GGML_PAD(std::max(share, least_rows_claimed), TMAC_ROWS_AT_ONCE);
        for (int64_t first; (first = claimed * ggml_threadpool_chunk_add(params->threadpool, 1)) < rows;)
            multiply(static_cast<const uint8_t *>(weight->data) + first * weight->nb[1], weight->nb[1],
                     std::min(claimed, rows - first), x, cols, static_cast<float *>(y->data) + first);
        return true;
    }
};

std::atomic<in_place_product *> taken_over[GGML_TYPE_COUNT];

// Against ggml's own reading of random rows. Rounding leaves x as it is, since every block of it spans -127 to 127.
bool is_right(const in_place_product &product, ggml_type type) {
    constexpr int rows = 2 * TMAC_ROWS_AT_ONCE + 1, cols = 768;
    const size_t row_bytes = ggml_row_size(type, cols);
    std::vector<float> weights(rows * cols), x(cols), y(rows);
    std::vector<uint8_t> stored(rows * row_bytes), input(product.input_bytes(cols));
    uint64_t seed = 1;
    for (int i = 0; i < rows * cols; i++) weights[i] = tmac_random_between(&seed, -1 - i / 32 % 5, 1 + i / 16 % 7);
    for (int i = 0; i < cols; i++) x[i] = (1 + i / 256) * (i % 32 ? int(tmac_random_word(&seed) % 253) - 126 : 127);
    ggml_get_type_traits_cpu(type)->from_float(weights.data(), stored.data(), rows * cols);
    ggml_get_type_traits(type)->to_float(stored.data(), weights.data(), rows * cols);
    ggml_get_type_traits_cpu(product.input_type)->from_float(x.data(), input.data(), cols);
    product.multiply(stored.data(), row_bytes, rows, input.data(), cols, y.data());
    for (int row = 0; row < rows; row++) {
        double dot = 0, magnitude = 0;
        for (int col = 0; col < cols; col++)
            dot += weights[row * cols + col] * x[col], magnitude += std::fabs(weights[row * cols + col] * x[col]);
        if (!(std::fabs(y[row] - dot) <= 1e-6 * magnitude)) return false;
    }
    return true;
}

void report_in_place() {
    if (in_place_count) fprintf(stderr, "tmac: the in-place kernels ran %lld products\n", in_place_count.load());
}

// What ggml has repacked is in a buffer of its own, which does not count as the host's.
bool is_as_in_file(const ggml_tensor *weight) {
    return weight->buffer && ggml_backend_buffer_is_host(weight->buffer) && ggml_is_matrix(weight) && !weight->view_src &&
           ggml_backend_buffer_get_usage(weight->buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

}  // namespace

void take_over_in_place(const ggml_tensor *weight) {
    static std::mutex mutex;
    std::lock_guard<std::mutex> guard(mutex);
    const std::string type = type_name_of(weight);
    const tmac_in_place_kernel *kernel = tmac_linked_in_place;
    while (kernel->type && kernel->type != type) kernel++;
    if (!kernel->type || taken_over[weight->type] || is_left_to_ggml(type)) return;
    auto *product = new in_place_product(kernel, weight->type);
    if (!is_right(*product, weight->type)) {
        tmac_error error;
        tmac_fail(&error, TMAC_ERROR_WRONG_KERNEL, TMAC_WRONG_KERNEL_FIX,
                  "wrong kernel: the product of %s in place misses the reference on this CPU", kernel->type);
        refuse(error);
    }
    [[maybe_unused]] static int once = atexit(report_in_place);
    taken_over[weight->type] = product;
}

bool decodes_in_place(const ggml_tensor *weight) {
    const in_place_product *product = taken_over[weight->type];
    return product && is_as_in_file(weight) && weight->ne[0] % product->kernel->block_cols == 0;
}

ggml::cpu::tensor_traits *in_place_product_for(const ggml_tensor *op) {
    if (op->op != GGML_OP_MUL_MAT || !decodes_in_place(op->src[0])) return nullptr;
    const ggml_tensor *x = op->src[1];
    bool is_one_token = x->type == GGML_TYPE_F32 && ggml_is_vector(x) && ggml_is_contiguous(x);
    return is_one_token ? taken_over[op->src[0]->type].load() : nullptr;
}

}  // namespace tmac
