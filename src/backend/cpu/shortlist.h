// Copies of some of the output head's rows, side by side, so that drafts read only those.
#pragma once

#include <span>
#include <vector>

#include "backend/cpu/products.h"

namespace headrace::backend::cpu {

class Shortlist {
 public:
  Shortlist(const Context& context, WeightStore& weights, MatrixId head, int slots);

  void enlist(std::span<const ShortlistEntry> entries);

  // Fills whole rows of `logits`, so that they are sampled just as the model's are.
  void logits(const Products& products, const Operand& in, int rows, const Buffer& logits) const;

 private:
  const Context& context_;
  WeightStore& weights_;
  MatrixId head_;
  MatrixId copies_;
  std::vector<Token> tokens_;  // For each slot.
  Buffer listed_logits_;
};

}  // namespace headrace::backend::cpu
