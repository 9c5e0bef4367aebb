// Spends a budget of bytes where it lowers the divergence most.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace headrace::convert {

// One way to store a matrix.
struct Offer {
  std::uint64_t bytes = 0;
  double divergence = 0;
};

// The index of one offer from each list. Together they fit the budget, or else are the smallest.
std::vector<std::size_t> allocate(std::span<const std::vector<Offer>> offers, std::uint64_t budget);

}  // namespace headrace::convert
