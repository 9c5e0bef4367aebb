// GPTQ, AWQ and compressed-tensors' pack-quantized: w = scale * (q - zero point), in groups.
#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "checkpoint/modules/module.h"
#include "quant/codecs.h"

namespace headrace::checkpoint {
namespace {

using Layout = ZeroPoints::Layout;
using quant::IntegerFormat;

constexpr std::uint64_t words_for(std::uint64_t fields, int bits) {
  return (fields * bits + 31) / 32;
}

// A row's groups as spans of one length.
struct Grouping {
  int span = 0;
  Groups groups;
  std::shared_ptr<quant::InputTransform> sorting;  // If a group's columns are not neighbours.
};

// The group of each column, or nothing if the module does not list them.
std::vector<std::int64_t> read_group_index(const Module& module, std::string_view suffix,
                                           std::uint64_t count) {
  if (module.find(suffix) == nullptr) return {};
  const Part part = module.take(suffix, {module.columns});
  std::vector<std::int64_t> index = part.integers({module.columns});
  const auto [least, most] = std::ranges::minmax(index);
  if (least == -1 && most == -1) return {};  // compressed-tensors leaves an unused one so.
  if (least < 0 || std::cmp_greater_equal(most, count)) {
    part.tensor.reject(
        fmt::format("holds {}; expected groups from 0 to {}", least < 0 ? least : most, count - 1));
  }
  return index;
}

// All alike, but for the last of a row that the declared size does not divide.
std::vector<int> regular_sizes(const Module& module, const Part& scales, std::uint64_t count) {
  const std::uint64_t declared = module.table.packing().group;
  const bool fits = declared != 0 && (module.columns + declared - 1) / declared == count;
  if (!fits && module.columns % count != 0) {
    scales.reject_shape(fmt::format("a number of groups that divides {} columns", module.columns));
  }
  const std::uint64_t size = fits ? declared : module.columns / count;
  std::vector<int> sizes(count, static_cast<int>(size));
  sizes.back() = static_cast<int>(module.columns - size * (count - 1));
  return sizes;
}

Grouping read_grouping(const Module& module, const Part& scales, std::uint64_t count,
                       std::string_view index_name) {
  if (count == 0 || count > module.columns) {
    scales.reject_shape(fmt::format("a scale for each group of {} columns", module.columns));
  }
  const std::vector<std::int64_t> index = read_group_index(module, index_name, count);
  std::vector<int> sizes =
      index.empty() ? regular_sizes(module, scales, count) : std::vector<int>(count);
  for (const std::int64_t group : index) ++sizes[group];

  Grouping grouping;
  for (const int size : sizes) grouping.span = std::gcd(grouping.span, size);
  if (grouping.span % 16 != 0) {
    const int odd = *std::ranges::find_if(sizes, [](int size) { return size % 16 != 0; });
    (index.empty() ? scales.tensor : *module.find(index_name))
        .reject(fmt::format("has a group of {} columns; expected a multiple of 16", odd),
                Fault::unsupported_encoding);
  }
  if (grouping.span % 32 != 0) grouping.span = 16;
  for (int group = 0; const int size : sizes) {
    grouping.groups.insert(grouping.groups.end(), size / grouping.span, group++);
  }
  if (std::ranges::is_sorted(index)) return grouping;

  grouping.sorting = std::make_shared<quant::InputTransform>();
  grouping.sorting->stored_bytes = index.size() * sizeof(std::int32_t);
  grouping.sorting->order.resize(index.size());
  std::exclusive_scan(sizes.begin(), sizes.end(), sizes.begin(), 0);
  for (int column = 0; const std::int64_t group : index) {
    grouping.sorting->order[sizes[group]++] = column++;
  }
  return grouping;
}

struct Stored {
  IntegerFormat format;
  const Part& codes;
  Plane rows_of_codes;
  quant::Scalar scalar;
  Plane scales;
  ZeroPoints zeros;  // With no words, each is the middle code.
};

Matrix assemble(const Module& module, Stored stored, const Grouping& grouping) {
  const int bits = stored.zeros.bits;
  const bool centred = stored.zeros.words.start.source == nullptr;
  if (centred) stored.zeros.offset = 1 << (bits - 1);
  const quant::Codec codec =
      quant::integers(stored.format, bits, grouping.span, stored.scalar, centred);
  Matrix matrix = module.matrix(codec, stored.codes, {stored.rows_of_codes, stored.scales});
  if (codec.encoding.zero_points) {
    matrix.planes[2] = zero_points(stored.zeros, stored.scalar, grouping.groups);
  }
  if (grouping.sorting) {
    matrix.planes[0] =
        reordered_codes(matrix.planes[0], bits, {grouping.sorting, &grouping.sorting->order});
    matrix.transform = grouping.sorting;
  }
  matrix.by_column = stored.format != IntegerFormat::pack_quantized;
  return matrix;
}

Grid words_of(const Part& part, std::uint64_t rows, std::uint64_t columns) {
  part.check_type({"I32", "U32"});
  return part.grid(rows, columns);
}

// The width at which `words` hold a row, if it is one of `widths`; else 0.
int width_of(std::uint64_t words, std::uint64_t columns, std::initializer_list<int> widths) {
  const auto* found =
      std::ranges::find(widths, words, [&](int bits) { return words_for(columns, bits); });
  return found == widths.end() ? 0 : *found;
}

// AutoGPTQ gives every matrix a bias, of zeros where the model has none.
void drop_empty_bias(const Module& module) {
  const StoredTensor* bias = module.find("bias");
  if (bias == nullptr || module.place.count != 0) return;
  const Part whole{*bias, {}, bias->shape, {.source = bias->file, .offset = bias->offset}};
  const Vector values = whole.floats({module.rows});
  if (std::ranges::count(values, 0.0F) == std::ssize(values)) module.take("bias", {module.rows});
}

// A stack's weight_shape has a third size, or is stacked itself.
void check_declared_shape(const Module& module) {
  if (module.find("weight_shape") == nullptr) return;
  const bool three = module.place.count != 0 && module.find("weight_shape")->shape == Shape{3};
  Module holder = module;
  if (module.find("weight_shape")->shape.size() == 1) holder.place = {};
  const Part part = holder.take("weight_shape", {2});
  const std::vector<std::int64_t> sizes = part.integers({three ? 3U : 2U});
  const Shape declared(sizes.end() - 2, sizes.end());
  if (declared == Shape{module.rows, module.columns}) return;
  part.tensor.reject(fmt::format("holds {}; expected {}", to_string(declared),
                                 to_string({module.rows, module.columns})),
                     Fault::tensor_misshapen);
}

}  // namespace

Matrix read_qweight(const Module& module, bool rotated) {
  const std::uint64_t rows = module.rows;
  const std::uint64_t columns = module.columns;
  const Packing& packing = module.table.packing();
  const Part codes = module.take("qweight", {columns, words_for(rows, 4)});
  const bool awq = codes.rows() == columns;
  const int bits = awq ? 4 : width_of(codes.rows(), columns, {2, 3, 4, 8});
  if (bits == 0) {
    codes.reject_shape(fmt::format("{} for AWQ, or {} for GPTQ in 4 bits; GPTQ may have 2, 3 or 8",
                                   to_string({columns, words_for(rows, 4)}),
                                   to_string({words_for(columns, 4), rows})));
  }
  if (awq && packing.rotated && !rotated) {
    codes.tensor.reject(
        "is ParoQuant's, but its rotation (theta, pairs and channel_scales) is missing",
        Fault::tensor_missing);
  }
  const Plane rows_of_codes = awq ? awq_codes(words_of(codes, columns, words_for(rows, 4)))
                                  : gptq_codes(words_of(codes, codes.rows(), rows));

  const Part scales = module.take("scales", {(columns + 127) / 128, rows});
  const quant::Scalar scalar = scales.float_type();
  const std::uint64_t count = scales.rows();
  scales.check_shape({count, rows});
  const Grouping grouping = read_grouping(module, scales, count, "g_idx");

  ZeroPoints zeros{.words = {}, .layout = awq ? Layout::awq_rows : Layout::rows, .bits = bits};
  if (!awq || rotated || packing.zero_points || module.find("qzeros") != nullptr) {
    const std::uint64_t words = words_for(rows, bits);
    zeros.words = words_of(module.take("qzeros", {count, words}), count, words);
    zeros.offset = awq ? 0 : packing.gptq_offset;
    zeros.wraps = !awq && packing.gptq_wraps;
  }
  drop_empty_bias(module);
  IntegerFormat format = IntegerFormat::gptq;
  if (awq) format = rotated ? IntegerFormat::paroquant : IntegerFormat::awq;
  return assemble(module,
                  {format, codes, rows_of_codes, scalar,
                   scales_by_group(scales.grid(count, rows), grouping.groups), zeros},
                  grouping);
}

Matrix read_pack_quantized(const Module& module) {
  const std::uint64_t rows = module.rows;
  const std::uint64_t columns = module.columns;
  const Part codes = module.take("weight_packed", {rows, words_for(columns, 4)});
  const int bits = width_of(codes.columns(), columns, {2, 3, 4, 5, 6, 8});
  if (bits == 0) {
    codes.reject_shape(fmt::format("{} packed in 2, 3, 4, 5, 6 or 8 bits with no padding",
                                   to_string({rows, columns})));
  }
  const Grid words = words_of(codes, rows, codes.columns());
  check_declared_shape(module);

  const Part scales = module.take("weight_scale", {rows, (columns + 127) / 128});
  const quant::Scalar scalar = scales.float_type();
  const std::uint64_t scale_rows = scales.size() == 1 ? 1 : rows;
  const std::uint64_t count = scales.has_shape({scale_rows}) ? 1 : scales.columns();
  scales.check_shape({scale_rows, count});
  const Grouping grouping = read_grouping(module, scales, count, "weight_g_idx");

  ZeroPoints zeros{.words = {}, .layout = Layout::columns, .bits = bits};
  if (module.table.packing().zero_points || module.find("weight_zero_point") != nullptr) {
    const std::uint64_t length = words_for(rows, bits);
    zeros.words = words_of(module.take("weight_zero_point", {length, count}), length, count);
  }
  return assemble(module,
                  {IntegerFormat::pack_quantized, codes, words.start, scalar,
                   scales_by_row(scales.grid(scale_rows, count),
                                 static_cast<int>(rows / scale_rows), grouping.groups),
                   zeros},
                  grouping);
}

}  // namespace headrace::checkpoint
