// Nibbles as in Q4_0, which stand for levels that lie closer together near zero.
#include "quant/codecs.h"
#include "quant/codecs/blocks.h"

namespace headrace::quant {
namespace {

constexpr Codebook kLevels{
    {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, 1};

// 32 weights: the scale, then the nibbles.
constexpr int kNlBytes = 18;

void split_nl(const std::byte* block, std::size_t span, const RowParts& out) {
  store(out.scales + span * sizeof(Half), load<Half>(block));
  split_nibbles(block + 2, out.codes + span * 32);
}

// 256 weights: the scale, the top pairs of 8 steps and their nibbles, then 8 runs of nibbles.
constexpr int kXsBytes = 136;

void split_xs(const std::byte* block, std::size_t span, const RowParts& out) {
  store(out.scales + span * sizeof(Half), load<Half>(block));
  for (std::size_t run = 0; run < 8; ++run) {
    const unsigned step = nth_field(block + 4, 4, run) | nth_field(block + 2, 2, run) << 4;
    out.scale_steps[span * 8 + run] = static_cast<std::int8_t>(step - 32);
    split_nibbles(block + 8 + run * 16, out.codes + span * 256 + run * 32);
  }
}

}  // namespace

Codec iq4_nl() {
  return {.name = "IQ4_NL",
          .encoding = {.bits = 4, .scalar = Scalar::f16, .span = 32, .codebook = &kLevels},
          .span_bytes = {kNlBytes},
          .split = split_blocks<kNlBytes, split_nl>};
}

Codec iq4_xs() {
  return {.name = "IQ4_XS",
          .encoding =
              {.bits = 4, .scalar = Scalar::f16, .span = 256, .subgroup = 32, .codebook = &kLevels},
          .span_bytes = {kXsBytes},
          .split = split_blocks<kXsBytes, split_xs>};
}

}  // namespace headrace::quant
