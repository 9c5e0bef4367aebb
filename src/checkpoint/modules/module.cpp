#include "checkpoint/modules/module.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>

#include "base/error.h"
#include "checkpoint/safetensors_header.h"

namespace headrace::checkpoint {
namespace {

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

std::vector<std::byte> read_bytes(const Part& part) {
  std::vector<std::byte> bytes(part.tensor.bytes / (part.stack.empty() ? 1 : part.stack.front()));
  part.start.source->read(part.start.offset, bytes);
  return bytes;
}

template <class Integer>
std::vector<std::int64_t> widen(const std::vector<std::byte>& bytes) {
  std::vector<Integer> values(bytes.size() / sizeof(Integer));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return {values.begin(), values.end()};
}

}  // namespace

std::uint64_t Part::size() const {
  return std::accumulate(shape.begin(), shape.end(), std::uint64_t{1}, std::multiplies());
}

bool Part::has_shape(const Shape& expected) const {
  return shape == expected || squeezed(shape) == squeezed(expected);
}

void Part::check_shape(const Shape& expected) const {
  if (!has_shape(expected)) reject_shape(to_string(joined(stack, expected)));
}

void Part::reject_shape(std::string_view expected) const {
  tensor.reject(fmt::format("has shape {}; expected {}", to_string(tensor.shape), expected),
                Fault::tensor_misshapen);
}

bool Part::has_type(Types types) const { return std::ranges::count(types, tensor.type) > 0; }

void Part::check_type(Types types) const {
  if (has_type(types)) return;
  std::string list;
  for (const std::string_view& type : types) {
    if (!list.empty()) list += &type + 1 == types.end() ? " or " : ", ";
    list += type;
  }
  tensor.reject(fmt::format("is of {}; expected {}", tensor.type, list),
                Fault::unsupported_encoding);
}

quant::Scalar Part::float_type() const {
  if (!tensor.codec || !tensor.codec->encoding.plain()) {
    tensor.reject(fmt::format("is of {}; expected F32, F16 or BF16", tensor.type),
                  Fault::unsupported_encoding);
  }
  return tensor.codec->encoding.scalar;
}

Grid Part::grid(std::uint64_t rows, std::uint64_t columns) const {
  check_shape({rows, columns});
  return {start, static_cast<int>(rows), static_cast<int>(columns), element_bytes(tensor.type)};
}

Vector Part::floats(const Shape& expected) const {
  const quant::Scalar scalar = float_type();
  check_shape(expected);
  const std::vector<std::byte> bytes = read_bytes(*this);
  Vector values(size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = quant::load_scalar(scalar, bytes.data(), i);
  }
  return values;
}

Vector Part::finite_floats(const Shape& expected) const {
  Vector values = floats(expected);
  const auto bad =
      std::ranges::find_if_not(values, [](float value) { return std::isfinite(value); });
  if (bad != values.end()) {
    tensor.reject(
        fmt::format("holds {} at index {}; expected finite values", *bad, bad - values.begin()),
        Fault::nan_weights);
  }
  return values;
}

std::vector<std::int64_t> Part::integers(const Shape& expected) const {
  check_type({"I16", "I32", "I64"});
  check_shape(expected);
  const std::vector<std::byte> bytes = read_bytes(*this);
  if (tensor.type == "I16") return widen<std::int16_t>(bytes);
  return tensor.type == "I32" ? widen<std::int32_t>(bytes) : widen<std::int64_t>(bytes);
}

const StoredTensor* Module::find(std::string_view suffix) const {
  return table.find(prefix + std::string(suffix));
}

Part Module::take(std::string_view suffix, const Shape& usual) const {
  const Shape stack = place.count == 0 ? Shape{} : Shape{static_cast<std::uint64_t>(place.count)};
  const StoredTensor& tensor = table.take(prefix + std::string(suffix), joined(stack, usual));
  Part part{tensor, {}, tensor.shape, {.source = tensor.file, .offset = tensor.offset}};
  // A single value serves every expert.
  if (stack.empty() || std::ranges::count(part.shape, 1) == std::ssize(part.shape)) return part;
  if (part.shape.front() != stack.front()) {
    if (place.count > 1) part.reject_shape(to_string(joined(stack, usual)));
    return part;
  }
  part.stack = stack;
  part.shape.erase(part.shape.begin());
  part.start.offset += tensor.bytes / place.count * place.index;
  return part;
}

// The architecture's limits keep the sizes within an int.
Matrix Module::matrix(const quant::Codec& codec, const Part& codes,
                      const std::array<Plane, quant::kMaxPlanes>& planes) const {
  if (columns % codec.column_unit() != 0) {
    codes.tensor.reject(fmt::format("has rows of {} weights; expected a multiple of {} for {}",
                                    columns, codec.column_unit(), codec.name),
                        Fault::unsupported_encoding);
  }
  return {.codec = codec,
          .rows = static_cast<int>(rows),
          .columns = static_cast<int>(columns),
          .planes = planes,
          .name = codes.tensor.name};
}

float read_tensor_scale(const Module& module, std::string_view suffix) {
  const Part part = module.take(suffix, {});
  const auto pieces = static_cast<std::uint64_t>(module.place.pieces);
  const bool by_piece = part.has_shape({pieces});
  const float scale = by_piece ? part.floats({pieces})[module.place.piece] : part.floats({})[0];
  if (!std::isnormal(scale) || scale < 0) {
    part.tensor.reject(
        fmt::format("holds {}; expected a positive tensor scale. The file is damaged", scale),
        Fault::nvfp4_scale_corrupt);
  }
  return scale;
}

}  // namespace headrace::checkpoint
