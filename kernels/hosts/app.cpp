// tmac_add_to_ggml, for a program that builds or links its own llama.cpp. It is compiled with that one's headers.
#ifdef GGML_BACKEND_DL
#include "by_name.h"
#include "ggml-backend.h"
#else
#include "linked.h"
#endif

tmac_status tmac_add_to_ggml(const tmac_ggml_options *options, tmac_error *error) {
#ifdef GGML_BACKEND_DL
    tmac_ggml_host host;
    if (tmac_status status = tmac_find_ggml(reinterpret_cast<void *>(ggml_backend_load_all), &host, error))
        return status;
#else
    const tmac_ggml_host host = tmac::linked_ggml();
#endif
    return tmac_ggml_join(&host, options, error);
}
