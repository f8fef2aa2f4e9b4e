#include "layouts.h"

#include <string.h>

static const struct {
    const char *name;
    tmac_write_tile_fn *write_tile;
} layouts[] = {
    {"planes", tmac_write_planes_tile},
};

tmac_write_tile_fn *tmac_tile_writer(const tmac_weight_format *format) {
    for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++)
        if (!strcmp(layouts[i].name, format->layout)) return layouts[i].write_tile;
    return NULL;
}
