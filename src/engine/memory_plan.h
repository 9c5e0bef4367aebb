#pragma once

#include <cstdint>

#include "backend/backend.h"
#include "base/error.h"

namespace headrace::engine {

class DoesNotFit : public Error {
 public:
  using Error::Error;
};

struct MemoryPlan {
  int context = 0;  // The most tokens in one request.
  int kv_pages = 0;
};

struct MemoryNeeds {
  backend::Footprint footprint;
  int sequences = 0;
  int model_context = 0;
  int asked_context = 0;  // 0 for as much of the model's as fits.
};

// Throws DoesNotFit with the numbers if it does not fit in `available` bytes.
MemoryPlan plan_memory(const MemoryNeeds& needs, std::uint64_t available);

}  // namespace headrace::engine
