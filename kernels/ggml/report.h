/* What a run has done. Each function words its facts for the log, and adds the same facts to the record. */
#pragma once

#include "tmac.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A model's matrices of one type. */
typedef struct {
    int tensors; /* 0 if unknown: in another project's llama.cpp, tmac sees only those that it takes */
    int taken, tuned;
} tmac_tensor_counts;

void tmac_report_taken(const char *type, tmac_tensor_counts counts);
/* The bytes are those of the model's matrices in the file. */
void tmac_report_model(int64_t bytes, int64_t taken_bytes, bool may_repack);
/* `cpus` is a list such as "4-7". */
void tmac_report_threads(int threads, bool are_pinned, const char *cpus, int cpu_count);
/* `line` has a %lld for the count. */
void tmac_report_runs(const char *operation, const char *line, int64_t count);

#ifdef __cplusplus
}
#endif
