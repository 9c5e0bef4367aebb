#include "quant/encoded_matrix.h"

#include <cassert>
#include <cmath>
#include <cstring>

#include "base/half.h"
#include "quant/small_floats.h"

namespace headrace::quant {
namespace {

// Shrinking and growing again would zero the bytes each time.
template <class T>
void grow(std::vector<T>& buffer, std::size_t size) {
  if (buffer.size() < size) buffer.resize(size);
}

int lattice_code(const Lattice& lattice, const RowParts& parts, std::size_t column) {
  const std::size_t size = lattice.point_size;
  std::uint16_t index = 0;
  std::memcpy(&index, parts.points + column / size * sizeof index, sizeof index);
  const std::size_t at = column % size;
  const std::uint32_t low = lattice.points[index] >> (at % 4 * 8 + at / 4 * 4) & 7;
  return static_cast<int>(low) | (parts.flags[column / 8] >> column % 8 & 1) << 3;
}

// One group's weights, which start at column `first`.
void dequantise_group(const Encoding& encoding, const RowParts& parts, std::size_t first,
                      float scale, float bias, std::span<float> weights) {
  const auto fill = [&](const auto& weight) {
    for (std::size_t i = 0; i < weights.size(); ++i) weights[i] = weight(first + i);
  };
  const auto code = [&](std::size_t i) { return static_cast<float>(parts.codes[i]); };
  if (encoding.fp8) {
    fill([&](std::size_t i) { return scale * e4m3_to_float(parts.codes[i]); });
  } else if (encoding.zero_points) {
    fill([&](std::size_t i) { return scale * (code(i) - bias); });
  } else if (encoding.affine) {
    fill([&](std::size_t i) { return scale * code(i) + bias; });
  } else {
    const float unit = encoding.codebook == nullptr ? 1 : encoding.codebook->unit;
    fill([&](std::size_t i) {
      return scale * (static_cast<float>(weight_level(encoding, parts, i)) * unit);
    });
  }
}

}  // namespace

std::size_t EncodedMatrix::row_bytes(int plane) const {
  return static_cast<std::size_t>(spans()) * codec.span_bytes[plane];
}

std::uint64_t EncodedMatrix::stored_bytes() const {
  std::uint64_t bytes = 0;
  for (int plane = 0; plane < kMaxPlanes; ++plane) {
    bytes +=
        std::llround(static_cast<double>(rows * row_bytes(plane)) * planes[plane].stored_share);
  }
  return bytes;
}

EncodedMatrix EncodedMatrix::slice(int first_row, int row_count) const {
  assert(first_row >= 0 && row_count >= 0 && row_count <= rows - first_row);
  EncodedMatrix part = *this;
  part.rows = row_count;
  for (int plane = 0; plane < kMaxPlanes; ++plane) {
    part.planes[plane].offset += first_row * row_bytes(plane);
  }
  return part;
}

RowParts place_parts(const Encoding& encoding, int columns, std::vector<std::byte>& buffer) {
  const std::size_t codes = encoding.plain() ? 0 : columns;
  const std::size_t floats = std::size_t{1} * (columns / encoding.span) * bytes_of(encoding.scalar);
  const std::size_t steps = encoding.subgroup == 0 ? 0 : columns / encoding.subgroup;
  grow(buffer, codes + 2 * (floats + steps));
  auto* const first = reinterpret_cast<std::uint8_t*>(buffer.data());
  std::byte* const scales = buffer.data() + codes;
  auto* const scale_steps = reinterpret_cast<std::int8_t*>(scales + 2 * floats);
  // A lattice's points and flags take the place of the codes.
  return {.codes = first,
          .scales = scales,
          .biases = scales + floats,
          .scale_steps = scale_steps,
          .bias_steps = scale_steps + steps,
          .points = buffer.data(),
          .flags = first + codes / 2};
}

void RowReader::read(const EncodedMatrix& matrix) {
  matrix_ = matrix;
  for (int plane = 0; plane < kMaxPlanes; ++plane) {
    const std::size_t bytes = matrix.rows * matrix.row_bytes(plane);
    if (bytes == 0) continue;
    grow(stored_[plane], bytes);
    matrix.planes[plane].source->read(matrix.planes[plane].offset, {stored_[plane].data(), bytes});
  }
}

RowParts RowReader::split(int row) {
  assert(row >= 0 && row < matrix_.rows);
  const int spans = matrix_.spans();
  PlaneRows stored{};
  for (int plane = 0; plane < kMaxPlanes; ++plane) {
    stored[plane] = stored_[plane].data() + row * matrix_.row_bytes(plane);
  }
  const Encoding& encoding = matrix_.codec.encoding;
  const RowParts parts = place_parts(encoding, matrix_.columns, parts_[row % kKeptRows]);
  matrix_.codec.split(encoding, stored, spans, parts);
  return parts;
}

float load_scalar(Scalar type, const std::byte* values, std::size_t index) {
  if (type == Scalar::f32) {
    float value = 0;
    std::memcpy(&value, values + index * sizeof value, sizeof value);
    return value;
  }
  if (bytes_of(type) == 1) {
    const auto byte = std::to_integer<std::uint8_t>(values[index]);
    return type == Scalar::e8m0 ? e8m0_to_float(byte) : e4m3_to_float(byte);
  }
  std::uint16_t bits = 0;
  std::memcpy(&bits, values + index * sizeof bits, sizeof bits);
  return type == Scalar::f16 ? f16_to_float(bits) : bf16_to_float(bits);
}

int weight_level(const Encoding& encoding, const RowParts& parts, std::size_t column) {
  const int code = encoding.lattice == nullptr ? parts.codes[column]
                                               : lattice_code(*encoding.lattice, parts, column);
  if (encoding.codebook != nullptr) return encoding.codebook->values[code];
  return encoding.affine ? code : code - (1 << (encoding.bits - 1));
}

void dequantise_row(const Encoding& encoding, const RowParts& parts, TensorScale tensor_scale,
                    std::span<float> weights) {
  if (encoding.plain()) {
    for (std::size_t i = 0; i < weights.size(); ++i) {
      weights[i] = load_scalar(encoding.scalar, parts.scales, i);
    }
    return;
  }
  const std::size_t group = encoding.group();
  for (std::size_t first = 0; first < weights.size(); first += group) {
    const std::size_t step = first / group;
    const auto factor = [&](const std::byte* values, const std::int8_t* steps) {
      const float value = load_scalar(encoding.scalar, values, first / encoding.span);
      return encoding.subgroup == 0 ? value : value * static_cast<float>(steps[step]);
    };
    const float scale =
        factor(parts.scales, parts.scale_steps) * tensor_scale.multiplier / tensor_scale.divisor;
    const float bias = encoding.affine ? factor(parts.biases, parts.bias_steps) : 0;
    dequantise_group(encoding, parts, first, scale, bias, weights.subspan(first, group));
  }
}

std::vector<float> dequantise(const EncodedMatrix& matrix) {
  const auto columns = static_cast<std::size_t>(matrix.columns);
  std::vector<float> weights(matrix.rows * columns);
  RowReader reader;
  reader.read(matrix);
  for (int row = 0; row < matrix.rows; ++row) {
    dequantise_row(matrix.codec.encoding, reader.split(row),
                   matrix.tensor_scale.value_or(TensorScale{}),
                   std::span(weights).subspan(row * columns, columns));
  }
  return weights;
}

}  // namespace headrace::quant
