/* From INT_N's tiling to the kernels' layout, which docs/kernels.md describes. */
#include <math.h>
#include <string.h>

#include "plan.h"

#define INLINE static inline __attribute__((always_inline))
#define LOW_NIBBLES 0x0f0f0f0f0f0f0f0full
#define OCTETS (TMAC_MAX_TILE_ROWS / 8)

/* Eight rows of one bit plane: their nibbles for a quad fill half of eight neighbouring bytes. */
typedef struct {
    const uint8_t *bytes;
    int shift;
} octet;

INLINE uint64_t nibbles(octet source, size_t quad_offset) {
    uint64_t word;
    memcpy(&word, source.bytes + quad_offset, 8);
    return word >> source.shift & LOW_NIBBLES;
}

INLINE uint8_t *interleave(uint8_t *restrict out, uint8_t (*restrict first)[TMAC_MAX_TILE_ROWS],
                           uint8_t (*restrict second)[TMAC_MAX_TILE_ROWS], int second_row, int rows, int quads) {
    for (int row = 0; row < rows; row++) {
        for (int q = 0; q < quads; q++) {
            out[2 * quads * row + q] = first[q][row];
            out[2 * quads * row + quads + q] = second[q][second_row + row];
        }
    }
    return out + 2 * quads * rows;
}

INLINE uint8_t *repack_group(const tmac_plan *plan, octet sources[4][OCTETS], int group, uint8_t *out, int lanes,
                             int quads) {
    const tmac_layout *l = &plan->layout;
    int group_quads = plan->format.group_cols / 4, within = group * group_quads % l->kfactor;
    size_t block_offset = tmac_layout_quad_offset(l, group * group_quads - within);
    for (int done = 0; done < group_quads; done += 2 * quads) {
        size_t offsets[4];
        for (int q = 0; q < 2 * quads; q++) {
            offsets[q] = block_offset + 16 * within;
            if (++within == l->kfactor) within = 0, block_offset += (size_t) l->bm * l->kfactor / 2;
        }
        uint8_t planes[4][2][TMAC_MAX_TILE_ROWS];
        for (int plane = 0; plane < l->bits; plane++) {
            for (int q = 0; q < quads; q++) {
                for (int o = 0; o < lanes / 4; o++) {
                    octet source = sources[plane][o];
                    uint64_t word = nibbles(source, offsets[q]) | nibbles(source, offsets[quads + q]) << 4;
                    memcpy(&planes[plane][q][8 * o], &word, 8);
                }
            }
        }
        for (int plane = 0; plane + 1 < l->bits; plane += 2)
            out = interleave(out, planes[plane], planes[plane + 1], 0, 2 * lanes, quads);
        if (l->bits % 2) out = interleave(out, planes[l->bits - 1], planes[l->bits - 1], lanes, lanes, quads);
    }
    return out;
}

/* Constant sizes let the compiler vectorise the interleaving. */
static uint8_t *repack_codes(const tmac_plan *plan, octet sources[4][OCTETS], int group, uint8_t *out) {
    if (plan->set->lanes == 4) return repack_group(plan, sources, group, out, 4, 2);
    if (plan->set->quads == 1) return repack_group(plan, sources, group, out, 16, 1);
    return repack_group(plan, sources, group, out, 16, 2);
}

/* W = scale * (code - midpoint) + offset, where the midpoint lies half a step under INT_N's 2^(bits-1). */
static void read_floats(const tmac_layout *l, const uint8_t *floats, int row, int group, float scales[8],
                        float offsets[8]) {
    const uint8_t *at = floats + 4 * tmac_layout_scale_index(l, row, group);
    float zeros[8] = {0};
    for (int r = 0; r < 8; r++) memcpy(&scales[r], l->group_size ? at + 4 * r : at, 4);
    if (l->zeros) memcpy(zeros, at + 32, 32);
    for (int r = 0; r < 8; r++) offsets[r] = -0.5f * scales[r] - zeros[r];
}

/* Each row's floats are stored as float16 in a power-of-two unit of its own, so any float32 range fits. */
static bool choose_units(const tmac_plan *plan, const uint8_t *floats, int row, float units[8]) {
    float largest[8] = {0}, poison[8] = {0}, scales[8], offsets[8];
    for (int group = 0; group < plan->layout.cols / tmac_layout_group_cols(&plan->layout); group++) {
        read_floats(&plan->layout, floats, row, group, scales, offsets);
        for (int r = 0; r < 8; r++) {
            float size = fabsf(scales[r]) > fabsf(offsets[r]) ? fabsf(scales[r]) : fabsf(offsets[r]);
            largest[r] = size > largest[r] ? size : largest[r];
            poison[r] += 0 * offsets[r];
        }
    }
    for (int r = 0; r < 8; r++) {
        if (poison[r] != 0) return false;
        int exponent;
        frexpf(largest[r], &exponent);
        units[r] = ldexpf(1, exponent - 15 < -126 ? -126 : exponent - 15);
    }
    return true;
}

static uint8_t *write_group_floats(const tmac_plan *plan, const uint8_t *floats, const int rows[OCTETS], int group,
                                   const float *units, uint8_t *out) {
    int source_group = group / (tmac_layout_group_cols(&plan->layout) / plan->format.group_cols);
    _Float16 *halves = (_Float16 *) out;
    for (int o = 0; o < plan->tile_rows / 8; o++) {
        float scales[8], offsets[8];
        read_floats(&plan->layout, floats, rows[o], source_group, scales, offsets);
        for (int r = 0; r < 8; r++) halves[8 * o + r] = (_Float16) (scales[r] / units[8 * o + r]);
        for (int r = 0; plan->layout.zeros && r < 8; r++)
            halves[plan->tile_rows + 8 * o + r] = (_Float16) (offsets[r] / units[8 * o + r]);
    }
    return (uint8_t *) (halves + plan->tile_rows * plan->format.floats);
}

static bool copy_map(const tmac_layout *l, const uint8_t *source, int32_t *map, tmac_error *error) {
    memcpy(map, source, tmac_layout_map_bytes(l));
    for (int col = 0; l->inputs && col < l->cols; col++)
        if (map[col] < -1 || map[col] >= l->inputs)
            return tmac_fail(error, "column %d reads input %d of %d, so the file is damaged. Pack it again with "
                                    "`tmac pack`", col, map[col], l->inputs);
    return true;
}

bool tmac_repack(const tmac_plan *plan, const uint8_t *int_n, uint8_t *out, tmac_error *error) {
    const tmac_layout *l = &plan->layout;
    const uint8_t *floats = int_n + tmac_layout_code_bytes(l);
    int tile_rows = plan->tile_rows, octets = tile_rows / 8;
    for (int tile = 0; tile < plan->tiles; tile++) {
        int rows[OCTETS];
        octet sources[4][OCTETS];
        float units[TMAC_MAX_TILE_ROWS];
        for (int o = 0; o < octets; o++) {
            /* Rows past the end repeat the last ones, and their results are dropped. */
            rows[o] = tile * tile_rows + 8 * o < l->rows ? tile * tile_rows + 8 * o : l->rows - 8;
            for (int plane = 0; plane < l->bits; plane++) {
                int64_t plane_row = tmac_layout_plane_row(l, rows[o], plane);
                sources[plane][o] =
                    (octet){int_n + tmac_layout_plane_offset(l, plane_row), tmac_layout_plane_shift(plane_row)};
            }
            if (!choose_units(plan, floats, rows[o], units + 8 * o))
                return tmac_fail(error, "a scale near row %d is infinite or NaN, so the file is damaged or was read "
                                        "with another model's kcfg. Pack it again with `tmac pack`", rows[o]);
        }
        for (int group = 0; group < plan->groups; group++) {
            out = repack_codes(plan, sources, group, out);
            if (plan->format.floats) out = write_group_floats(plan, floats, rows, group, units, out);
        }
        /* A tile ends with its rows' units, or with their only scales and offsets. */
        float *tail = (float *) out;
        for (int o = 0; o < octets; o++) {
            if (plan->format.floats) memcpy(tail + 8 * o, units + 8 * o, 8 * sizeof(float));
            else read_floats(l, floats, rows[o], 0, tail + 8 * o, tail + tile_rows + 8 * o);
        }
        out = (uint8_t *) (tail + tile_rows * (plan->format.floats ? 1 : 2));
    }
    return copy_map(l, floats + 4 * tmac_layout_floats(l), (int32_t *) out, error);
}
