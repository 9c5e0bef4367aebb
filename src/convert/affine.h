// Quantises to MLX's affine mode: w = scale * code + bias, with a scale and a bias for each group.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "quant/encoded_matrix.h"

namespace headrace::convert {

struct Format {
  int bits = 0;
  int group = 0;

  // With 16-bit scales and biases.
  std::uint64_t bytes(std::uint64_t weights) const {
    return weights * bits / 8 + weights / group * 4;
  }
  auto operator<=>(const Format&) const = default;
};

// Those that MLX has for rows of this length.
std::vector<Format> formats_for(int columns);

// For each column, the mean square of what it is multiplied by. Empty if all count alike.
using Importance = std::vector<float>;

struct Quantised {
  std::vector<std::byte> codes, scales, biases;
};

struct Quantiser {
  quant::Scalar scalar;  // Of the scales and biases: f16 or bf16.
  ThreadPool& pool;

  // The bytes do not depend on the threads. Throws an Error if a weight is not finite.
  Quantised quantise(const quant::EncodedMatrix& source, Format format,
                     const Importance& importance) const;

  // The same as a matrix in memory.
  quant::EncodedMatrix matrix(const quant::EncodedMatrix& source, Format format,
                              const Importance& importance) const;

  // Adds to errors[i] the sum of importance * (w - its value in formats[i])^2. It uses no pool.
  void add_errors(const quant::EncodedMatrix& row, const Importance& importance,
                  std::span<const Format> formats, std::span<double> errors) const;
};

// Rounds to the nearest, ties to even.
void store_scalar(quant::Scalar type, float value, std::byte* values, std::size_t index);

}  // namespace headrace::convert
