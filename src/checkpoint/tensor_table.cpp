#include "checkpoint/tensor_table.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/memory.h"
#include "checkpoint/modules/module.h"

namespace headrace::checkpoint {

TensorTable::TensorTable(std::string source, std::string types, std::vector<StoredTensor> tensors,
                         const KeyOf& key_of, const Packing& packing)
    : source_(std::move(source)), types_(std::move(types)), packing_(packing) {
  entries_.reserve(tensors.size());
  index_.reserve(tensors.size());
  for (StoredTensor& tensor : tensors) {
    std::optional<std::string> key = key_of(tensor.name);
    if (!key) continue;
    const auto [slot, fresh] = index_.emplace(*std::move(key), entries_.size());
    if (!fresh) {
      const StoredTensor& first = entries_[slot->second].tensor;
      tensor.reject(fmt::format("repeats {} of {}; expected each tensor once", first.name,
                                first.file->path().filename().string()));
    }
    entries_.push_back({.tensor = std::move(tensor)});
  }
}

const StoredTensor* TensorTable::find(const std::string& key) const {
  const auto found = index_.find(key);
  return found == index_.end() ? nullptr : &entries_[found->second].tensor;
}

// An absent tensor would have had the prefix of those that start like it.
std::string TensorTable::likely_name(const std::string& key) const {
  const std::string start = key.substr(0, key.find('.') + 1);
  for (const Entry& entry : entries_) {
    const std::size_t found = entry.tensor.name.find("." + start);
    if (found != std::string::npos && index_.contains(entry.tensor.name.substr(found + 1))) {
      return entry.tensor.name.substr(0, found + 1) + key;
    }
  }
  return key;
}

const StoredTensor& TensorTable::take(const std::string& key, const Shape& expected) {
  const auto found = index_.find(key);
  if (found == index_.end()) {
    throw Refusal(Fault::tensor_missing,
                  fmt::format("{}: tensor {} is missing; expected it with shape {}", source_,
                              likely_name(key), to_string(expected)));
  }
  Entry& entry = entries_[found->second];
  entry.taken = true;
  return entry.tensor;
}

bool TensorTable::has_matrix(const std::string& module) const {
  return std::ranges::any_of(std::array{".weight", ".qweight", ".weight_packed"},
                             [&](const char* suffix) { return find(module + suffix) != nullptr; });
}

Matrix TensorTable::counted(Matrix matrix) {
  bytes_by_codec_[matrix.codec.name] += matrix.stored_bytes();
  return matrix;
}

Matrix TensorTable::matrix(const std::string& module, int rows, int columns,
                           const Rotation& shared) {
  return counted(read_matrix(
      {*this, module + ".", static_cast<std::uint64_t>(rows), static_cast<std::uint64_t>(columns)},
      shared));
}

std::vector<Matrix> TensorTable::matrices(const std::string& module, const Stack& stack,
                                          const Rotation& shared) {
  Module tensors{*this, module + ".", static_cast<std::uint64_t>(stack.pieces) * stack.rows,
                 static_cast<std::uint64_t>(stack.columns)};
  std::vector<Matrix> all;
  for (int index = 0; index < stack.count; ++index) {
    for (int piece = 0; piece < stack.pieces; ++piece) {
      tensors.place = {stack.count, index, stack.pieces, piece};
      all.push_back(counted(read_matrix(tensors, shared).slice(piece * stack.rows, stack.rows)));
    }
  }
  return all;
}

Rotation TensorTable::rotation(const std::string& prefix, int columns) {
  const Module tensors{*this, prefix, 0, static_cast<std::uint64_t>(columns)};
  return has_rotation(tensors) ? read_rotation(tensors) : nullptr;
}

// A quantiser that does not know these tensors packs them like any other, and ruins the model.
void TensorTable::refuse_quantised(const std::string& key) const {
  const StoredTensor* tensor = find(key);
  if (tensor != nullptr && (!tensor->codec || !tensor->codec->encoding.plain())) {
    const bool wide = tensor->type == "F64";
    tensor->reject(fmt::format("is of {}; expected F32, F16 or BF16", tensor->type),
                   wide ? Fault::unsupported_encoding : Fault::must_not_be_quantised);
  }
  const std::string module = key.ends_with(".weight") ? key.substr(0, key.rfind('.')) : key;
  for (const char* suffix : {".scales", ".qweight", ".weight_packed", ".weight_scale"}) {
    if (const StoredTensor* part = find(module + suffix)) {
      part->reject("belongs to a tensor that must not be quantised; expected F32, F16 or BF16",
                   Fault::must_not_be_quantised);
    }
  }
}

Vector TensorTable::vector(const std::string& key, const std::vector<int>& dimensions) {
  refuse_quantised(key);
  const Shape expected(dimensions.begin(), dimensions.end());
  return Module{*this, key}.take("", expected).finite_floats(expected);
}

void TensorTable::check_all_taken() const {
  const auto first = std::ranges::find(entries_, false, &Entry::taken);
  if (first == entries_.end()) return;
  first->tensor.reject(fmt::format("has no place in the model that the settings describe; expected "
                                   "no tensor to be left over, "
                                   "found {}",
                                   std::ranges::count(entries_, false, &Entry::taken)),
                       Fault::tensor_left_over);
}

std::string TensorTable::summary() const {
  std::multimap<std::uint64_t, std::string_view, std::greater<>> largest_first;
  std::uint64_t total = 0;
  for (const auto& [name, bytes] : bytes_by_codec_) {
    largest_first.emplace(bytes, name);
    total += bytes;
  }
  std::string shares;
  for (const auto& [bytes, name] : largest_first) {
    const double percent = 100.0 * static_cast<double>(bytes) / static_cast<double>(total);
    shares += fmt::format("{}{} {}%", shares.empty() ? "" : ", ", name,
                          percent < 1 ? "<1" : std::to_string(std::lround(percent)));
  }
  for (const std::string& note : notes_) shares += "; " + note;
  return format_bytes(total) + ": " + shares;
}

}  // namespace headrace::checkpoint
