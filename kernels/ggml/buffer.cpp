#include "buffer.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <stdexcept>
#include <tuple>

#include "ggml-backend-impl.h"
#include "ggml-cpu.h"
#include "notices.h"
#include "status.h"
#include "traits.h"

namespace {

constexpr std::pair<ggml_type, tmac_source> stock_sources[] = {{GGML_TYPE_Q2_0, TMAC_SOURCE_Q2_0}};

std::atomic<long long> products_run{0};

[[noreturn]] void refuse(const tmac_error &error) {
    char line[TMAC_ERROR_LINE_BYTES];
    throw std::runtime_error(tmac_error_line(&error, line));
}

// Where ggml has no way to pass a failure on.
[[noreturn]] void stop(const tmac_error &error) {
    char line[TMAC_ERROR_LINE_BYTES];
    fprintf(stderr, "%s\n", tmac_error_line(&error, line));
    _Exit(1);
}

struct planned_product : ggml::cpu::tensor_traits {
    tmac_plan *plan = nullptr;

    bool work_size(int, const ggml_tensor *op, size_t &size) override {
        size = tmac_workspace_bytes(plan, ggml_nrows(op->src[1]));
        return true;
    }

    bool compute_forward(ggml_compute_params *params, ggml_tensor *y) override {
        const ggml_tensor *x = y->src[1];
        auto barrier = [](void *pool) { ggml_barrier(static_cast<ggml_threadpool *>(pool)); };
        tmac_thread thread{params->ith, params->nth, barrier, params->threadpool};
        int64_t tokens = ggml_is_contiguous(x) && ggml_is_contiguous(y) ? ggml_nrows(x) : x->ne[1];
        for (int64_t first = 0; first < ggml_nrows(x); first += tokens) {
            if (first) ggml_barrier(params->threadpool);
            tmac_error error;
            if (tmac_multiply(plan, y->src[0]->data, {row(x, first), stride(x), nullptr},
                              {row(y, first), stride(y), nullptr}, tokens, params->wdata, &thread, &error))
                stop(error);
        }
        if (params->ith == 0) products_run.fetch_add(1, std::memory_order_relaxed);
        return true;
    }

    static int64_t stride(const ggml_tensor *t) { return t->nb[1] / sizeof(float); }

    static float *row(const ggml_tensor *t, int64_t index) {
        int64_t matrix = index / t->ne[1];
        return reinterpret_cast<float *>(static_cast<char *>(t->data) + matrix % t->ne[2] * t->nb[2] +
                                         matrix / t->ne[2] * t->nb[3]);
    }
};

// Tensors of one type and shape share a plan. All of this lasts until the program ends.
std::mutex planning;
tmac_runtime *runtime = nullptr;
auto &products = *new std::map<std::tuple<ggml_type, int64_t, int64_t>, planned_product>;

void report_at_exit() {
    if (!products_run) return;
    fprintf(stderr, "tmac: the lookup-table kernels ran %lld products\n", products_run.load());
    if (!tmac_runtime_has_schedules(runtime)) return;
    for (const auto &[shape, product] : products) {
        char text[4096];
        tmac_plan_report(product.plan, text, sizeof text);
        fputs(text, stderr);
    }
}

planned_product &product_of(const ggml_tensor *weight) {
    std::lock_guard<std::mutex> guard(planning);
    std::tuple shape{weight->type, weight->ne[0], weight->ne[1]};
    if (auto known = products.find(shape); known != products.end()) return known->second;
    tmac_tensor tensor = tmac::describe(weight).value();
    tmac_plan *plan;
    tmac_error error;
    if (!tmac::shared_runtime(&error) || tmac_plan_new(runtime, &tensor, &plan, &error)) refuse(error);
    products[shape].plan = plan;
    return products[shape];
}

ggml_status init_tensor(ggml_backend_buffer_t, ggml_tensor *tensor) {
    if (tensor->view_src && !ggml_are_same_shape(tensor, tensor->view_src)) {
        tmac_error error;
        tmac_fail(&error, TMAC_ERROR_MISSING_KERNEL, "Run this model in llama.cpp with --no-repack", "missing kernel: the "
                  "model reads a part of %s, which the kernels hold only as a whole", tensor->view_src->name);
        stop(error);
    }
    tensor->extra = &product_of(tensor);
    return GGML_STATUS_SUCCESS;
}

void set_tensor(ggml_backend_buffer_t, ggml_tensor *tensor, const void *data, size_t offset, size_t size) {
    GGML_ASSERT(offset == 0 && size == ggml_nbytes(tensor));
    tmac_error error, named;
    if (!tmac_repack(product_of(tensor).plan, data, tensor->data, &error)) return;
    tmac_fail(&named, error.status, error.fix, "in %s, %s", tensor->name, error.cause);
    refuse(named);
}

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size) {
    void *memory = tmac_allocate(size);
    if (!memory) return nullptr;
    ggml_backend_buffer_i methods{};
    methods.free_buffer = [](ggml_backend_buffer_t buffer) { tmac_release(buffer->context, buffer->size); };
    methods.get_base = [](ggml_backend_buffer_t buffer) { return buffer->context; };
    methods.init_tensor = init_tensor;
    methods.set_tensor = set_tensor;
    methods.clear = [](ggml_backend_buffer_t buffer, uint8_t value) { memset(buffer->context, value, buffer->size); };
    return ggml_backend_buffer_init(type, methods, memory, size);
}

struct extra_type : ggml::cpu::extra_buffer_type {
    // The loader asks this first, and so learns of a missing kernel by an exception that it can report.
    bool supports_op(ggml_backend_dev_t, const ggml_tensor *op) override {
        const ggml_tensor *weight = op->src[0], *x = op->src[1];
        if (op->op != GGML_OP_MUL_MAT || !tmac::holds(weight) || x->type != GGML_TYPE_F32 || x->nb[0] != sizeof(float))
            return false;
        return weight->extra || (tmac::describe(weight) && product_of(weight).plan);
    }

    ggml::cpu::tensor_traits *get_tensor_traits(const ggml_tensor *op) override {
        bool is_ours = op->op == GGML_OP_MUL_MAT && tmac::holds(op->src[0]);
        return is_ours ? static_cast<planned_product *>(op->src[0]->extra) : nullptr;
    }
};

}  // namespace

namespace tmac {

tmac_runtime *shared_runtime(tmac_error *error) {
    static const tmac_error failure = [] {
        tmac_options options = TMAC_DEFAULT_OPTIONS;
        if (const char *path = getenv("TMAC_KCFG_FILE"); path && *path) options.kcfg_path = path;
        options.on_fallback = [](const tmac_error *why) { warn_of_fallback(*why, "the default runs"); };
        tmac_error found{};
        if (!tmac_runtime_new(&tmac_linked_kernels, &options, &runtime, &found)) atexit(report_at_exit);
        return found;
    }();
    *error = failure;
    return runtime;
}

std::optional<tmac_tensor> describe(const ggml_tensor *weight) {
    if (auto own = describe_own_type(weight)) return own;
    for (auto [type, source] : stock_sources) {
        if (weight->type != type || !ggml_is_matrix(weight)) continue;
        tmac_tensor tensor{};
        tensor.source = source;
        tensor.rows = int32_t(std::min<int64_t>(weight->ne[1], INT32_MAX));
        tensor.cols = int32_t(std::min<int64_t>(weight->ne[0], INT32_MAX));
        return tensor;
    }
    return std::nullopt;
}

ggml_backend_buffer_type_t buffer_type() {
    static ggml_backend_buffer_type type = [] {
        ggml_backend_buffer_type made{};
        made.iface.get_name = [](ggml_backend_buffer_type_t) { return "CPU_TMAC"; };
        made.iface.alloc_buffer = allocate;
        made.iface.get_alignment = [](ggml_backend_buffer_type_t) { return size_t(TMAC_ALIGNMENT); };
        made.iface.get_alloc_size = [](ggml_backend_buffer_type_t, const ggml_tensor *tensor) {
            return tmac_plan_weight_bytes(product_of(tensor).plan);
        };
        made.device = ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
        made.context = static_cast<ggml::cpu::extra_buffer_type *>(new extra_type);
        return made;
    }();
    return &type;
}

bool holds(const ggml_tensor *weight) { return weight->buffer && weight->buffer->buft == buffer_type(); }

void plan_for(const ggml_tensor *weight) { product_of(weight); }

void report_loaded(ggml_context *context, const std::vector<const ggml_tensor *> &in_file) {
    int taken[TMAC_SOURCE_COUNT] = {}, tuned[TMAC_SOURCE_COUNT] = {}, offered[TMAC_SOURCE_COUNT] = {};
    for (ggml_tensor *t = ggml_get_first_tensor(context); t; t = ggml_get_next_tensor(context, t)) {
        if (!holds(t)) continue;
        tmac_source source = describe(t)->source;
        taken[source]++, tuned[source] += tmac_plan_is_tuned(product_of(t).plan);
    }
    // An embedding is only looked up, unless it is the output layer too.
    bool is_tied = std::none_of(in_file.begin(), in_file.end(), [](auto t) { return !strcmp(t->name, "output.weight"); });
    for (const ggml_tensor *t : in_file)
        if (auto tensor = describe(t); tensor && (is_tied || strcmp(t->name, "token_embd.weight"))) offered[tensor->source]++;

    for (int source = 0; source < TMAC_SOURCE_COUNT; source++) {
        if (!taken[source]) continue;
        bool is_wide = tmac_runtime_table_bits(runtime) == 16;
        fprintf(stderr, "tmac: %d of %d %s tensors are on the lookup-table kernels (%s, %d with %s)\n", taken[source],
                offered[source], tmac_source_name(tmac_source(source)), tmac_runtime_isa(runtime),
                is_wide ? taken[source] : tuned[source], is_wide ? "16-bit tables" : "tuned schedules");
        if (!tmac_runtime_has_schedules(runtime) || tuned[source] || is_wide) continue;
        tmac_error why;
        tmac_fail(&why, TMAC_ERROR_KCFG, "Run `tmac tune` for this model and device",
                  "the kcfg has no schedule that this build can use for these cores and shapes");
        warn_of_fallback(why, "the defaults run");
    }
}

}  // namespace tmac
