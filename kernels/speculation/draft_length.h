// How long a draft is worth its batch: what a batch costs, and how often drafted tokens are accepted, both as of late.
#pragma once

#include <array>
#include <vector>

#include "tmac.h"

namespace tmac {

constexpr int longest_draft = TMAC_FEW_TOKENS - 1;

// The time of a step that checks drafts of each length, where a step without any takes 1.
// The machine's pace drifts, so a step is compared only with a plain one just before it.
class step_costs {
  public:
    double of(int length) const;
    void record(int length, double seconds);
    // Other work has come between, so the next step's time is not comparable with the last.
    void forget_pace() { last_plain_step = -forever; }
    int64_t steps_since_plain() const { return steps - last_plain_step; }

  private:
    static constexpr int64_t forever = 1 << 30;
    struct measured {
        std::vector<double> latest;
        double median = 0;
        int64_t step = 0;  // of the last
    };
    std::array<measured, longest_draft + 1> costs;
    double plain_seconds = 0;
    int64_t steps = 0, last_plain_step = -forever;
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
// Now and then it is 0 all the same, so that the costs are measured again.
int best_length(const step_costs &costs, const std::vector<std::vector<double>> &chances);

}  // namespace tmac
