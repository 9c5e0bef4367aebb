#include "checkpoint/tensor_table.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/memory.h"
#include "quant/codecs.h"

namespace headrace::checkpoint {
namespace {

Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

void check_shape(const StoredTensor& tensor, const Shape& expected) {
  if (squeezed(tensor.shape) == squeezed(expected)) return;
  tensor.reject(
      fmt::format("has shape {}; expected {}", to_string(tensor.shape), to_string(expected)));
}

Shape with_columns(Shape shape, std::uint64_t columns) {
  shape.back() = columns;
  return shape;
}

std::uint64_t columns_of(const StoredTensor& tensor) {
  return tensor.shape.empty() ? 1 : tensor.shape.back();
}

// The architecture's limits keep `shape` within an int.
Matrix make_matrix(const quant::Codec& codec, const Shape& shape,
                   std::initializer_list<const StoredTensor*> planes) {
  Matrix matrix;
  matrix.codec = codec;
  matrix.rows = static_cast<int>(
      std::accumulate(shape.begin(), shape.end() - 1, std::uint64_t{1}, std::multiplies()));
  matrix.columns = static_cast<int>(shape.back());
  std::ranges::transform(planes, matrix.planes.begin(), [](const StoredTensor* tensor) {
    return Matrix::Plane{.source = tensor->file, .offset = tensor->offset};
  });
  return matrix;
}

// MLX's other modes keep their scales in bytes.
std::string_view mlx_float_mode(std::uint64_t bits, std::uint64_t group) {
  if (bits == 8) return "mxfp8";
  return group == 16 ? "nvfp4" : "mxfp4";
}

}  // namespace

TensorTable::TensorTable(std::string source, std::string types, std::vector<StoredTensor> tensors,
                         const KeyOf& key_of)
    : source_(std::move(source)), types_(std::move(types)) {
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
    fail("{}: tensor {} is missing; expected it with shape {}", source_, likely_name(key),
         to_string(expected));
  }
  Entry& entry = entries_[found->second];
  entry.taken = true;
  return entry.tensor;
}

const quant::Codec& TensorTable::codec_of(const StoredTensor& tensor) const {
  if (!tensor.codec) {
    tensor.reject(
        fmt::format("is of {}, which is not supported; expected one of {}", tensor.type, types_));
  }
  return *tensor.codec;
}

// The width and the group come from the shapes: side files have no config, and configs can be
// wrong.
Matrix TensorTable::mlx_matrix(const std::string& module, const StoredTensor& codes,
                               const Shape& expected) {
  const std::uint64_t columns = expected.back();
  const StoredTensor& scales = take(module + ".scales", with_columns(expected, columns / 64));
  const std::uint64_t bits = std::min(columns_of(codes), columns) * 32 / columns;
  const std::uint64_t group = columns / std::max<std::uint64_t>(columns_of(scales), 1);
  if (scales.type == "U8") {
    codes.reject(fmt::format("is in MLX's {} mode, which is not supported; expected affine",
                             mlx_float_mode(bits, group)));
  }
  if (!quant::is_mlx_affine(static_cast<int>(bits), static_cast<int>(group)) ||
      columns % group != 0) {
    codes.reject(fmt::format(
        "has shape {} with scales {}; expected {} packed in 2, 3, 4, 5, 6 or 8 bits, in groups of "
        "32, 64 or 128",
        to_string(codes.shape), to_string(scales.shape), to_string(expected)));
  }

  const Shape groups = with_columns(expected, columns / group);
  const StoredTensor& biases = take(module + ".biases", groups);
  check_shape(codes, with_columns(expected, columns * bits / 32));
  check_shape(scales, groups);
  check_shape(biases, groups);
  const quant::Scalar scalar = codec_of(scales).encoding.scalar;
  if (biases.type != scales.type) {
    biases.reject(
        fmt::format("is of {}; expected {}, as its scales are", biases.type, scales.type));
  }
  return make_matrix(quant::mlx_affine(static_cast<int>(bits), static_cast<int>(group), scalar),
                     expected, {&codes, &scales, &biases});
}

Matrix TensorTable::matrix(const std::string& module, const std::vector<int>& dimensions) {
  const Shape expected(dimensions.begin(), dimensions.end());
  const StoredTensor& weight = take(module + ".weight", expected);
  Matrix matrix;
  if (weight.type == "U32") {
    matrix = mlx_matrix(module, weight, expected);
  } else {
    matrix = make_matrix(codec_of(weight), expected, {&weight});
    check_shape(weight, expected);
    // Blocks run along the stored rows, which must then be ours.
    if (matrix.columns % matrix.codec.encoding.span != 0) {
      weight.reject(fmt::format("has rows of {}; expected {}", columns_of(weight), matrix.columns));
    }
  }
  bytes_by_codec_[matrix.codec.name] += matrix.stored_bytes();
  return matrix;
}

Vector TensorTable::vector(const std::string& key, const std::vector<int>& dimensions) {
  const Shape expected(dimensions.begin(), dimensions.end());
  const StoredTensor& tensor = take(key, expected);
  if (!tensor.codec || !tensor.codec->encoding.plain()) {
    tensor.reject(fmt::format("is of {}; expected F32, F16 or BF16", tensor.type));
  }
  check_shape(tensor, expected);
  Vector values = quant::dequantise(make_matrix(*tensor.codec, expected, {&tensor}));
  const auto bad =
      std::ranges::find_if_not(values, [](float value) { return std::isfinite(value); });
  if (bad != values.end()) {
    tensor.reject(
        fmt::format("holds {} at index {}; expected finite values", *bad, bad - values.begin()));
  }
  return values;
}

void TensorTable::check_all_taken() const {
  const auto first = std::ranges::find(entries_, false, &Entry::taken);
  if (first == entries_.end()) return;
  first->tensor.reject(fmt::format(
      "has no place in the model that the settings describe; expected no tensor to be left over, "
      "found {}",
      std::ranges::count(entries_, false, &Entry::taken)));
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
  return format_bytes(total) + ": " + shares;
}

}  // namespace headrace::checkpoint
