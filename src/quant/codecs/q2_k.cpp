// 256 weights: 16 bytes of steps, two runs of 32 bytes that give their bit pairs in turn, the scale
// and the minimum.
#include "quant/codecs.h"
#include "quant/codecs/blocks.h"

namespace headrace::quant {
namespace {

constexpr int kBlockBytes = 84;

void split_block(const std::byte* block, std::size_t span, const RowParts& out) {
  const auto steps = load<Bytes>(block);
  store(out.scale_steps + span * 16, field(steps, 0, 4));
  store(out.bias_steps + span * 16, -field(steps, 4, 4));
  store(out.scales + span * sizeof(Half), load<Half>(block + 80));
  store(out.biases + span * sizeof(Half), load<Half>(block + 82));
#pragma GCC unroll 16
  for (std::size_t i = 0; i < 256; i += sizeof(Bytes)) {
    const auto pairs = load<Bytes>(block + 16 + i / 128 * 32 + i % 32);
    store(out.codes + span * 256 + i, field(pairs, static_cast<int>(i / 32 % 4 * 2), 2));
  }
}

}  // namespace

Codec q2_k() {
  return {.name = "Q2_K",
          .encoding = {.bits = 2,
                       .scalar = Scalar::f16,
                       .affine = true,
                       .span = 256,
                       .subgroup = 16,
                       .nibble_steps = true},
          .span_bytes = {kBlockBytes},
          .split = split_blocks<kBlockBytes, split_block>};
}

}  // namespace headrace::quant
