#include "draft_length.h"

#include <algorithm>
#include <cmath>

namespace tmac {
namespace {

constexpr double hoped_cost_of_a_token = 0.1;  // low, so that every length gets tried
constexpr double largest_surprise = 0.5;       // in logarithms: one slow step is more often another program's doing
constexpr double pace_gain = 0.2, least_cost_gain = 0.1;
constexpr double cost_decay = 0.999;  // a length that was measured at a bad moment is tried again at last
constexpr double least_gain = 1.05;   // going back to single tokens also builds a graph anew

// For each amount of evidence, until the text has shown its own.
constexpr double usual_chances[] = {0.6, 0.15, 0.3, 0.45, 0.55, 0.65, 0.7, 0.75, 0.85};
constexpr double usual_chance_weight = 2, acceptance_decay = 0.99;

}  // namespace

step_costs::step_costs() {
    for (int length = 0; length <= longest_draft; length++) costs[length] = 1 + hoped_cost_of_a_token * length;
}

// One that has not been tried is on the line through the nearest shorter one that has.
double step_costs::of(int length) const {
    int tried = length;
    while (tried && !trials[tried]) tried--;
    return tried && tried < length ? 1 + (costs[tried] - 1) * length / tried : costs[length];
}

// The machine's pace drifts, so only a change of length says what a length costs.
void step_costs::record(int length, double seconds) {
    if (!plain_seconds) plain_seconds = seconds / of(length), last_length = length;
    const double surprise = std::clamp(std::log(seconds / (plain_seconds * of(length))), -largest_surprise, largest_surprise);
    if (length && length != last_length) {
        costs[length] = std::max(1.0, of(length) * std::exp(surprise * std::max(least_cost_gain, 1.0 / (trials[length] + 1.5))));
        trials[length]++;
    } else {
        plain_seconds *= std::exp(surprise * pace_gain);
    }
    for (int other = 1; other <= longest_draft; other++)
        if (other != length) costs[other] = 1 + (costs[other] - 1) * cost_decay;
    last_length = length;
}

double acceptance::of(int evidence) const {
    evidence = std::min(evidence, most_evidence);
    return (right[evidence] + usual_chance_weight * usual_chances[evidence]) / (guessed[evidence] + usual_chance_weight);
}

void acceptance::record(int evidence, bool was_right) {
    evidence = std::min(evidence, most_evidence);
    right[evidence] += was_right, guessed[evidence]++;
}

void acceptance::age() {
    for (int evidence = 0; evidence <= most_evidence; evidence++)
        right[evidence] *= acceptance_decay, guessed[evidence] *= acceptance_decay;
}

int best_length(const step_costs &costs, const std::vector<std::vector<double>> &chances) {
    size_t longest = chances.empty() ? 0 : longest_draft;
    for (const auto &own : chances) longest = std::min(longest, own.size());
    std::vector<double> all_right(chances.size(), 1);
    double tokens = 1, best_rate = least_gain;  // of each sequence
    int best = 0;
    for (int length = 1; length <= int(longest); length++) {
        for (size_t i = 0; i < chances.size(); i++) tokens += (all_right[i] *= chances[i][length - 1]) / chances.size();
        if (const double rate = tokens / costs.of(length); rate > best_rate) best = length, best_rate = rate;
    }
    return best;
}

}  // namespace tmac
