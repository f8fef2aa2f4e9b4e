/* Asks the CPU itself, because /proc/cpuinfo can promise more than an emulator or a virtual machine gives. */
#include <string.h>

#include "os.h"

typedef struct {
    const char *word, *name;
    bool is_present;
} feature;

static const char *missing_among(const feature *features, const char *word) {
    for (; features->word; features++)
        if (!strcmp(features->word, word)) return features->is_present ? NULL : features->name;
    return word;
}

#if defined(__x86_64__)
#include <cpuid.h>

const char *tmac_os_missing_feature(const char *word) {
    unsigned a, b, c1 = 0, b7 = 0, c7 = 0, a71 = 0, d, saved_state = 0;
    __get_cpuid(1, &a, &b, &c1, &d);
    __get_cpuid_count(7, 0, &a, &b7, &c7, &d);
    __get_cpuid_count(7, 1, &a71, &b, &a, &d);
    if (c1 & bit_OSXSAVE) __asm__("xgetbv" : "=a"(saved_state), "=d"(d) : "c"(0));
    bool saves_ymm = (saved_state & 0x6) == 0x6, saves_zmm = (saved_state & 0xe6) == 0xe6;
    const feature features[] = {
        {"avx2", "AVX2", saves_ymm && b7 & bit_AVX2},
        {"fma", "FMA", c1 & bit_FMA},
        {"f16c", "F16C", c1 & bit_F16C},
        {"bmi2", "BMI2", b7 & bit_BMI2},
        {"avx_vnni", "AVX-VNNI", a71 & 1 << 4},
        {"avx512f", "AVX-512", saves_zmm && b7 & bit_AVX512F},
        {"avx512bw", "AVX-512 BW", b7 & bit_AVX512BW},
        {"avx512cd", "AVX-512 CD", b7 & bit_AVX512CD},
        {"avx512dq", "AVX-512 DQ", b7 & bit_AVX512DQ},
        {"avx512vl", "AVX-512 VL", b7 & bit_AVX512VL},
        {"avx512vbmi", "AVX-512 VBMI", c7 & bit_AVX512VBMI},
        {"avx512_vnni", "AVX-512 VNNI", c7 & bit_AVX512VNNI},
        {"avx512_bf16", "AVX-512 BF16", a71 & bit_AVX512BF16},
        {0},
    };
    return missing_among(features, word);
}
#elif defined(__APPLE__)
#include <sys/sysctl.h>

static bool has(const char *name) {
    int value = 0;
    return !sysctlbyname(name, &value, &(size_t){sizeof value}, NULL, 0) && value;
}

const char *tmac_os_missing_feature(const char *word) {
    const feature features[] = {
        {"asimd", "NEON (asimd)", true},
        {"asimdhp", "fp16 (asimdhp)", has("hw.optional.arm.FEAT_FP16")},
        {"asimddp", "dotprod (asimddp)", has("hw.optional.arm.FEAT_DotProd")},
        {"asimdfhm", "fp16 products (asimdfhm)", has("hw.optional.arm.FEAT_FHM")},
        {"i8mm", "i8mm", has("hw.optional.arm.FEAT_I8MM")},
        {"sme", "SME", has("hw.optional.arm.FEAT_SME")},
        {"sme2", "SME2", has("hw.optional.arm.FEAT_SME2")},
        {0},
    };
    return missing_among(features, word);
}
#else
#include <sys/auxv.h>

const char *tmac_os_missing_feature(const char *word) {
    unsigned long first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
    const feature features[] = {
        {"asimd", "NEON (asimd)", first & 1 << 1},
        {"asimdhp", "fp16 (asimdhp)", first & 1 << 10},
        {"asimddp", "dotprod (asimddp)", first & 1 << 20},
        {"asimdfhm", "fp16 products (asimdfhm)", first & 1 << 23},
        {"i8mm", "i8mm", second & 1 << 13},
        {"sme", "SME", second & 1 << 23},
        {"sme2", "SME2", second & 1ul << 37},
        {0},
    };
    return missing_among(features, word);
}
#endif
