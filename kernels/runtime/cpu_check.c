/* Compiled for the architecture's baseline, so that it can run where the kernels cannot. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>

static const char *missing_feature(const char *isa) {
    unsigned a, b, c1 = 0, b7 = 0, c7 = 0, d, saved = 0;
    __get_cpuid(1, &a, &b, &c1, &d);
    __get_cpuid_count(7, 0, &a, &b7, &c7, &d);
    if (c1 & bit_OSXSAVE) __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!(b7 & bit_AVX2) || (saved & 0x6) != 0x6) return "AVX2";
    if (!(c1 & bit_FMA) || !(c1 & bit_F16C) || !(b7 & bit_BMI2)) return "FMA, F16C or BMI2";
    if (strcmp(isa, "avx512")) return NULL;
    unsigned base = bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL | bit_AVX512CD;
    if ((b7 & base) != base || (saved & 0xe0) != 0xe0) return "AVX-512";
    return (c7 & bit_AVX512VBMI) && (c7 & bit_AVX512VNNI) ? NULL : "AVX-512 VBMI or VNNI";
}
#else
#include <sys/auxv.h>

static const char *missing_feature(const char *isa) {
    enum { ASIMD = 1 << 1, ASIMDHP = 1 << 10, ASIMDDP = 1 << 20, I8MM = 1 << 13 };
    unsigned long features = getauxval(AT_HWCAP);
    if (!(features & ASIMD)) return "NEON (asimd)";
    if (!strcmp(isa, "neon")) return NULL;
    if (!(features & ASIMDDP)) return "dotprod (asimddp)";
    if (!(features & ASIMDHP)) return "fp16 (asimdhp)";
    return !strcmp(isa, "neon-i8mm") && !(getauxval(AT_HWCAP2) & I8MM) ? "i8mm" : NULL;
}
#endif

const char *tmac_cpu_lacks(const char *isa) { return missing_feature(isa); }

#ifdef TMAC_CHECK_AT_START
/* The earliest constructor: later ones may already use the instructions in question. */
__attribute__((constructor(101))) static void check_at_start(void) {
    const char *feature = missing_feature(tmac_linked_kernels.isa);
    if (!feature) return;
    fprintf(stderr, "tmac: error: this CPU lacks %s, which this %s build needs. Run `tmac build` for this device; "
                    "the kernels need at least AVX2 or NEON.\n", feature, tmac_linked_kernels.isa);
    _exit(1);
}
#endif
