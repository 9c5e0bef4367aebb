// Nearly every quantised checkpoint is mixed, and configs can be wrong, so each module's encoding
// is told from its own tensors.
#include "base/error.h"
#include "checkpoint/modules/module.h"

namespace headrace::checkpoint {
namespace {

// Plain floats, or a GGUF type.
Matrix read_single_tensor(const Module& module) {
  const Part weight = module.take("weight", {module.rows, module.columns});
  const StoredTensor& tensor = weight.tensor;
  if (!tensor.codec) {
    tensor.reject(fmt::format("is of {}, which is not supported; expected one of {}", tensor.type,
                              module.table.types()),
                  Fault::unsupported_encoding);
  }
  weight.check_shape({module.rows, module.columns});
  Matrix matrix = module.matrix(*tensor.codec, weight, {weight.start});
  if (module.find("scale") == nullptr) return matrix;

  // A GGUF's second level of scale.
  const quant::Encoding& encoding = matrix.codec.encoding;
  if (encoding.plain() || encoding.affine) {
    module.find("scale")->reject(
        fmt::format("scales a matrix of {}, which is not supported; expected NVFP4", tensor.type),
        Fault::unsupported_encoding);
  }
  matrix.tensor_scale = {.multiplier = read_tensor_scale(module, "scale")};
  return matrix;
}

Matrix read_weights(const Module& module, bool rotated) {
  if (module.find("qweight") != nullptr) return read_qweight(module, rotated);
  if (const StoredTensor* packed = module.find("weight_packed")) {
    return packed->type == "U8" ? read_fp4(module, "weight_packed") : read_pack_quantized(module);
  }
  if (const StoredTensor* weight = module.find("weight")) {
    if (weight->type == "U32") return read_mlx(module);
    if (weight->type == "U8") return read_fp4(module, "weight");
    if (weight->type == "F8_E4M3") return read_fp8(module);
  } else if (const StoredTensor* older = module.find("qlinear.qweight")) {
    older->reject(
        "is in ParoQuant's older layout (qlinear and rotation), which is not supported; expected "
        "qweight beside theta",
        Fault::unsupported_encoding);
  } else if (module.find("qzeros") != nullptr || module.find("g_idx") != nullptr) {
    return read_qweight(module, rotated);  // To name the tensor that is really missing.
  } else if (module.find("weight_shape") != nullptr) {
    return read_pack_quantized(module);
  } else if (module.find("weight_global_scale") != nullptr) {
    return read_fp4(module, "weight_packed");
  }
  return read_single_tensor(module);
}

// ModelOpt's activation-aware recipes leave this where they cannot fold it into a norm.
Rotation read_input_gains(const Module& module) {
  const Part gains = module.take("pre_quant_scale", {module.columns});
  auto transform = std::make_shared<quant::InputTransform>();
  transform->gains = gains.finite_floats({module.columns});
  transform->stored_bytes = gains.size() * quant::bytes_of(gains.float_type());
  return transform;
}

}  // namespace

Matrix read_matrix(const Module& module, const Rotation& shared) {
  Rotation transform = !shared && has_rotation(module) ? read_rotation(module) : shared;
  Matrix matrix = read_weights(module, transform != nullptr);
  if (!transform && module.find("pre_quant_scale") != nullptr) transform = read_input_gains(module);
  if (!transform) return matrix;

  const quant::Encoding& encoding = matrix.codec.encoding;
  if (encoding.plain() || encoding.fp8 || matrix.transform) {
    const StoredTensor* codes = nullptr;
    for (const std::string_view suffix : {"weight", "weight_packed", "qweight"}) {
      if (const StoredTensor* found = module.find(suffix)) codes = found;
    }
    codes->reject(fmt::format("is {}{} with a rotated or scaled input, which is not supported",
                              matrix.codec.name, matrix.transform ? " in activation order" : ""),
                  Fault::unsupported_encoding);
  }
  matrix.transform = std::move(transform);
  return matrix;
}

}  // namespace headrace::checkpoint
