/* Whose kernels do the work. tmac_py/llama_run/kernel_choice.py makes the same choice, for `tmac inspect`. */
#include "preference.h"

#include <stdio.h>
#include <string.h>

#include "plan.h"
#include "text.h"

static const char *stated(const tmac_runtime *runtime, const char *subject) {
    char key[96];
    snprintf(key, sizeof key, "kernels.%s", subject);
    const char *found = tmac_kcfg_get(runtime->kcfg, "tmac", tmac_lowered(key));
    return found ? found : tmac_kcfg_get(runtime->kcfg, "tmac", "kernels");
}

static const char *measured(const tmac_runtime *runtime, const tmac_tensor *tensor) {
    char key[96], name[TMAC_SHAPE_NAME_BYTES];
    snprintf(key, sizeof key, "kernels.%s", tmac_shape_name(tensor, name));
    const char *found = NULL;
    for (int type = 0; !found && type < runtime->cores.type_count; type++) found = tmac_tuned_value(runtime, type, key);
    return found;
}

bool tmac_runtime_prefers(const tmac_runtime *runtime, const tmac_tensor *tensor) {
    if (tmac_is_int_n_source(tensor->source)) return true;
    char type[TMAC_SHAPE_NAME_BYTES];
    const char *owner = stated(runtime, tmac_type_key(tensor, type));
    /* 16-bit tables are asked for to be exact. A grid type would run on panels, which round the weights. */
    if (!owner && runtime->table_bits == 16) return !tmac_is_grid(tensor->source);
    if (!owner) owner = measured(runtime, tensor);
    return owner ? !strcmp(owner, "tmac") : !(runtime->set->left_to_ggml >> tensor->source & 1);
}

bool tmac_kcfg_states_owner(const tmac_runtime *runtime, const tmac_tensor *tensor) {
    char type[TMAC_SHAPE_NAME_BYTES];
    return stated(runtime, tmac_type_key(tensor, type));
}

bool tmac_kcfg_leaves_to_ggml(const tmac_runtime *runtime, const char *subject) {
    const char *owner = stated(runtime, subject);
    return owner && strcmp(owner, "tmac");
}
