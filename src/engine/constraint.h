#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "backend/sampling.h"
#include "base/token.h"

namespace headrace::engine {

// Limits which tokens a reply may hold: the one seam for grammars, budgets and guards. It is
// called on the engine's thread, and must depend on nothing but the tokens and the vetoes so far.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // The token that must come next, if there is no choice.
  virtual std::optional<Token> forced() const = 0;

  // Clears the bit of each token that may not come next.
  virtual void mask(std::span<std::uint32_t> allowed) const = 0;

  // The choices to overrule next. Its lists must stay as they are for the constraint's life.
  virtual backend::Veto veto() const { return {}; }

  // The token that advance is about to be given is the result of that veto. It is never a draft.
  virtual void note_veto() {}

  // Only ever a token that it allowed. It may be a draft, which is rolled back.
  virtual void advance(Token token) = 0;

  // Undoes the last `count` calls of advance.
  virtual void roll_back(int count) = 0;
};

}  // namespace headrace::engine
