#include "engine/divergence.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/cpu/kernels.h"
#include "base/error.h"
#include "base/portable_math.h"

namespace headrace::engine {

void Softmax::add(std::span<const float> logits, std::span<const float> others) {
  static const backend::cpu::Kernels& kernels = backend::cpu::find_kernels("");
  const int size = static_cast<int>(logits.size());
  if (!std::isfinite(kernels.sum_squares(logits.data(), size))) {
    fail("the model's logits are not finite; its weights may be damaged");
  }
  if (const float top = kernels.maximum(logits.data(), size); top > top_) {
    constexpr double kNegligible = -200;
    const double shrink = portable::exp(std::max(double{top_} - top, kNegligible));
    total_ *= shrink;
    gap_ *= shrink;
    top_ = top;
    likeliest_ = seen_ + static_cast<int>(std::ranges::find(logits, top) - logits.begin());
  }
  seen_ += size;

  // In pieces, since a float that holds the likeliest token's 1 would swallow the long tail.
  constexpr int kPiece = 1024;
  std::array<float, kPiece> weights;
  for (int first = 0; first < size; first += kPiece) {
    const int count = std::min(kPiece, size - first);
    std::copy_n(&logits[first], count, weights.begin());
    total_ += kernels.exponentiate(weights.data(), top_, 1, count);
    const int shared = std::min(count, static_cast<int>(others.size()) - first);
    double gap = 0;
    for (int i = 0; i < shared; ++i) gap += weights[i] * (logits[first + i] - others[first + i]);
    gap_ += gap;
  }
}

double Softmax::logprob(float logit) const { return double{logit} - top_ - portable::log(total_); }

void Divergence::add(std::span<const float> reference, std::span<const float> tested) {
  tested_.add(tested);
  reference_.add(reference, tested);
}

double Divergence::nats() const {
  // Rounding can take it just below zero.
  return std::max(
      0.0, reference_.gap_ / reference_.total_ + (reference_.logprob(0) - tested_.logprob(0)));
}

}  // namespace headrace::engine
