#pragma once

#include <vector>

#include "backend/kv_format.h"

namespace headrace::backend::cpu {

// A fixed orthogonal map that spreads any outlier over the whole head: random signs, then a
// Walsh-Hadamard transform. A width that is no power of two takes two of them, which overlap.
class KvRotation {
 public:
  // The width is in whole blocks.
  KvRotation(KvSide side, int width);

  void apply(float* x) const;
  void undo(float* x) const;

 private:
  void flip(float* window) const;

  std::vector<float> signs_;  // Divided by the root of their number.
  int second_;                // Where the second transform starts. 0 if there is none.
};

}  // namespace headrace::backend::cpu
