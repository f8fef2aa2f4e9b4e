#pragma once

#include "plan.h"

/* As tmac_plan_new, for a tensor that is complete, or of which only samples will be repacked. */
tmac_status tmac_plan_init(tmac_plan *plan, tmac_runtime *runtime, const tmac_tensor *tensor, tmac_error *error);
