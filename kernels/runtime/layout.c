#include "layout.h"

#define MAX_DIMENSION (1 << 20)

static const char *fault_of(const tmac_layout *l) {
    if (l->bits < 1 || l->bits > 4) return "INT_N holds 1 to 4 bits";
    if (l->rows < 1 || l->cols < 1 || l->rows > MAX_DIMENSION || l->cols > MAX_DIMENSION)
        return "rows and columns must be between 1 and 1048576";
    if (l->inputs < 0 || l->inputs > l->cols) return "there are more inputs than columns";
    if (l->group_size < 0 || (l->group_size && l->cols % l->group_size)) return "the groups do not divide the columns";
    if (l->zeros < 0 || l->zeros > 1 || (l->zeros && !l->group_size)) return "zeros need grouped scales";
    if (l->bm < 32 || l->bm % 32 || l->bm % (8 * l->bits) || l->rows * l->bits % l->bm)
        return "bm does not tile the rows";
    if (l->kfactor < 1 || l->kfactor > l->cols || tmac_layout_group_cols(l) % (4 * l->kfactor))
        return "kfactor does not tile the groups";
    return NULL;
}

bool tmac_layout_check(const tmac_layout *l, tmac_error *error) {
    const char *fault = fault_of(l);
    return !fault || tmac_fail(error,
                               "%d x %d at %d bits with group_size %d, bm %d and kfactor %d is no INT_N layout: %s. "
                               "Pack the model again with `tmac pack`, or give the kcfg that it was packed with",
                               l->rows, l->cols, l->bits, l->group_size, l->bm, l->kfactor, fault);
}

void tmac_layout_name(const tmac_layout *l, char name[64]) {
    snprintf(name, 64, "m%d_k%d_b%d_g%d_z%d", l->rows, l->cols, l->bits, l->group_size, l->zeros);
}
