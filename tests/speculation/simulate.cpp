// simulate CHANCE TOKEN_COST LATER_CHANCE LATER_TOKEN_COST
// Drafts on a made-up machine, whose pace drifts and stumbles. Prints the tokens for each plain step's time in each
// half.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "draft_length.h"

int main(int, char **argv) {
    std::mt19937 random(1);
    auto uniform = [&] { return random() / 4294967296.0; };
    tmac::step_costs costs;
    tmac::acceptance accepted;
    for (int half = 0; half < 2; half++) {
        const double chance = atof(argv[1 + 2 * half]), token_cost = atof(argv[2 + 2 * half]);
        double tokens = 0, time = 0;
        for (int step = 0; step < 3000; step++) {
            accepted.age();
            const int length = tmac::best_length(costs, {std::vector<double>(tmac::longest_draft, accepted.of(0))});
            bool is_right = true;
            for (int i = 0; i < length && is_right; i++) {
                is_right = uniform() < chance;
                accepted.record(0, is_right);
                tokens += is_right;
            }
            const double cost = 1 + token_cost * length,
                         pace = (1 + 0.3 * std::sin(step / 40.0)) * (0.9 + 0.2 * uniform());
            costs.record(length, 0.03 * cost * pace * (uniform() < 0.02 ? 5 : 1));
            tokens++;
            time += cost;
        }
        printf("%f\n", tokens / time);
    }
}
