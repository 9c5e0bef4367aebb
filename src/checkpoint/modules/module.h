// The tensors that together hold one matrix, such as its codes and its scales.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/modules/views.h"
#include "checkpoint/tensor_table.h"

namespace headrace::checkpoint {

using Types = std::initializer_list<std::string_view>;

// One matrix's share of a tensor: all of it, unless the tensor stacks experts.
struct Part {
  const StoredTensor& tensor;
  Shape stack;  // The leading dimension that was taken off, if any.
  Shape shape;
  Plane start;

  std::uint64_t size() const;
  std::uint64_t rows() const { return shape.size() < 2 ? 1 : shape.front(); }
  std::uint64_t columns() const { return shape.empty() ? 1 : shape.back(); }

  // Dimensions of 1 are ignored, as converters move and drop them.
  bool has_shape(const Shape& expected) const;
  void check_shape(const Shape& expected) const;
  [[noreturn]] void reject_shape(std::string_view expected) const;

  bool has_type(Types types) const;
  void check_type(Types types) const;
  quant::Scalar float_type() const;  // Throws unless it is F32, F16 or BF16.

  // These check the shape first, and so never allocate more than the architecture calls for.
  Grid grid(std::uint64_t rows, std::uint64_t columns) const;
  Vector floats(const Shape& expected) const;
  Vector finite_floats(const Shape& expected) const;
  std::vector<std::int64_t> integers(const Shape& expected) const;
};

struct Module {
  // Where a matrix lies in tensors that stack several: [count, pieces * rows, columns].
  struct Place {
    int count = 0;  // 0: they are not stacked.
    int index = 0;
    int pieces = 1;
    int piece = 0;
  };

  TensorTable& table;
  std::string prefix;      // Of each tensor's key.
  std::uint64_t rows = 0;  // Of all the pieces.
  std::uint64_t columns = 0;
  Place place{};

  const StoredTensor* find(std::string_view suffix) const;

  // `usual` is only for the message that says that the tensor is missing.
  Part take(std::string_view suffix, const Shape& usual) const;

  // Throws unless the codec can hold rows of this length.
  Matrix matrix(const quant::Codec& codec, const Part& codes,
                const std::array<Plane, quant::kMaxPlanes>& planes) const;
};

// The encodings, each in a file of its own. They give all the module's pieces as one matrix.
Matrix read_mlx(const Module& module);
Matrix read_fp8(const Module& module);
Matrix read_fp4(const Module& module, std::string_view codes);
Matrix read_qweight(const Module& module, bool rotated);  // GPTQ's or AWQ's.
Matrix read_pack_quantized(const Module& module);

// A tensor scale, which is one number for the module, for its expert, or for its piece.
float read_tensor_scale(const Module& module, std::string_view suffix);

// ParoQuant's, from the tensors theta, pairs and channel_scales after the module's prefix.
bool has_rotation(const Module& module);
Rotation read_rotation(const Module& module);

// Tells the encoding from the module's tensors. `shared` is the rotation of a layer's experts.
Matrix read_matrix(const Module& module, const Rotation& shared);

}  // namespace headrace::checkpoint
