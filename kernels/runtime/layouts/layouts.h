/* The order of the codes within one group of a tile. Layouts differ only in that. */
#pragma once

#include "kernels.h"
#include "sources/source.h"

#define INLINE static inline __attribute__((always_inline))

typedef struct {
    void (*write_codes)(const tmac_weight_format *format, tmac_strip *strip, int first_quad, uint8_t *group);
    void (*read_row)(const tmac_weight_format *format, const uint8_t *group, int row, uint8_t *codes);
    void (*read_column)(const tmac_weight_format *format, const uint8_t *group, int col, int32_t *codes);
} tmac_layout;

extern const tmac_layout tmac_planes_layout, tmac_stacked_layout, tmac_bytes_layout;

static inline const tmac_layout *tmac_layout_of(const tmac_weight_format *format) {
    static const tmac_layout *const layouts[] = {
        [TMAC_LAYOUT_PLANES] = &tmac_planes_layout,
        [TMAC_LAYOUT_STACKED] = &tmac_stacked_layout,
        [TMAC_LAYOUT_BYTES] = &tmac_bytes_layout,
    };
    return layouts[format->layout];
}
