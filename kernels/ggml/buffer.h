#pragma once

#include "slots.h"

void tmac_make_buffer_type(const tmac_slots *slots);
