/* Products of long batches. The weights are made int8 a panel at a time, which stays in L1 while all tokens pass over
 * it. */
#pragma once

#include "plan.h"

#define TMAC_PANEL_BATCH 512 /* the most tokens that are rounded at once */

size_t tmac_panel_workspace_bytes(const tmac_plan *plan, int64_t tokens);

/* As tmac_multiply, for one batch and with an aligned workspace. False if memory has run out. */
bool tmac_multiply_panels(tmac_plan *plan, const uint8_t *weights, tmac_input x, tmac_output y, int64_t tokens,
                          void *workspace, const tmac_thread *thread);
