#include "shapes.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "held.h"
#include "matrix_units.h"
#include "os/os.h"
#include "preference.h"
#include "sources/blocks.h"
#include "status.h"
#include "verify.h"

#define MAX_BLOCK_COLS 256

static const char *host_type_name(int32_t type, char name[TMAC_TYPE_NAME_BYTES]) {
    const char *own = tmac_ggml.host.type_name(type);
    snprintf(name, TMAC_TYPE_NAME_BYTES, "%s", own ? own : "");
    for (char *letter = name; *letter; letter++) *letter -= *letter >= 'a' && *letter <= 'z' ? 'a' - 'A' : 0;
    return name;
}

/* Forks of llama.cpp have given a name to other blocks, so the host's own reading of a random one decides. */
static bool is_read_alike(int32_t type, tmac_source source) {
    const tmac_ggml_type *theirs = tmac_ggml.host.get_type_traits(type);
    const tmac_block_type *ours = &tmac_block_types[source];
    if (theirs->block_cols != ours->cols || theirs->block_bytes != (size_t) ours->bytes || !theirs->to_float)
        return false;
    tmac_tensor one_block = {source, 1, ours->cols};
    _Alignas(TMAC_ALIGNMENT) uint8_t block[MAX_BLOCK_COLS];
    float values[MAX_BLOCK_COLS], size = 0, miss = 0;
    tmac_tensor_complete(&one_block, NULL);
    tmac_random_tensor(&one_block, block, 1);
    theirs->to_float(block, values, ours->cols);
    for (int col = 0; col < ours->cols; col++) {
        size += fabsf(values[col]);
        miss += fabsf(values[col] - ours->reader->weight(block, col));
    }
    return miss < 1e-5f * size;
}

/* TMAC_MAX_SOURCES for none. */
static tmac_source find_source(int32_t type) {
    char name[TMAC_TYPE_NAME_BYTES];
    tmac_source source = TMAC_SOURCE_INT_N + 1;
    while (source < TMAC_MAX_SOURCES && strcmp(tmac_source_name(source), host_type_name(type, name))) source++;
    if (source == TMAC_MAX_SOURCES || is_read_alike(type, source)) return source;
    tmac_ggml_warn("this llama.cpp's %s is not the type that tmac knows, so ggml runs it.", name);
    return TMAC_MAX_SOURCES;
}

static int32_t bounded(int64_t size) { return size < INT32_MAX ? (int32_t) size : INT32_MAX; }

static bool describe_any(const tmac_ggml_tensor *weight, tmac_tensor *tensor) {
    static atomic_int sources[TMAC_GGML_TYPES];
    if (tmac_ggml.overlay.describe && tmac_ggml.overlay.describe(weight, tensor)) return true;
    if ((uint32_t) weight->type >= TMAC_GGML_TYPES) return false;
    if (!sources[weight->type]) sources[weight->type] = find_source(weight->type);
    *tensor = (tmac_tensor){sources[weight->type], bounded(weight->ne[1]), bounded(weight->ne[0])};
    return tensor->source != TMAC_MAX_SOURCES;
}

bool tmac_ggml_describe(const tmac_ggml_tensor *weight, tmac_tensor *tensor) {
    return describe_any(weight, tensor) && !tmac_is_grid(tensor->source);
}

bool tmac_ggml_describe_grid(const tmac_ggml_tensor *weight, tmac_tensor *tensor) {
    return tmac_ggml.runtime && describe_any(weight, tensor) && tmac_is_grid(tensor->source);
}

const char *tmac_ggml_type_name(const tmac_ggml_tensor *weight, char name[TMAC_TYPE_NAME_BYTES]) {
    tmac_tensor tensor;
    if (!tmac_ggml_describe(weight, &tensor)) return host_type_name(weight->type, name);
    snprintf(name, TMAC_TYPE_NAME_BYTES, "%s", tmac_source_name(tensor.source));
    return name;
}

bool tmac_ggml_wants(const tmac_ggml_tensor *weight) {
    tmac_tensor tensor;
    if (!tmac_ggml.runtime || !tmac_ggml_describe(weight, &tensor)) return false;
    if (tmac_ggml.is_probing || tmac_is_int_n_source(tensor.source)) return true;
    if (!tmac_runtime_prefers(tmac_ggml.runtime, &tensor)) return false;
    if (tmac_kcfg_states_owner(tmac_ggml.runtime, &tensor) || tmac_runtime_table_bits(tmac_ggml.runtime) == 16)
        return true;
    const char *unit = tmac_ggml_matrix_unit_for(weight);
    if (unit)
        tmac_ggml_say(
            "tmac: %s tensors stay on this llama.cpp's %s kernels, as tmac's have not been timed against them. "
            "`kernels = tmac` in a kcfg's [tmac] section takes them.",
            tmac_source_name(tensor.source), unit);
    return !unit;
}

static tmac_shape *_Atomic shapes;

tmac_shape *tmac_ggml_shapes(void) { return shapes; }

void tmac_ggml_forget_shapes(void) {
    for (tmac_shape *shape; (shape = shapes); free(shape)) {
        shapes = shape->next;
        tmac_plan_free(shape->plan);
    }
}

tmac_shape *tmac_ggml_known_shape(const tmac_ggml_tensor *weight) {
    tmac_shape *shape = shapes;
    while (shape && (shape->type != weight->type || shape->cols != weight->ne[0] || shape->rows != weight->ne[1]))
        shape = shape->next;
    return shape;
}

static tmac_shape *add_shape(const tmac_ggml_tensor *weight, tmac_error *error) {
    tmac_tensor tensor;
    tmac_plan *plan;
    if (!tmac_ggml.runtime || !describe_any(weight, &tensor) ||
        (tmac_is_grid(tensor.source) && tmac_ggml_holds(weight))) {
        tmac_fail(error, TMAC_ERROR_MISSING_KERNEL, "Do not override its buffer type",
                  "missing kernel: %s cannot "
                  "be held by the kernels",
                  weight->name);
        return NULL;
    }
    if (tmac_plan_new(tmac_ggml.runtime, &tensor, &plan, error)) return NULL;
    tmac_shape *shape = malloc(sizeof *shape);
    if (!shape) {
        tmac_plan_free(plan);
        tmac_out_of_memory(error);
        return NULL;
    }
    *shape = (tmac_shape){weight->type, weight->ne[0], weight->ne[1], plan, .next = shapes};
    shapes = shape;
    return shape;
}

tmac_shape *tmac_ggml_shape_of(const tmac_ggml_tensor *weight, tmac_error *error) {
    tmac_shape *shape = tmac_ggml_known_shape(weight);
    if (shape) return shape;
    tmac_os_lock();
    if (!(shape = tmac_ggml_known_shape(weight))) shape = add_shape(weight, error);
    tmac_os_unlock();
    return shape;
}
