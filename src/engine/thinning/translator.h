#pragma once

#include <span>
#include <vector>

#include "base/token.h"
#include "engine/request.h"

namespace headrace::engine {

struct Translation {
  std::vector<Token> tokens;    // The draft model's.
  std::vector<TokenRange> own;  // For each given token, those that overlap its bytes. May be empty.
};

// Spells the model's tokens in a draft model's.
class Translator {
 public:
  virtual ~Translator() = default;

  virtual Translation translate(std::span<const Token> tokens) const = 0;
};

}  // namespace headrace::engine
