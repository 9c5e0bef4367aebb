#pragma once

#include <compare>
#include <cstdint>
#include <limits>

#include "text/grammar/dfa.h"

namespace headrace::text::grammar {

// Holds every 64-bit integer and every double exactly.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);

inline constexpr std::uint32_t kMaxMultiple = 1000;

// Both ends belong to it. An exclusive bound is given as the next Number inside.
struct NumberRange {
  Number least = std::numeric_limits<double>::lowest();
  Number most = std::numeric_limits<double>::max();
  std::uint32_t multiple_of = 0;  // Unless 0.

  bool has(Number value) const;
  bool misses(const NumberRange& other) const { return least > other.most || most < other.least; }
  auto operator<=>(const NumberRange&) const = default;
};

// JSON numbers of bounded length that lie in the range, even once a client has rounded them to
// doubles.
Language number_language(const NumberRange& range, bool integers_only, Budget& budget);

}  // namespace headrace::text::grammar
