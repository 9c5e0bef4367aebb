#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "backend/cpu/context.h"
#include "base/memory.h"

namespace headrace::backend::cpu {

// One sequence's state in all the delta layers. It cannot be rewound, so tentative rows leave it
// alone and log their inputs; the accepted ones are run again at the start of the next step, in the
// same pass over the state.
class RecurrentState {
 public:
  explicit RecurrentState(const Context& context);

  std::size_t bytes() const { return memory_.size(); }
  std::size_t saved_bytes() const { return bytes_with(0); }

  // [strips, key size, kStrip]
  float* matrix(int layer, int head) const { return floats(layer) + head * matrix_floats_; }
  // The convolution's last inputs, oldest first.
  float* window(int layer, int index) const {
    return matrix(layer, shape_.value_heads) + index * shape_.channels();
  }
  // A tentative row's inputs: qkv, then a, then b.
  float* log(int layer, int row) const {
    return memory_.data<float>() + layers_ * layer_floats_ + (row * layers_ + layer) * log_floats_;
  }

  // Logged rows that a layer has yet to absorb.
  int pending(int layer) const { return pending_[layer]; }
  void absorbed(int layer) { pending_[layer] = 0; }
  void accept(int rows) { std::ranges::fill(pending_, rows); }

  void reset();
  // No row may be pending.
  void save(std::span<std::byte> into) const;
  void restore(std::span<const std::byte> saved);
  // Where a matrix or a part of the window goes in a saved state.
  float* within(std::span<std::byte> saved, const float* part) const {
    return reinterpret_cast<float*>(saved.data()) + (part - floats(0));
  }

 private:
  float* floats(int layer) const { return memory_.data<float>() + layer * layer_floats_; }
  std::size_t bytes_with(int log_rows) const {
    return sizeof(float) * layers_ * (layer_floats_ + log_rows * log_floats_);
  }

  const checkpoint::DeltaShape& shape_;
  std::size_t layers_;
  std::size_t matrix_floats_;
  std::size_t layer_floats_;
  std::size_t log_floats_;
  Pages memory_;
  std::vector<int> pending_;
};

}  // namespace headrace::backend::cpu
