#include "buffer.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <tuple>

#include "attention.h"
#include "ggml-backend-impl.h"
#include "ggml-cpu.h"
#include "in_place.h"
#include "notices.h"
#include "preference.h"
#include "product.h"
#include "status.h"

namespace {

using tmac::planned_product;
using tmac::refuse;

constexpr size_t part_bytes = 2 << 20;

constexpr std::pair<ggml_type, tmac_source> stock_sources[] = {
    {GGML_TYPE_Q1_0, TMAC_SOURCE_Q1_0},   {GGML_TYPE_Q2_0, TMAC_SOURCE_Q2_0}, {GGML_TYPE_TQ1_0, TMAC_SOURCE_TQ1_0},
    {GGML_TYPE_TQ2_0, TMAC_SOURCE_TQ2_0}, {GGML_TYPE_Q4_0, TMAC_SOURCE_Q4_0}, {GGML_TYPE_Q4_1, TMAC_SOURCE_Q4_1},
    {GGML_TYPE_Q2_K, TMAC_SOURCE_Q2_K},   {GGML_TYPE_Q3_K, TMAC_SOURCE_Q3_K}, {GGML_TYPE_Q4_K, TMAC_SOURCE_Q4_K},
};

// All of this lasts until the program ends.
std::mutex planning;
tmac_runtime *runtime = nullptr;
auto &products = *new std::map<std::tuple<ggml_type, int64_t, int64_t>, planned_product>;

void report_at_exit() {
    if (!tmac::products_run()) return;
    fprintf(stderr, "tmac: the lookup-table kernels ran %lld products\n", tmac::products_run());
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

[[noreturn]] void stop_at_raw_use(const ggml_tensor *held, const char *use) {
    tmac_error error;
    tmac_fail(&error, TMAC_ERROR_MISSING_KERNEL, "Put `kernels = ggml` in a kcfg's [tmac] section, or pass --no-repack",
              "missing kernel: llama.cpp reads %s of %s, which the kernels hold only repacked", use, held->name);
    tmac::stop(error);
}

ggml_status init_tensor(ggml_backend_buffer_t, ggml_tensor *tensor) {
    if (tensor->view_src && !ggml_are_same_shape(tensor, tensor->view_src)) stop_at_raw_use(tensor->view_src, "a part");
    tensor->extra = &product_of(tensor);
    return GGML_STATUS_SUCCESS;
}

void set_tensor(ggml_backend_buffer_t, ggml_tensor *tensor, const void *data, size_t offset, size_t size) {
    GGML_ASSERT(offset == 0 && size == ggml_nbytes(tensor));
    tmac::repack(tensor, data, [] {});
}

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size) {
    void *memory = tmac_allocate(size);
    if (!memory) return nullptr;
    ggml_backend_buffer_i methods{};
    methods.free_buffer = [](ggml_backend_buffer_t buffer) { tmac_release(buffer->context, buffer->size); };
    methods.get_base = [](ggml_backend_buffer_t buffer) { return buffer->context; };
    methods.init_tensor = init_tensor;
    methods.set_tensor = set_tensor;
    methods.get_tensor = [](ggml_backend_buffer_t, const ggml_tensor *t, void *, size_t, size_t) {
        stop_at_raw_use(t, "the bytes");
    };
    methods.clear = [](ggml_backend_buffer_t buffer, uint8_t value) { memset(buffer->context, value, buffer->size); };
    return ggml_backend_buffer_init(type, methods, memory, size);
}

bool is_lookup(const ggml_tensor *op) {
    return op->op == GGML_OP_GET_ROWS && tmac::holds(op->src[0]) && ggml_is_vector(op->src[1]);
}

bool serves_lookups(const ggml_tensor *table) {
    std::lock_guard<std::mutex> guard(planning);
    auto known = products.find({table->type, table->ne[0], table->ne[1]});
    return known != products.end() && known->second.serves_lookups && ggml_is_matrix(table);
}

struct extra_type : ggml::cpu::extra_buffer_type {
    // The loader asks this first, and so learns of a missing kernel by an exception that it can report.
    bool supports_op(ggml_backend_dev_t, const ggml_tensor *op) override {
        const ggml_tensor *weight = op->src[0], *x = op->src[1];
        if (is_lookup(op)) return serves_lookups(weight);
        if (!tmac::can_multiply(weight, op->op) || !tmac::holds(weight) || x->type != GGML_TYPE_F32 ||
            x->nb[0] != sizeof(float))
            return false;
        return weight->extra || (tmac::wants(weight) && product_of(weight).plan);
    }

    ggml::cpu::tensor_traits *get_tensor_traits(const ggml_tensor *op) override {
        bool is_ours = is_lookup(op) || (tmac::can_multiply(op->src[0], op->op) && tmac::holds(op->src[0]));
        if (is_ours) return static_cast<planned_product *>(op->src[0]->extra);
        return op->op == GGML_OP_FLASH_ATTN_EXT ? tmac::attention_for(op) : tmac::in_place_product_for(op);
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
        if (weight->type != type) continue;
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
            return product_of(tensor).matrix_bytes() * size_t(tensor->ne[2]);
        };
        made.device = ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
        made.context = static_cast<ggml::cpu::extra_buffer_type *>(new extra_type);
        return made;
    }();
    return &type;
}

bool can_multiply(const ggml_tensor *weight, ggml_op op) {
    return (op == GGML_OP_MUL_MAT && ggml_is_matrix(weight)) || (op == GGML_OP_MUL_MAT_ID && ggml_is_3d(weight));
}

bool holds(const ggml_tensor *weight) { return weight->buffer && weight->buffer->buft == buffer_type(); }

void plan_for(const ggml_tensor *weight) { product_of(weight); }

void allow_lookups(const ggml_tensor *weight) {
    planned_product &product = product_of(weight);
    std::lock_guard<std::mutex> guard(planning);
    product.serves_lookups = true;
}

void repack(ggml_tensor *held, const void *data, const std::function<void()> &after_part) {
    const planned_product &product = product_of(held);
    const size_t matrix_bytes = ggml_nbytes(held) / held->ne[2];
    const int32_t rows = int32_t(held->ne[1]), part_rows = GGML_PAD(part_bytes * rows / matrix_bytes + 1, TMAC_REPACK_ROWS);
    for (int64_t expert = 0; expert < held->ne[2]; expert++) {
        const char *from = static_cast<const char *>(data) + expert * matrix_bytes;
        char *to = static_cast<char *>(held->data) + expert * product.matrix_bytes();
        for (int32_t row = 0; row < rows; row += part_rows) {
            tmac_error error, named;
            if (tmac_repack_rows(product.plan, from, to, row, part_rows, &error)) {
                tmac_fail(&named, error.status, error.fix, "in %s, %s", held->name, error.cause);
                refuse(named);
            }
            after_part();
        }
    }
}

bool is_tuned(const ggml_tensor *weight) { return tmac_plan_is_tuned(product_of(weight).plan); }

bool wants(const ggml_tensor *weight) {
    std::optional<tmac_tensor> tensor = describe(weight);
    if (!tensor) return false;
    tmac_error error;
    if (!shared_runtime(&error)) refuse(error);
    return tmac_runtime_prefers(runtime, &*tensor);
}

bool is_left_to_ggml(const std::string &subject) {
    tmac_error error;
    if (!shared_runtime(&error)) refuse(error);
    return tmac_kcfg_leaves_to_ggml(runtime, subject.c_str());
}

}  // namespace tmac
