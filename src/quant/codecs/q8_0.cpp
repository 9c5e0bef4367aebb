// 32 weights: the scale, then a signed byte each.
#include "quant/codecs.h"
#include "quant/codecs/blocks.h"

namespace headrace::quant {
namespace {

constexpr int kBlockBytes = 34;

void split_block(const std::byte* block, std::size_t span, const RowParts& out) {
  store(out.scales + span * sizeof(Half), load<Half>(block));
  store(out.codes + span * 32, load<Bytes>(block + 2) ^ 0x80);
  store(out.codes + span * 32 + 16, load<Bytes>(block + 18) ^ 0x80);
}

}  // namespace

Codec q8_0() {
  return {.name = "Q8_0",
          .encoding = {.bits = 8, .scalar = Scalar::f16, .span = 32},
          .span_bytes = {kBlockBytes},
          .split = split_blocks<kBlockBytes, split_block>};
}

}  // namespace headrace::quant
