#include "attention.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <optional>

#include "attention/attention.h"
#include "buffer.h"
#include "ggml-cpu.h"
#include "notices.h"
#include "product.h"

namespace tmac {
namespace {

std::atomic<bool> is_taken_over{false};
std::atomic<long long> attention_count{0};

// A dimension of one serves every index.
tmac_rows rows_of(const ggml_tensor *t) {
    if (!t) return {};
    return {t->data, int64_t(t->nb[1]), int64_t(t->nb[2]), t->ne[3] == 1 ? 0 : int64_t(t->nb[3])};
}

std::optional<tmac_cache> cache_of(const ggml_tensor *t) {
    if (t->type != GGML_TYPE_F16 && t->type != GGML_TYPE_Q8_0) return std::nullopt;
    return tmac_cache{rows_of(t), t->type == GGML_TYPE_F16 ? TMAC_CACHE_F16 : TMAC_CACHE_Q8_0, int32_t(t->ne[0])};
}

bool has_usual_shapes(const ggml_tensor *op) {
    const ggml_tensor *q = op->src[0], *k = op->src[1], *v = op->src[2], *mask = op->src[3];
    for (int i = 5; i < GGML_MAX_SRC; i++)  // such as a list of the rows to read
        if (op->src[i]) return false;
    for (const ggml_tensor *t : {q, k, v, mask})
        if (t && (t->nb[0] != ggml_type_size(t->type) || (t->ne[3] != 1 && t->ne[3] != q->ne[3]))) return false;
    return q->type == GGML_TYPE_F32 && k->ne[2] == v->ne[2] && ggml_is_contiguous(op) &&
           (!mask || (mask->type == GGML_TYPE_F16 && mask->ne[2] == 1));
}

std::optional<tmac_attention> attention_of(const ggml_tensor *op) {
    const ggml_tensor *q = op->src[0], *k = op->src[1], *sinks = op->src[4];
    auto keys = cache_of(k), values = cache_of(op->src[2]);
    if (!keys || !values || !has_usual_shapes(op)) return std::nullopt;
    struct { float scale, max_bias, cap; } given;
    memcpy(&given, op->op_params, sizeof given);
    tmac_attention a{};
    a.sequences = int32_t(q->ne[3]), a.tokens = int32_t(q->ne[1]), a.positions = int32_t(k->ne[1]);
    a.heads = int32_t(q->ne[2]), a.cache_heads = int32_t(k->ne[2]);
    a.queries = rows_of(q), a.keys = *keys, a.values = *values, a.mask = rows_of(op->src[3]);
    a.sinks = sinks ? static_cast<const float *>(sinks->data) : nullptr;
    a.scale = given.scale, a.cap = given.cap, a.max_bias = given.max_bias;
    a.out = static_cast<float *>(op->data);
    return tmac_can_attend(&tmac_linked_attention, &a) ? std::optional(a) : std::nullopt;
}

// For many tokens on an F16 cache, ggml has a kernel that reads the cache once. Ours reads it again for each token, and
// has been measured to win only on AVX2, with heads to share each row, and while the rows stay in the CPU's cache.
bool is_faster_on_ggml(const ggml_tensor *q, const ggml_tensor *k, const ggml_tensor *v) {
    if (q->ne[1] < 64 || k->type != GGML_TYPE_F16 || v->type != GGML_TYPE_F16) return false;
    bool is_avx2 = ggml_cpu_has_avx2() && !ggml_cpu_has_avx512();
    return !is_avx2 || q->ne[2] < TMAC_MAX_HEADS * k->ne[2] || ggml_nbytes(k) + ggml_nbytes(v) > size_t(8) << 20;
}

struct generated_attention : ggml::cpu::tensor_traits {
    bool work_size(int, const ggml_tensor *op, size_t &size) override {
        tmac_attention work = *attention_of(op);
        size = tmac_attention_workspace_bytes(&work);
        return true;
    }

    bool compute_forward(ggml_compute_params *params, ggml_tensor *op) override {
        tmac_attention work = *attention_of(op);
        if (params->wsize < tmac_attention_workspace_bytes(&work)) return false;  // planned before the takeover
        tmac_thread thread = thread_of(params);
        tmac_attend(&tmac_linked_attention, &work, params->wdata, &thread);
        if (params->ith == 0) attention_count.fetch_add(1, std::memory_order_relaxed);
        return true;
    }
};

void report_attention() {
    if (attention_count) fprintf(stderr, "tmac: the attention kernels ran %lld times\n", attention_count.load());
}

}  // namespace

void take_over_attention() {
    static std::mutex mutex;
    std::lock_guard<std::mutex> guard(mutex);
    if (is_taken_over || is_left_to_ggml("attention")) return;
    tmac_error error;
    if (tmac_verify_attention(&tmac_linked_attention, &error)) refuse(error);
    atexit(report_attention);
    is_taken_over = true;
}

ggml::cpu::tensor_traits *attention_for(const ggml_tensor *op) {
    static auto *traits = new generated_attention;
    if (!is_taken_over) return nullptr;
    const ggml_tensor *q = op->src[0], *k = op->src[1], *v = op->src[2];
    if (is_faster_on_ggml(q, k, v)) return nullptr;
    if (attention_of(op)) return traits;
    say_once(std::string("tmac: the attention stays on ggml's kernels for keys of ") + std::to_string(k->ne[0]) + " " +
             ggml_type_name(k->type) + " and values of " + std::to_string(v->ne[0]) + " " + ggml_type_name(v->type));
    return nullptr;
}

}  // namespace tmac
