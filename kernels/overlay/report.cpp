// Says, once a model has loaded, which of its matrices went where.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <set>
#include <utility>

#include "own_build.h"
#include "preference.h"
#include "report.h"
#include "status.h"

namespace tmac {
namespace {

constexpr size_t roles_named = 6;

struct tally : tmac_tensor_counts {
    int in_place = 0;
    std::set<std::string> left, reasons;  // the tensors by their roles
};

// "blk.3.ffn_down.weight" is "ffn_down".
std::string role_of(std::string name) {
    if (name.rfind("blk.", 0) == 0) name.erase(0, name.find('.', 4) + 1);
    return name.substr(0, name.find('.'));
}

// tmac_py/formats/model_file.py has the same rule. An embedding is only looked up, unless it is the output layer too.
bool is_multiplied(const ggml_tensor *t, bool is_tied) {
    if (ggml_n_dims(t) < 2 || t->ne[0] < 32 || strstr(t->name, ".bias")) return false;
    return !strstr(t->name, "_embd.") || (is_tied && !strcmp(t->name, "token_embd.weight"));
}

bool is_tuned(const ggml_tensor *held) { return tmac_plan_is_tuned(tmac_ggml_shape_of(as_ours(held), nullptr)->plan); }

const char *why_left(const ggml_tensor *t, bool may_repack) {
    const tmac_runtime *runtime = shared_runtime();
    tmac_tensor described;
    if (!may_repack) return "repacking is turned off";
    if (runtime && tmac_ggml_describe_grid(as_ours(t), &described))
        return tmac_runtime_prefers(runtime, &described) || !tmac_kcfg_states_owner(runtime, &described)
                   ? "tmac reads the type only in long prompts"
                   : "the kcfg says so";
    if (!runtime || !tmac_ggml_describe(as_ours(t), &described)) return "the lookup-table kernels do not read the type";
    if (tmac_runtime_prefers(runtime, &described)) return "llama.cpp has not offered them for a plain product";
    return tmac_kcfg_states_owner(runtime, &described) ? "the kcfg says so" : "ggml's are faster for their shape";
}

void report_left(const std::string &type, const tally &own) {
    std::string roles;
    size_t named = 0;
    for (const std::string &role : own.left)
        if (named++ <= roles_named) roles += named == 1 ? role : named <= roles_named ? ", " + role : " and more";
    int count = own.tensors - own.taken;
    fprintf(stderr, "tmac: %d %s %s on ggml's kernels (%s)", count, type.c_str(),
            count == 1 ? "tensor stays" : "tensors stay", roles.c_str());
    if (own.in_place == count) fputs(", except in decoding", stderr);
    else if (own.in_place) fprintf(stderr, ", except for %d in decoding", own.in_place);
    const char *joint = ", as";
    for (const std::string &reason : own.reasons)
        fprintf(stderr, "%s %s", std::exchange(joint, ", or"), reason.c_str());
    fputs("\n", stderr);
}

}  // namespace

void report_loaded(const named_tensors &tensors, bool may_repack) {
    std::map<std::string, const ggml_tensor *> loaded;  // a tied embedding may be there twice
    for (const auto &[name, t] : tensors)
        if (holds(t) || !loaded.count(name)) loaded[name] = t;

    bool is_tied = !loaded.count("output.weight");
    std::map<std::string, tally> tallies;
    int64_t bytes = 0, taken_bytes = 0;
    for (const auto &[name, t] : loaded) {
        if (!holds(t) && !is_multiplied(t, is_tied)) continue;
        tally &own = tallies[type_name_of(t)];
        own.tensors++;
        bytes += ggml_nbytes(t);
        if (holds(t)) {
            own.taken++;
            own.tuned += is_tuned(t);
            taken_bytes += ggml_nbytes(t);
            continue;
        }
        own.left.insert(role_of(name));
        own.reasons.insert(why_left(t, may_repack));
        own.in_place += tmac_ggml_decodes_in_place(as_ours(t));
    }

    for (const auto &[type, own] : tallies)
        if (own.taken) tmac_report_taken(type.c_str(), own);
    for (const auto &[type, own] : tallies)
        if (own.taken < own.tensors) report_left(type, own);
    tmac_report_model(bytes, taken_bytes, may_repack);
    if (!taken_bytes) return;

    const tmac_runtime *runtime = shared_runtime();
    bool is_any_tuned = std::any_of(tallies.begin(), tallies.end(), [](const auto &pair) { return pair.second.tuned; });
    if (!tmac_runtime_has_schedules(runtime) || is_any_tuned || tmac_runtime_table_bits(runtime) == 16) return;
    tmac_error why;
    tmac_fail(&why, TMAC_ERROR_KCFG, "Run `tmac tune` for this model and device",
              "the kcfg has no schedule that this build can use for these cores and shapes");
    tmac_ggml_warn_of_fault(&why, "the defaults run");
}

}  // namespace tmac
