// The speculation of llama-server and llama-cli, where the user has not chosen one.
#pragma once

#include "common.h"
#include "speculation.h"

namespace tmac {

inline bool has_stated_draft_length = false;

// llama.cpp's ngram-simple, with a match of any size.
inline bool drafts_by_lookup(const common_params &params) { return !params.speculative.ngram_simple.size_n; }

inline void set_speculation_defaults(common_params &params) {
    auto &own = params.speculative;
    const bool has_choice = own.types != common_params_speculative().types || own.has_dft();
    if (!has_choice && !params.embedding && std::min(params.n_batch, params.n_ubatch) >= TMAC_FEW_TOKENS) {
        own.types = {COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE};
        own.ngram_simple.size_n = 0;
        own.ngram_simple.size_m = longest_draft;
    }
    // Draft heads always run to their whole length, so they keep llama.cpp's short one.
    const auto is_a_head = [](common_speculative_type type) {
        common_params_speculative alone;
        alone.types = {type};
        return alone.need_n_rs_seq() > 0;
    };
    if (!has_stated_draft_length && std::none_of(own.types.begin(), own.types.end(), is_a_head))
        own.draft.n_max = longest_draft;
}

}  // namespace tmac
