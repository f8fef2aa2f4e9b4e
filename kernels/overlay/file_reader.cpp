// Gives each INT_N tensor of a GGUF file its layout, from tmac.* metadata or else from T-MAC's kcfg.
#include <algorithm>
#include <cstring>
#include <mutex>

#include "ggml-impl.h"
#include "sources/int_n.h"
#include "status.h"
#include "tmac_hooks.h"

namespace {

constexpr uint32_t version_with_levels = 3, int_n_file_type = 38;
constexpr int32_t type_i1 = 36, type_i4 = 39;
constexpr int32_t ours_alone = 1000;  // added to a type id, it makes every other runtime refuse the file
constexpr int64_t max_experts = 1 << 16;
constexpr int max_layouts = GGML_TYPE_COUNT - GGML_TYPE_TMAC_FIRST;

tmac_tensor layouts[max_layouts];
thread_local bool is_tiling_from_kcfg;

constexpr const char *pack_again = "Pack the model again with `tmac pack`";

[[noreturn]] void refuse(tmac_status status, const std::string &cause, const char *fix) {
    tmac_error error;
    tmac_fail(&error, status, fix, "%s", cause.c_str());
    throw error;
}

[[noreturn]] void damaged(const std::string &what) {
    refuse(TMAC_ERROR_MODEL, "the file's tmac metadata is damaged: " + what, pack_again);
}

// ggml sizes a tensor by blocks, and a group with its floats is one.
ggml_type intern(const tmac_tensor &layout) {
    static std::mutex mutex;
    static int count = 0;
    static const char *const names[] = {"i1", "i2", "i3", "i4"};
    std::lock_guard<std::mutex> guard(mutex);
    int slot = 0;
    while (slot < count && memcmp(&layouts[slot], &layout, sizeof layout)) slot++;
    auto type = ggml_type(GGML_TYPE_TMAC_FIRST + slot);
    if (slot < count) return type;
    if (slot == max_layouts)
        refuse(TMAC_ERROR_MODEL, "more than " + std::to_string(max_layouts) + " different INT_N layouts are in use",
               "Load fewer models in one process");
    layouts[count++] = layout;
    ggml_type_traits *traits = tmac_writable_type_traits(type);
    const int qparam_bytes = layout.source == TMAC_SOURCE_INT_N ? 4 : 2;
    traits->type_name = names[layout.bits - 1];
    traits->blck_size = tmac_group_cols(&layout);
    traits->type_size =
        traits->blck_size * layout.bits / 8 + (layout.group_size ? qparam_bytes * (1 + layout.zeros) : 0);
    if (layout.inputs) {
        traits->blck_size = layout.inputs;
        traits->type_size = tmac_tensor_bytes(&layout) / layout.rows;
    }
    traits->is_quantized = true;
    return type;
}

uint32_t scalar(const gguf_context *file, const char *key) {
    int64_t id = gguf_find_key(file, key);
    return id >= 0 && gguf_get_kv_type(file, id) == GGUF_TYPE_UINT32 ? gguf_get_val_u32(file, id) : 0;
}

int64_t array(const gguf_context *file, const char *key, gguf_type type) {
    int64_t id = gguf_find_key(file, key);
    if (id < 0 || gguf_get_kv_type(file, id) != GGUF_TYPE_ARRAY || gguf_get_arr_type(file, id) != type)
        damaged(std::string(key) + " is missing");
    return id;
}

// One for each INT_N tensor.
const int32_t *numbers(const gguf_context *file, const char *key, size_t count) {
    int64_t id = array(file, key, GGUF_TYPE_INT32);
    if (gguf_get_arr_n(file, id) != count) damaged(std::string(key) + " has a wrong length");
    return static_cast<const int32_t *>(gguf_get_arr_data(file, id));
}

template <typename Step> bool logged(Step step) {
    try {
        step();
        return true;
    } catch (const tmac_error &error) {
        char line[TMAC_ERROR_LINE_BYTES];
        GGML_LOG_ERROR("%s\n", tmac_error_line(&error, line));
        return false;
    }
}

}  // namespace

const tmac_tensor *tmac_type_layout(ggml_type type) { return &layouts[type - GGML_TYPE_TMAC_FIRST]; }

namespace tmac {

// A kcfg that holds only tuning says nothing about the file.
void file_reader::read_kcfg() {
    const char *path = getenv("TMAC_KCFG_FILE");
    if (!path || !*path) return;
    tmac_kcfg *loaded;
    tmac_error error;
    if (tmac_kcfg_load(path, &loaded, &error)) throw error;
    kcfg.reset(loaded);
    if (!tmac_kcfg_has_tilings(loaded)) kcfg.reset();
}

void file_reader::read_metadata() {
    has_read = true;
    describes_itself = gguf_find_key(file, "tmac.format_version") >= 0;
    if (!describes_itself) return;
    const uint32_t version = scalar(file, "tmac.format_version");
    if (version < 1 || version > version_with_levels)
        refuse(TMAC_ERROR_MODEL,
               "the file has tmac format version " + std::to_string(version) + ", and this build reads versions 1 to 3",
               "Upgrade tmac and run `tmac build` again");
    int64_t names = array(file, "tmac.tensors", GGUF_TYPE_STRING);
    const size_t count = gguf_get_arr_n(file, names);
    const std::pair<const char *, int32_t tmac_tensor::*> columns[] = {
        {"tmac.bits", &tmac_tensor::bits},       {"tmac.group_size", &tmac_tensor::group_size},
        {"tmac.zeros", &tmac_tensor::zeros},     {"tmac.bm", &tmac_tensor::bm},
        {"tmac.kfactor", &tmac_tensor::kfactor}, {"tmac.columns", &tmac_tensor::cols}};
    for (auto [key, field] : columns) {
        if (field == &tmac_tensor::cols && gguf_find_key(file, key) < 0) continue;
        const int32_t *values = numbers(file, key, count);
        for (size_t i = 0; i < count; i++) described[gguf_get_arr_str(file, names, i)].*field = values[i];
    }
    if (version < version_with_levels) return;
    const tmac_source sources[] = {TMAC_SOURCE_INT_N, TMAC_SOURCE_INT_N_LEVELS, TMAC_SOURCE_INT_N_ROW_LEVELS};
    const int32_t *levels = numbers(file, "tmac.levels", count);
    for (size_t i = 0; i < count; i++) {
        if (uint32_t(levels[i]) >= std::size(sources)) damaged("tmac.levels has an unknown value");
        described[gguf_get_arr_str(file, names, i)].source = sources[levels[i]];
    }
}

tmac_tensor file_reader::layout_of(const char *name, const int64_t *ne, int32_t type) {
    if (seen.empty()) read_kcfg();
    if (ne[2] < 1 || ne[2] > max_experts || ne[3] != 1)
        refuse(TMAC_ERROR_MODEL, std::string(name) + " is an INT_N tensor but neither a matrix nor a stack of experts",
               pack_again);
    tmac_tensor layout = described[name];
    if (describes_itself && layout.bits != type - type_i1 + 1) damaged(std::string("it does not describe ") + name);
    layout.bits = type - type_i1 + 1;
    layout.rows = int32_t(std::min<int64_t>(ne[1], INT32_MAX));
    (layout.cols ? layout.inputs : layout.cols) = int32_t(std::min<int64_t>(ne[0], INT32_MAX));
    if (ne[0] < 1) damaged(std::string(name) + " has no columns");
    if (!describes_itself && !kcfg)
        refuse(
            TMAC_ERROR_KCFG, "this INT_N file has no tmac metadata, so only its kcfg gives its layout",
            "Set TMAC_KCFG_FILE to the kcfg.ini that T-MAC converted it with (an MXFP4 file, which uses the same ids, "
            "needs stock llama.cpp)");
    tmac_error error;
    if (describes_itself ? tmac_tensor_complete(&layout, &error) : tmac_kcfg_tiling(kcfg.get(), &layout, &error))
        throw error;
    return layout;
}

bool file_reader::resolve(const char *name, const int64_t *ne, int32_t &type) {
    return logged([&] {
        if (!has_read) read_metadata();
        if (tmac_is_int_n(ggml_type(type))) type = GGML_TYPE_COUNT;
        if (describes_itself && type >= ours_alone + type_i1 && type <= ours_alone + type_i4) type -= ours_alone;
        if (type < type_i1 || type > type_i4) return;
        // MXFP4 shares I4's id and INT_N's file type, and is told apart by being a stack of experts.
        if (!describes_itself && (scalar(file, "general.file_type") != int_n_file_type || ne[2] != 1)) return;
        seen.push_back(layout_of(name, ne, type));
        type = intern(seen.back());
    });
}

// A kcfg has one section per shape, so it need only match one of the tensors that share a shape.
void file_reader::compare_with_kcfg() const {
    for (tmac_tensor wanted : seen) {
        tmac_error error;
        if (tmac_kcfg_tiling(kcfg.get(), &wanted, &error)) throw error;
        auto matches = [&](const tmac_tensor &l) {
            return l.rows == wanted.rows && l.cols == wanted.cols && l.bits == wanted.bits &&
                   l.group_size == wanted.group_size && l.zeros == wanted.zeros;
        };
        if (std::any_of(seen.begin(), seen.end(), matches)) continue;
        tmac_fail(&error, TMAC_ERROR_KCFG, "Use this model's own kcfg, or unset TMAC_KCFG_FILE",
                  "the kcfg is for another "
                  "model: it gives %d x %d tensors groups of %d %s zeros, unlike this file",
                  wanted.rows, wanted.cols, wanted.group_size, wanted.zeros ? "with" : "without");
        throw error;
    }
}

bool took_tiling_from_kcfg() { return is_tiling_from_kcfg; }

void file_reader::finish() const {
    is_tiling_from_kcfg = kcfg && !describes_itself;
    if (!kcfg) return;
    if (is_tiling_from_kcfg) {
        tmac_ggml_say("tmac: this file does not record its tiling, so bm and kfactor are the kcfg's");
        return;
    }
    try {
        compare_with_kcfg();
    } catch (const tmac_error &why) {
        tmac_ggml_warn_of_fault(&why, "this model runs by its own description");
    }
}

void file_reader::explain_bad_offset() const {
    if (seen.empty()) return;
    logged([&] {
        if (describes_itself)
            refuse(TMAC_ERROR_MODEL, "the tensors' sizes do not match the file's tmac metadata", pack_again);
        refuse(TMAC_ERROR_KCFG, "the kcfg is for another model: its group_size or scales_size does not match this file",
               "Use the kcfg that the file was converted with");
    });
}

int count_int_n_tensors(const gguf_context *file) {
    int count = 0;
    for (int64_t i = 0; i < gguf_get_n_tensors(file); i++) count += tmac_is_int_n(gguf_get_tensor_type(file, i));
    return count;
}

}  // namespace tmac
