/* Log lines go to the log function of the options, and nowhere else. */
#include "session.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "hash.h"
#include "record.h"
#include "status.h"

#define REMEMBERED_LINES 256
#define LINE_BYTES 5000

tmac_ggml_session tmac_ggml;

static bool is_new(const char *line) {
    static _Atomic uint64_t said[REMEMBERED_LINES];
    const uint64_t hash = tmac_hash(0, line, strlen(line)) | 1;
    for (int i = 0; i < REMEMBERED_LINES; i++) {
        uint64_t found = 0;
        if (atomic_compare_exchange_strong(&said[i], &found, hash)) return true;
        if (found == hash) return false;
    }
    return true;
}

void tmac_ggml_log(const char *line) {
    if (tmac_ggml.options.log) tmac_ggml.options.log(line, tmac_ggml.options.context);
}

bool tmac_ggml_say(const char *format, ...) {
    char line[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (!tmac_ggml.options.log || !is_new(line)) return false;
    tmac_ggml_log(line);
    return true;
}

void tmac_ggml_warn(const char *format, ...) {
    char text[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (tmac_ggml_say("tmac: warning: %s", text)) tmac_record("warning", (tmac_record_field[]){{"text", text}, {0}});
}

void tmac_ggml_warn_of_fault(const tmac_error *why, const char *instead) {
    const char *kind = tmac_status_name(why->status);
    if (!tmac_ggml_say("tmac: warning: %s, so %s. %s. [%s]", why->cause, instead, why->fix, kind)) return;
    tmac_record("fault", (tmac_record_field[]){
                             {"kind", kind}, {"cause", why->cause}, {"instead", instead}, {"fix", why->fix}, {0}});
}

void tmac_ggml_decline(const tmac_error *why) {
    if (tmac_ggml.overlay.on_failure) tmac_ggml.overlay.on_failure(why, true);
    else tmac_ggml_warn_of_fault(why, "ggml's own kernels run");
}

void tmac_ggml_fail(const tmac_error *error, bool is_loading) {
    char line[TMAC_ERROR_LINE_BYTES];
    if (tmac_ggml.overlay.on_failure) tmac_ggml.overlay.on_failure(error, is_loading);
    else tmac_ggml_say("%s", tmac_error_line(error, line));
}

tmac_status tmac_unknown_host(tmac_error *error, const char *what) {
    return tmac_fail(error, TMAC_ERROR_HOST, "Upgrade tmac, or use the llama.cpp that `tmac build` makes",
                     "this llama.cpp's %s not as tmac knows", what);
}
