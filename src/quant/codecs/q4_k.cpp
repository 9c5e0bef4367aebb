// 256 weights: the header, then four runs of 32 bytes, each giving its low nibbles, then its high.
#include "quant/codecs.h"
#include "quant/codecs/blocks.h"

namespace headrace::quant {
namespace {

constexpr int kBlockBytes = 144;

void split_block(const std::byte* block, std::size_t span, const RowParts& out) {
  split_k_header(block, span, out);
  const std::byte* const nibbles = block + sizeof(KHeader);
  for (std::size_t run = 0; run < 4; ++run) {
    for (std::size_t i = 0; i < 32; i += sizeof(Bytes)) {
      const auto low = load<Bytes>(nibbles + run * 32 + i);
      std::uint8_t* const codes = out.codes + span * 256 + run * 64 + i;
      store(codes, field(low, 0, 4));
      store(codes + 32, field(low, 4, 4));
    }
  }
}

}  // namespace

Codec q4_k() {
  return {
      .name = "Q4_K",
      .encoding = {.bits = 4, .scalar = Scalar::f16, .affine = true, .span = 256, .subgroup = 32},
      .span_bytes = {kBlockBytes},
      .split = split_blocks<kBlockBytes, split_block>};
}

}  // namespace headrace::quant
