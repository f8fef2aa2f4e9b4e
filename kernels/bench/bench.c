/* tmac-bench LAYOUT TOKENS COLD_BYTES READ_BYTES ROUNDS CPUS [GGML_TYPE]...
 *
 * Times our product, ggml's, and plain reading, in turns, with one pinned thread on each of CPUS. It prints
 *
 *   sample NAME FORM BYTES NANOSECONDS
 *
 * for one matrix, where NAME is "tmac", "read" or a ggml type, and FORM numbers the ways of doing the same work.
 */
#define _GNU_SOURCE
#include <unistd.h>

#include "cpu_list.h"
#include "peer.h"
#include "team.h"

#define MAX_PEERS 16
#define READ_FORMS 4
#define REST_MICROSECONDS 3000 /* lets the last contender's threads stop spinning */

typedef uint64_t line __attribute__((vector_size(64)));

static struct {
    tmac_plan plan;
    stream stream;
    const line *lines;
    size_t line_count, turn;
    int cpus[TMAC_MAX_THREADS], threads, read_form;
    int64_t nanoseconds;
} bench;

static int64_t get_ready(const tmac_thread *thread) {
    if (!tmac_pin(&bench.cpus[thread->index], 1)) die(CANNOT_PIN);
    if (thread->count > 1) thread->barrier(thread->context);
    return now();
}

static void multiply_all(void *unused, const tmac_thread *thread) {
    int64_t start = get_ready(thread);
    for (size_t i = 0; i < bench.stream.matrices; i++) stream_multiply(&bench.stream, &bench.plan, bench.turn + i, thread);
    if (thread->index == 0) bench.nanoseconds = (now() - start) / bench.stream.matrices;
}

/* Which is fastest depends on the core: one place at a time or four, and with prefetching or without. */
static void read_all(void *unused, const tmac_thread *thread) {
    int64_t start = get_ready(thread);
    size_t count = bench.line_count / thread->count, quarter = count / 4;
    const line *lines = bench.lines + thread->index * count;
    line sum = {0};
    if (bench.read_form == 0)
        for (size_t i = 0; i < count; i++) sum ^= lines[i];
    if (bench.read_form == 1)
        for (size_t i = 0; i < count; i++) __builtin_prefetch(lines + i + 64), sum ^= lines[i];
    if (bench.read_form == 2)
        for (const line *at = lines; at < lines + quarter; at++)
            for (int part = 0; part < 4; part++) sum ^= at[part * quarter];
    if (bench.read_form == 3)
        for (const line *at = lines; at < lines + quarter; at++)
            for (int part = 0; part < 4; part++) __builtin_prefetch(at + part * quarter + 8), sum ^= at[part * quarter];
    __asm__ volatile("" : : "m"(sum));
    if (thread->count > 1) thread->barrier(thread->context);
    if (thread->index == 0) bench.nanoseconds = now() - start;
}

static void sample(tmac_job_fn *job, const char *name, int form, size_t bytes) {
    tmac_error error;
    usleep(REST_MICROSECONDS);
    if (!tmac_team_run(bench.threads, job, NULL, &error)) die(error.text);
    printf("sample %s %d %zu %lld\n", name, form, bytes, (long long) bench.nanoseconds);
}

int main(int argc, char **argv) {
    int types = argc - LAYOUT_ARGUMENTS - 6;
    if (types < 0 || 2 * types > MAX_PEERS) die("tmac-bench has the wrong arguments. It is run by tmac, not by hand");
    bench.plan = plan_or_die(argv + 1);
    argv += 1 + LAYOUT_ARGUMENTS;
    size_t cold_bytes = atoll(argv[1]), read_bytes = atoll(argv[2]);
    bench.threads = tmac_parse_cpus(argv[4], bench.cpus, TMAC_MAX_THREADS);
    bench.stream = stream_new(&bench.plan, atoi(argv[0]), cold_bytes);
    bench.lines = memset(allocate_or_die(read_bytes), 1, read_bytes), bench.line_count = read_bytes / sizeof(line);
    peer *peers[MAX_PEERS];
    for (int i = 0; i < 2 * types; i++)
        peers[i] = peer_new(atoi(argv[5 + i / 2]), i % 2, &bench.plan.layout, &bench.stream, cold_bytes, bench.cpus,
                            bench.threads);

    for (int round = 0; round < atoi(argv[3]); round++, bench.turn += bench.stream.matrices) {
        for (bench.read_form = 0; bench.read_form < READ_FORMS; bench.read_form++)
            sample(read_all, "read", bench.read_form, read_bytes);
        sample(multiply_all, "tmac", 0, bench.stream.matrix_bytes);
        for (int i = 0; i < 2 * types; i++) {
            if (!peers[i]) continue;
            usleep(REST_MICROSECONDS);
            long long nanoseconds = peer_sweep(peers[i]);
            printf("sample %s %d %zu %lld\n", argv[5 + i / 2], i % 2, peer_matrix_bytes(peers[i]), nanoseconds);
        }
    }
    tmac_plan_report(&bench.plan, stdout);
}
