#include "runtime.h"

#include <stdlib.h>
#include <string.h>

#include "options.h"
#include "os/os.h"
#include "status.h"

#define MAX_CPUINFO_BYTES (8 << 20)

static const char *missing_feature(const tmac_kernel_set *set) {
    const char *missing = NULL;
    for (const char *const *word = set->needs; *word && !missing; word++) missing = tmac_os_missing_feature(*word);
    return missing;
}

static tmac_status choose_set(const tmac_kernels *kernels, const char *isa, const tmac_kernel_set **chosen,
                              tmac_error *error) {
    *chosen = NULL;
    for (const tmac_kernel_set *const *set = kernels->sets; *set; set++) {
        if (isa && strcmp(isa, (*set)->isa)) continue;
        *chosen = *set;
        if (!missing_feature(*set)) return TMAC_OK;
    }
    if (!*chosen)
        return tmac_fail(error, TMAC_ERROR_MISSING_KERNEL, "Leave the instruction set to the runtime",
                         "missing kernel: this build has none for %.40s", isa);
    return tmac_fail(error, TMAC_ERROR_CPU_FEATURES,
                     "Run `tmac build` for this device; the kernels need at least AVX2 "
                     "or NEON",
                     "this CPU lacks %s, which this %s build needs", missing_feature(*chosen), (*chosen)->isa);
}

tmac_status tmac_check_cpu(const tmac_kernels *kernels, tmac_error *error) {
    const tmac_kernel_set *set;
    return choose_set(kernels, NULL, &set, error);
}

static tmac_status read_options(const tmac_options *given, tmac_options *options, tmac_error *error) {
    *options = (tmac_options) TMAC_DEFAULT_OPTIONS;
    TMAC_TRY(tmac_copy_options(options, sizeof *options, given,
                               "Start from TMAC_DEFAULT_OPTIONS, with this library's own tmac.h", error));
    if (options->table_bits && options->table_bits != 8 && options->table_bits != 16)
        return tmac_fail(error, TMAC_ERROR_ARGUMENT, "Make it 8 or 16", "table_bits is %d", options->table_bits);
    if (options->kcfg_path && options->kcfg_text)
        return tmac_fail(error, TMAC_ERROR_ARGUMENT, "Give one of them", "the options have a kcfg's path and its text");
    return TMAC_OK;
}

/* Without /proc/cpuinfo every core is of the unknown type, and runs the usual schedules. */
static tmac_status read_cores(tmac_cores *cores, tmac_error *error) {
    size_t size;
    char *cpuinfo = tmac_os_read_file("/proc/cpuinfo", MAX_CPUINFO_BYTES, &size);
    tmac_status status = tmac_cores_parse(cpuinfo ? cpuinfo : (char[]){0}, cores, error);
    free(cpuinfo);
    return status;
}

static tmac_status configure(tmac_runtime *runtime, const tmac_options *options, const char *linked_kcfg,
                             tmac_error *error) {
    const char *text = options->kcfg_text ? options->kcfg_text : linked_kcfg;
    if (options->kcfg_path) TMAC_TRY(tmac_kcfg_load(options->kcfg_path, &runtime->kcfg, error));
    else if (text) TMAC_TRY(tmac_kcfg_parse(text, &runtime->kcfg, error));
    runtime->table_bits = options->table_bits ? options->table_bits : tmac_kcfg_table_bits(runtime->kcfg);
    return read_cores(&runtime->cores, error);
}

tmac_status tmac_runtime_new(const tmac_kernels *kernels, const tmac_options *given, tmac_runtime **result,
                             tmac_error *error) {
    tmac_options options;
    const tmac_kernel_set *set;
    TMAC_TRY(read_options(given, &options, error));
    TMAC_TRY(choose_set(kernels, options.isa, &set, error));
    const size_t checks = set->kernel_count + set->fold_count * set->microkernel_count;
    tmac_runtime *runtime = calloc(1, sizeof *runtime + checks * sizeof runtime->is_verified[0]);
    if (!runtime) return tmac_out_of_memory(error);
    runtime->set = set;
    runtime->designs = kernels->designs;
    runtime->on_fallback = options.on_fallback;
    runtime->context = options.context;
    tmac_status status = configure(runtime, &options, kernels->kcfg_text, error);
    if (status) tmac_runtime_free(runtime);
    else *result = runtime;
    return status;
}

void tmac_runtime_free(tmac_runtime *runtime) {
    if (runtime) tmac_kcfg_free(runtime->kcfg);
    free(runtime);
}

const char *tmac_runtime_isa(const tmac_runtime *runtime) { return runtime->set->isa; }
int32_t tmac_runtime_table_bits(const tmac_runtime *runtime) { return runtime->table_bits; }
bool tmac_runtime_has_schedules(const tmac_runtime *runtime) { return tmac_kcfg_has_schedules(runtime->kcfg); }
