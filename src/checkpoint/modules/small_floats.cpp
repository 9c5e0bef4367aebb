// FP8 and FP4 as Qwen, ModelOpt and compressed-tensors write them.
#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.h"
#include "checkpoint/modules/module.h"
#include "quant/codecs.h"

namespace headrace::checkpoint {
namespace {

constexpr std::uint64_t divide_up(std::uint64_t value, std::uint64_t unit) {
  return (value + unit - 1) / unit;
}

// The size of which `count` blocks cover `length`, or 0. At most one power of two does.
std::uint64_t block_size(std::uint64_t length, std::uint64_t count, std::uint64_t declared) {
  if (count == 0 || count > length) return 0;
  if (declared != 0 && divide_up(length, declared) == count) return std::min(declared, length);
  if (count == 1) return length;
  const std::uint64_t power = std::bit_ceil(divide_up(length, count));
  if (divide_up(length, power) == count) return power;
  return length % count == 0 ? length / count : 0;
}

// One scale, one for each row, or a grid; ModelOpt gives its grid two more axes of 1.
std::pair<std::uint64_t, std::uint64_t> grid_of(const Shape& shape) {
  if (shape.size() < 2) return {shape.empty() ? 1 : shape[0], 1};
  return {shape[0], shape.size() == 4 ? shape[2] : shape[1]};
}

}  // namespace

Matrix read_fp8(const Module& module) {
  const std::uint64_t rows = module.rows;
  const std::uint64_t columns = module.columns;
  const Part codes = module.take("weight", {rows, columns});
  codes.check_shape({rows, columns});

  // Despite its name, weight_scale_inv multiplies too.
  const bool official = module.find("weight_scale_inv") != nullptr;
  if (!official && module.find("weight_scale") == nullptr) {
    codes.tensor.reject("is of F8_E4M3, but its weight_scale_inv or weight_scale is missing",
                        Fault::tensor_missing);
  }
  const Part scales = module.take(official ? "weight_scale_inv" : "weight_scale", {1, 1});
  const auto [declared_rows, declared_columns] = module.table.packing().block;
  if (official && declared_rows != 0 && scales.size() != 1) {
    scales.check_shape({divide_up(rows, declared_rows), divide_up(columns, declared_columns)});
  }
  const auto [grid_rows, grid_columns] = grid_of(scales.shape);
  // Fused experts may have a scale for each piece.
  const bool by_piece = scales.has_shape({static_cast<std::uint64_t>(module.place.pieces)}) &&
                        scales.shape.size() < 2;
  const std::uint64_t block_rows =
      by_piece ? rows / grid_rows : block_size(rows, grid_rows, declared_rows);
  const std::uint64_t block_columns = block_size(columns, grid_columns, declared_columns);
  const std::uint64_t span = std::gcd(block_columns, columns);
  if (block_rows == 0 || block_columns == 0 || span % 32 != 0) {
    scales.reject_shape(fmt::format("one scale, or a grid over {} in multiples of 32 columns",
                                    to_string({rows, columns})));
  }

  Groups groups;
  for (std::uint64_t first = 0; first < columns; first += span) {
    groups.push_back(static_cast<int>(first / block_columns));
  }
  const bool exponents = scales.has_type({"U8", "F8_E8M0"});
  const quant::Scalar scalar = exponents ? quant::Scalar::e8m0 : scales.float_type();
  return module.matrix(
      quant::fp8(static_cast<int>(span), scalar), codes,
      {codes.start, scales_by_row(scales.grid(grid_rows, grid_columns),
                                  static_cast<int>(block_rows), std::move(groups))});
}

Matrix read_fp4(const Module& module, std::string_view codes_name) {
  const Shape bytes = {module.rows, module.columns / 2};
  const Shape sixteens = {module.rows, module.columns / 16};
  const Part codes = module.take(codes_name, bytes);
  codes.check_shape(bytes);
  const Part scales = module.take("weight_scale", sixteens);
  scales.check_type({"F8_E4M3", "F8_E8M0", "U8"});
  if (scales.has_type({"F8_E8M0", "U8"}) && scales.has_shape({module.rows, module.columns / 32})) {
    return module.matrix(quant::fp4(32), codes, {codes.start, scales.start});
  }
  scales.check_shape(sixteens);
  scales.check_type({"F8_E4M3", "U8"});

  const bool modelopt = codes_name == "weight";
  const std::string_view suffix = modelopt ? "weight_scale_2" : "weight_global_scale";
  if (module.find(suffix) == nullptr) {
    codes.tensor.reject(
        fmt::format("is NVFP4, but its tensor scale {} is missing. The file is damaged", suffix),
        Fault::nvfp4_tensor_scale_lost);
  }
  const float scale = read_tensor_scale(module, suffix);
  Matrix matrix = module.matrix(quant::fp4(16), codes, {codes.start, scales.start});
  matrix.tensor_scale = modelopt ? quant::TensorScale{scale, 1} : quant::TensorScale{1, scale};
  return matrix;
}

}  // namespace headrace::checkpoint
