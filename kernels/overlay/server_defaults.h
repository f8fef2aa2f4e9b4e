// Where tmac's llama-server, and the one inside its llama-cli, differ from llama.cpp's before they load a model.
#pragma once

#include "common.h"

namespace tmac {

// Web pages are refused unless their origins are named. With TMAC_FIT_SLOTS=1, as under `tmac serve`, -c is the context
// of each conversation, and the slots and the prompt cache are as many and as large as the memory allows.
void set_server_defaults(common_params &params);

}  // namespace tmac
