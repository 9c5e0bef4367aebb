#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "quant/codec.h"
#include "quant/input_transform.h"

namespace headrace::quant {

// A second level of scale, for a whole matrix: each scale becomes scale * multiplier / divisor.
struct TensorScale {
  float multiplier = 1;
  float divisor = 1;
};

// A matrix [rows, columns] as it is stored. It is a cheap handle: nothing is read until asked.
struct EncodedMatrix {
  struct Plane {
    std::shared_ptr<const ByteSource> source;
    std::uint64_t offset = 0;  // Of row 0; the other rows follow with no gaps.
    double stored_share = 1;   // Below 1 if the source repeats or widens what the file holds.
  };

  Codec codec;
  int rows = 0;
  int columns = 0;
  std::array<Plane, kMaxPlanes> planes;
  std::optional<TensorScale> tensor_scale{};  // Only for symmetric encodings, codebooks and FP8.
  std::shared_ptr<const InputTransform> transform{};  // Not for plain weights or FP8.
  std::string name{};                                 // Of the stored tensor, for messages.
  bool by_column = false;  // It is stored transposed, so a few rows cost as much to read as many.

  int spans() const { return columns / codec.encoding.span; }
  std::size_t row_bytes(int plane) const;
  std::uint64_t stored_bytes() const;

  EncodedMatrix slice(int first_row, int row_count) const;
};

// Room for the parts of a row of `columns` weights, in `buffer`, which grows as needed.
RowParts place_parts(const Encoding& encoding, int columns, std::vector<std::byte>& buffer);

// Reads rows and splits them into their parts. Keep one per thread: it reuses its buffers.
class RowReader {
 public:
  // Reads all of `matrix`, so slice a large one first.
  void read(const EncodedMatrix& matrix);

  // The parts of a row of the matrix last read. Those of kKeptRows neighbouring rows stay valid
  // together.
  RowParts split(int row);

  static constexpr int kKeptRows = 16;

 private:
  EncodedMatrix matrix_;
  std::array<std::vector<std::byte>, kMaxPlanes> stored_;
  std::array<std::vector<std::byte>, kKeptRows> parts_;
};

float load_scalar(Scalar type, const std::byte* values, std::size_t index);

// The whole number that a weight's scale multiplies, before any codebook's unit. Not for FP8.
int weight_level(const Encoding& encoding, const RowParts& parts, std::size_t column);

void dequantise_row(const Encoding& encoding, const RowParts& parts, TensorScale tensor_scale,
                    std::span<float> weights);

// The weights as floats, row by row.
std::vector<float> dequantise(const EncodedMatrix& matrix);

}  // namespace headrace::quant
