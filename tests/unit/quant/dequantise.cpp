// Lets tests/e2e/test_codecs.py compare the codecs with the formats' own libraries.
//
//   dequantise ROWS COLUMNS gguf TYPE_NUMBER
//   dequantise ROWS COLUMNS mlx BITS GROUP F32|F16|BF16
//
// Reads the planes, one after another, from standard input, and writes floats to standard output.
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/gguf_types.h"
#include "quant/codecs.h"
#include "quant/encoded_matrix.h"

namespace {

using namespace headrace;
using quant::Scalar;

quant::Codec parse_codec(const std::vector<std::string>& words) {
  if (words.at(3) == "gguf") return checkpoint::gguf_codec(std::stoi(words.at(4))).value();
  Scalar scales = Scalar::f32;
  if (words.at(6) != "F32") scales = words.at(6) == "F16" ? Scalar::f16 : Scalar::bf16;
  return quant::mlx_affine(std::stoi(words.at(4)), std::stoi(words.at(5)), scales);
}

}  // namespace

int main(int count, char** arguments) {
  const std::vector<std::string> words(arguments, arguments + count);
  quant::EncodedMatrix matrix;
  matrix.codec = parse_codec(words);
  matrix.rows = std::stoi(words.at(1));
  matrix.columns = std::stoi(words.at(2));
  for (int plane = 0; plane < quant::kMaxPlanes; ++plane) {
    std::vector<std::byte> bytes(matrix.rows * matrix.row_bytes(plane));
    if (bytes.empty()) continue;
    if (std::fread(bytes.data(), bytes.size(), 1, stdin) != 1) return 1;
    matrix.planes[plane].source = std::make_shared<MemorySource>(std::move(bytes));
  }
  if (std::getchar() != EOF) return 1;

  const std::vector<float> weights = quant::dequantise(matrix);
  return std::fwrite(weights.data(), sizeof(float) * weights.size(), 1, stdout) == 1 ? 0 : 1;
}
