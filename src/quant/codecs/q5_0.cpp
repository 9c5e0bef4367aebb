// 32 weights: the scale, 32 fifth bits, then nibbles as in Q4_0.
#include "quant/codecs.h"
#include "quant/codecs/blocks.h"

namespace headrace::quant {
namespace {

constexpr int kBlockBytes = 22;

void split_block(const std::byte* block, std::size_t span, const RowParts& out) {
  store(out.scales + span * sizeof(Half), load<Half>(block));
  split_five_bits(block + 2, out.codes + span * 32);
}

}  // namespace

Codec q5_0() {
  return {.name = "Q5_0",
          .encoding = {.bits = 5, .scalar = Scalar::f16, .span = 32},
          .span_bytes = {kBlockBytes},
          .split = split_blocks<kBlockBytes, split_block>};
}

}  // namespace headrace::quant
