#pragma once

#include "backend/backend.h"
#include "checkpoint/architecture.h"

namespace headrace::model {

// Each pair's frequency and axis, with the model's scaling for long contexts applied.
backend::Rotary make_rotary(const checkpoint::Rope& rope);

}  // namespace headrace::model
