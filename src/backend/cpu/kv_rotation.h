// The rotation of quantised KV types: a fixed orthogonal map that spreads any outlier over the
// whole head. It is random signs, then a Walsh-Hadamard transform. A width that is no power of two
// takes two of them, which overlap.
#pragma once

#include <utility>

#include "backend/cpu/kernels/lanes.h"
#include "backend/cpu/kv_kernels.h"

namespace headrace::backend::cpu {

template <class Isa>
class KvRotation {
 public:
  static void rotate(const KvLayout& layout, float* head) {
    transform(head, layout.signs, layout.window);
    if (layout.width > layout.window) {
      transform(head + layout.width - layout.window, layout.signs, layout.window);
    }
  }

  static void rotate_back(const KvLayout& layout, float* head) {
    if (layout.width > layout.window) turn_back(layout, head + layout.width - layout.window);
    turn_back(layout, head);
  }

 private:
  using Register = typename Isa::F;
  static constexpr int kBlockRegisters = kBlock / kWidth<Isa>;

  static void turn_back(const KvLayout& layout, float* window) {
    transform(window, nullptr, layout.window);
    for (int i = 0; i < layout.window; i += kLanes) {
      (Floats<Isa>::load(window + i) * Floats<Isa>::load(layout.signs + i)).store(window + i);
    }
  }

  // After the signs, if any, (a, b) becomes (a + b, a - b) at distances 1, 2, 4 and so on.
  static void transform(float* x, const float* signs, int size) {
    const int registers = size / kWidth<Isa>;
    for (int first = 0; first < registers; first += kBlockRegisters)
      transform_block(x, signs, first);
    for (int distance = kBlockRegisters; distance < registers; distance *= 2) {
      for (int i = 0; i < registers; i = (i + distance + 1) & ~distance) {
        auto a = load_register<Register>(x, i);
        auto b = load_register<Register>(x, i + distance);
        butterfly(a, b);
        store_register(a, x, i);
        store_register(b, x, i + distance);
      }
    }
  }

  HEADRACE_INLINE static void transform_block(float* x, const float* signs, int first) {
    Register block[kBlockRegisters];
    HEADRACE_UNROLL
    for (int i = 0; i < kBlockRegisters; ++i) {
      block[i] = load_register<Register>(x, first + i);
      if (signs != nullptr) block[i] *= load_register<Register>(signs, first + i);
      block[i] = within<1>(block[i], std::make_integer_sequence<int, kWidth<Isa>>{});
    }
    HEADRACE_UNROLL
    for (int distance = 1; distance < kBlockRegisters; distance *= 2) {
      HEADRACE_UNROLL
      for (int i = 0; i < kBlockRegisters; ++i) {
        if ((i & distance) == 0) butterfly(block[i], block[i | distance]);
      }
    }
    HEADRACE_UNROLL
    for (int i = 0; i < kBlockRegisters; ++i) store_register(block[i], x, first + i);
  }

  template <int Distance, int... Lane>
  HEADRACE_INLINE static Register within(Register x, std::integer_sequence<int, Lane...> lanes) {
    x = Register{x[Lane ^ Distance]...} + x * Register{((Lane & Distance) == 0 ? 1.0F : -1.0F)...};
    if constexpr (2 * Distance < kWidth<Isa>) return within<2 * Distance>(x, lanes);
    return x;
  }

  HEADRACE_INLINE static void butterfly(Register& a, Register& b) {
    const Register sum = a + b;
    b = a - b;
    a = sum;
  }
};

}  // namespace headrace::backend::cpu
