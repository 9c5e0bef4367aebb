// 64 weights: four scales, then for each 8 bytes whose low nibbles come before their high ones.
#include "quant/codecs.h"
#include "quant/codecs/blocks.h"

namespace headrace::quant {
namespace {

constexpr int kBlockSpans = 4;
constexpr int kBlockBytes = 36;

void split_block(const std::byte* block, std::size_t index, const RowParts& out) {
  std::memcpy(out.scales + index * kBlockSpans, block, kBlockSpans);
  for (std::size_t span = 0; span < kBlockSpans; ++span) {
    const auto nibbles = load<std::uint64_t>(block + kBlockSpans + span * 8);
    store(out.codes + index * 64 + span * 16,
          field(std::bit_cast<Bytes>(Words{nibbles, nibbles >> 4}), 0, 4));
  }
}

void split(const Encoding& encoding, const PlaneRows& row, int spans, const RowParts& out) {
  split_blocks<kBlockBytes, split_block>(encoding, row, spans / kBlockSpans, out);
}

}  // namespace

Codec nvfp4() {
  return {.name = "NVFP4",
          .encoding = {.bits = 4, .scalar = Scalar::e4m3, .span = 16, .codebook = &kE2m1},
          .span_bytes = {kBlockBytes / kBlockSpans},
          .split = split,
          .block_spans = kBlockSpans};
}

}  // namespace headrace::quant
