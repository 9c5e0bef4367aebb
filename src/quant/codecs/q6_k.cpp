// 256 weights: 128 bytes of nibbles, 64 of bit pairs, 16 signed steps, then the scale. Each half of
// the weights has its own half of the nibbles and of the pairs.
#include "quant/codecs.h"
#include "quant/codecs/blocks.h"

namespace headrace::quant {
namespace {

constexpr int kBlockBytes = 210;

void split_block(const std::byte* block, std::size_t span, const RowParts& out) {
  store(out.scale_steps + span * 16, load<Bytes>(block + 192));
  store(out.scales + span * sizeof(Half), load<Half>(block + 208));
  for (std::size_t half = 0; half < 2; ++half) {
    for (std::size_t i = 0; i < 32; i += sizeof(Bytes)) {
      const auto first = load<Bytes>(block + half * 64 + i);
      const auto second = load<Bytes>(block + half * 64 + 32 + i);
      const auto high = load<Bytes>(block + 128 + half * 32 + i);
      std::uint8_t* const codes = out.codes + span * 256 + half * 128 + i;
      store(codes, field(first, 0, 4) | field(high, 0, 2, 4));
      store(codes + 32, field(second, 0, 4) | field(high, 2, 2, 4));
      store(codes + 64, field(first, 4, 4) | field(high, 4, 2, 4));
      store(codes + 96, field(second, 4, 4) | field(high, 6, 2, 4));
    }
  }
}

}  // namespace

Codec q6_k() {
  return {.name = "Q6_K",
          .encoding = {.bits = 6, .scalar = Scalar::f16, .span = 256, .subgroup = 16},
          .span_bytes = {kBlockBytes},
          .split = split_blocks<kBlockBytes, split_block>};
}

}  // namespace headrace::quant
