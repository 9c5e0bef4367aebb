#include "engine/memory_plan.h"

#include <algorithm>

#include "base/error.h"
#include "base/memory.h"

namespace headrace::engine {
namespace {

// For the program, the tokenizer and requests in flight.
constexpr std::uint64_t kReserve = std::uint64_t{128} << 20;

// With the prefix cache on, room for this many states or pages on their way in or out.
constexpr std::uint64_t kTransitEntries = 8;
constexpr std::uint64_t kLeastTransit = std::uint64_t{128} << 20;
// A default window that fills the memory yields one part in this many to the prefix cache.
constexpr std::uint64_t kCacheParts = 8;

std::uint64_t transit_wanted(const MemoryNeeds& needs) {
  if (needs.cache_ram == 0 && !needs.cache_on_disk) return 0;
  return std::max(kLeastTransit,
                  kTransitEntries * std::max(needs.footprint.snapshot, needs.footprint.kv_page));
}

// Of the `spare` bytes that one window leaves, the cache takes half, or `least` if that is more.
// Idle pages of the KV pool serve it too.
CacheBudget plan_cache(const MemoryNeeds& needs, std::uint64_t spare, std::uint64_t least) {
  const std::uint64_t ram = std::min(needs.cache_ram, spare);
  const std::uint64_t bytes =
      std::min({ram + transit_wanted(needs), spare, std::max(spare / 2, least)});
  const std::uint64_t transit = std::min(transit_wanted(needs), bytes - std::min(ram, bytes / 2));
  return {.ram = needs.cache_ram, .host = bytes - transit, .transit = transit};
}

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
  if (needs.asked_context > 0 && window_pages > room) {
    throw DoesNotFit(fmt::format(
        "a window of {} tokens needs {} of KV cache, and {} is available; -c {} would fit", context,
        format_bytes(window_pages * footprint.kv_page), format_bytes(available - fixed),
        tokens_that_fit));
  }
  const std::uint64_t least_cache =
      std::min(2 * transit_wanted(needs), (room - 1) / kCacheParts * footprint.kv_page);
  if (needs.asked_context == 0) {
    const std::uint64_t pages = room - least_cache / std::max<std::uint64_t>(footprint.kv_page, 1);
    context = static_cast<int>(std::min<std::uint64_t>(context, pages * backend::kPageTokens));
  }
  CacheBudget cache =
      plan_cache(needs, available - fixed - backend::pages_for(context) * footprint.kv_page,
                 2 * transit_wanted(needs));
  // Pages take no memory until they are used, so every request gets a whole window if they fit.
  const std::uint64_t pages = std::min((available - fixed - cache.host - cache.transit) /
                                           std::max<std::uint64_t>(footprint.kv_page, 1),
                                       window_pages * needs.sequences);
  cache.ram = std::min(cache.ram, cache.host + pages * footprint.kv_page);
  return {context,
          static_cast<int>(pages),
          cache,
          {.weights = footprint.weights,
           .scratch = footprint.scratch,
           .state = state,
           .kv = pages * footprint.kv_page,
           .cache = cache.host + cache.transit,
           .reserve = kReserve,
           .available = available}};
}

}  // namespace headrace::engine
