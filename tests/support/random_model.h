// Small models with random weights, made in memory. They are the same on every machine.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "base/token.h"
#include "checkpoint/architecture.h"
#include "checkpoint/tensors.h"

namespace headrace::testing {

// The standard's distributions differ between libraries; its generators do not.
class Random {
 public:
  explicit Random(std::uint32_t seed) : generator_(seed) {}

  std::uint32_t bits() { return static_cast<std::uint32_t>(generator_()); }
  int below(int bound) { return static_cast<int>(bits() % static_cast<std::uint32_t>(bound)); }
  float between(float low, float high) {
    return low + (high - low) * static_cast<float>(bits() >> 8) * 0x1p-24F;
  }
  std::vector<float> floats(int count, float low, float high);
  std::vector<Token> tokens(int count, int vocabulary);

 private:
  std::mt19937 generator_;
};

// One for each product kernel, and each way of storing scales.
std::vector<quant::Encoding> all_encodings();

// With `extreme`, each row's codes are all the lowest or all the highest.
quant::EncodedMatrix random_matrix(Random& random, const quant::Encoding& encoding, int rows,
                                   int columns, bool extreme = false);

struct RandomModel {
  checkpoint::Architecture architecture;
  checkpoint::DecoderTensors tensors;
};

// A hybrid mixture whose matrices take many encodings in turn.
RandomModel quantised_mixture();

// A dense hybrid with plain weights, and widths that no register divides.
RandomModel ragged_dense();

}  // namespace headrace::testing
