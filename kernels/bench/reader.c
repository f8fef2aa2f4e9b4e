/* Memory bandwidth. Which way is fastest depends on the core: one place at a time, two or four, and with
 * prefetching or without. */
#include <string.h>

#include "peers.h"

typedef uint64_t line __attribute__((vector_size(64)));

static const line *all_lines;

static void read_part(contender *self, const tmac_thread *thread) {
    intptr_t way = (intptr_t) self->own;
    size_t count = self->bytes / sizeof(line) / thread->count, quarter = count / 4;
    const line *lines = all_lines + thread->index * count;
    line sum = {0};
    if (way == 0)
        for (size_t i = 0; i < count; i++) sum ^= lines[i];
    if (way == 1)
        for (size_t i = 0; i < count; i++) {
            __builtin_prefetch(lines + i + 64);
            sum ^= lines[i];
        }
    if (way == 2)
        for (const line *at = lines; at < lines + quarter; at++)
            for (int part = 0; part < 4; part++) sum ^= at[part * quarter];
    if (way == 3)
        for (const line *at = lines; at < lines + quarter; at++)
            for (int part = 0; part < 4; part++) {
                __builtin_prefetch(at + part * quarter + 8);
                sum ^= at[part * quarter];
            }
    if (way == 4)
        for (const line *at = lines; at < lines + 2 * quarter; at++)
            for (int part = 0; part < 4; part += 2) {
                __builtin_prefetch(at + part * quarter + 64);
                sum ^= at[part * quarter];
            }
    __asm__ volatile("" : : "m"(sum));
}

static int64_t sample(contender *self) { return time_on_team(self, read_part); }

readiness make_reader(int way, contender *self) {
    self->bytes = self->work->read_bytes;
    self->own = (void *) (intptr_t) way;
    self->sample = sample;
    if (!all_lines) all_lines = memset(allocate(self->bytes), 1, self->bytes);
    return CONTENDER_READY;
}
