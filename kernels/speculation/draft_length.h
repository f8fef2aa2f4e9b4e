// How long a draft is worth its batch: what a batch costs, and how often drafted tokens are accepted, both as of late.
#pragma once

#include <array>
#include <vector>

#include "tmac.h"

namespace tmac {

constexpr int longest_draft = TMAC_FEW_TOKENS - 1;

// The time of a step that checks drafts of each length, where a step without any takes 1.
class step_costs {
  public:
    step_costs();
    double of(int length) const;
    void record(int length, double seconds);
    // Other work has come between, or the context is another, so the next step's time is not comparable with the last.
    void forget_pace() { plain_seconds = 0; }

  private:
    std::array<double, longest_draft + 1> costs;
    std::array<int, longest_draft + 1> trials{};
    double plain_seconds = 0;
    int last_length = 0;
};

// The chance that a guessed token is right, given that those before it are. It goes by the evidence for the guess: how
// many tokens before it matched in a lookup, or 0 for a draft model.
class acceptance {
  public:
    static constexpr int most_evidence = 8;
    double of(int evidence) const;
    void record(int evidence, bool was_right);
    void age();

  private:
    std::array<double, most_evidence + 1> right{}, guessed{};
};

// The length with the most tokens for its time. Each sequence has a chance for each token that it could draft.
int best_length(const step_costs &costs, const std::vector<std::vector<double>> &chances);

}  // namespace tmac
