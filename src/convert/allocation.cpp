#include "convert/allocation.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace headrace::convert {
namespace {

struct Upgrade {
  double gain = 0;  // For each byte.
  std::size_t offer = 0;
};

std::optional<Upgrade> best_upgrade(const std::vector<Offer>& offers, const Offer& now,
                                    std::uint64_t spare) {
  std::optional<Upgrade> best;
  for (std::size_t i = 0; i < offers.size(); ++i) {
    const Offer& offer = offers[i];
    if (offer.bytes <= now.bytes || offer.bytes - now.bytes > spare) continue;
    const double gain =
        (now.divergence - offer.divergence) / static_cast<double>(offer.bytes - now.bytes);
    if (gain > (best ? best->gain : 0)) best = Upgrade{gain, i};
  }
  return best;
}

}  // namespace

// Taking the steepest step first walks along each matrix's convex hull, which is optimal until a
// step no longer fits. Smaller ones then use up the rest.
std::vector<std::size_t> allocate(std::span<const std::vector<Offer>> offers,
                                  std::uint64_t budget) {
  std::vector<std::size_t> chosen;
  std::uint64_t spare = budget;
  for (const std::vector<Offer>& list : offers) {
    const auto smallest = std::ranges::min_element(
        list, {}, [](const Offer& offer) { return std::pair(offer.bytes, offer.divergence); });
    chosen.push_back(smallest - list.begin());
    spare -= std::min(spare, smallest->bytes);
  }
  while (true) {
    std::optional<Upgrade> best;
    std::size_t owner = 0;
    for (std::size_t i = 0; i < offers.size(); ++i) {
      const std::optional<Upgrade> upgrade = best_upgrade(offers[i], offers[i][chosen[i]], spare);
      if (!upgrade || (best && upgrade->gain <= best->gain)) continue;
      best = upgrade;
      owner = i;
    }
    if (!best) return chosen;
    spare -= offers[owner][best->offer].bytes - offers[owner][chosen[owner]].bytes;
    chosen[owner] = best->offer;
  }
}

}  // namespace headrace::convert
