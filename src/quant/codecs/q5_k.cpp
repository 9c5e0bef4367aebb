// 256 weights: as Q4_K, with 32 more bytes after the header. Bit j of each is a fifth bit for
// subgroup j.
#include "quant/codecs.h"
#include "quant/codecs/blocks.h"

namespace headrace::quant {
namespace {

constexpr int kBlockBytes = 176;

void split_block(const std::byte* block, std::size_t span, const RowParts& out) {
  split_k_header(block, span, out);
  const std::byte* const fifth_bits = block + sizeof(KHeader);
  const std::byte* const nibbles = fifth_bits + 32;
  for (std::size_t i = 0; i < 32; i += sizeof(Bytes)) {
    const auto high = load<Bytes>(fifth_bits + i);
    for (std::size_t run = 0; run < 4; ++run) {
      const auto low = load<Bytes>(nibbles + run * 32 + i);
      const int bit = 2 * static_cast<int>(run);
      std::uint8_t* const codes = out.codes + span * 256 + run * 64 + i;
      store(codes, field(low, 0, 4) | field(high, bit, 1, 4));
      store(codes + 32, field(low, 4, 4) | field(high, bit + 1, 1, 4));
    }
  }
}

}  // namespace

Codec q5_k() {
  return {
      .name = "Q5_K",
      .encoding = {.bits = 5, .scalar = Scalar::f16, .affine = true, .span = 256, .subgroup = 32},
      .span_bytes = {kBlockBytes},
      .split = split_blocks<kBlockBytes, split_block>};
}

}  // namespace headrace::quant
