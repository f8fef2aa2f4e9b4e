#include "draft_length.h"

#include <algorithm>
#include <cmath>

namespace tmac {
namespace {

constexpr double hoped_cost_of_a_token = 0.1;  // low, so that every length gets tried
constexpr size_t kept_costs = 5;               // their median hides a step that another program slowed
constexpr int64_t comparable_steps = 4;
constexpr double surprise = 1.3;  // a step that is so much slower than expected is measured again at once
constexpr double cost_half_life =
    1000;                            // in steps. So a length that was measured at a bad moment is tried again at last
constexpr double least_gain = 1.05;  // going back to single tokens also builds a graph anew
constexpr double plain_step_period = 8;  // times the square of what drafts gain, so that such steps cost little

// For each amount of evidence, until the text has shown its own.
constexpr double usual_chances[] = {0.6, 0.15, 0.3, 0.45, 0.55, 0.65, 0.7, 0.75, 0.85};
constexpr double usual_chance_weight = 2, acceptance_decay = 0.99;

}  // namespace

// A length with under two measurements is extrapolated from the nearest length that has two.
double step_costs::of(int length) const {
    for (int distance = 0; distance < longest_draft; distance++) {
        for (int tried : {length - distance, length + distance}) {
            if (tried < 1 || tried > longest_draft || costs[tried].latest.size() < 2) continue;
            const double trust = std::exp2(double(costs[tried].step - steps) / cost_half_life);
            return 1 + std::max(0.0, costs[tried].median - 1) * trust * length / tried;
        }
    }
    return 1 + hoped_cost_of_a_token * length;
}

void step_costs::record(int length, double seconds) {
    steps++;
    if (!length) {
        plain_seconds = steps_since_plain() == 1 ? std::min(seconds, (plain_seconds + seconds) / 2) : seconds;
        last_plain_step = steps;
    } else if (steps_since_plain() <= comparable_steps) {
        if (seconds > surprise * plain_seconds * of(length)) forget_pace();
        measured &own = costs[length];
        if (steps - own.step > cost_half_life / 4 && !own.latest.empty()) own.latest = {own.median};
        if (own.latest.size() == kept_costs) own.latest.erase(own.latest.begin());
        own.latest.push_back(seconds / plain_seconds);
        std::vector<double> ranked = own.latest;
        std::sort(ranked.begin(), ranked.end());
        own.median = ranked[(ranked.size() - 1) / 2];
        own.step = steps;
    }
}

double acceptance::of(int evidence) const {
    evidence = std::min(evidence, most_evidence);
    return (right[evidence] + usual_chance_weight * usual_chances[evidence]) /
           (guessed[evidence] + usual_chance_weight);
}

void acceptance::record(int evidence, bool was_right) {
    evidence = std::min(evidence, most_evidence);
    right[evidence] += was_right;
    guessed[evidence]++;
}

void acceptance::age() {
    for (int evidence = 0; evidence <= most_evidence; evidence++) {
        right[evidence] *= acceptance_decay;
        guessed[evidence] *= acceptance_decay;
    }
}

int best_length(const step_costs &costs, const std::vector<std::vector<double>> &chances) {
    size_t longest = chances.empty() ? 0 : longest_draft;
    for (const auto &own : chances) longest = std::min(longest, own.size());
    std::vector<double> all_right(chances.size(), 1);
    double tokens = 1, best_rate = least_gain;  // of each sequence
    int best = 0;
    for (int length = 1; length <= int(longest); length++) {
        for (size_t i = 0; i < chances.size(); i++) tokens += (all_right[i] *= chances[i][length - 1]) / chances.size();
        if (const double rate = tokens / costs.of(length); rate > best_rate) {
            best = length;
            best_rate = rate;
        }
    }
    return costs.steps_since_plain() < plain_step_period * best_rate * best_rate ? best : 0;
}

}  // namespace tmac
