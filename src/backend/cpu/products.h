// Cuts matrix products into tasks. Work is split by output only, never along a sum, so the split
// cannot change a bit.
#pragma once

#include <span>
#include <vector>

#include "backend/cpu/buffer.h"
#include "backend/cpu/context.h"
#include "backend/cpu/transformed_inputs.h"

namespace headrace::backend::cpu {

// Rows whose activations stay in the second-level cache while panels stream past them. A multiple
// of every tile's height.
inline constexpr int kTileRows = 80;
inline constexpr int kTilePanels = 16;

// A part of a product's output, for one thread.
struct Tile {
  std::span<const int> rows;  // Of the operand; at most kTileRows.
  int first_panel = 0;
  int panels = 0;                 // At most kTilePanels; the last tile's may reach past the matrix.
  TransformedRows transformed{};  // In place of the operand's rows, if the matrix has a transform.

  int first_column() const { return first_panel * kLanes; }
  int columns(const Matrix& matrix) const {
    return std::min(panels * kLanes, matrix.rows - first_column());
  }
};

// Panels for each tile, so that `panels` of them keep every thread busy. It is even, so a tile's
// columns are whole blocks.
int panels_per_tile(const Context& context, int panels);

// Writes the tile, with its bias, to out[out_row + i] + out_column for its i-th row. `next` is
// where the weights of the caller's next tile start, if it knows.
void multiply_tile(const Context& context, const Linear& linear, const Operand& in,
                   const Tile& tile, const Buffer& out, int out_row = 0, int out_column = 0,
                   const std::byte* next = nullptr);

class Products {
 public:
  struct Output {
    Linear linear;
    const Buffer* out;
  };

  Products(const Context& context, TransformedInputs& transformed);

  // first, first + 1, and so on.
  std::span<const int> consecutive(int first, int count) const {
    return std::span(counting_).subspan(first, count);
  }

  // out = W in + bias for each output, all in one job.
  void multiply(const Operand& in, int rows, std::span<const Output> outputs) const;

  // x += W in + bias.
  void multiply_add(const Operand& in, int rows, const Linear& linear, const Buffer& x) const;

  TransformedInputs& transformed() const { return transformed_; }

  // A thread's two spare tiles.
  const Buffer& scratch(int thread, int which) const { return scratch_[2 * thread + which]; }

 private:
  template <class Work>
  void for_tiles(const Operand& in, int rows, std::span<const Output> outputs,
                 const Work& work) const;

  const Context& context_;
  TransformedInputs& transformed_;
  std::vector<int> counting_;
  std::vector<Buffer> scratch_;
};

}  // namespace headrace::backend::cpu
