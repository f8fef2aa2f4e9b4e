#pragma once

#include "plan.h"

/* For a plan that has its format: chooses each core's microkernel and their fold, and checks them before their first
 * use. */
tmac_status tmac_choose_panels(tmac_plan *plan, tmac_error *error);
