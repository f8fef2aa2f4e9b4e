/* Calls a microkernel that k_blocks on Arm's matrix unit, with that unit and its streaming mode turned on meanwhile. */
#pragma once

#include "contracts.h"

#ifdef __aarch64__
/* A caller may have left tiles of its own in the unit. The ABI then has TPIDR2 say where to save them. */
#define SAVE_CALLERS_TILES                                                                               \
    "mrs x9, tpidr2_el0\n cbz x9, 2f\n ldrh w10, [x9, #8]\n ldr x11, [x9]\n mov w12, #0\n cbz w10, 3f\n" \
    "1: str za[w12, 0], [x11]\n addsvl x11, x11, #1\n add w12, w12, #1\n cmp w12, w10\n b.lo 1b\n"       \
    "3: msr tpidr2_el0, xzr\n 2:\n"

/* One piece of assembly, as the compiler's own vector code must not run in between. Each switch clears the vectors. */
static inline void tmac_call_streaming(tmac_microkernel_fn *multiply, const uint8_t *panel, const uint8_t *records,
                                       float *totals, const int64_t *k_block_cols, int64_t k_blocks) {
    register const void *x0 __asm__("x0") = panel, *x1 __asm__("x1") = records, *x2 __asm__("x2") = totals;
    register const void *x3 __asm__("x3") = k_block_cols;
    register int64_t x4 __asm__("x4") = k_blocks;
    register tmac_microkernel_fn *x5 __asm__("x5") = multiply;
    __asm__ volatile(".arch_extension sme\n" SAVE_CALLERS_TILES "smstart\n blr x5\n smstop"
                     : "+r"(x0), "+r"(x1), "+r"(x2), "+r"(x3), "+r"(x4), "+r"(x5)
                     :
                     : "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15", "x16", "x17", "x30", "v0",
                       "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15",
                       "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29",
                       "v30", "v31", "cc", "memory");
}
#else
#define tmac_call_streaming(...) __builtin_trap()
#endif
