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
  // For the first half, the second half and the whole block: the sum of every quad's first two
  // codes, and of its last two. That is how a byte product into 16 bits splits them. Each is
  // multiplied by minus the zero point above, so that a product can start from it as it is.
  std::int16_t zero_terms[3][2];
};

// A matrix is a run of panels of kLanes rows, one row to a lane, so a product needs no sums across
// lanes.
//
// A plain panel holds kLanes values for each column. BF16 columns go in pairs, one in each half of
// a 32-bit lane, where a shift or a mask widens them.
//
// A quantised panel is a run of spans. A span holds, each for kLanes rows: the scale, the bias, the
// subgroups' scale steps and their bias steps, and then for each block `bits` 32-bit words.
struct Panels {
  const std::byte* data = nullptr;
  std::size_t panel_bytes = 0;
  int count = 0;
  int columns = 0;
  quant::Encoding encoding;
};

struct SpanLayout {
  int biases;  // Offsets in bytes. The scales are at 0.
  int scale_steps;
  int bias_steps;
  int words;
  int bytes;
};

inline constexpr int kWordBytes = 4 * kLanes;

[[gnu::always_inline]] constexpr SpanLayout span_layout(const quant::Encoding& encoding) {
  const int floats = kLanes * (encoding.scalar == quant::Scalar::f32 ? 4 : 2);
  const int steps = encoding.subgroup == 0 ? 0 : kLanes * encoding.span / encoding.subgroup;
  const int kinds = encoding.affine ? 2 : 1;
  const int words = kinds * (floats + steps);
  return {.biases = floats,
          .scale_steps = kinds * floats,
          .bias_steps = kinds * floats + steps,
          .words = words,
          .bytes = words + encoding.span / kBlock * encoding.bits * kWordBytes};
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
