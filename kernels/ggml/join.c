/* Joins a ggml, step by step. Until the last step has passed, ggml can be left as it was found. */
#include <stdlib.h>
#include <string.h>

#include "buffer.h"
#include "options.h"
#include "probes.h"
#include "shapes.h"
#include "status.h"

static bool has_joined;

static tmac_status read_options(const tmac_ggml_options *given, tmac_error *error) {
    tmac_ggml_options options = TMAC_DEFAULT_GGML_OPTIONS;
    TMAC_TRY(tmac_copy_options(&options, sizeof options, given,
                               "Start from TMAC_DEFAULT_GGML_OPTIONS, with this library's own header", error));
    const char *setting = options.weight_cache ? options.weight_cache : "";
    char *copy = malloc(strlen(setting) + 1);
    if (!copy) return tmac_out_of_memory(error);
    free((char *) tmac_ggml.options.weight_cache);
    options.weight_cache = strcpy(copy, setting);
    tmac_ggml.options = options;
    return TMAC_OK;
}

static void on_fallback(const tmac_error *why, void *context) { tmac_ggml_warn_of_fault(why, "the default runs"); }

tmac_status tmac_ggml_start_runtime(const tmac_ggml_options *given, tmac_error *error) {
    TMAC_TRY(read_options(given, error));
    tmac_options options = TMAC_DEFAULT_OPTIONS;
    options.kcfg_path = tmac_ggml.options.kcfg_path;
    options.kcfg_text = tmac_ggml.options.kcfg_text;
    options.on_fallback = on_fallback;
    tmac_ggml.options.kcfg_path = tmac_ggml.options.kcfg_text = NULL;
    return tmac_runtime_new(&tmac_linked_kernels, &options, &tmac_ggml.runtime, error);
}

tmac_status tmac_ggml_open(const tmac_ggml_host *host, tmac_error *error) {
    tmac_slots slots;
    tmac_ggml.host = *host;
    tmac_ggml.device = host->backend_reg_dev_get(host->cpu, 0);
    TMAC_TRY(tmac_probe_structures(&slots, error));
    tmac_make_buffer_type(&slots);
    return TMAC_OK;
}

/* ggml copies its list when it is first asked for it, which llama.cpp does for the first model. */
static tmac_status check_offered(tmac_error *error) {
    const tmac_ggml_host *host = &tmac_ggml.host;
    void **(*offered)(void *) = host->backend_reg_get_proc_address(host->cpu, host->extra_types_query);
    if (!offered) return tmac_unknown_host(error, "extra buffer types are");
    for (void **type = offered(tmac_ggml.device); type && *type; type++)
        if (*type == tmac_ggml.buffer_type) return TMAC_OK;
    return tmac_fail(error, TMAC_ERROR_ARGUMENT, "Add the kernels before the first model",
                     "llama.cpp has loaded a model already");
}

static tmac_status join(const tmac_ggml_host *host, const tmac_ggml_options *options, tmac_error *error) {
    TMAC_TRY(tmac_ggml_start_runtime(options, error));
    TMAC_TRY(tmac_ggml_open(host, error));
    if (!host->set_extra(tmac_ggml.buffer_type, true)) return tmac_unknown_host(error, "extra buffer types are");
    tmac_ggml.is_probing = true;
    tmac_status status = tmac_probe_behaviour(error);
    tmac_ggml.is_probing = false;
    tmac_ggml_forget_shapes();
    if (!status) status = check_offered(error);
    if (status) host->set_extra(tmac_ggml.buffer_type, false);
    return status;
}

tmac_status tmac_ggml_join(const tmac_ggml_host *host, const tmac_ggml_options *options, tmac_error *error) {
    tmac_error ignored;
    if (has_joined) return TMAC_OK;
    tmac_status status = join(host, options, error ? error : &ignored);
    if (status) {
        tmac_runtime_free(tmac_ggml.runtime);
        tmac_ggml.runtime = tmac_ggml.buffer_type = NULL;
    }
    has_joined = !status;
    return status;
}

bool tmac_ggml_has_joined(void) { return has_joined; }
