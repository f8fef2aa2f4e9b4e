#include "own_build.h"

#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "arithmetic.h"
#include "linked.h"
#include "operation.h"
#include "record.h"

namespace tmac {
namespace {

// Where ggml has no way to pass a failure on.
[[noreturn]] void stop(const tmac_error &error) {
    char line[TMAC_ERROR_LINE_BYTES];
    fprintf(stderr, "%s\n", tmac_error_line(&error, line));
    _Exit(1);
}

// The first byte is ASCII's record separator. tmac_py/devices/process.py takes these lines out of the log.
void write_record(const char *json) { fprintf(stderr, "\036tmac-record %s\n", json); }

bool start_runtime() {
    if (const char *setting = getenv("TMAC_RECORD"); setting && !strcmp(setting, "1")) tmac_record_start(write_record);
    static tmac_error failure;
    tmac_ggml_options options = TMAC_DEFAULT_GGML_OPTIONS;
    if (const char *path = getenv("TMAC_KCFG_FILE"); path && *path) options.kcfg_path = path;
    options.weight_cache = getenv("TMAC_WEIGHT_CACHE");
    options.log = [](const char *line, void *) { fprintf(stderr, "%s\n", line); };
    tmac_ggml.overlay.is_own_build = true;
    tmac_ggml.overlay.on_failure = [](const tmac_error *why, bool is_loading) {
        if (is_loading) defer_failure(*why);
        else stop(*why);
    };
    if (tmac_ggml_start_runtime(&options, &failure)) tmac_ggml.overlay.start_failure = &failure;
    return !atexit(tmac_ggml_report_work);
}

}  // namespace

tmac_runtime *shared_runtime() {
    [[maybe_unused]] static const bool has_started = start_runtime();
    return tmac_ggml.runtime;
}

ggml_backend_buffer_type_t buffer_type() {
    [[maybe_unused]] static const bool is_open = [] {
        const tmac_ggml_host host = linked_ggml();
        tmac_error error;
        shared_runtime();
        if (tmac_ggml_open(&host, &error)) stop(error);
        return true;
    }();
    return static_cast<ggml_backend_buffer_type_t>(tmac_ggml.buffer_type);
}

void ask_for_huge_pages([[maybe_unused]] ggml_backend_buffer_t buffer) {
#ifdef MADV_HUGEPAGE
    constexpr uintptr_t huge_page = 2 << 20;
    const uintptr_t start = uintptr_t(ggml_backend_buffer_get_base(buffer)),
                    end = start + ggml_backend_buffer_get_size(buffer);
    if (const uintptr_t first = GGML_PAD(start, huge_page); first < end)
        madvise((void *) first, end - first, MADV_HUGEPAGE);
#endif
}

std::string type_name_of(const ggml_tensor *weight) {
    char name[TMAC_TYPE_NAME_BYTES];
    return tmac_ggml_type_name(as_ours(weight), name);
}

}  // namespace tmac

bool tmac_decodes(const ggml_tensor *product) { return tmac_ggml_decodes(tmac::as_ours(product)); }
bool tmac_is_in_a_prompt(void) { return tmac_ggml.is_in_a_prompt; }
void tmac_set_in_a_prompt(bool is_in_one) { tmac_ggml.is_in_a_prompt = is_in_one; }
