#include "checkpoint/audit_tally.h"

#include <array>
#include <cstring>
#include <span>
#include <vector>

#include "quant/small_floats.h"

namespace headrace::checkpoint {
namespace {

using quant::Scalar;
using Histogram = std::array<std::uint64_t, 256>;

constexpr int kLargestE4m3 = 0x7e;
constexpr int kLargestTiny = 2;
constexpr float kHugeScale = 16;  // The block then has a weight near 100.

// Returns whether any is not zero. `special` has the bits that are all set in a NaN or an infinity.
template <class Bits>
bool scan_bits(const void* values, std::size_t count, Bits special, Tally& tally) {
  Bits any = 0;
  Bits bad = 0;
  for (std::size_t i = 0; i < count; ++i) {
    Bits bits = 0;
    std::memcpy(&bits, static_cast<const std::byte*>(values) + i * sizeof bits, sizeof bits);
    any |= bits;
    bad |= (bits & special) == special;
  }
  tally.finite = tally.finite && bad == 0;
  return any != 0;
}

bool scan(Scalar type, const void* values, std::size_t count, Tally& tally) {
  switch (type) {
    case Scalar::f32:
      return scan_bits<std::uint32_t>(values, count, 0x7f800000, tally);
    case Scalar::f16:
      return scan_bits<std::uint16_t>(values, count, 0x7c00, tally);
    case Scalar::bf16:
      return scan_bits<std::uint16_t>(values, count, 0x7f80, tally);
    case Scalar::e8m0:
      return scan_bits<std::uint8_t>(values, count, 0xff, tally);
    case Scalar::e4m3:
      break;
  }
  return scan_bits<std::uint8_t>(values, count, 0x7f, tally);
}

// Returns whether the row has anything but zeros.
bool scan_row(const quant::EncodedMatrix& matrix, const quant::RowParts& parts, Tally& tally) {
  const quant::Encoding& encoding = matrix.codec.encoding;
  const bool scaled = scan(encoding.scalar, parts.scales, matrix.spans(), tally);
  if (encoding.fp8) return scan(Scalar::e4m3, parts.codes, matrix.columns, tally) && scaled;
  const bool biased = encoding.affine && scan(encoding.scalar, parts.biases, matrix.spans(), tally);
  return scaled || (biased && !encoding.zero_points);
}

void sort_scales(const Histogram& counts, quant::TensorScale level, Tally& tally) {
  tally.zero = counts[0];
  tally.saturated = counts[kLargestE4m3];
  for (int bits = 0; bits < std::ssize(counts); ++bits) {
    const float scale = quant::e4m3_to_float(static_cast<std::uint8_t>(bits));
    tally.blocks += counts[bits];
    if (bits > kLargestE4m3) tally.corrupt += counts[bits];
    if (bits <= kLargestTiny) tally.tiny += counts[bits];
    if (scale * level.multiplier / level.divisor >= kHugeScale) tally.huge += counts[bits];
  }
}

}  // namespace

void Tally::add(const Tally& other) {
  finite = finite && other.finite;
  all_zero = all_zero && other.all_zero;
  for (const auto count : {&Tally::blocks, &Tally::corrupt, &Tally::saturated, &Tally::huge,
                           &Tally::tiny, &Tally::zero}) {
    this->*count += other.*count;
  }
}

bool has_two_levels(const quant::EncodedMatrix& matrix) {
  return matrix.tensor_scale && matrix.tensor_scale->multiplier != matrix.tensor_scale->divisor;
}

Tally take_tally(const quant::EncodedMatrix& matrix, quant::RowReader& reader) {
  const bool nvfp4 = matrix.codec.encoding.scalar == Scalar::e4m3;
  Tally tally;
  if (matrix.by_column) {
    // Its codes are slow to gather by rows, and cannot be NaN.
    const Scalar scalar = matrix.codec.encoding.scalar;
    std::vector<std::byte> scales(matrix.rows * matrix.row_bytes(1));
    matrix.planes[1].source->read(matrix.planes[1].offset, scales);
    tally.all_zero = !scan(scalar, scales.data(), scales.size() / bytes_of(scalar), tally);
    return tally;
  }
  Histogram counts{};
  reader.read(matrix);
  for (int row = 0; row < matrix.rows; ++row) {
    const quant::RowParts parts = reader.split(row);
    const bool alive = scan_row(matrix, parts, tally);
    tally.all_zero = tally.all_zero && !alive;
    // A tensor scale keeps a whole row from underflowing, so such a row is padding.
    if (!nvfp4 || (!alive && has_two_levels(matrix))) continue;
    for (const std::byte scale : std::span(parts.scales, matrix.spans())) {
      ++counts[std::to_integer<std::size_t>(scale)];
    }
  }
  if (nvfp4) sort_scales(counts, matrix.tensor_scale.value_or(quant::TensorScale{}), tally);
  return tally;
}

}  // namespace headrace::checkpoint
