#include "report.h"

#include <stdio.h>

#include "record.h"
#include "session.h"

#define LINE_BYTES 200

void tmac_report_taken(const char *type, tmac_tensor_counts counts) {
    const char *isa = tmac_runtime_isa(tmac_ggml.runtime);
    const int table_bits = tmac_runtime_table_bits(tmac_ggml.runtime);
    char of_all[32] = "", line[LINE_BYTES];
    if (counts.tensors) snprintf(of_all, sizeof of_all, " of %d", counts.tensors);
    snprintf(line, sizeof line, "tmac: %d%s %s tensors are on the lookup-table kernels (%s, %d with %s)", counts.taken,
             of_all, type, isa, table_bits == 16 ? counts.taken : counts.tuned,
             table_bits == 16 ? "16-bit tables" : "tuned schedules");
    if (tmac_ggml.overlay.is_own_build) tmac_ggml_log(line); /* for each model, even if another had the same line */
    else tmac_ggml_say("%s", line);
    tmac_record("taken", (tmac_record_field[]){{"type", type},
                                               {"count", .number = counts.taken},
                                               {"tuned", .number = counts.tuned},
                                               {"isa", isa},
                                               {"table_bits", .number = table_bits},
                                               {0}});
}

void tmac_report_model(int64_t bytes, int64_t taken_bytes, bool may_repack) {
    if (taken_bytes) {
        char line[LINE_BYTES];
        snprintf(line, sizeof line, "tmac: the lookup-table kernels hold %.0f%% of the matrices' bytes",
                 100.0 * taken_bytes / bytes);
        tmac_ggml_log(line);
    }
    tmac_record("model", (tmac_record_field[]){{"bytes", .number = bytes},
                                               {"taken_bytes", .number = taken_bytes},
                                               {"may_repack", .number = may_repack},
                                               {0}});
}

/* It is called before every graph, so only a new placement is recorded. */
void tmac_report_threads(int threads, bool are_pinned, const char *cpus, int cpu_count) {
    const bool is_new = tmac_ggml_say("tmac: %d thread%s %s core%s %s", threads, threads == 1 ? "" : "s",
                                      are_pinned ? "pinned to" : "on", cpu_count == 1 ? "" : "s", cpus);
    if (!is_new) return;
    tmac_record(
        "threads",
        (tmac_record_field[]){{"count", .number = threads}, {"are_pinned", .number = are_pinned}, {"cpus", cpus}, {0}});
}

void tmac_report_runs(const char *operation, const char *line, int64_t count) {
    tmac_ggml_say(line, (long long) count);
    tmac_record("runs", (tmac_record_field[]){{"operation", operation}, {"count", .number = count}, {0}});
}
