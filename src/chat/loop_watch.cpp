#include "chat/loop_watch.h"

#include <algorithm>
#include <utility>

namespace headrace::chat {
namespace {

constexpr int kPhraseTokens = 24;
constexpr int kLeastRepeats = 4;
constexpr int kLeastProseRun = 192;
// Data such as a matrix of zeros repeats honestly for much longer than sentences do.
constexpr int kLeastDataRun = 2048;
constexpr int kLeastProsePhrases = 4;
constexpr int kMostTokensPerWord = 3;

bool is_word(std::string_view bytes) {
  return std::ranges::any_of(bytes, [](unsigned char byte) {
    const int lower = byte | 0x20;
    return (lower >= 'a' && lower <= 'z') || byte >= 0x80;
  });
}

}  // namespace

void LoopWatch::push(Token token, std::string_view bytes) {
  const int at = static_cast<int>(steps_.size());
  const Step before = at > 0 ? steps_.back() : Step{};
  Step& step = steps_.emplace_back(Step{.token = token});
  for (int i = std::max(0, at + 1 - kPhraseTokens); i <= at; ++i) {
    step.phrase =
        (step.phrase + static_cast<std::uint64_t>(steps_[i].token) + 1) * 0x9e3779b97f4a7c15;
    step.phrase ^= step.phrase >> 32;
  }
  step.last_seen = std::exchange(last_seen_.try_emplace(step.phrase, -1).first->second, at);
  if (step.last_seen < 0) return;
  step.length = before.length + 1;
  step.phrases = before.phrases + (step.last_seen < at - before.length ? 1 : 0);
  step.words = before.words + (is_word(bytes) ? 1 : 0);
}

void LoopWatch::pop() {
  const Step& step = steps_.back();
  if (step.last_seen < 0) {
    last_seen_.erase(step.phrase);
  } else {
    last_seen_[step.phrase] = step.last_seen;
  }
  steps_.pop_back();
}

bool LoopWatch::looping() const {
  if (steps_.empty()) return false;
  const Step& run = steps_.back();
  const bool prose =
      run.phrases >= kLeastProsePhrases && run.words * kMostTokensPerWord >= run.length;
  return run.length >=
         std::max(prose ? kLeastProseRun : kLeastDataRun, kLeastRepeats * run.phrases);
}

}  // namespace headrace::chat
