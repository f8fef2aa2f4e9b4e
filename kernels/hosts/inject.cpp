// Takes the place of llama_backend_init in a project that inject.cmake has joined.
#include <cstdio>
#include <string>

#include "llama.h"
#include "tmac_ggml.h"

#ifdef TMAC_IN_ANDROID_APP
#include <android/log.h>
#endif

extern "C" void tmac_plain_llama_backend_init(void);

static void log_line(const char *line, void *) {
#ifdef TMAC_IN_ANDROID_APP
    const bool is_fault = !std::string(line).rfind("tmac: warning:", 0) || !std::string(line).rfind("tmac: error:", 0);
    __android_log_write(is_fault ? ANDROID_LOG_WARN : ANDROID_LOG_INFO, "tmac", line);
#else
    fprintf(stderr, "%s\n", line);
#endif
}

void llama_backend_init(void) {
    tmac_plain_llama_backend_init();
    tmac_ggml_options options = TMAC_DEFAULT_GGML_OPTIONS;
    options.log = log_line;
#ifdef TMAC_IN_ANDROID_APP
    options.weight_cache = "beside";
#endif
    tmac_error error;
    if (!tmac_add_to_ggml(&options, &error)) return;
    const std::string cause = error.cause;
    log_line(("tmac: warning: " + cause + ", so llama.cpp runs on its own kernels. " + error.fix + ".").c_str(),
             nullptr);
}
