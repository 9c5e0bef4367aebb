#include "engine/drafting/shortlist.h"

#include <algorithm>
#include <utility>

namespace headrace::engine {

Shortlist::Shortlist(int slots, int token_count, int vocabulary)
    : slots_(slots), slot_of_(vocabulary, kUnlisted), fixed_(slots / 4), hand_(slots) {
  constexpr int kControlTokens = 256;
  const int last = token_count > slots ? std::min(kControlTokens, fixed_ / 2) : 0;
  for (int slot = 0; slot < slots; ++slot) {
    put(slot, slot < last ? token_count - last + slot : slot - last);
  }
}

void Shortlist::add(std::span<const Token> tokens) {
  for (const Token token : tokens) {
    if (!holds(token)) put(evict(), token);
    slots_[slot_of_[token]].used = true;
  }
}

// The clock algorithm. The hand moves down, so it meets the rarest of the first tokens first.
int Shortlist::evict() {
  do {
    hand_ = (hand_ > fixed_ ? hand_ : static_cast<int>(slots_.size())) - 1;
  } while (std::exchange(slots_[hand_].used, false));
  slot_of_[slots_[hand_].token] = kUnlisted;
  return hand_;
}

void Shortlist::put(int slot, Token token) {
  slots_[slot].token = token;
  slot_of_[token] = slot;
  if (!std::exchange(slots_[slot].changed, true)) changed_.push_back(slot);
}

std::span<const backend::ShortlistEntry> Shortlist::changes() {
  changes_.clear();
  for (const int slot : changed_) {
    changes_.push_back({slot, slots_[slot].token});
    slots_[slot].changed = false;
  }
  changed_.clear();
  return changes_;
}

}  // namespace headrace::engine
