/* The int8 peak: the core's best multiply-add of bytes, into twelve sums that never wait for each other or for memory.
 */
#include "peers.h"

#define SUMS 12
#define ITERATIONS 200000
#define EACH_SUM(instructions) ".irp n,0,1,2,3,4,5,6,7,8,9,10,11\n" instructions "\n.endr\n"

#if defined(__AVX512VNNI__)
#define PRODUCTS 64
#define STEP EACH_SUM("vpdpbusd %%zmm14, %%zmm15, %%zmm\\n")
#elif defined(__AVXVNNI__)
#define PRODUCTS 32
#define STEP EACH_SUM("%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\n")
#elif defined(__x86_64__) /* into 16 bits, which only narrow weights allow */
#define PRODUCTS 32
#define STEP EACH_SUM("vpmaddubsw %%ymm14, %%ymm15, %%ymm13\n vpaddw %%ymm13, %%ymm\\n, %%ymm\\n")
#elif defined(__ARM_FEATURE_MATMUL_INT8)
#define PRODUCTS 32
#define STEP EACH_SUM("smmla v\\n\\().4s, v14.16b, v15.16b")
#elif defined(__ARM_FEATURE_DOTPROD)
#define PRODUCTS 16
#define STEP EACH_SUM("sdot v\\n\\().4s, v14.16b, v15.16b")
#else /* likewise */
#define PRODUCTS 8
#define STEP EACH_SUM("smlal v\\n\\().8h, v14.8b, v15.8b")
#endif

#ifdef __x86_64__
#define V(n) "xmm" #n
#else
#define V(n) "v" #n
#endif

static void multiply_part(contender *self, const tmac_thread *thread) {
    for (int iteration = 0; iteration < ITERATIONS; iteration++)
        __asm__ volatile(STEP STEP
                         :
                         :
                         : V(0), V(1), V(2), V(3), V(4), V(5), V(6), V(7), V(8), V(9), V(10), V(11), V(13));
}

/* The time that the workload's multiply-adds would take at this rate. */
static int64_t sample(contender *self) {
    const tmac_tensor *t = &self->work->plan.tensor;
    const double wanted = (double) t->rows * t->cols * self->work->tokens;
    return time_on_team(self, multiply_part) * wanted / (2.0 * ITERATIONS * SUMS * PRODUCTS * self->threads) + 1;
}

readiness make_peak(contender *self) {
    self->sample = sample;
    return CONTENDER_READY;
}
