// The functions of a ggml that this code is linked with.
#pragma once

#include <algorithm>
#include <vector>

#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "host.h"

// For a copy of ggml whose names all have a prefix, as llama.rn's had until 0.13.
#if !defined(TMAC_GGML_PREFIX) && defined(LM_GGML_FILE_MAGIC)
#define TMAC_GGML_PREFIX lm_
#elif !defined(TMAC_GGML_PREFIX)
#define TMAC_GGML_PREFIX
#endif
#define TMAC_PASTED(prefix, name) prefix##ggml_##name
#define TMAC_JOINED(prefix, name) TMAC_PASTED(prefix, name)
#define TMAC_GGML(name) TMAC_JOINED(TMAC_GGML_PREFIX, name)
#define TMAC_QUOTED(name) #name
#define TMAC_SPELT(name) TMAC_QUOTED(name)

// ggml keeps these two in private headers.
extern "C" void TMAC_GGML(barrier)(TMAC_GGML(threadpool_t) pool);
std::vector<TMAC_GGML(backend_buffer_type_t)> &TMAC_GGML(backend_cpu_get_extra_buffer_types)();

namespace tmac {

inline tmac_ggml_host linked_ggml() {
    tmac_ggml_host host{};
#define TMAC_LINK(result, name, ...) \
    host.name = reinterpret_cast<decltype(host.name)>(reinterpret_cast<void (*)()>(TMAC_GGML(name)));
    TMAC_GGML_FUNCTIONS(TMAC_LINK, )
    TMAC_GGML_CPU_FUNCTIONS(TMAC_LINK, )
#undef TMAC_LINK
    host.cpu = TMAC_GGML(backend_cpu_reg)();
    host.extra_types_query = TMAC_SPELT(TMAC_GGML(backend_dev_get_extra_bufts));
    host.set_extra = [](void *own, bool is_listed) {
        auto &types = TMAC_GGML(backend_cpu_get_extra_buffer_types)();
        if (is_listed) types.insert(types.begin(), static_cast<TMAC_GGML(backend_buffer_type_t)>(own));
        else types.erase(std::find(types.begin(), types.end(), own));
        return true;
    };
    return host;
}

}  // namespace tmac
