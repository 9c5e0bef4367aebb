// Turns one row's attention scores into Step::importance.
#pragma once

#include <span>

#include "backend/cpu/buffer.h"
#include "backend/cpu/context.h"

namespace headrace::backend::cpu {

class Importance {
 public:
  explicit Importance(const Context& context);

  // For attention to fill: each head's products of its query with the keys, by cache index.
  const Buffer& scores() const { return scores_; }

  // Takes in one layer's scores.
  void raise(std::span<float> importance) const;

 private:
  void pool_head(int head, int tokens) const;

  const Context& context_;
  const checkpoint::AttentionShape& shape_;
  Buffer scores_;
  Buffer pooled_;
};

}  // namespace headrace::backend::cpu
