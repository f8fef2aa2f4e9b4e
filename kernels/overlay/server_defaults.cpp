#include "server_defaults.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "fit.h"
#include "speculation_defaults.h"
#include "speculative.h"

namespace {

constexpr int64_t most_slots = 4, least_checkpoints = 2, mib = 1 << 20;

struct needs {
    int64_t fixed = 0, per_slot = 0;  // in bytes
    uint32_t context = 0;
};

int64_t available_bytes() {
    long long kib = -1;
    FILE *file = fopen("/proc/meminfo", "r");
    for (char line[256]; file && fgets(line, sizeof line, file);) sscanf(line, "MemAvailable: %lld", &kib);
    if (file) fclose(file);
    return kib >= 0 ? kib << 10 : int64_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE) / 2;
}

// By llama.cpp's own dry run, which knows each architecture's cache.
needs measure(common_params params) {
    tmac::set_speculation_defaults(params);
    params.n_parallel = 1;
    params.n_outputs_max = params.embedding ? params.n_batch : TMAC_FEW_TOKENS;
    const llama_model_params model = common_model_params_to_llama(params);
    const llama_context_params context = common_context_params_to_llama(params);
    needs found;
    for (const auto &row :
         common_fit_measure(params.model.get_paths(), &model, &context, nullptr, &found.context, GGML_LOG_LEVEL_NONE)) {
        found.fixed += row.model + row.compute;
        found.per_slot += row.context;
    }
    return found;
}

needs needs_of(const common_params &params) {
    needs found = measure(params);
    std::error_code unknown;
    if (const auto bytes = std::filesystem::file_size(params.mmproj.path, unknown); !unknown) found.fixed += bytes;
    try {
        const needs draft = params.speculative.has_dft() ? measure(common_base_params_to_speculative(params)) : needs{};
        found.fixed += draft.fixed;
        found.per_slot += draft.per_slot;
    } catch (const std::runtime_error &) {
        return found;  // a draft head, which is small, has no context without its model
    }
    return found;
}

// The slots get up to half of what the model leaves. The prompt cache and the slots' checkpoints share half of the
// rest.
void fit_slots(common_params &params, const needs &needed) {
    const int64_t room = std::max<int64_t>(0, available_bytes() - needed.fixed);
    const int64_t per_slot = std::max<int64_t>(1, needed.per_slot);
    if (params.n_parallel < 0) params.n_parallel = int(std::clamp<int64_t>(room / 2 / per_slot, 1, most_slots));
    const int64_t all_slots = params.n_parallel * per_slot, share = std::max<int64_t>(0, room - all_slots) / 4;
    if (!params.cache_ram_explicit) params.cache_ram_mib = int(std::min<int64_t>(params.cache_ram_mib, share / mib));
    if (params.n_ctx_checkpoints == common_params().n_ctx_checkpoints)
        params.n_ctx_checkpoints =
            int(std::clamp<int64_t>(share / all_slots, least_checkpoints, params.n_ctx_checkpoints));

    // Each slot has a cache of its own, unless the user asks for one of all: rope would go by the length of that.
    const int context = params.n_ctx ? params.n_ctx : int(needed.context);
    if (params.kv_unified && !params.kv_unified_per_slot) params.kv_unified_per_slot = context;
    params.n_ctx = params.n_parallel * int(needed.context);
    fprintf(stderr,
            "tmac: %d %s at once, of up to %d tokens and %lld MiB each; further requests wait. The prompt cache may "
            "take %d MiB.\n",
            params.n_parallel, params.n_parallel == 1 ? "conversation runs" : "conversations run", context,
            (long long) (per_slot / mib), params.cache_ram_mib);
}

}  // namespace

void tmac::set_server_defaults(common_params &params) {
    if (!params.cors_origins_explicit) params.cors_origins = "localhost";
    const char *setting = getenv("TMAC_FIT_SLOTS");
    if (!setting || strcmp(setting, "1") || params.model.path.empty()) return;
    try {
        fit_slots(params, needs_of(params));
    } catch (const std::runtime_error &) {  // the real loading then fails too, and says why
        if (params.n_parallel < 0) params.n_parallel = 1;
    }
}
