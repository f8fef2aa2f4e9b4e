/* Leaves tiles of its own in the matrix unit, as the ABI allows, and calls a microkernel. Exits with 0 if they were
 * saved. */
#include <stdint.h>
#include <string.h>

#include "panels/streaming.h"

static _Alignas(16) uint8_t given[256 * 256], saved[256 * 256];

/* It uses no vector, and so may run in streaming mode. */
static void count_call(const uint8_t *panel, const uint8_t *records, float *totals, const int64_t *k_block_cols,
                       int64_t k_blocks) {
    *(int64_t *) totals += k_blocks;
}

int main(void) {
    int64_t length, left, k_blocks = 0;
    __asm__(".arch_extension sme\n rdsvl %0, #1" : "=r"(length));
    for (size_t i = 0; i < sizeof given; i++) given[i] = i % 251 + 1;
    _Alignas(16) struct {
        void *buffer;
        uint64_t slices;
    } lazy_save = {saved, length};
    __asm__ volatile(
        ".arch_extension sme\n smstart za\n mov w12, #0\n mov x9, %0\n"
        "1: ldr za[w12, 0], [x9]\n add x9, x9, %1\n add w12, w12, #1\n cmp x12, %1\n b.lo 1b\n msr tpidr2_el0, %2"
        :
        : "r"(given), "r"(length), "r"(&lazy_save)
        : "x9", "x12", "cc", "memory");
    tmac_call_streaming(count_call, NULL, NULL, (float *) &k_blocks, NULL, 7);
    __asm__ volatile(".arch_extension sme\n mrs %0, tpidr2_el0" : "=r"(left));
    return left || k_blocks != 7 || memcmp(given, saved, length * length);
}
