// The codecs, which are defined under codecs/.
#pragma once

#include "quant/codec.h"

namespace headrace::quant {

Codec plain(Scalar type);

// MLX's affine mode. The planes are the tensors `weight`, `scales` and `biases`.
constexpr bool is_mlx_affine(int bits, int group) {
  return ((bits >= 2 && bits <= 6) || bits == 8) && (group == 32 || group == 64 || group == 128);
}
Codec mlx_affine(int bits, int group, Scalar scales);

// MLX's mxfp4, mxfp8 and nvfp4, and the same bytes from other makers: codes, then scales.
constexpr bool is_mlx_float(int bits, int group) {
  return (bits == 4 && group == 16) || ((bits == 4 || bits == 8) && group == 32);
}
Codec mlx_float(int bits, int group);
Codec fp4(int group);  // NVFP4 in groups of 16, MXFP4 in groups of 32.
Codec fp8(int span, Scalar scales);

// Codes and scales as MLX has them, and zero points of the scales' type if the encoding wants them.
// It may not if they are all `centred`.
enum class IntegerFormat : std::uint8_t { pack_quantized, gptq, awq, paroquant };
Codec integers(IntegerFormat format, int bits, int span, Scalar scales, bool centred);

// GGUF's types, each a single plane of blocks.
Codec q4_0();
Codec q4_1();
Codec q5_0();
Codec q5_1();
Codec q8_0();
Codec q2_k();
Codec q3_k();
Codec q4_k();
Codec q5_k();
Codec q6_k();
Codec iq1_s();
Codec iq1_m();
Codec iq2_xxs();
Codec iq2_xs();
Codec iq2_s();
Codec iq3_xxs();
Codec iq3_s();
Codec iq4_nl();
Codec iq4_xs();
Codec mxfp4();
Codec nvfp4();

}  // namespace headrace::quant
