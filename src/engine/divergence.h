// Sums over a row of logits, which may arrive in parts, in order of their tokens.
#pragma once

#include <limits>
#include <span>

#include "base/token.h"

namespace headrace::engine {

class Softmax {
 public:
  // Throws an Error unless the logits are finite.
  void add(std::span<const float> logits) { add(logits, {}); }

  double logprob(float logit) const;
  Token likeliest() const { return likeliest_; }

 private:
  friend class Divergence;

  void add(std::span<const float> logits, std::span<const float> others);

  float top_ = std::numeric_limits<float>::lowest();
  double total_ = 0;  // Of exp(logit - top).
  double gap_ = 0;    // Of exp(logit - top) * (logit - the other's logit).
  Token likeliest_ = 0;
  int seen_ = 0;
};

// The Kullback-Leibler divergence of a tested distribution from a reference.
class Divergence {
 public:
  // One may have more rows than the other: they are padding, with next to no probability.
  void add(std::span<const float> reference, std::span<const float> tested);

  double nats() const;
  const Softmax& reference() const { return reference_; }
  const Softmax& tested() const { return tested_; }

 private:
  Softmax reference_;
  Softmax tested_;
};

}  // namespace headrace::engine
