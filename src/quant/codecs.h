// Every codec there is. Each is defined in a file of its own under codecs/.
#pragma once

#include "quant/codec.h"

namespace headrace::quant {

Codec plain(Scalar type);

// MLX's affine mode. The planes are the tensors `weight`, `scales` and `biases`.
constexpr bool is_mlx_affine(int bits, int group) {
  return ((bits >= 2 && bits <= 6) || bits == 8) && (group == 32 || group == 64 || group == 128);
}
Codec mlx_affine(int bits, int group, Scalar scales);

// GGUF's types, each a single plane of blocks.
Codec q4_0();
Codec q5_0();
Codec q8_0();
Codec q4_k();
Codec q5_k();
Codec q6_k();

}  // namespace headrace::quant
