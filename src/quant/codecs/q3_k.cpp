// 256 weights: 32 bytes of third bits, bit pairs as in Q2_K, the steps' nibbles and their top
// pairs, then the scale.
#include "quant/codecs.h"
#include "quant/codecs/blocks.h"

namespace headrace::quant {
namespace {

constexpr int kBlockBytes = 110;

void split_block(const std::byte* block, std::size_t span, const RowParts& out) {
#pragma GCC unroll 16
  for (std::size_t i = 0; i < 256; i += sizeof(Bytes)) {
    const auto high = load<Bytes>(block + i % 32);
    const auto pairs = load<Bytes>(block + 32 + i / 128 * 32 + i % 32);
    const int run = static_cast<int>(i / 32);
    store(out.codes + span * 256 + i, field(pairs, run % 4 * 2, 2) | field(high, run, 1, 2));
  }
  const auto nibbles = load<std::uint64_t>(block + 96);
  const std::uint64_t tops = load<std::uint32_t>(block + 104);
  const auto low = std::bit_cast<Bytes>(Words{nibbles, nibbles >> 4});
  const auto high =
      std::bit_cast<Bytes>(Words{tops | tops >> 2 << 32, tops >> 4 | tops >> 6 << 32});
  store(out.scale_steps + span * 16, (field(low, 0, 4) | field(high, 0, 2, 4)) - 32);
  store(out.scales + span * sizeof(Half), load<Half>(block + 108));
}

}  // namespace

Codec q3_k() {
  return {.name = "Q3_K",
          .encoding = {.bits = 3, .scalar = Scalar::f16, .span = 256, .subgroup = 16},
          .span_bytes = {kBlockBytes},
          .split = split_blocks<kBlockBytes, split_block>};
}

}  // namespace headrace::quant
