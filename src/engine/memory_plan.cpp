#include "engine/memory_plan.h"

#include <algorithm>

#include "base/error.h"
#include "base/memory.h"

namespace headrace::engine {
namespace {

// For the program, the tokenizer and requests in flight.
constexpr std::uint64_t kReserve = std::uint64_t{128} << 20;

}  // namespace

MemoryPlan plan_memory(const MemoryNeeds& needs, std::uint64_t available) {
  const backend::Footprint& footprint = needs.footprint;
  const std::uint64_t state = footprint.state * needs.sequences;
  const std::uint64_t fixed = footprint.weights + footprint.scratch + state + kReserve;
  if (fixed + footprint.kv_page > available) {
    throw DoesNotFit(fmt::format(
        "the model needs {} of memory, and {} is available: {} of weights, {} for a step (-ub) and "
        "{} of state for {} parallel requests (-np)",
        format_bytes(fixed + footprint.kv_page), format_bytes(available),
        format_bytes(footprint.weights), format_bytes(footprint.scratch), format_bytes(state),
        needs.sequences));
  }
  const std::uint64_t room = (available - fixed) / std::max<std::uint64_t>(footprint.kv_page, 1);
  const std::uint64_t tokens_that_fit = room * backend::kPageTokens;

  int context = needs.asked_context > 0 ? needs.asked_context : needs.model_context;
  const std::uint64_t window_pages = backend::pages_for(context);
  if (window_pages > room) {
    if (needs.asked_context > 0) {
      throw DoesNotFit(fmt::format(
          "a window of {} tokens needs {} of KV cache, and {} is available; -c {} would fit",
          context, format_bytes(window_pages * footprint.kv_page), format_bytes(available - fixed),
          tokens_that_fit));
    }
    context = static_cast<int>(tokens_that_fit);
  }
  // Pages take no memory until they are used, so every request gets a whole window if they fit.
  return {context, static_cast<int>(std::min(room, window_pages * needs.sequences))};
}

}  // namespace headrace::engine
