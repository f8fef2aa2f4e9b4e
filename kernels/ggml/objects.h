/* ggml's C++ objects, as C sees them. */
#pragma once

#include <stdint.h>

#define TMAC_METHODS 32 /* more than any of ggml's tables has */

typedef void tmac_method(void);

/* After two destructors, an extra buffer type has supports_op and get_tensor_traits, and a tensor's traits have
 * work_size and compute_forward. */
enum { TMAC_FIRST_VIRTUAL = 2, TMAC_SECOND_VIRTUAL };
typedef struct tmac_object {
    tmac_method **table;
    tmac_method *methods[TMAC_METHODS];
} tmac_object;

static inline uintptr_t tmac_do_nothing(void) { return 0; }

/* All other methods do nothing, and return 0. */
static inline void tmac_make_object(tmac_object *object, tmac_method *first, tmac_method *second) {
    for (int i = 0; i < TMAC_METHODS; i++) object->methods[i] = (tmac_method *) tmac_do_nothing;
    object->methods[TMAC_FIRST_VIRTUAL] = first;
    object->methods[TMAC_SECOND_VIRTUAL] = second;
    object->table = object->methods;
}
