// A tensor as its container describes it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "checkpoint/finding.h"
#include "quant/codec.h"

namespace headrace::checkpoint {

inline constexpr std::size_t kMaxTensors = std::size_t{1} << 20;
inline constexpr std::size_t kMaxNameBytes = 256;
inline constexpr std::size_t kMaxRank = 8;

// Row-major: the last dimension is the contiguous one.
using Shape = std::vector<std::uint64_t>;

std::string to_string(const Shape& shape);

struct StoredTensor {
  std::shared_ptr<const File> file;
  std::string name;
  std::string type;                   // In the container's words.
  std::optional<quant::Codec> codec;  // If the type is one that we decode by itself.
  Shape shape;
  std::uint64_t offset = 0;  // From the start of the file.
  std::uint64_t bytes = 0;   // 0 where an unknown type hides the size.

  // The bytes of this shape when `span` elements take `span_bytes`. Throws if that is absurd.
  std::uint64_t size_as(int span, int span_bytes) const;

  // Names the file and the tensor, followed by `problem`.
  std::string describe(std::string_view problem) const;
  [[noreturn]] void reject(std::string_view problem, Fault fault = Fault::cannot_open) const;
};

// The file that holds the tensors, or the first and the last of several. There must be a tensor.
std::string name_files(std::span<const StoredTensor> tensors);

// Throws unless the tensors, all of one file, lie within it and apart. So a model can never ask for
// much more memory than its files' size.
void check_placement(std::span<const StoredTensor> tensors);

}  // namespace headrace::checkpoint
