#include "source.h"

#include "blocks.h"
#include "status.h"

#define MAX_DIMENSION (1 << 20)

static bool is_known(tmac_source source) {
    return tmac_is_int_n_source(source) || ((unsigned) source < TMAC_MAX_SOURCES && tmac_block_types[source].name);
}

const tmac_source_reader *tmac_reader_of(const tmac_tensor *t) {
    if (t->source == TMAC_SOURCE_INT_N) return &tmac_int_n_reader;
    return tmac_is_int_n_source(t->source) ? &tmac_own_levels_reader : &tmac_stock_reader;
}

const char *tmac_source_name(tmac_source source) {
    return tmac_is_int_n_source(source) ? "INT_N" : is_known(source) ? tmac_block_types[source].name : "unknown";
}

size_t tmac_tensor_bytes(const tmac_tensor *tensor) { return tmac_reader_of(tensor)->bytes(tensor); }

tmac_status tmac_tensor_complete(tmac_tensor *t, tmac_error *error) {
    if (!is_known(t->source))
        return tmac_fail(error, TMAC_ERROR_ARGUMENT, "Use one of tmac.h", "there is no source %d", (int) t->source);
    bool is_in_range = t->rows >= 1 && t->cols >= 1 && t->rows <= MAX_DIMENSION && t->cols <= MAX_DIMENSION;
    const char *fault = is_in_range ? tmac_reader_of(t)->complete(t) : "rows and columns must be between 1 and 1048576";
    if (!fault) return TMAC_OK;
    if (!tmac_is_int_n_source(t->source))
        return tmac_fail(error, TMAC_ERROR_MODEL, "Download the model again", "%d x %d is no %s tensor: %s", t->rows,
                         t->cols, tmac_source_name(t->source), fault);
    return tmac_fail(error, TMAC_ERROR_MODEL,
                     "Pack the model again with `tmac pack`, or give the kcfg that it was "
                     "packed with",
                     "%d x %d at %d bits with group_size %d, bm %d and kfactor %d is no INT_N layout: %s", t->rows,
                     t->cols, t->bits, t->group_size, t->bm, t->kfactor, fault);
}
