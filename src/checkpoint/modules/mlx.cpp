// MLX: `weight` holds a stream of bits for each row. The width, the group and the mode come from
// the shapes and types, as side files have no config.
#include <algorithm>

#include "base/error.h"
#include "checkpoint/modules/module.h"
#include "quant/codecs.h"

namespace headrace::checkpoint {
namespace {

// MLX has no name for a tensor scale, so converters keep whichever their source had. Only one of
// the three readings can give a matrix's largest weight a size that trained ones have.
void add_tensor_scale(const Module& module, Matrix& matrix) {
  constexpr float kLargestLevel = 6 * 448;
  for (const std::string_view suffix : {"global_scale", "weight_global_scale", "weight_scale_2"}) {
    if (module.find(suffix) == nullptr) continue;
    const float value = read_tensor_scale(module, suffix);
    for (const auto& [scale, reading] :
         {std::pair<quant::TensorScale, std::string_view>{{value, 1}, "multiplies"},
          {{1, value}, "divides"},
          {{value / kLargestLevel, 1}, "is the largest weight"}}) {
      const float largest = kLargestLevel * scale.multiplier / scale.divisor;
      if (largest < 0.01F || largest > 20) continue;
      matrix.tensor_scale = scale;
      return module.table.note(fmt::format("by its size, {} {}", suffix, reading));
    }
    module.find(suffix)->reject(
        fmt::format("holds {}; expected a tensor scale that makes the largest weight 0.01 to 20",
                    value),
        Fault::nvfp4_scale_corrupt);
  }
}

}  // namespace

Matrix read_mlx(const Module& module) {
  const std::uint64_t rows = module.rows;
  const std::uint64_t columns = module.columns;
  const Part codes = module.take("weight", {rows, columns});
  const Part scales = module.take("scales", {rows, columns / 64});
  const auto bits = static_cast<int>(std::min(codes.columns(), columns) * 32 / columns);
  const auto group = static_cast<int>(columns / std::max<std::uint64_t>(scales.columns(), 1));

  const bool floats = scales.has_type({"U8", "F8_E4M3", "F8_E8M0"});
  const bool known = floats ? quant::is_mlx_float(bits, group) : quant::is_mlx_affine(bits, group);
  if (!known || columns % group != 0) {
    codes.tensor.reject(
        fmt::format("has shape {} with scales {}; expected {} {}", to_string(codes.tensor.shape),
                    to_string(scales.tensor.shape), to_string({rows, columns}),
                    floats ? "in MLX's mxfp4, mxfp8 or nvfp4 mode"
                           : "packed in 2, 3, 4, 5, 6 or 8 bits, in groups of 32, 64 or 128"),
        Fault::tensor_misshapen);
  }
  const Shape groups = {rows, columns / group};
  codes.check_shape({rows, columns * bits / 32});
  scales.check_shape(groups);

  if (floats) {
    const bool nvfp4 = group == 16;
    scales.check_type({"U8", nvfp4 ? "F8_E4M3" : "F8_E8M0"});
    Matrix matrix =
        module.matrix(quant::mlx_float(bits, group), codes, {codes.start, scales.start});
    if (nvfp4) add_tensor_scale(module, matrix);
    return matrix;
  }
  const quant::Scalar scalar = scales.float_type();
  const Part biases = module.take("biases", groups);
  biases.check_shape(groups);
  biases.check_type({scales.tensor.type});
  return module.matrix(quant::mlx_affine(bits, group, scalar), codes,
                       {codes.start, scales.start, biases.start});
}

}  // namespace headrace::checkpoint
