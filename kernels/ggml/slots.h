/* Where the host keeps each method in its private tables. They have moved between releases, with no new version number
 * to show it. So each is found by a trial: a table of stubs, and the public function that calls the method. */
#pragma once

#include "objects.h"
#include "session.h"

typedef struct {
    int name, allocate, alignment, tensor_bytes, device; /* of a buffer type */
    int free, base, init_tensor, set, get, clear, type;  /* of a buffer, whose methods come before its type */
} tmac_slots;

/* `tensor` is any that has data. */
tmac_status tmac_find_slots(tmac_ggml_tensor *tensor, tmac_slots *slots, tmac_error *error);
