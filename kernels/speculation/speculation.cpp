#include "speculation.h"

#include <algorithm>
#include <cstdio>

#include "ngram-map.h"

namespace tmac {

guess look_up(const tokens &history, llama_token last) {
    constexpr uint16_t longest = acceptance::most_evidence;  // llama.cpp gives nothing that is shorter than its match
    for (uint16_t matched = longest; matched; matched--)
        if (tokens found = common_ngram_simple_draft({matched, longest}, history, last); !found.empty())
            return {found, matched};
    return {};
}

int longest_draft_for(const llama_context *context) {
    const llama_model *model = llama_get_model(context);
    if (const int snapshots = int(llama_n_rs_seq(context))) return std::min(snapshots, longest_draft);
    if (!llama_model_is_recurrent(model) && !llama_model_is_hybrid(model)) return longest_draft;
    fputs("tmac: the model's recurrent state cannot be rolled back in llama.cpp, so no tokens are drafted.\n", stderr);
    return 0;
}

void speculation::begin_answer(int id) {
    memories.erase(id);
    last_sequences = 0;
}

// A lookup is judged by the text that followed, even if it was never drafted. So learning costs nothing.
void speculation::learn(memory &own, const sequence &now) {
    const tokens &history = *now.history, &guessed = own.latest.continuation;
    own.accepted.age();
    for (size_t i = 0, at = own.guessed_at; i < guessed.size() && at <= history.size(); i++, at++) {
        const bool was_right = guessed[i] == (at < history.size() ? history[at] : now.last);
        own.accepted.record(own.latest.evidence ? own.latest.evidence + int(i) : 0, was_right);
        if (!was_right) break;
    }
    own.latest = {};
    own.guessed_at = history.size() + 1;
}

int speculation::choose_length(const std::vector<sequence> &all) {
    std::vector<std::vector<double>> chances;
    for (const sequence &one : all) {
        memory &own = memories[one.id];
        learn(own, one);
        int room = std::min(one.room, TMAC_FEW_TOKENS / int(all.size()) - 1);
        if (vocab && room > 0) {
            tokens &found = (own.latest = look_up(*one.history, one.last)).continuation;
            found.erase(
                std::find_if(found.begin(), found.end(), [&](llama_token x) { return llama_vocab_is_eog(vocab, x); }),
                found.end());
            room = std::min(room, int(found.size()));
        }
        chances.emplace_back();
        for (int i = 0; i < room; i++) chances.back().push_back(own.accepted.of(vocab ? own.latest.evidence + i : 0));
    }
    return best_length(costs[int(all.size())], chances);
}

void speculation::end_step(int sequences, int length, double seconds) {
    if (sequences != last_sequences) costs[sequences].forget_pace();
    last_sequences = sequences;
    costs[sequences].record(std::min(length, longest_draft), seconds);
}

}  // namespace tmac
