#include "convert/sensitivity.h"

#include <algorithm>

namespace headrace::convert {

void ImportanceMeter::add(std::span<const float> row) {
  squares_.resize(row.size());
  for (std::size_t i = 0; i < row.size(); ++i) squares_[i] += double{row[i]} * row[i];
  ++rows_;
}

// Other text will wake columns that this text did not, above all in an expert that it seldom chose.
// So each column also gets a share of the typical one's importance, which is the unit.
Importance ImportanceMeter::importance() const {
  constexpr double kPriorRows = 16;
  constexpr double kLeast = 0.05;
  constexpr double kMost = 1e8;
  if (rows_ == 0) return {};
  std::vector<double> sorted = squares_;
  const auto median = sorted.begin() + std::ssize(sorted) / 2;
  std::ranges::nth_element(sorted, median);
  if (*median == 0) return {};
  const double prior = kLeast + kPriorRows / rows_;
  Importance importance;
  for (const double squares : squares_) {
    importance.push_back(
        static_cast<float>((std::min(squares / *median, kMost) + prior) / (1 + prior)));
  }
  return importance;
}

}  // namespace headrace::convert
