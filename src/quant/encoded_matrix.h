#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/file.h"
#include "quant/codec.h"

namespace headrace::quant {

// A matrix [rows, columns] as it is stored. It is a cheap handle: nothing is read until asked.
struct EncodedMatrix {
  struct Plane {
    std::shared_ptr<const ByteSource> source;
    std::uint64_t offset = 0;  // Of row 0; the other rows follow with no gaps.
  };

  Codec codec;
  int rows = 0;
  int columns = 0;
  std::array<Plane, kMaxPlanes> planes;

  int spans() const { return columns / codec.encoding.span; }
  std::size_t row_bytes(int plane) const;
  std::uint64_t stored_bytes() const;

  EncodedMatrix slice(int first_row, int row_count) const;
};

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

// The weights as floats, row by row.
std::vector<float> dequantise(const EncodedMatrix& matrix);

}  // namespace headrace::quant
