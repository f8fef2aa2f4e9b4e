#pragma once

#include "session.h"

/* The name of the host's kernels for a matrix unit that would multiply by this weight, or NULL. */
const char *tmac_ggml_matrix_unit_for(const tmac_ggml_tensor *weight);
