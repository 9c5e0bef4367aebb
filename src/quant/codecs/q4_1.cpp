// 32 weights: the scale, the bias, then nibbles as in Q4_0.
#include "quant/codecs.h"
#include "quant/codecs/blocks.h"

namespace headrace::quant {
namespace {

constexpr int kBlockBytes = 20;

void split_block(const std::byte* block, std::size_t span, const RowParts& out) {
  store(out.scales + span * sizeof(Half), load<Half>(block));
  store(out.biases + span * sizeof(Half), load<Half>(block + 2));
  split_nibbles(block + 4, out.codes + span * 32);
}

}  // namespace

Codec q4_1() {
  return {.name = "Q4_1",
          .encoding = {.bits = 4, .scalar = Scalar::f16, .affine = true, .span = 32},
          .span_bytes = {kBlockBytes},
          .split = split_blocks<kBlockBytes, split_block>};
}

}  // namespace headrace::quant
