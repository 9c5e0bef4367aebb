#include "checkpoint/stored_tensor.h"

#include <algorithm>
#include <set>

#include "base/error.h"

namespace headrace::checkpoint {

std::string to_string(const Shape& shape) {
  std::string text;
  for (const std::uint64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

std::uint64_t StoredTensor::size_as(int span, int span_bytes) const {
  const std::uint64_t columns = shape.empty() ? 1 : shape.back();
  if (columns % span != 0) {
    reject(fmt::format("has rows of {}; expected a multiple of {} for {}", columns, span, type));
  }
  std::uint64_t size = span_bytes;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (__builtin_mul_overflow(size, i + 1 == shape.size() ? columns / span : shape[i], &size)) {
      reject(fmt::format("has shape {}, which no file can hold", to_string(shape)));
    }
  }
  return size;
}

std::string StoredTensor::describe(std::string_view problem) const {
  return fmt::format("{}: tensor {} {}", file->path().string(), name, problem);
}

void StoredTensor::reject(std::string_view problem, Fault fault) const {
  throw Refusal(fault, describe(problem));
}

std::string name_files(std::span<const StoredTensor> tensors) {
  std::set<std::filesystem::path> files;
  for (const StoredTensor& tensor : tensors) files.insert(tensor.file->path());
  if (files.size() == 1) return files.begin()->string();
  return fmt::format("{} to {}", files.begin()->string(), files.rbegin()->filename().string());
}

void check_placement(std::span<const StoredTensor> tensors) {
  std::vector<const StoredTensor*> in_order;
  for (const StoredTensor& tensor : tensors) in_order.push_back(&tensor);
  std::ranges::sort(in_order, {}, &StoredTensor::offset);

  const StoredTensor* previous = nullptr;
  for (const StoredTensor* tensor : in_order) {
    const std::uint64_t size = tensor->file->size();
    if (tensor->offset > size || tensor->bytes > size - tensor->offset) {
      tensor->reject(fmt::format("is cut off: expected {} bytes at offset {}, but the file has {}",
                                 tensor->bytes, tensor->offset, size),
                     Fault::file_cut_off);
    }
    if (tensor->bytes == 0) continue;
    if (previous != nullptr && tensor->offset < previous->offset + previous->bytes) {
      previous->reject(fmt::format("({}, shape {}) runs into tensor {}: expected at most {} bytes",
                                   previous->type, to_string(previous->shape), tensor->name,
                                   tensor->offset - previous->offset));
    }
    previous = tensor;
  }
}

}  // namespace headrace::checkpoint
