#include "layouts.h"

#include <string.h>

static const tmac_layout layouts[] = {
    {"planes", tmac_write_planes_tile, tmac_read_planes_row, tmac_read_planes_column},
};

const tmac_layout *tmac_layout_of(const tmac_weight_format *format) {
    for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++)
        if (!strcmp(layouts[i].name, format->layout)) return &layouts[i];
    return NULL;
}
