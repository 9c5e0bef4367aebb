// 32 weights: the scale, then 16 bytes whose low nibbles come before all their high ones.
#include "quant/codecs.h"
#include "quant/codecs/blocks.h"

namespace headrace::quant {
namespace {

constexpr int kBlockBytes = 18;

void split_block(const std::byte* block, std::size_t span, const RowParts& out) {
  store(out.scales + span * sizeof(Half), load<Half>(block));
  split_nibbles(block + 2, out.codes + span * 32);
}

}  // namespace

Codec q4_0() {
  return {.name = "Q4_0",
          .encoding = {.bits = 4, .scalar = Scalar::f16, .span = 32},
          .span_bytes = {kBlockBytes},
          .split = split_blocks<kBlockBytes, split_block>};
}

}  // namespace headrace::quant
