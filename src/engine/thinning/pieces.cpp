#include "engine/thinning/pieces.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace headrace::engine {
namespace {

constexpr int kMostEdge = 512;

}  // namespace

Pieces::Pieces(std::vector<Token> text, int window)
    : text_(std::move(text)), importance_(text_.size()) {
  const int length = static_cast<int>(text_.size());
  if (length > window) edge_ = std::min(kMostEdge, window / 8);
  const int room = window - 2 * edge_;
  count_ = (length - 2 * edge_ + room - 1) / room;
}

// The pieces are equally long, so that their softmaxes can be compared.
TokenRange Pieces::middle() const {
  const std::int64_t length = std::ssize(text_) - 2 * edge_;
  const auto cut = [&](int piece) { return edge_ + static_cast<int>(length * piece / count_); };
  return {cut(taken_), cut(taken_ + 1)};
}

std::vector<Token> Pieces::next() const {
  const auto [first, end] = middle();
  std::vector<Token> piece(text_.begin(), text_.begin() + edge_);
  piece.insert(piece.end(), text_.begin() + first, text_.begin() + end);
  piece.insert(piece.end(), text_.end() - edge_, text_.end());
  return piece;
}

void Pieces::take(std::span<const float> importance) {
  const auto [first, end] = middle();
  std::ranges::copy(importance.subspan(edge_, end - first), importance_.begin() + first);
  const auto pieces = static_cast<float>(count_);
  for (int i = 0; i < edge_; ++i) {
    importance_[i] += importance[i] / pieces;
    importance_.rbegin()[i] += importance.rbegin()[i] / pieces;
  }
  ++taken_;
}

}  // namespace headrace::engine
