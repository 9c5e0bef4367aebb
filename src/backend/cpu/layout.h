// How weights and activations lie in memory. It is the same for every instruction set.
#pragma once

#include <cstddef>
#include <cstdint>

#include "quant/codec.h"

namespace headrace::backend::cpu {

// Every float sum runs in this many lanes, whatever the width of the registers.
inline constexpr int kLanes = 16;

// Activations that share an int8 scale.
inline constexpr int kBlock = 32;

// A quad is four neighbouring columns: the bytes of one 32-bit lane.
inline constexpr int kQuads = kBlock / 4;

constexpr int divide_up(int value, int unit) { return (value + unit - 1) / unit; }
constexpr int round_up(int value, int unit) { return divide_up(value, unit) * unit; }

// The zero points of the commonest formats with groups of 16, and of 32.
inline constexpr int kHalfZero = 32;
inline constexpr int kWholeZero = 8;

struct ActivationBlock {
  std::int8_t codes[kBlock];  // -127 to 127.
  float scale;
  float sum;  // Of the codes.
  float first_half_sum;
  // For the first half, the second half and the whole block: the sum of every quad's first two
  // codes, and of its last two. That is how a byte product into 16 bits splits them. Each is
  // multiplied by minus the zero point above, so that a product can start from it as it is.
  std::int16_t zero_terms[3][2];
};

// Plain weights and FP8 are multiplied with floats instead.
constexpr bool takes_blocks(const quant::Encoding& encoding) {
  return !encoding.plain() && !encoding.fp8;
}

// A matrix is a run of panels of kLanes rows, one row to a lane, so a product needs no sums across
// lanes.
//
// A plain panel holds kLanes values for each column. BF16 columns go in pairs, one in each half of
// a 32-bit lane, where a shift or a mask widens them.
//
// A quantised panel is a run of spans. A span holds, each for kLanes rows: the scale, the bias, the
// subgroups' scale steps and their bias steps, and then for each block `bits` 32-bit words. Spans
// of 16 go in pairs. Nibble steps share a byte: the scale's, and above it minus the bias's. FP8 has
// kLanes bytes for each column in place of the words.
struct Panels {
  const std::byte* data = nullptr;
  std::size_t panel_bytes = 0;
  int count = 0;
  int columns = 0;
  quant::Encoding encoding;
};

inline constexpr int kWordBytes = 4 * kLanes;
inline constexpr int kOctets = kBlock / 8;

// A lattice's block stays as small as in its file. Its words are the low bytes of the indices, and
// then the flags if each weight has its own: that of weight 8o + 4h + i is bit 8i + 4h + o. The
// rest is one field of bits, kept where a span has its steps: the indices' high bits, the steps,
// and flags that weights share. Even flags hide the field's first four bits in their parities.
struct LatticeLayout {
  int words;
  int steps;  // Offsets in the rest, in bits.
  int flags;
  int hidden_bits;
  int rest_bytes;
};

[[gnu::always_inline]] constexpr LatticeLayout lattice_layout(const quant::Lattice& lattice,
                                                              int subgroup) {
  const int points = kBlock / lattice.point_size;
  const bool own_flags = lattice.flag_run == 1;
  const int steps = points * (lattice.index_bits - 8);
  const int flags = steps + kBlock / subgroup * lattice.step_bits;
  const int hidden = lattice.even_flags ? kOctets : 0;
  const int bits = flags + (own_flags ? 0 : kBlock / lattice.flag_run);
  return {.words = points / 4 + (own_flags ? 1 : 0),
          .steps = steps,
          .flags = flags,
          .hidden_bits = hidden,
          .rest_bytes = (bits - hidden + 7) / 8};
}

// Bit o is the parity of octet o's flags, in a word or in lanes of words.
template <class Word>
[[gnu::always_inline]] constexpr Word parities(Word flags) {
  flags = flags ^ flags >> 16;
  flags = flags ^ flags >> 8;
  return (flags ^ flags >> 4) & 15U;
}

struct SpanLayout {
  int blocks;
  int block_bytes;  // Of a block's words.
  int block_step_bytes;
  int biases;  // Offsets in bytes. The scales are at 0.
  int scale_steps;
  int bias_steps;
  int words;
  int bytes;
};

[[gnu::always_inline]] constexpr SpanLayout span_layout(const quant::Encoding& encoding) {
  const int spans = encoding.span < kBlock ? 2 : 1;
  const int blocks = spans * encoding.span / kBlock;
  const int floats = spans * kLanes * quant::bytes_of(encoding.scalar);
  int block_words = encoding.bits;
  int block_steps = encoding.subgroup == 0 ? 0 : kBlock / encoding.subgroup;
  if (encoding.lattice != nullptr) {
    const LatticeLayout lattice = lattice_layout(*encoding.lattice, encoding.subgroup);
    block_words = lattice.words;
    block_steps = lattice.rest_bytes;
  }
  const int steps = blocks * block_steps * kLanes;
  const int scale_steps = encoding.affine ? 2 * floats : floats;
  const int bias_steps =
      encoding.affine && !encoding.nibble_steps ? scale_steps + steps : scale_steps;
  return {.blocks = blocks,
          .block_bytes = block_words * kWordBytes,
          .block_step_bytes = block_steps * kLanes,
          .biases = floats,
          .scale_steps = scale_steps,
          .bias_steps = bias_steps,
          .words = bias_steps + steps,
          .bytes = bias_steps + steps + blocks * block_words * kWordBytes};
}

// Where some bits of a quad's codes lie: bits [to, to + width) of each code are bits
// [from, from + width) of the same byte of a word.
struct BitPiece {
  int word = 0;
  int from = 0;
  int to = 0;
  int width = 0;  // 0 for an unused piece.
};

struct BitPlan {
  static constexpr int kMaxPieces = 3;
  BitPiece pieces[kQuads][kMaxPieces];
};

// As many codes as fit stay whole, and cost at most a shift and a mask. The others are cut to fill
// the spare top bits of the words.
constexpr BitPlan bit_plan(int bits) {
  BitPlan plan{};
  const int whole = 8 / bits;
  const int spare = 8 % bits;
  int spare_used = 0;
  for (int quad = 0; quad < kQuads; ++quad) {
    if (quad < whole * bits) {
      plan.pieces[quad][0] = {quad / whole, quad % whole * bits, 0, bits};
      continue;
    }
    for (int piece = 0, placed = 0; placed < bits; ++piece) {
      const int room = spare - spare_used % spare;
      const int width = room < bits - placed ? room : bits - placed;
      plan.pieces[quad][piece] = {spare_used / spare, 8 - room, placed, width};
      placed += width;
      spare_used += width;
    }
  }
  return plan;
}

// The low `width` bits of each byte, shifted up by `shift`.
[[gnu::always_inline]] constexpr std::uint32_t byte_mask(int width, int shift) {
  return (((1U << width) - 1) << shift) * 0x01010101U;
}

// The delta rule's state is cut into strips of this many value columns, each [key size, kStrip]. A
// strip evolves alone, and stays in the first-level cache while tokens pass through it.
inline constexpr int kStrip = 2 * kLanes;

}  // namespace headrace::backend::cpu
