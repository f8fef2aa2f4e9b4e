/* An INT_N tensor as it lies in a file. docs/formats.md gives the bytes. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "error.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    int32_t rows, cols, bits;
    int32_t group_size; /* 0: one scale for the whole tensor */
    int32_t zeros, bm, kfactor;
    int32_t inputs; /* if not 0, the width of x, and the floats are followed by the input that each column reads */
} tmac_layout;

bool tmac_layout_check(const tmac_layout *layout, tmac_error *error);

/* The tensor's name in a kcfg's tuning sections and in reports, such as "m4096_k4096_b2_g128_z1". */
void tmac_layout_name(const tmac_layout *layout, char name[64]);

static inline size_t tmac_layout_code_bytes(const tmac_layout *l) { return (size_t) l->rows * l->cols * l->bits / 8; }

static inline int32_t tmac_layout_group_cols(const tmac_layout *l) { return l->group_size ? l->group_size : l->cols; }

static inline size_t tmac_layout_floats(const tmac_layout *l) {
    return l->group_size ? (size_t) l->rows * (l->cols / l->group_size) * (1 + l->zeros) : 1;
}

static inline int32_t tmac_layout_width(const tmac_layout *l) { return l->inputs ? l->inputs : l->cols; }

static inline size_t tmac_layout_map_bytes(const tmac_layout *l) { return l->inputs ? 4 * (size_t) l->cols : 0; }

static inline size_t tmac_layout_bytes(const tmac_layout *l) {
    return tmac_layout_code_bytes(l) + 4 * tmac_layout_floats(l) + tmac_layout_map_bytes(l);
}

/* A nibble lies at byte `plane_offset + quad_offset`, `plane_shift` bits up. */
static inline int64_t tmac_layout_plane_row(const tmac_layout *l, int64_t row, int plane) {
    return row / 8 * 8 * l->bits + 8 * plane + row % 8;
}

static inline size_t tmac_layout_plane_offset(const tmac_layout *l, int64_t plane_row) {
    return plane_row / l->bm * ((size_t) l->bm * l->cols / 8) + plane_row % l->bm / 32 * 16 * l->kfactor +
           plane_row % 16;
}

static inline int tmac_layout_plane_shift(int64_t plane_row) { return plane_row % 32 < 16 ? 0 : 4; }

static inline size_t tmac_layout_quad_offset(const tmac_layout *l, int32_t quad) {
    return (size_t) (quad / l->kfactor) * l->bm * l->kfactor / 2 + quad % l->kfactor * 16;
}

/* The index of a scale among the floats. Its zero, if any, is 8 further on. */
static inline size_t tmac_layout_scale_index(const tmac_layout *l, int32_t row, int32_t group) {
    if (!l->group_size) return 0;
    int32_t tile_rows = l->bm / l->bits, r = row % tile_rows;
    size_t base = ((size_t) (row / tile_rows) * (l->cols / l->group_size) + group) * tile_rows;
    return l->zeros ? 2 * base + r / 8 * 16 + r % 8 : base + r;
}

#ifdef __cplusplus
}
#endif
