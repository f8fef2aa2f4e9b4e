/* Everything that the insertions of insertions.toml call. Changing this file recompiles their targets. */
#pragma once

#include "ggml-backend.h"
#include "ggml.h"
#include "gguf.h"
#include "tmac.h"

#define TMAC_FILE_TYPE 900 /* in memory only: the file's 38 is MXFP4_MOE to llama.cpp */

/* Each distinct layout takes one of these type ids while the program runs; files never hold them. */
static inline bool tmac_is_int_n(enum ggml_type type) { return type >= GGML_TYPE_TMAC_FIRST && type < GGML_TYPE_COUNT; }

#ifdef __cplusplus
extern "C" {
#endif

const tmac_tensor *tmac_type_layout(enum ggml_type type);
struct ggml_type_traits *tmac_writable_type_traits(enum ggml_type type);

#ifdef __cplusplus
}

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "held.h"
#include "kcfg.h"
#include "operations.h"
#include "shapes.h"

namespace tmac {

// Follows one GGUF file as it is read. Its methods log their own errors.
class file_reader {
  public:
    explicit file_reader(const gguf_context *file) : file(file) {}

    // Replaces an INT_N type id with the id of the tensor's layout.
    bool resolve(const char *name, const int64_t *ne, int32_t &type);
    void finish() const;
    void explain_bad_offset() const;

  private:
    void read_metadata();
    void read_kcfg();
    tmac_tensor layout_of(const char *name, const int64_t *ne, int32_t type);
    void compare_with_kcfg() const;

    const gguf_context *file;
    bool has_read = false, describes_itself = false;
    std::map<std::string, tmac_tensor> described;
    std::vector<tmac_tensor> seen;
    std::unique_ptr<tmac_kcfg, decltype(&tmac_kcfg_free)> kcfg{nullptr, tmac_kcfg_free};
};

// Of the file that this thread read last.
bool took_tiling_from_kcfg();

int count_int_n_tensors(const gguf_context *file);

using named_tensors = std::vector<std::pair<std::string, ggml_tensor *>>;

// The probes have shown the two to be alike.
inline const tmac_ggml_tensor *as_ours(const ggml_tensor *t) { return reinterpret_cast<const tmac_ggml_tensor *>(t); }

inline bool holds(const ggml_tensor *weight) { return tmac_ggml.buffer_type && tmac_ggml_holds(as_ours(weight)); }

inline bool has_a_source(const ggml_tensor *weight) {
    tmac_tensor described;
    return tmac_ggml.buffer_type && tmac_ggml_describe(as_ours(weight), &described);
}

void begin_loading(const std::string &path);

// Keeps an error of the kernels, for the loader's next hook to throw.
void defer_failure(const tmac_error &error);

// Null leaves the choice to llama.cpp. Throws if the kernels cannot take a tensor that no other code can read.
ggml_backend_buffer_type_t buffer_type_for(const ggml_tensor *weight, ggml_op op, bool is_tied_and_ours);

// Whether it is an embedding that is the output layer too, and that we are first to be offered. One copy then serves
// both.
template <typename Weights, typename BufferTypes>
bool is_tied_and_ours(const ggml_tensor *weight, const Weights &in_file, const BufferTypes &for_output) {
    return std::string(weight->name) == "token_embd.weight" && !in_file.count("output.weight") &&
           for_output.front().second == tmac_ggml.buffer_type;
}

// From the loader's map of weights, which spans all parts of a split file.
template <typename Weights> std::vector<const ggml_tensor *> tensors_of(const Weights &weights) {
    std::vector<const ggml_tensor *> found;
    for (const auto &[name, weight] : weights) found.push_back(weight.tensor);
    return found;
}

bool has_tensors_to_repack(const std::vector<const ggml_tensor *> &in_file);

void finish_loading(const named_tensors &tensors, bool may_repack, bool should_lock);

}  // namespace tmac
#endif
