// A codec says how a stored row of weights becomes small integers and scales. Backends see only
// those parts, so they need a kernel for each Encoding and not for each file format.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace headrace::quant {

enum class Scalar : std::uint8_t { f32, f16, bf16 };

constexpr int bytes_of(Scalar scalar) { return scalar == Scalar::f32 ? 4 : 2; }

// With q the unsigned code of a weight,
//
//   symmetric:  w = scale * (q - 2^(bits-1))
//   affine:     w = scale * q + bias
//
// Each span stores one scale and, if affine, one bias. If there are subgroups, each multiplies
// those by small integers of its own; the products are exact in a float.
struct Encoding {
  int bits = 0;                 // 0: the weights are plain floats.
  Scalar scalar = Scalar::f32;  // The type of plain weights, or of the scales and biases.
  bool affine = false;
  int span = 1;      // In weights; a multiple of 32 unless plain. It divides the row.
  int subgroup = 0;  // In weights: 16, 32, or 0 for none.

  constexpr bool plain() const { return bits == 0; }
  bool operator==(const Encoding&) const = default;
};

// Where a codec puts the parts of one row, each in column order. Parts that the encoding lacks are
// left alone. No alignment is promised.
struct RowParts {
  std::uint8_t* codes;       // One for each weight.
  std::byte* scales;         // One Scalar for each span. A plain weight is its own span and scale.
  std::byte* biases;         // Likewise.
  std::int8_t* scale_steps;  // One for each subgroup.
  std::int8_t* bias_steps;   // Likewise.
};

// Formats keep a matrix in up to three separate tensors, such as codes, scales and biases.
inline constexpr int kMaxPlanes = 3;
using PlaneRows = std::array<const std::byte*, kMaxPlanes>;

struct Codec {
  std::string_view name;
  Encoding encoding;
  std::array<int, kMaxPlanes> span_bytes{};  // Stored size of a span in each plane; 0 if unused.

  // Loading runs at the speed of this function.
  void (*split)(const Encoding& encoding, const PlaneRows& row, int spans, const RowParts& out){};
};

}  // namespace headrace::quant
