// Decides, step by step, how many tokens to draft. llama.cpp finds the drafts and checks them.
#pragma once

#include <map>

#include "draft_length.h"
#include "llama.h"

namespace tmac {

using tokens = std::vector<llama_token>;

// A recurrent state is saved once for each drafted token, so that it can be rolled back.
constexpr int longest_recurrent_draft = 3;

// What followed the longest earlier occurrence of the text's end.
struct guess {
    tokens continuation;
    int evidence = 0;
};
guess look_up(const tokens &history, llama_token last);

// The longest draft that a lookup may make. If that is 0, it logs why.
int longest_draft_for(const llama_context *context);

class speculation {
  public:
    struct sequence {
        int id;
        const tokens *history;
        llama_token last;  // which the history does not have yet
        int room;          // for a draft
    };

    // Without a vocabulary, another drafter makes the drafts, and `drafted` is told of them.
    explicit speculation(const llama_vocab *vocab_of_lookups = nullptr) : vocab(vocab_of_lookups) {}

    void begin_answer(int id);
    // All get the same length, since llama.cpp would split unequal ones into several passes over the weights.
    int choose_length(const std::vector<sequence> &all);
    void drafted(int id, const tokens &draft) { memories[id].latest.continuation = draft; }
    const tokens &looked_up(int id) { return memories[id].latest.continuation; }
    void end_step(int sequences, int length, double seconds);

  private:
    struct memory {
        acceptance accepted;
        guess latest;
        size_t guessed_at = 0;  // the length of the text then
    };
    static void learn(memory &own, const sequence &now);

    const llama_vocab *vocab;
    std::map<int, memory> memories;
    std::map<int, step_costs> costs;  // by the number of sequences
    int last_sequences = 0;
};

}  // namespace tmac
