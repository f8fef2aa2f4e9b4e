#include "held.h"

#include <string.h>

#include "store/store.h"

#define host tmac_ggml.host

bool tmac_ggml_holds(const tmac_ggml_tensor *weight) {
    return weight->buffer && ((void **) weight->buffer)[tmac_ggml.type_slot] == tmac_ggml.buffer_type;
}

tmac_store *tmac_ggml_store_of(void *buffer) { return tmac_store_of_range(host.backend_buffer_get_base(buffer)); }

size_t tmac_ggml_offset_of(const tmac_ggml_tensor *held) {
    return (char *) held->data - (char *) host.backend_buffer_get_base(held->buffer);
}

bool tmac_ggml_is_partial_view(const tmac_ggml_tensor *t) {
    return t->view_src && memcmp(t->ne, t->view_src->ne, sizeof t->ne);
}

const void *tmac_ggml_weights_of(const tmac_ggml_tensor *held) {
    const uint8_t *weights = tmac_store_weights(tmac_ggml_store_of(held->buffer));
    return weights && !tmac_ggml_is_partial_view(held) ? weights + tmac_ggml_offset_of(held) : NULL;
}

void tmac_ggml_lock(const tmac_ggml_tensor *held) {
    tmac_error why;
    if (tmac_store_lock(tmac_ggml_store_of(held->buffer), &why)) tmac_ggml_warn("%s. %s.", why.cause, why.fix);
}
