#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"

namespace headrace::engine {

// Chooses the tokens that the draft head may draft. It starts with the lowest ids, which are the
// commonest in English and code, and the last ones, which are control tokens. Other tokens replace
// those that have gone longest unused, so the list follows the traffic into any language.
class Shortlist {
 public:
  Shortlist(int slots, int token_count, int vocabulary);

  bool holds(Token token) const { return slot_of_[token] != kUnlisted; }
  void add(std::span<const Token> tokens);

  // The slots that have changed since the last call. Valid until the next.
  std::span<const backend::ShortlistEntry> changes();

 private:
  static constexpr int kUnlisted = -1;

  struct Slot {
    Token token = 0;
    bool used = false;  // Since the hand last passed it.
    bool changed = false;
  };

  int evict();
  void put(int slot, Token token);

  std::vector<Slot> slots_;
  std::vector<int> slot_of_;
  int fixed_;  // Slots below this keep their tokens.
  int hand_;
  std::vector<int> changed_;
  std::vector<backend::ShortlistEntry> changes_;
};

}  // namespace headrace::engine
