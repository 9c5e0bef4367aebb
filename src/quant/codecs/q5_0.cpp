// 32 weights: the scale, 32 fifth bits, then nibbles as in Q4_0.
#include "quant/codecs.h"
#include "quant/codecs/blocks.h"

namespace headrace::quant {
namespace {

constexpr int kBlockBytes = 22;

// Bit i of the index becomes bit 4 of byte i.
constexpr auto kSpread = [] {
  std::array<std::uint64_t, 256> table{};
  for (std::uint64_t bits = 0; bits < table.size(); ++bits) {
    for (int i = 0; i < 8; ++i) table[bits] |= ((bits >> i) & 1) << (8 * i + 4);
  }
  return table;
}();

Bytes fifth_bits(const std::byte* two_bytes) {
  return std::bit_cast<Bytes>(Words{kSpread[std::to_integer<std::size_t>(two_bytes[0])],
                                    kSpread[std::to_integer<std::size_t>(two_bytes[1])]});
}

void split_block(const std::byte* block, std::size_t span, const RowParts& out) {
  store(out.scales + span * sizeof(Half), load<Half>(block));
  const auto nibbles = load<Bytes>(block + 6);
  store(out.codes + span * 32, field(nibbles, 0, 4) | fifth_bits(block + 2));
  store(out.codes + span * 32 + 16, field(nibbles, 4, 4) | fifth_bits(block + 4));
}

}  // namespace

Codec q5_0() {
  return {.name = "Q5_0",
          .encoding = {.bits = 5, .scalar = Scalar::f16, .span = 32},
          .span_bytes = {kBlockBytes},
          .split = split_blocks<kBlockBytes, split_block>};
}

}  // namespace headrace::quant
