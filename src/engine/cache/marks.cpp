#include "engine/cache/marks.h"

#include <algorithm>

namespace headrace::engine {
namespace {

// Between landmarks that are far apart.
int longest_gap(std::uint64_t state_bytes) {
  return static_cast<int>(std::clamp<std::uint64_t>(state_bytes >> 14, 1024, 4096));
}

// A long text is often followed by one question and then by another, in the same message.
constexpr int kQuestionTokens = 256;
constexpr int kLongText = 768;

}  // namespace

int least_gap(std::uint64_t state_bytes) {
  return static_cast<int>(std::clamp<std::uint64_t>(state_bytes >> 20, 1, 32));
}

Marks plan_marks(const Reading& reading, std::uint64_t state_bytes) {
  // The last token is always read, for its logits.
  const int end = reading.length - 1;
  Marks wanted{{end, true}, {std::min(reading.known, end), true}};
  for (const auto& [tokens, likely] : reading.landmarks) wanted[std::min(tokens, end)] |= likely;
  wanted.erase(wanted.begin(), wanted.upper_bound(reading.from));

  Marks marks;
  const int longest = longest_gap(state_bytes);
  int last = reading.from;
  for (const auto& [place, likely] : wanted) {
    while (place - last > longest) marks[last += longest] = false;
    if (end - place < kQuestionTokens && place - last >= kQuestionTokens + kLongText) {
      marks[last = place - kQuestionTokens] = false;
    }
    if (place - last >= least_gap(state_bytes)) {
      marks[last = place] = likely;
    } else if (!marks.empty()) {
      marks.rbegin()->second |= likely;
    }
  }
  return marks;
}

}  // namespace headrace::engine
