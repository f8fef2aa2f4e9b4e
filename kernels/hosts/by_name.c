#define _GNU_SOURCE
#include "by_name.h"

#include <dlfcn.h>
#include <string.h>

#include "status.h"

#define MAX_EXTRA_TYPES 16

/* A std::vector of pointers, in every C++ library of Linux, Android and macOS. */
typedef struct {
    void **begin, **end, **limit;
} vector;

static vector *(*extra_types)(void);
static void *(*cxx_new)(size_t);
static void (*cxx_delete)(void *);

/* The handle stays open, so that the library stays too. */
void *tmac_symbol_near(const void *address, const char *name) {
    Dl_info library;
    void *handle = dladdr(address, &library) ? dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    return dlsym(handle ? handle : RTLD_DEFAULT, name); /* the program itself has no handle of that kind */
}

static bool set_extra(void *type, bool is_listed) {
    vector *types = extra_types();
    const size_t count = (size_t) (types->end - types->begin);
    if (count > MAX_EXTRA_TYPES || types->limit < types->end) return false;
    if (!is_listed) {
        memmove(types->begin, types->begin + 1, (count - 1) * sizeof type);
        types->end--;
        return true;
    }
    void **longer = cxx_new((count + 1) * sizeof type);
    longer[0] = type;
    if (count) memcpy(longer + 1, types->begin, count * sizeof type);
    cxx_delete(types->begin);
    *types = (vector){longer, longer + count + 1, longer + count + 1};
    return true;
}

static tmac_status find(const void *address, const char *name, void *function, tmac_error *error) {
    void *found = tmac_symbol_near(address, name);
    memcpy(function, &found, sizeof found);
    if (found) return TMAC_OK;
    return tmac_fail(error, TMAC_ERROR_HOST, "Use a recent llama.cpp with shared libraries, or that of `tmac build`",
                     "this llama.cpp does not export %s", name);
}

/* A program may have replaced these for all its libraries. */
static tmac_status find_in_cxx(const void *address, const char *name, void *function, tmac_error *error) {
    void *global = dlsym(RTLD_DEFAULT, name);
    if (!global) return find(address, name, function, error);
    memcpy(function, &global, sizeof global);
    return TMAC_OK;
}

tmac_status tmac_find_ggml(const void *address, tmac_ggml_host *host, tmac_error *error) {
#define FIND(result, name, ...) TMAC_TRY(find(address, "ggml_" #name, &host->name, error));
    TMAC_GGML_FUNCTIONS(FIND, )
    void *(*registration_of)(const char *);
    TMAC_TRY(find(address, "ggml_backend_reg_by_name", &registration_of, error));
    host->cpu = registration_of("CPU");
    address = host->cpu ? host->backend_reg_get_proc_address(host->cpu, "ggml_backend_set_n_threads") : NULL;
    if (!address)
        return tmac_fail(error, TMAC_ERROR_ARGUMENT, "Add the kernels after ggml's back ends are loaded",
                         "ggml has no CPU back end yet");
    TMAC_GGML_CPU_FUNCTIONS(FIND, )
    host->set_extra = set_extra;
    host->extra_types_query = "ggml_backend_dev_get_extra_bufts";
    TMAC_TRY(find(address, "_Z39ggml_backend_cpu_get_extra_buffer_typesv", &extra_types, error));
    TMAC_TRY(find_in_cxx(address, "_Znwm", &cxx_new, error));
    return find_in_cxx(address, "_ZdlPv", &cxx_delete, error);
}
