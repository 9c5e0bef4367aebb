#pragma once

#include <span>
#include <vector>

#include "base/token.h"
#include "engine/request.h"

namespace headrace::engine {

// Cuts a text into pieces that fit a window, and joins their importance again. Each piece begins
// with the text's opening and ends with its close, since one of those says what is wanted.
class Pieces {
 public:
  Pieces() = default;
  Pieces(std::vector<Token> text, int window);

  int count() const { return count_; }
  bool done() const { return taken_ == count_; }

  std::vector<Token> next() const;
  // Takes the importance of the tokens that next() gave, and moves on.
  void take(std::span<const float> importance);

  // For each token of the text. The opening and the close have their mean over the pieces.
  std::span<const float> importance() const { return importance_; }

 private:
  TokenRange middle() const;

  std::vector<Token> text_;
  int edge_ = 0;  // The length of the opening, and of the close.
  int count_ = 0;
  int taken_ = 0;
  std::vector<float> importance_;
};

}  // namespace headrace::engine
