// 32 weights: an exponent, then nibbles as in Q4_0.
#include "quant/codecs.h"
#include "quant/codecs/blocks.h"

namespace headrace::quant {
namespace {

constexpr int kBlockBytes = 17;

void split_block(const std::byte* block, std::size_t span, const RowParts& out) {
  out.scales[span] = block[0];
  split_nibbles(block + 1, out.codes + span * 32);
}

}  // namespace

Codec mxfp4() {
  return {.name = "MXFP4",
          .encoding = {.bits = 4, .scalar = Scalar::e8m0, .span = 32, .codebook = &kE2m1},
          .span_bytes = {kBlockBytes},
          .split = split_blocks<kBlockBytes, split_block>};
}

}  // namespace headrace::quant
