// A checkpoint's text tensors by name. It hands each out in a checked shape, and knows the rest.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "checkpoint/packing.h"
#include "checkpoint/stored_tensor.h"
#include "checkpoint/tensors.h"

namespace headrace::checkpoint {

using Rotation = std::shared_ptr<const quant::InputTransform>;

class TensorTable {
 public:
  // The key under which a stored name is looked up, or nothing for a tensor to skip.
  using KeyOf = std::function<std::optional<std::string>(std::string_view name)>;

  // `source` is named when a tensor is missing, and `types` when one cannot be decoded.
  TensorTable(std::string source, std::string types, std::vector<StoredTensor> tensors,
              const KeyOf& key_of, const Packing& packing = {});

  const StoredTensor* find(const std::string& key) const;

  // Whether the module has weights, in any encoding.
  bool has_matrix(const std::string& module) const;

  // From `module`.weight, or from whatever its encoding has instead. Here and below, dimensions of
  // 1 are ignored, as converters move and drop them.
  Matrix matrix(const std::string& module, int rows, int columns, const Rotation& shared = {});

  // The `count` * `pieces` matrices of a module [count, pieces * rows, columns].
  struct Stack {
    int count, pieces, rows, columns;
  };
  std::vector<Matrix> matrices(const std::string& module, const Stack& stack,
                               const Rotation& shared);

  // From `prefix` followed by theta, pairs and channel_scales, if any of those is there.
  Rotation rotation(const std::string& prefix, int columns);

  // Reads plain, finite floats.
  Vector vector(const std::string& key, const std::vector<int>& dimensions);

  // Throws if a tensor was never asked for: to drop a scale or a bias would give wrong output.
  void check_all_taken() const;

  // The size and the encodings of the matrices handed out, and any notes.
  std::string summary() const;

  // For the readers of each encoding.
  const StoredTensor& take(const std::string& key, const Shape& expected);
  const Packing& packing() const { return packing_; }
  const std::string& types() const { return types_; }
  void note(std::string guess) { notes_.insert(std::move(guess)); }

 private:
  struct Entry {
    StoredTensor tensor;
    bool taken = false;
  };

  std::string likely_name(const std::string& key) const;
  void refuse_quantised(const std::string& key) const;
  Matrix counted(Matrix matrix);

  std::string source_;
  std::string types_;
  Packing packing_;
  std::vector<Entry> entries_;
  std::unordered_map<std::string, std::size_t> index_;
  std::map<std::string_view, std::uint64_t> bytes_by_codec_;
  std::set<std::string> notes_;
};

}  // namespace headrace::checkpoint
