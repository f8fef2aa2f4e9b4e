// The CPU buffer type that repacks INT_N tensors as they load and multiplies by them on ggml's threads.
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <mutex>
#include <stdexcept>

#include "ggml-backend-impl.h"
#include "ggml-cpu.h"
#include "plan.h"
#include "tmac_hooks.h"
#include "traits.h"

namespace {

std::atomic<long long> products_run{0};

struct int_n_traits : ggml::cpu::tensor_traits {
    tmac_plan plan;

    bool work_size(int, const ggml_tensor *op, size_t &size) override {
        size = tmac_workspace_bytes(&plan, ggml_nrows(op->src[1]));
        return true;
    }

    bool compute_forward(ggml_compute_params *params, ggml_tensor *y) override {
        const ggml_tensor *x = y->src[1];
        auto barrier = [](void *pool) { ggml_barrier(static_cast<ggml_threadpool *>(pool)); };
        tmac_thread thread{params->ith, params->nth, barrier, params->threadpool};
        int64_t tokens = ggml_is_contiguous(x) && ggml_is_contiguous(y) ? ggml_nrows(x) : x->ne[1];
        for (int64_t first = 0; first < ggml_nrows(x); first += tokens) {
            if (first) ggml_barrier(params->threadpool);
            if (!tmac_multiply(&plan, static_cast<const uint8_t *>(y->src[0]->data), row(x, first),
                               x->nb[1] / sizeof(float), row(y, first), y->nb[1] / sizeof(float), tokens, params->wdata,
                               &thread)) {
                fputs("tmac: error: out of memory while multiplying. Close other programs.\n", stderr);
                _exit(1);
            }
        }
        if (params->ith == 0) products_run.fetch_add(1, std::memory_order_relaxed);
        return true;
    }

    static float *row(const ggml_tensor *t, int64_t index) {
        int64_t matrix = index / t->ne[1];
        return reinterpret_cast<float *>(static_cast<char *>(t->data) + matrix % t->ne[2] * t->nb[2] +
                                         matrix / t->ne[2] * t->nb[3]);
    }
};

// One per layout, kept until the program ends.
int_n_traits *traits_of_type[GGML_TYPE_COUNT];
bool kcfg_is_tuned = false;

void report_at_exit() {
    if (!products_run) return;
    fprintf(stderr, "tmac: the lookup-table kernels ran %lld products\n", products_run.load());
    for (int_n_traits *traits : traits_of_type)
        if (traits && kcfg_is_tuned) tmac_plan_report(&traits->plan, stderr);
}

void prepare(ggml_type type) {
    static std::mutex mutex;
    [[maybe_unused]] static const int registered = atexit(report_at_exit);
    std::lock_guard<std::mutex> guard(mutex);
    if (traits_of_type[type]) return;
    tmac::kcfg_ptr kcfg = tmac::environment_kcfg();
    kcfg_is_tuned = tmac_kcfg_is_tuned(kcfg.get());
    auto traits = std::make_unique<int_n_traits>();
    tmac_error error;
    if (!tmac_plan_init(&traits->plan, tmac_type_layout(type), &tmac_linked_kernels, kcfg.get(), &error))
        throw std::runtime_error(std::string("tmac: error: ") + error.text + ".");
    traits_of_type[type] = traits.release();
}

void set_tensor(ggml_backend_buffer_t, ggml_tensor *tensor, const void *data, size_t offset, size_t size) {
    GGML_ASSERT(offset == 0 && size == ggml_nbytes(tensor));
    tmac_error error;
    if (!tmac_repack(&traits_of_type[tensor->type]->plan, static_cast<const uint8_t *>(data),
                     static_cast<uint8_t *>(tensor->data), &error))
        throw std::runtime_error(std::string("tmac: error: ") + tensor->name + ": " + error.text + ".");
}

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size) {
    void *memory = tmac_allocate(size);
    if (!memory) return nullptr;
    ggml_backend_buffer_i methods{};
    methods.free_buffer = [](ggml_backend_buffer_t buffer) { tmac_release(buffer->context, buffer->size); };
    methods.get_base = [](ggml_backend_buffer_t buffer) { return buffer->context; };
    methods.set_tensor = set_tensor;
    methods.clear = [](ggml_backend_buffer_t buffer, uint8_t value) { memset(buffer->context, value, buffer->size); };
    return ggml_backend_buffer_init(type, methods, memory, size);
}

struct int_n_buffer_type : ggml::cpu::extra_buffer_type {
    bool supports_op(ggml_backend_dev_t, const ggml_tensor *op) override {
        return get_tensor_traits(op) && op->src[1]->type == GGML_TYPE_F32 && op->src[1]->nb[0] == sizeof(float);
    }

    ggml::cpu::tensor_traits *get_tensor_traits(const ggml_tensor *op) override {
        return op->op == GGML_OP_MUL_MAT ? traits_of_type[op->src[0]->type] : nullptr;
    }
};

}  // namespace

namespace tmac {

ggml_backend_buffer_type_t buffer_type() {
    static ggml_backend_buffer_type type = [] {
        ggml_backend_buffer_type made{};
        made.iface.get_name = [](ggml_backend_buffer_type_t) { return "CPU_TMAC"; };
        made.iface.alloc_buffer = allocate;
        made.iface.get_alignment = [](ggml_backend_buffer_type_t) { return size_t(TMAC_ALIGNMENT); };
        made.iface.get_alloc_size = [](ggml_backend_buffer_type_t, const ggml_tensor *tensor) {
            return tmac_packed_bytes(&traits_of_type[tensor->type]->plan);
        };
        made.device = ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
        made.context = static_cast<ggml::cpu::extra_buffer_type *>(new int_n_buffer_type);
        return made;
    }();
    return &type;
}

ggml_backend_buffer_type_t buffer_type_for(const ggml_tensor *weight, ggml_op op) {
    if (op != GGML_OP_MUL_MAT)
        throw std::runtime_error(std::string("tmac: error: missing kernel: ") + weight->name + " is stored as INT_N, "
                                 "which only matrix products can read. Pack the model again with `tmac pack`.");
    prepare(weight->type);
    return buffer_type();
}

// Without this the file's pages would stay resident beside their repacked copy, doubling the memory in use.
void drop_mapped_pages(const void *data, size_t size) {
    uintptr_t page = sysconf(_SC_PAGESIZE), first = reinterpret_cast<uintptr_t>(data) / page * page;
    madvise(reinterpret_cast<void *>(first), reinterpret_cast<uintptr_t>(data) + size - first, MADV_DONTNEED);
}

void report_loaded(ggml_context *context, int in_file) {
    int taken = 0, tuned = 0, wide = 0;
    for (ggml_tensor *t = ggml_get_first_tensor(context); t; t = ggml_get_next_tensor(context, t)) {
        if (!t->buffer || t->buffer->buft != buffer_type()) continue;
        bool is_tuned = false;
        for (const auto &choices : traits_of_type[t->type]->plan.choices) is_tuned |= choices[TMAC_DECODE].tuned;
        taken++, tuned += is_tuned, wide += traits_of_type[t->type]->plan.table_bits == 16;
    }
    if (!taken) return;
    fprintf(stderr, "tmac: %d of %d INT_N tensors are on the lookup-table kernels (%s, %d with %s)\n", taken, in_file,
            tmac_linked_kernels.isa, wide ? wide : tuned, wide ? "16-bit tables" : "tuned schedules");
    if (kcfg_is_tuned && !tuned && !wide)
        fputs("tmac: warning: the kcfg was tuned for other cores, so default schedules run. Run `tmac tune` for this "
              "device.\n", stderr);
}

}  // namespace tmac
