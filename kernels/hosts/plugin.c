/* The library of `tmac plugin`. An unmodified program reaches it in one of three ways:
 *
 *   ggml_backend_init    ggml calls it, if GGML_BACKEND_PATH names the library and the program loads its back ends
 *   llama_backend_init   stands in for llama.cpp's own, if the library is preloaded
 *   tmac_plugin_attach   is called from Python
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "by_name.h"
#include "operations.h"
#include "status.h"

#define EXPORTED __attribute__((visibility("default")))
#define CHILD_SECONDS 30

static void print_line(const char *line, void *context) { fprintf(stderr, "%s\n", line); }

/* Whatever goes wrong in it, it leaves no trace, and runs none of the program's handlers. */
static void join_and_exit(const tmac_ggml_host *host, const tmac_ggml_options *options, int verdict) {
    static const int endings[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGALRM};
    sigset_t none;
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) signal(endings[i], SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    putenv("GGML_NO_BACKTRACE=1");
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    alarm(CHILD_SECONDS);
    tmac_error error = {TMAC_OK};
    if (!tmac_ggml_join(host, options, &error)) tmac_ggml_take_over();
    _exit(write(verdict, &error, sizeof error) != sizeof error);
}

/* The probes call functions whose arguments a later ggml may have changed. So a child process tries them first. */
static tmac_status try_in_child(const tmac_ggml_host *host, const tmac_ggml_options *options, tmac_error *error) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) ends[0] = ends[1] = -1;
    const pid_t child = ends[0] < 0 ? -1 : fork();
    if (!child) join_and_exit(host, options, ends[1]);
    const char *why = strerror(errno);
    close(ends[1]);
    ssize_t heard = 0;
    while (child > 0 && (heard = read(ends[0], error, sizeof *error)) < 0 && errno == EINTR) {}
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR) {}
    close(ends[0]);
    if (child < 0)
        return tmac_fail(error, TMAC_ERROR_THREADS, "Link `tmac library` into the program, which needs none",
                         "no process can be started to probe llama.cpp in: %s", why);
    if (heard == sizeof *error) return error->status;
    return tmac_fail(error, TMAC_ERROR_HOST, "Upgrade tmac, or use the llama.cpp that `tmac build` makes",
                     "this llama.cpp crashed when it was probed, in a process of its own");
}

/* `address` is any in llama.cpp's libraries. */
static tmac_status attach(const void *address, const char *kcfg_path, tmac_error *error) {
    if (tmac_ggml_has_joined()) return TMAC_OK;
    tmac_ggml_host host;
    tmac_ggml_options options = TMAC_DEFAULT_GGML_OPTIONS;
    options.kcfg_path = kcfg_path;
    options.weight_cache = getenv("TMAC_WEIGHT_CACHE");
    TMAC_TRY(tmac_check_cpu(&tmac_linked_kernels, error));
    TMAC_TRY(tmac_find_ggml(address, &host, error));
    TMAC_TRY(try_in_child(&host, &options, error));
    options.log = print_line;
    TMAC_TRY(tmac_ggml_join(&host, &options, error));
    atexit(tmac_ggml_report_work);
    return TMAC_OK;
}

/* Python has built its kcfg in. */
EXPORTED tmac_status tmac_plugin_attach(const void *address, tmac_error *error) { return attach(address, NULL, error); }

static bool attach_or_say_why(const void *address) {
    static char said[sizeof((tmac_error *) 0)->cause];
    const char *kcfg_path = getenv("TMAC_KCFG_FILE");
    tmac_error why;
    if (!attach(address, kcfg_path && *kcfg_path ? kcfg_path : NULL, &why)) return true;
    if (strcmp(said, why.cause))
        fprintf(stderr,
                "tmac: warning: %s, so the plug-in stays out, and llama.cpp runs on its own kernels. %s. [%s]\n",
                strcpy(said, why.cause), why.fix, tmac_status_name(why.status));
    return false;
}

EXPORTED void *ggml_backend_init(void) {
    return attach_or_say_why(__builtin_return_address(0)) ? tmac_ggml_empty_registration() : NULL;
}

EXPORTED void llama_backend_init(void);

static int look_for_real(struct dl_phdr_info *library, size_t size, void *real) {
    void *handle = *library->dlpi_name ? dlopen(library->dlpi_name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *found = handle ? dlsym(handle, "llama_backend_init") : NULL;
    const bool is_real = found && !dlsym(handle, "tmac_plugin_attach");
    if (handle) dlclose(handle);
    if (is_real) *(void **) real = found;
    return is_real;
}

void llama_backend_init(void) {
    void (*real)(void) = dlsym(RTLD_NEXT, "llama_backend_init");
    if (!real) dl_iterate_phdr(look_for_real, &real); /* in a library that was loaded privately */
    if (real) {
        real();
        attach_or_say_why(real);
    }
}
