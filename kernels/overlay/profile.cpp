#include "profile.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "operation.h"
#include "own_build.h"
#include "record.h"

namespace {

using steady_clock = std::chrono::steady_clock;

struct running_graph {
    int64_t tokens = 0;
    std::map<std::string, int64_t> nanoseconds;  // by kind of operation, with the wait for other threads
    int64_t *current = nullptr;
    steady_clock::time_point since;
};

std::mutex recording;
auto &recorded = *new std::map<std::pair<int64_t, std::string>, std::vector<int64_t>>;  // by tokens and kind

bool is_product(const ggml_tensor *op) { return op->op == GGML_OP_MUL_MAT || op->op == GGML_OP_MUL_MAT_ID; }

std::string kind_of(const ggml_tensor *op) {
    if (op->op == GGML_OP_FLASH_ATTN_EXT) return "attention";
    if (!is_product(op)) return ggml_op_desc(op);
    const ggml_tensor *weight = op->src[0];
    if (!strncmp(weight->name, "cache_", 6)) return "attention";
    return (tmac_ggml_is_output_layer(tmac::as_ours(weight)) ? "output layer, " : "products, ") +
           tmac::type_name_of(weight);
}

// Medians, since a program's first graphs also wait for their pages.
void print_profile() {
    for (auto &[key, times] : recorded) {
        std::sort(times.begin(), times.end());
        const auto &[tokens, kind] = key;
        const int64_t median = times[(times.size() - 1) / 2];
        fprintf(stderr, "tmac: profile: a batch of %lld takes %.1f us in %s\n", (long long) tokens, median / 1000.0,
                kind.c_str());
        const tmac_record_field fields[] = {
            {"tokens", nullptr, tokens}, {"operation", kind.c_str(), 0}, {"nanoseconds", nullptr, median}, {}};
        tmac_record("profile", fields);
    }
}

bool is_profile_wanted() {
    const char *setting = getenv("TMAC_PROFILE");
    return setting && !strcmp(setting, "1") && !atexit(print_profile);
}

}  // namespace

void tmac_profile(const ggml_tensor *next) {
    static const bool is_wanted = is_profile_wanted();
    if (!is_wanted) return;
    thread_local running_graph graph;
    if (graph.current) *graph.current += std::chrono::nanoseconds(steady_clock::now() - graph.since).count();
    if (next) {
        if (!graph.tokens && is_product(next)) graph.tokens = ggml_nrows(next->src[1]);
        graph.current = &graph.nanoseconds[kind_of(next)];
        graph.since = steady_clock::now();
        return;
    }
    std::lock_guard<std::mutex> guard(recording);
    for (const auto &[kind, nanoseconds] : graph.nanoseconds) recorded[{graph.tokens, kind}].push_back(nanoseconds);
    graph = {};
}
