// Repacks stored matrices into panels, without loss.
#pragma once

#include <cstddef>

#include "backend/cpu/layout.h"
#include "quant/encoded_matrix.h"

namespace headrace::backend::cpu {

// The panels' sizes, with no data yet. Lanes past the matrix's last row are filler.
Panels panels_for(const quant::EncodedMatrix& matrix);

// Reads all of `matrix` and writes its panels to `out`.
void pack(const quant::EncodedMatrix& matrix, quant::RowReader& reader, std::byte* out);

// One row's weights as floats, which is how an embedding is looked up.
void unpack_row(const Panels& panels, quant::TensorScale tensor_scale, int row, float* out);

// Makes row `to_row` of the panels at `to`, which are laid out like `from`, a copy of `from_row`.
void copy_row(const Panels& from, int from_row, std::byte* to, int to_row);

}  // namespace headrace::backend::cpu
