// Lets the Python tests compare a checkpoint's matrices with what each format's own library reads.
//
//   decode_weights MODEL
//
// For each matrix, the draft head's too, writes the line "TENSOR ROWS COLUMNS CODEC" and its
// floats. Reordered columns are put back. Rotations are not applied.
#include <algorithm>
#include <cstdio>
#include <span>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/draft_head.h"

namespace {

using namespace headrace;
using namespace headrace::checkpoint;

void write(const Matrix& matrix) {
  fmt::print("{} {} {} {}\n", matrix.name, matrix.rows, matrix.columns, matrix.codec.name);
  // No format's blocks line up with slices of this size.
  constexpr int kSliceRows = 37;
  const bool reordered = matrix.transform && !matrix.transform->order.empty();
  for (int first = 0; first < matrix.rows; first += kSliceRows) {
    const std::vector<float> stored =
        quant::dequantise(matrix.slice(first, std::min(kSliceRows, matrix.rows - first)));
    std::vector<float> weights = stored;
    for (std::size_t i = 0; reordered && i < stored.size(); ++i) {
      const std::size_t column = i % matrix.columns;
      weights[i - column + matrix.transform->order[column]] = stored[i];
    }
    if (std::fwrite(weights.data(), sizeof(float) * weights.size(), 1, stdout) != 1) {
      fail("cannot write");
    }
  }
}

void write(const AttentionTensors& attention) {
  for (const Linear& linear : {attention.query, attention.key, attention.value, attention.output}) {
    write(linear.weight);
  }
}

void write(const DeltaTensors& delta) {
  for (const Matrix& matrix : {delta.qkv, delta.z, delta.a, delta.b, delta.output}) write(matrix);
}

void write(const SwigluTensors& block) {
  for (const Linear& linear : {block.gate, block.up, block.down}) write(linear.weight);
}

void write(const MixtureTensors& mixture) {
  write(mixture.router);
  write(mixture.shared_gate);
  write(mixture.shared);
  for (const SwigluTensors& expert : mixture.experts) write(expert);
}

void write(const LayerTensors& layer) {
  std::visit([](const auto& mixer) { write(mixer); }, layer.mixer);
  std::visit([](const auto& ffn) { write(ffn); }, layer.ffn);
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 2) fail("expected a model");
  const Checkpoint model = open_checkpoint(arguments[1]);
  write(model.tensors.embedding);
  if (model.tensors.head) write(*model.tensors.head);
  for (const LayerTensors& layer : model.tensors.layers) write(layer);

  const DraftHead head = find_draft_head(arguments[1], model, {});
  std::fputs(head.problem.c_str(), stderr);
  if (head.tensors) {
    write(head.tensors->join);
    write(head.tensors->layer);
  }
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
