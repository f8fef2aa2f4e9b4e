/* attend IN OUT SEQUENCES TOKENS POSITIONS HEADS CACHE_HEADS KEY_TYPE KEY_SIZE VALUE_TYPE VALUE_SIZE HAS_MASK HAS_SINKS
 *        THREADS SCALE CAP MAX_BIAS IS_PROMPT SCHEDULE
 * IN holds the queries, the sinks, the keys, the values and the mask, each [sequence][token or position][head]. */
#include <stdio.h>
#include <stdlib.h>

#include "attention/attention.h"
#include "kernels.h"
#include "os/team.h"

static void *workspace;
static const tmac_attention_schedule *schedule;

static void *take(FILE *in, size_t bytes) {
    void *data = malloc(bytes);
    if (fread(data, 1, bytes, in) != bytes) exit(2);
    return data;
}

static tmac_rows take_rows(FILE *in, int64_t sequences, int64_t rows, int64_t heads, int64_t bytes) {
    return (tmac_rows){take(in, sequences * rows * heads * bytes), heads * bytes, bytes, rows * heads * bytes};
}

static tmac_cache take_cache(FILE *in, const tmac_attention *a, tmac_cache_type type, int size) {
    int bytes = type == TMAC_CACHE_F16 ? 2 * size : size / 32 * 34;
    return (tmac_cache){take_rows(in, a->sequences, a->positions, a->cache_heads, bytes), type, size};
}

static const tmac_attention_kernels *kernels(void) { return &tmac_linked_kernels.sets[0]->attention; }

static void attend(void *work, const tmac_thread *thread) { tmac_attend(kernels(), schedule, work, workspace, thread); }

int main(int argc, char **argv) {
    enum {
        SEQUENCES = 3,
        TOKENS,
        POSITIONS,
        HEADS,
        CACHE_HEADS,
        KEY_TYPE,
        KEY_SIZE,
        VALUE_TYPE,
        VALUE_SIZE,
        HAS_MASK,
        HAS_SINKS,
        THREADS,
        SCALE,
        CAP,
        MAX_BIAS,
        IS_PROMPT,
        SCHEDULE,
        ARGUMENTS
    };
    tmac_error error;
    schedule = argc == ARGUMENTS ? tmac_find_attention(kernels(), argv[SCHEDULE]) : kernels()->schedules;
    if (tmac_verify_attention(kernels(), schedule, &error)) {
        puts(error.cause);
        return 1;
    }
    if (argc != ARGUMENTS) return 2;
    double n[ARGUMENTS];
    for (int i = SEQUENCES; i < ARGUMENTS; i++) n[i] = atof(argv[i]);
    tmac_attention a = {n[SEQUENCES],
                        n[TOKENS],
                        n[POSITIONS],
                        n[HEADS],
                        n[CACHE_HEADS],
                        .scale = n[SCALE],
                        .cap = n[CAP],
                        .max_bias = n[MAX_BIAS],
                        .is_prompt = n[IS_PROMPT]};
    FILE *in = fopen(argv[1], "rb"), *out = fopen(argv[2], "wb");
    a.queries = take_rows(in, a.sequences, a.tokens, a.heads, 4 * n[KEY_SIZE]);
    if (n[HAS_SINKS]) a.sinks = take(in, 4 * a.heads);
    a.keys = take_cache(in, &a, n[KEY_TYPE], n[KEY_SIZE]);
    a.values = take_cache(in, &a, n[VALUE_TYPE], n[VALUE_SIZE]);
    if (n[HAS_MASK]) a.mask = take_rows(in, a.sequences, a.tokens, 1, 2 * a.positions);
    size_t count = (size_t) a.sequences * a.tokens * a.heads * a.values.head_size;
    a.out = malloc(4 * count);
    workspace = malloc(tmac_attention_workspace_bytes(kernels(), &a, n[THREADS]));
    if (!tmac_can_attend(kernels(), &a) || tmac_team_run(n[THREADS], attend, &a, &error)) return 2;
    return fwrite(a.out, 4, count, out) != count || fclose(out);
}
