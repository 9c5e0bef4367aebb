// What the audit counts in a matrix. It looks at scales and not at weights wherever they decide, so
// it runs as fast as loading does.
#pragma once

#include <cstdint>

#include "quant/encoded_matrix.h"

namespace headrace::checkpoint {

struct Tally {
  bool finite = true;
  bool all_zero = true;

  // Of NVFP4's block scales.
  std::uint64_t blocks = 0;
  std::uint64_t corrupt = 0;    // NaN or negative.
  std::uint64_t saturated = 0;  // The largest that there is.
  std::uint64_t huge = 0;       // With any tensor scale, far above a trained weight.
  std::uint64_t tiny = 0;       // One of the three smallest.
  std::uint64_t zero = 0;

  void add(const Tally& other);
};

// Whether the matrix has a tensor scale that does something.
bool has_two_levels(const quant::EncodedMatrix& matrix);

// Reads all of `matrix`, so slice a large one first.
Tally take_tally(const quant::EncodedMatrix& matrix, quant::RowReader& reader);

}  // namespace headrace::checkpoint
