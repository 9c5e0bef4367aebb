// Whose turn it is, for a slot or for a prompt pass: short before long and background last, until
// a request has been passed over too often.
#pragma once

#include <utility>

namespace headrace::engine {

// How many times a request may be passed over.
struct Patience {
  int usual;
  int background;
};

inline constexpr Patience kAdmissionPatience{16, 64};
inline constexpr Patience kReadingPatience{3, 15};

// The lowest goes first. Callers give ties to the earlier request.
constexpr std::pair<int, int> turn_order(const Patience& patience, bool background, int tokens,
                                         int passed_over) {
  if (passed_over >= (background ? patience.background : patience.usual)) return {0, -passed_over};
  return {background ? 2 : 1, tokens};
}

}  // namespace headrace::engine
