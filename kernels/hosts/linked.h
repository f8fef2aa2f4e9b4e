// The functions of a ggml that this code is linked with.
#pragma once

#include <algorithm>
#include <vector>

#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "host.h"

// ggml keeps these two in private headers.
extern "C" void ggml_barrier(ggml_threadpool *pool);
std::vector<ggml_backend_buffer_type_t> &ggml_backend_cpu_get_extra_buffer_types();

namespace tmac {

inline tmac_ggml_host linked_ggml() {
    tmac_ggml_host host{};
#define TMAC_LINK(result, name, ...) \
    host.name = reinterpret_cast<decltype(host.name)>(reinterpret_cast<void (*)()>(ggml_##name));
    TMAC_GGML_FUNCTIONS(TMAC_LINK, )
    TMAC_GGML_CPU_FUNCTIONS(TMAC_LINK, )
#undef TMAC_LINK
    host.cpu = ggml_backend_cpu_reg();
    host.set_extra = [](void *own, bool is_listed) {
        auto &types = ggml_backend_cpu_get_extra_buffer_types();
        if (is_listed) types.insert(types.begin(), static_cast<ggml_backend_buffer_type_t>(own));
        else types.erase(std::find(types.begin(), types.end(), own));
        return true;
    };
    return host;
}

}  // namespace tmac
