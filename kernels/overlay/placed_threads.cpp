#include "placed_threads.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "cpu_list.h"
#include "memory_watch.h"
#include "own_build.h"
#include "placement.h"
#include "report.h"

namespace {

using cpu_list = std::vector<int>;

constexpr int64_t retry_microseconds = 300'000'000;  // a core that was halted for heat may return

__attribute__((constructor)) void before_anything_is_pinned() { tmac_os_note_allowed_cores(); }

bool has(const cpu_list &cpus, int cpu) { return std::count(cpus.begin(), cpus.end(), cpu); }

void report_missing(const cpu_list &missing) {
    char text[TMAC_CPU_TEXT_BYTES];
    tmac_ggml_warn("the system did not grant core%s %s, so the others do the work.", missing.size() == 1 ? "" : "s",
                   tmac_format_cpus(missing.data(), int(missing.size()), text));
}

cpu_list granted_of(cpu_list cpus) {
    cpus.resize(tmac_os_keep_granted(cpus.data(), int(cpus.size())));
    return cpus;
}

// With a kcfg that cannot be read it has no cores, and loading the model says why.
const tmac_placement &placement() {
    static tmac_placement found;
    [[maybe_unused]] static bool is_known = [] {
        tmac_error error;
        if (tmac_runtime *runtime = tmac::shared_runtime(); runtime && tmac_place(runtime, &found, &error))
            tmac_ggml_warn_of_fault(&error, "the usual cores are used");
        return true;
    }();
    return found;
}

bool has_preferences() { return placement().is_mixed || tmac_os_parks_cores(); }

// The cores that the user's mask, the kcfg or the chip prefers, and the others once they are needed.
class core_supply {
  public:
    explicit core_supply(const cpu_list &user_mask) : mask(user_mask) {
        const tmac_placement &p = placement();
        // A container may number the cores of /proc/cpuinfo afresh, so where any core will do, the mask alone counts.
        bool takes_any = p.count && !p.chosen && !has_preferences();
        for (int cpu = 0; takes_any && cpu < TMAC_MAX_CPUS; cpu++)
            if (mask.empty() || has(mask, cpu)) preferred.push_back(cpu);
        for (int i = 0; !takes_any && i < p.count; i++) {
            if (mask.empty() ? !p.chosen || i < p.chosen : has(mask, p.cpus[i])) preferred.push_back(p.cpus[i]);
            else if (mask.empty()) untried.push_back(p.cpus[i]);
        }
        cores = granted_of(preferred);
        preferred_count = int(cores.size());
    }

    const cpu_list &at_least(int count) {
        if (count > int(cores.size())) {
            for (int cpu : granted_of(untried)) cores.push_back(cpu);
            untried.clear();
        }
        return cores;
    }

    // Among the first `count` of the preferred.
    cpu_list missing(int count) const {
        cpu_list found;
        for (int i = 0; i < std::min(count, int(preferred.size())); i++)
            if (!has(cores, preferred[i])) found.push_back(preferred[i]);
        return found;
    }

    cpu_list mask;
    int preferred_count;

  private:
    cpu_list preferred, untried, cores;
};

core_supply &supply_for(const cpu_list &mask) {
    static auto &supplies = *new std::vector<core_supply>;
    for (core_supply &supply : supplies)
        if (supply.mask == mask) return supply;
    return supplies.emplace_back(mask);
}

// For the graph under way: the first `pinned` of the `usable` cores have a thread each, or else the system places them.
int cpu_of_thread[TMAC_MAX_CPUS], usable, pinned;
bool has_ever_pinned;
std::atomic<int64_t> lost_until[TMAC_MAX_CPUS];

// Where all cores are alike, pinning could only pick the two halves of one physical core, or fight another program.
bool is_worth_pinning(const core_supply &supply, int threads) {
    if (has_preferences()) return true;
    return supply.mask.empty() ? placement().chosen && threads <= supply.preferred_count
                               : threads == supply.preferred_count;
}

}  // namespace

int tmac_usual_threads(int otherwise) {
    if (!placement().count) return otherwise;
    core_supply &supply = supply_for({});
    int wanted = placement().threads ? placement().threads : otherwise;
    int granted = supply.preferred_count ? supply.preferred_count : int(supply.at_least(wanted).size());
    return std::max(1, std::min(wanted, granted));
}

int tmac_place_threads(int wanted, const bool *mask, int mask_size) {
    tmac::watch_memory();
    cpu_list masked;
    for (int cpu = 0; cpu < mask_size; cpu++)
        if (mask[cpu]) masked.push_back(cpu);
    core_supply &supply = supply_for(masked);
    cpu_list cores;
    for (int cpu : supply.at_least(wanted))
        if (!lost_until[cpu] || lost_until[cpu] < ggml_time_us()) cores.push_back(cpu);
    pinned = 0;
    if (cores.empty()) return wanted;  // the system does not list them

    int threads = std::min(wanted, int(cores.size()));
    usable = int(std::copy(cores.begin(), cores.end(), cpu_of_thread) - cpu_of_thread);
    if (is_worth_pinning(supply, threads)) {
        pinned = threads;
        cores.resize(threads);
        has_ever_pinned = true;
    }
    if (cpu_list missing = supply.missing(std::max(wanted, placement().threads));
        pinned && masked.empty() && !missing.empty())
        report_missing(missing);
    if (threads < wanted && masked.empty())
        tmac_ggml_warn("%d threads would have to share cores, which is very slow, so fewer run.", wanted);
    char text[TMAC_CPU_TEXT_BYTES];
    tmac_report_threads(threads, pinned, tmac_format_cpus(cores.data(), int(cores.size()), text), int(cores.size()));
    return threads;
}

void tmac_take_core(int thread) {
    if (!pinned) return tmac_leave_core();
    if (tmac_os_pin_awake(&cpu_of_thread[thread], 1)) return;
    lost_until[cpu_of_thread[thread]] = ggml_time_us() + retry_microseconds;
    report_missing({cpu_of_thread[thread]});
}

void tmac_leave_core(void) {
    if (has_ever_pinned) tmac_os_pin(cpu_of_thread, usable);
}
