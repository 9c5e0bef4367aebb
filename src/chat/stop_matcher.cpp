#include "chat/stop_matcher.h"

#include <algorithm>
#include <utility>

namespace headrace::chat {

void StopMatcher::Pattern::advance(char byte) {
  while (matched > 0 && text[matched] != byte) matched = border[matched];
  if (text[matched] == byte) ++matched;
}

StopMatcher::StopMatcher(std::span<const std::string> stops) {
  for (const std::string& stop : stops) {
    if (stop.empty()) continue;
    Pattern pattern{.text = stop, .border = {0, 0}};
    for (const char byte : std::string_view(stop).substr(1)) {
      pattern.advance(byte);
      pattern.border.push_back(pattern.matched);
    }
    pattern.matched = 0;
    patterns_.push_back(std::move(pattern));
  }
}

std::string StopMatcher::feed(std::string_view text) {
  if (stopped()) return {};
  for (const char byte : text) {
    held_ += byte;
    std::size_t completed = 0;
    for (Pattern& pattern : patterns_) {
      pattern.advance(byte);
      if (pattern.matched == pattern.text.size()) completed = std::max(completed, pattern.matched);
    }
    if (completed > 0) {
      stop_ = held_.substr(held_.size() - completed);
      held_.resize(held_.size() - completed);
      return finish();
    }
  }
  std::size_t uncertain = 0;
  for (const Pattern& pattern : patterns_) uncertain = std::max(uncertain, pattern.matched);
  std::string certain = held_.substr(0, held_.size() - uncertain);
  held_.erase(0, certain.size());
  return certain;
}

bool StopMatcher::holds(std::string_view stop) const {
  return std::ranges::count(patterns_, stop, &Pattern::text) > 0;
}

std::string StopMatcher::finish() {
  for (Pattern& pattern : patterns_) pattern.matched = 0;
  return std::exchange(held_, {});
}

}  // namespace headrace::chat
