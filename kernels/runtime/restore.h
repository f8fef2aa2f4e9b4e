/* From repacked weights back to the bytes of a stock type, for a host that reads a tensor or saves its model. */
#pragma once

#include "tmac.h"

/* `offset` and `bytes` count within the tensor as a file has it. */
void tmac_restore(const tmac_plan *plan, const uint8_t *weights, size_t offset, size_t bytes, uint8_t *out);
