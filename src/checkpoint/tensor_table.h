// A checkpoint's text tensors by name. It hands each out in a checked shape, and knows the rest.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "checkpoint/stored_tensor.h"
#include "checkpoint/tensors.h"

namespace headrace::checkpoint {

class TensorTable {
 public:
  // The key under which a stored name is looked up, or nothing for a tensor to skip.
  using KeyOf = std::function<std::optional<std::string>(std::string_view name)>;

  // `source` is named when a tensor is missing, and `types` when one cannot be decoded.
  TensorTable(std::string source, std::string types, std::vector<StoredTensor> tensors,
              const KeyOf& key_of);

  const StoredTensor* find(const std::string& key) const;

  // From `module`.weight, with .scales and .biases if it is MLX's. Leading dimensions become rows.
  // Here and below, dimensions of 1 are ignored, as converters move and drop them.
  Matrix matrix(const std::string& module, const std::vector<int>& dimensions);

  // Reads plain, finite floats.
  Vector vector(const std::string& key, const std::vector<int>& dimensions);

  // Throws if a tensor was never asked for: to drop a scale or a bias would give wrong output.
  void check_all_taken() const;

  // The size and the encodings of the matrices handed out.
  std::string summary() const;

 private:
  struct Entry {
    StoredTensor tensor;
    bool taken = false;
  };

  std::string likely_name(const std::string& key) const;
  const StoredTensor& take(const std::string& key, const Shape& expected);
  const quant::Codec& codec_of(const StoredTensor& tensor) const;
  Matrix mlx_matrix(const std::string& module, const StoredTensor& codes, const Shape& expected);

  std::string source_;
  std::string types_;
  std::vector<Entry> entries_;
  std::unordered_map<std::string, std::size_t> index_;
  std::map<std::string_view, std::uint64_t> bytes_by_codec_;
};

}  // namespace headrace::checkpoint
