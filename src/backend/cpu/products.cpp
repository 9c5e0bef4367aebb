#include "backend/cpu/products.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <numeric>

namespace headrace::backend::cpu {

int panels_per_tile(const Context& context, int panels) {
  // More would balance the load better, but each task starts its stream of weights cold.
  constexpr int kTasksPerThread = 2;
  int size = kTilePanels;
  while (size > 2 && panels < size * kTasksPerThread * context.pool.size()) size /= 2;
  return size;
}

void multiply_tile(const Context& context, const Linear& linear, const Operand& in,
                   const Tile& tile, const Buffer& out, int out_row, int out_column,
                   const std::byte* next) {
  const Matrix& matrix = context.weights[linear.weight];
  const int rows = static_cast<int>(tile.rows.size());
  assert(rows <= kTileRows);
  std::array<const void*, kTileRows> inputs;
  std::array<float*, kTileRows> outputs;
  for (int i = 0; i < rows; ++i) {
    const int row = tile.rows[i];
    inputs[i] = matrix.quantised() ? static_cast<const void*>(in.blocks[row]) : in.floats[row];
    if (matrix.transform) inputs[i] = tile.transformed[i];
    outputs[i] = out[out_row + i] + out_column;
  }
  Panels part = matrix.panels;
  part.data = matrix.panel(tile.first_panel);
  part.count = std::min(tile.panels, part.count - tile.first_panel);
  matrix.multiply({part, rows, inputs.data(), outputs.data(), next});

  if (const float factor = matrix.tensor_scale.multiplier / matrix.tensor_scale.divisor;
      factor != 1) {
    for (int i = 0; i < rows; ++i) {
      context.kernels.scale(outputs[i], factor, nullptr, tile.columns(matrix), outputs[i]);
    }
  }
  if (const float* bias = context.weights[linear.bias]) {
    for (int i = 0; i < rows; ++i) {
      context.add(outputs[i], bias + tile.first_column(), tile.columns(matrix));
    }
  }
}

Products::Products(const Context& context, TransformedInputs& transformed)
    : context_(context),
      transformed_(transformed),
      counting_(context.capacity.rows * (context.architecture.experts_used + 1)) {
  std::iota(counting_.begin(), counting_.end(), 0);
  for (int i = 0; i < 2 * context.pool.size(); ++i) {
    scratch_.emplace_back(context.workspace, kTileRows, kTilePanels * kLanes);
  }
}

template <class Work>
void Products::for_tiles(const Operand& in, int rows, std::span<const Output> outputs,
                         const Work& work) const {
  std::array<TransformedRows, kMostProjections> inputs;
  for (int i = 0; const Output& output : outputs) {
    inputs.at(i++) = transformed_.request(context_.weights[output.linear.weight], in.floats,
                                          consecutive(0, rows));
  }
  transformed_.run();

  const auto panels_of = [&](const Output& output) {
    return context_.weights[output.linear.weight].panels.count;
  };
  const int bands = divide_up(rows, kTileRows);
  int panels = 0;
  for (const Output& output : outputs) panels += panels_of(output);
  const int size = panels_per_tile(context_, panels * bands);
  int strips = 0;
  for (const Output& output : outputs) strips += divide_up(panels_of(output), size);

  // Neighbouring tasks share their weights, so that main memory is read once.
  context_.pool.run(strips * bands, [&](int task, int thread) {
    int strip = task / bands;
    const Output* output = outputs.data();
    for (; strip * size >= panels_of(*output); ++output)
      strip -= divide_up(panels_of(*output), size);
    const int first = task % bands * kTileRows;
    Tile tile{consecutive(first, std::min(kTileRows, rows - first)), strip * size, size};
    if (const TransformedRows all = inputs[output - outputs.data()]; !all.empty()) {
      tile.transformed = all.subspan(first);
    }
    work(*output, tile, thread);
  });
}

void Products::multiply(const Operand& in, int rows, std::span<const Output> outputs) const {
  for_tiles(in, rows, outputs, [&](const Output& output, const Tile& tile, int /*thread*/) {
    multiply_tile(context_, output.linear, in, tile, *output.out, tile.rows[0],
                  tile.first_column());
  });
}

void Products::multiply_add(const Operand& in, int rows, const Linear& linear,
                            const Buffer& x) const {
  const Output only{linear, &x};
  for_tiles(in, rows, {&only, 1}, [&](const Output& /*output*/, const Tile& tile, int thread) {
    const Buffer& product = scratch(thread, 0);
    multiply_tile(context_, linear, in, tile, product);
    const int columns = tile.columns(context_.weights[linear.weight]);
    for (int i = 0; const int row : tile.rows) {
      context_.add(x[row] + tile.first_column(), product[i++], columns);
    }
  });
}

}  // namespace headrace::backend::cpu
