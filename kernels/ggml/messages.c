/* All that tmac says inside ggml. It goes to the log function of the options, and nowhere else. */
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "hash.h"
#include "plan.h"
#include "session.h"

#define REMEMBERED_LINES 256
#define LINE_BYTES 5000

static atomic_llong counts[TMAC_KINDS_OF_WORK];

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

void tmac_ggml_say(const char *format, ...) {
    char line[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (tmac_ggml.options.log && is_new(line)) tmac_ggml.options.log(line, tmac_ggml.options.context);
}

void tmac_ggml_warn(const tmac_error *why, const char *instead) {
    tmac_ggml_say("tmac: warning: %s, so %s. %s. [%s]", why->cause, instead, why->fix, tmac_status_name(why->status));
}

void tmac_ggml_decline(const tmac_error *why) {
    if (tmac_ggml.overlay.on_failure) tmac_ggml.overlay.on_failure(why, true);
    else tmac_ggml_warn(why, "ggml's own kernels run");
}

void tmac_ggml_fail(const tmac_error *error, bool is_loading) {
    char line[TMAC_ERROR_LINE_BYTES];
    if (tmac_ggml.overlay.on_failure) tmac_ggml.overlay.on_failure(error, is_loading);
    else tmac_ggml_say("%s", tmac_error_line(error, line));
}

void tmac_ggml_count(tmac_work work, const tmac_ggml_thread *thread) {
    if (!thread->index && !tmac_ggml.is_probing) atomic_fetch_add_explicit(&counts[work], 1, memory_order_relaxed);
}

static void report_schedules(void) {
    for (const tmac_shape *shape = tmac_ggml_shapes(); shape; shape = shape->next) {
        char text[4096];
        tmac_plan_report(shape->plan, text, sizeof text);
        for (const char *line = text, *end; (end = strchr(line, '\n')); line = end + 1)
            tmac_ggml_say("%.*s", (int) (end - line), line);
    }
}

void tmac_ggml_report_work(void) {
    const long long products = counts[TMAC_RAN_PRODUCT], attention = counts[TMAC_RAN_ATTENTION];
    const long long in_place = counts[TMAC_RAN_IN_PLACE];
    if (in_place) tmac_ggml_say("tmac: the in-place kernels ran %lld products", in_place);
    if (attention) tmac_ggml_say("tmac: the attention kernels ran %lld times", attention);
    if (products) tmac_ggml_say("tmac: the lookup-table kernels ran %lld products", products);
    if (products && tmac_runtime_has_schedules(tmac_ggml.runtime)) report_schedules();
}
