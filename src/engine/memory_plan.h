#pragma once

#include <cstdint>

#include "backend/backend.h"
#include "base/error.h"
#include "engine/cache/budget.h"
#include "engine/options.h"

namespace headrace::engine {

class DoesNotFit : public Error {
 public:
  using Error::Error;
};

// In bytes. All but the last add up to the most that is ever used.
struct MemoryParts {
  std::uint64_t weights = 0;
  std::uint64_t scratch = 0;
  std::uint64_t state = 0;
  std::uint64_t kv = 0;
  std::uint64_t cache = 0;
  std::uint64_t reserve = 0;
  std::uint64_t available = 0;
};

struct MemoryPlan {
  int context = 0;  // The most tokens in one request.
  int kv_pages = 0;
  CacheBudget cache = {};
  MemoryParts parts = {};
};

// What loading a model would lead to.
struct Preview {
  Description description;
  int sequences = 0;
  MemoryParts parts;
};

struct MemoryNeeds {
  backend::Footprint footprint;
  int sequences = 0;
  int model_context = 0;
  int asked_context = 0;  // 0 for as much of the model's as fits.
  std::uint64_t cache_ram = 0;
  bool cache_on_disk = false;
};

// Throws DoesNotFit with the numbers if it does not fit in `available` bytes.
MemoryPlan plan_memory(const MemoryNeeds& needs, std::uint64_t available);

}  // namespace headrace::engine
