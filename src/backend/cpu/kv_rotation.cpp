#include "backend/cpu/kv_rotation.h"

#include <bit>
#include <cmath>

#include "backend/cpu/kernels/lanes.h"

namespace headrace::backend::cpu {
namespace {

using Four = FourFloats;

void butterfly(Four& a, Four& b) {
  const Four sum = a + b;
  b = a - b;
  a = sum;
}

Four within_four(Four x) {
  x = Four{x[0], x[0], x[2], x[2]} + Four{x[1], x[1], x[3], x[3]} * Four{1, -1, 1, -1};
  return Four{x[0], x[1], x[0], x[1]} + Four{x[2], x[3], x[2], x[3]} * Four{1, 1, -1, -1};
}

// (a, b) becomes (a + b, a - b) at distances 1, 2, 4 and so on. A block stays in registers.
void hadamard(float* x, int size) {
  for (float* block = x; block < x + size; block += kBlock) {
    Four quads[kQuads];
    HEADRACE_UNROLL
    for (int i = 0; i < kQuads; ++i) quads[i] = within_four(load_register<Four>(block, i));
    HEADRACE_UNROLL
    for (const int distance : {1, 2, 4}) {
      HEADRACE_UNROLL
      for (int i = 0; i < kQuads; ++i) {
        if ((i & distance) == 0) butterfly(quads[i], quads[i + distance]);
      }
    }
    HEADRACE_UNROLL
    for (int i = 0; i < kQuads; ++i) store_register(quads[i], block, i);
  }
  for (int distance = kQuads; distance < size / 4; distance *= 2) {
    for (int first = 0; first < size / 4; first += 2 * distance) {
      for (int i = first; i < first + distance; ++i) {
        auto a = load_register<Four>(x, i);
        auto b = load_register<Four>(x, i + distance);
        butterfly(a, b);
        store_register(a, x, i);
        store_register(b, x, i + distance);
      }
    }
  }
}

}  // namespace

KvRotation::KvRotation(KvSide side, int width)
    : signs_(std::bit_floor(static_cast<unsigned>(width))),
      second_(width - static_cast<int>(signs_.size())) {
  RotationSigns signs(side);
  for (float& sign : signs_) sign = signs.next() / std::sqrt(static_cast<float>(signs_.size()));
}

void KvRotation::apply(float* x) const {
  const auto turn = [&](float* window) {
    flip(window);
    hadamard(window, static_cast<int>(signs_.size()));
  };
  turn(x);
  if (second_ > 0) turn(x + second_);
}

void KvRotation::undo(float* x) const {
  const auto turn_back = [&](float* window) {
    hadamard(window, static_cast<int>(signs_.size()));
    flip(window);
  };
  if (second_ > 0) turn_back(x + second_);
  turn_back(x);
}

void KvRotation::flip(float* window) const {
  const float* signs = signs_.data();
  for (int i = 0, quads = static_cast<int>(signs_.size() / 4); i < quads; ++i) {
    store_register(load_register<Four>(window, i) * load_register<Four>(signs, i), window, i);
  }
}

}  // namespace headrace::backend::cpu
