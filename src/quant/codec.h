// A codec says how a stored row of weights becomes small integers and scales. Backends see only
// those parts, so they need a kernel for each Encoding and not for each file format.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace headrace::quant {

// The last two are for scales alone.
enum class Scalar : std::uint8_t { f32, f16, bf16, e8m0, e4m3 };

constexpr int bytes_of(Scalar scalar) {
  if (scalar == Scalar::f32) return 4;
  return scalar == Scalar::f16 || scalar == Scalar::bf16 ? 2 : 1;
}

// What 4-bit codes stand for: values[q] * unit.
struct Codebook {
  std::int8_t values[16];  // -127 to 127.
  float unit;              // A power of two.
};

// FP4.
inline constexpr Codebook kE2m1{{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, 0.5F};

// A table of points, each of which gives the low three bits of several neighbouring codes at once.
// The fourth bit of a code is its flag, most often a sign.
struct Lattice {
  int point_size;   // In weights: 4 or 8.
  int index_bits;   // The table has 2^index_bits points.
  int flag_run;     // Weights that share a flag: 1, 8 or 32.
  bool even_flags;  // Whether every eight weights have an even number of flags set.
  int step_bits;    // A scale step is 2s + 1, where s has this many bits.
  // Code i of a point is in byte i % 4: in the low nibble for the first four, else in the high.
  const std::uint32_t* points;
};

// With q the unsigned code of a weight,
//
//   symmetric:    w = scale * (q - 2^(bits-1))
//   affine:       w = scale * q + bias
//   zero points:  w = scale * (q - bias)
//   codebook:     w = scale * values[q] * unit
//   FP8:          w = scale * e4m3(q)
//
// Each span stores one scale and, if affine, one bias. If there are subgroups, each multiplies
// those by small integers of its own; the products are exact in a float.
struct Encoding {
  int bits = 0;                 // 0: the weights are plain floats.
  Scalar scalar = Scalar::f32;  // The type of plain weights, or of the scales and biases.
  bool affine = false;
  int span = 1;      // In weights; 16 or a multiple of 32 unless plain. It divides the row.
  int subgroup = 0;  // In weights: 16, 32, or 0 for none.

  bool zero_points = false;   // With `affine`, and no subgroups.
  bool nibble_steps = false;  // With `affine`: scale steps are 0 to 15, and bias steps 0 to -15.
  bool fp8 = false;           // With 8 bits, and a span of 32 or more.
  const Codebook* codebook = nullptr;  // With 4 bits.
  const Lattice* lattice = nullptr;    // With a codebook and subgroups.

  constexpr bool plain() const { return bits == 0; }
  // Weights that share a scale.
  constexpr int group() const { return subgroup == 0 ? span : subgroup; }
  bool operator==(const Encoding&) const = default;
};

// Where a codec puts the parts of one row, each in column order. Parts that the encoding lacks are
// left alone. No alignment is promised.
struct RowParts {
  std::uint8_t* codes;       // One for each weight, unless there is a lattice.
  std::byte* scales;         // One Scalar for each span. A plain weight is its own span and scale.
  std::byte* biases;         // Likewise.
  std::int8_t* scale_steps;  // One for each subgroup.
  std::int8_t* bias_steps;   // Likewise.
  std::byte* points;         // A 16-bit index into the lattice for each point.
  std::uint8_t* flags;       // With a lattice, a bit for each weight, lowest first.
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

  int block_spans = 1;  // Spans that are stored together, so that a row has a multiple of them.

  // A row's length must be a multiple of this.
  constexpr int column_unit() const {
    const int block = encoding.span * block_spans;
    return encoding.plain() || block > 32 ? block : 32;
  }
};

}  // namespace headrace::quant
