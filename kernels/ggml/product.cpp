#include "product.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <stdexcept>
#include <vector>

namespace tmac {
namespace {

std::atomic<long long> product_count{0};

// One thread's part in a series of products, which share ggml's workspace.
class product_series {
  public:
    product_series(tmac_plan *plan, ggml_compute_params *params) : plan(plan), params(params) {}

    void multiply(const void *weights, tmac_input x, tmac_output y, int64_t tokens) {
        tmac_thread thread = thread_of(params);
        if (has_begun) ggml_barrier(params->threadpool);
        has_begun = true;
        tmac_error error;
        if (tmac_multiply(plan, weights, x, y, tokens, params->wdata, &thread, &error)) stop(error);
    }

  private:
    tmac_plan *plan;
    ggml_compute_params *params;
    bool has_begun = false;
};

int64_t stride_of(const ggml_tensor *t) { return t->nb[1] / sizeof(float); }

float *row_of(const ggml_tensor *t, int64_t index) {
    int64_t matrix = index / t->ne[1];
    size_t offset = index % t->ne[1] * t->nb[1] + matrix % t->ne[2] * t->nb[2] + matrix / t->ne[2] * t->nb[3];
    return reinterpret_cast<float *>(static_cast<char *>(t->data) + offset);
}

void multiply_matrix(product_series &series, ggml_tensor *y) {
    const ggml_tensor *x = y->src[1];
    int64_t tokens = ggml_is_contiguous(x) && ggml_is_contiguous(y) ? ggml_nrows(x) : x->ne[1];
    for (int64_t first = 0; first < ggml_nrows(x); first += tokens)
        series.multiply(y->src[0]->data, {row_of(x, first), stride_of(x), nullptr},
                        {row_of(y, first), stride_of(y), nullptr}, tokens);
}

// Numbers the rows of a [token][slot] array, which need not be contiguous, in one stride.
struct slot_rows {
    explicit slot_rows(const ggml_tensor *t) : t(t), stride_bytes(std::gcd(t->nb[1], t->nb[2])) {}
    int32_t operator()(int64_t token, int64_t slot) const {
        return int32_t((token * t->nb[2] + slot % t->ne[1] * t->nb[1]) / stride_bytes);
    }
    float *data() const { return static_cast<float *>(t->data); }
    int64_t stride() const { return stride_bytes / sizeof(float); }

    const ggml_tensor *t;
    size_t stride_bytes;
};

// y[token][slot] = experts[ids[token][slot]] x[token][slot], where x may have one slot for all. Each expert is read
// once, for all its tokens. Every thread sorts them for itself, which is quicker than waiting for one that does.
void multiply_experts(product_series &series, size_t expert_bytes, ggml_tensor *y) {
    const ggml_tensor *experts = y->src[0], *ids = y->src[2];
    const slot_rows inputs(y->src[1]), outputs(y);
    auto for_each_choice = [&](auto visit) {
        for (int64_t token = 0; token < ids->ne[1]; token++) {
            for (int64_t slot = 0; slot < ids->ne[0]; slot++) {
                auto expert =
                    *reinterpret_cast<int32_t *>(static_cast<char *>(ids->data) + token * ids->nb[1] + slot * ids->nb[0]);
                GGML_ASSERT(expert >= 0 && expert < experts->ne[2]);
                visit(expert, token, slot);
            }
        }
    };
    std::vector<int32_t> ends(experts->ne[2] + 1), from(ggml_nelements(ids)), to(from.size());
    for_each_choice([&](int32_t expert, int64_t, int64_t) { ends[expert + 1]++; });
    std::partial_sum(ends.begin(), ends.end(), ends.begin());  // each is now its expert's start, and grows to its end
    for_each_choice([&](int32_t expert, int64_t token, int64_t slot) {
        from[ends[expert]] = inputs(token, slot), to[ends[expert]++] = outputs(token, slot);
    });
    for (int32_t expert = 0, start = 0; expert < experts->ne[2]; start = ends[expert++]) {
        if (ends[expert] == start) continue;
        series.multiply(static_cast<char *>(experts->data) + expert * expert_bytes,
                        {inputs.data(), inputs.stride(), &from[start]}, {outputs.data(), outputs.stride(), &to[start]},
                        ends[expert] - start);
    }
}

void look_up_rows(const tmac_plan *plan, const ggml_compute_params *params, ggml_tensor *y) {
    const ggml_tensor *table = y->src[0], *ids = y->src[1];
    for (int64_t index = params->ith; index < ids->ne[0]; index += params->nth) {
        int32_t row = *reinterpret_cast<int32_t *>(static_cast<char *>(ids->data) + index * ids->nb[0]);
        GGML_ASSERT(row >= 0 && row < table->ne[1]);
        tmac_read_row(plan, table->data, row, row_of(y, index));
    }
}

}  // namespace

bool planned_product::work_size(int, const ggml_tensor *op, size_t &size) {
    size = op->op == GGML_OP_GET_ROWS ? 0 : tmac_workspace_bytes(plan, ggml_nrows(op));
    return true;
}

bool planned_product::compute_forward(ggml_compute_params *params, ggml_tensor *y) {
    if (y->op == GGML_OP_GET_ROWS) return look_up_rows(plan, params, y), true;
    product_series series(plan, params);
    if (y->op == GGML_OP_MUL_MAT_ID) multiply_experts(series, matrix_bytes(), y);
    else multiply_matrix(series, y);
    if (params->ith == 0) product_count.fetch_add(1, std::memory_order_relaxed);
    return true;
}

long long products_run() { return product_count; }

tmac_thread thread_of(const ggml_compute_params *params) {
    auto barrier = [](void *pool) { ggml_barrier(static_cast<ggml_threadpool *>(pool)); };
    return {params->ith, params->nth, barrier, params->threadpool};
}

void refuse(const tmac_error &error) {
    char line[TMAC_ERROR_LINE_BYTES];
    throw std::runtime_error(tmac_error_line(&error, line));
}

void stop(const tmac_error &error) {
    char line[TMAC_ERROR_LINE_BYTES];
    fprintf(stderr, "%s\n", tmac_error_line(&error, line));
    _Exit(1);
}

}  // namespace tmac
