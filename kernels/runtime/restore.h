/* From repacked weights back to the bytes of a stock type, for a host that reads a tensor or saves its model. */
#pragma once

#include "tmac.h"

/* The tiles hold a minimum that is not part of a super-block only as a rounded offset, so it is also kept after them. */
size_t tmac_kept_minimum_bytes(const tmac_tensor *tensor);
void tmac_keep_minimums(const tmac_plan *plan, const uint8_t *data, uint8_t *weights, int32_t first_row, int32_t end_row);

/* Any range of the matrix's bytes in its file. */
void tmac_restore(const tmac_plan *plan, const uint8_t *weights, size_t offset, size_t bytes, uint8_t *out);
