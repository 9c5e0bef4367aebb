#include "quant/encoded_matrix.h"

#include <cassert>
#include <cstring>

#include "base/half.h"

namespace headrace::quant {
namespace {

// Shrinking and growing again would zero the bytes each time.
template <class T>
void grow(std::vector<T>& buffer, std::size_t size) {
  if (buffer.size() < size) buffer.resize(size);
}

void dequantise_row(const Encoding& encoding, const RowParts& parts, std::span<float> weights) {
  if (encoding.plain()) {
    for (std::size_t i = 0; i < weights.size(); ++i) {
      weights[i] = load_scalar(encoding.scalar, parts.scales, i);
    }
    return;
  }
  const bool stepped = encoding.subgroup != 0;
  const std::size_t run = stepped ? encoding.subgroup : encoding.span;
  const int middle = 1 << (encoding.bits - 1);
  for (std::size_t first = 0; first < weights.size(); first += run) {
    const std::size_t step = first / run;
    const auto factor = [&](const std::byte* values, const std::int8_t* steps) {
      const float value = load_scalar(encoding.scalar, values, first / encoding.span);
      return stepped ? value * static_cast<float>(steps[step]) : value;
    };
    const float scale = factor(parts.scales, parts.scale_steps);
    const float bias = encoding.affine ? factor(parts.biases, parts.bias_steps) : 0;
    for (std::size_t i = first; i < first + run; ++i) {
      weights[i] = encoding.affine ? scale * static_cast<float>(parts.codes[i]) + bias
                                   : scale * static_cast<float>(parts.codes[i] - middle);
    }
  }
}

}  // namespace

std::size_t EncodedMatrix::row_bytes(int plane) const {
  return static_cast<std::size_t>(spans()) * codec.span_bytes[plane];
}

std::uint64_t EncodedMatrix::stored_bytes() const {
  std::uint64_t bytes = 0;
  for (int plane = 0; plane < kMaxPlanes; ++plane) bytes += rows * row_bytes(plane);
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
  const std::size_t codes = encoding.plain() ? 0 : matrix_.columns;
  const std::size_t floats = static_cast<std::size_t>(spans) * bytes_of(encoding.scalar);
  const std::size_t steps = encoding.subgroup == 0 ? 0 : matrix_.columns / encoding.subgroup;
  std::vector<std::byte>& buffer = parts_[row % kKeptRows];
  grow(buffer, codes + 2 * (floats + steps));
  std::byte* const scales = buffer.data() + codes;
  auto* const scale_steps = reinterpret_cast<std::int8_t*>(scales + 2 * floats);
  const RowParts parts{.codes = reinterpret_cast<std::uint8_t*>(buffer.data()),
                       .scales = scales,
                       .biases = scales + floats,
                       .scale_steps = scale_steps,
                       .bias_steps = scale_steps + steps};
  matrix_.codec.split(encoding, stored, spans, parts);
  return parts;
}

float load_scalar(Scalar type, const std::byte* values, std::size_t index) {
  if (type == Scalar::f32) {
    float value = 0;
    std::memcpy(&value, values + index * sizeof value, sizeof value);
    return value;
  }
  std::uint16_t bits = 0;
  std::memcpy(&bits, values + index * sizeof bits, sizeof bits);
  return type == Scalar::f16 ? f16_to_float(bits) : bf16_to_float(bits);
}

std::vector<float> dequantise(const EncodedMatrix& matrix) {
  const auto columns = static_cast<std::size_t>(matrix.columns);
  std::vector<float> weights(matrix.rows * columns);
  RowReader reader;
  reader.read(matrix);
  for (int row = 0; row < matrix.rows; ++row) {
    dequantise_row(matrix.codec.encoding, reader.split(row),
                   std::span(weights).subspan(row * columns, columns));
  }
  return weights;
}

}  // namespace headrace::quant
