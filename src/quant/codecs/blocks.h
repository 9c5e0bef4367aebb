// Pieces that GGUF's block layouts share.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "quant/codec.h"

namespace headrace::quant {

static_assert(std::endian::native == std::endian::little, "Checkpoints are little-endian");

// The compiler's portable vectors, which map onto the baseline of every CPU (SSE2, NEON).
using Bytes = std::uint8_t __attribute__((vector_size(16)));
using Words = std::uint64_t __attribute__((vector_size(16)));

template <class T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(void* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
}

// Bits [shift, shift + width) of each byte, moved to start at bit `to`. No byte keeps a bit of its
// neighbour's, so one shift of whole words serves.
inline Bytes field(Bytes bytes, int shift, int width, int to = 0) {
  const auto words = std::bit_cast<Words>(bytes);
  const Words moved = shift >= to ? words >> (shift - to) : words << (to - shift);
  const auto mask = static_cast<std::uint8_t>(((1 << width) - 1) << to);
  return std::bit_cast<Bytes>(moved) & mask;
}

using Half = std::uint16_t;

// 32 codes from 16 bytes, whose low nibbles come before all their high ones.
inline void split_nibbles(const std::byte* from, std::uint8_t* codes) {
  const auto nibbles = load<Bytes>(from);
  store(codes, field(nibbles, 0, 4));
  store(codes + 16, field(nibbles, 4, 4));
}

// Bit i of the index becomes bit 4 of byte i.
inline constexpr auto kFifthBits = [] {
  std::array<std::uint64_t, 256> table{};
  for (std::uint64_t bits = 0; bits < table.size(); ++bits) {
    for (int i = 0; i < 8; ++i) table[bits] |= ((bits >> i) & 1) << (8 * i + 4);
  }
  return table;
}();

// 32 codes from their 32 fifth bits, and then their nibbles as above.
inline void split_five_bits(const std::byte* from, std::uint8_t* codes) {
  const auto fifth_bits = [&](int at) {
    return std::bit_cast<Bytes>(Words{kFifthBits[std::to_integer<std::size_t>(from[at])],
                                      kFifthBits[std::to_integer<std::size_t>(from[at + 1])]});
  };
  const auto nibbles = load<Bytes>(from + 4);
  store(codes, field(nibbles, 0, 4) | fifth_bits(0));
  store(codes + 16, field(nibbles, 4, 4) | fifth_bits(2));
}

// Field number `index` of a stream of bits, lowest first. The width divides 8.
inline unsigned nth_field(const std::byte* stream, std::size_t width, std::size_t index) {
  const auto byte = std::to_integer<unsigned>(stream[index * width / 8]);
  return byte >> (index * width % 8) & ((1U << width) - 1);
}

// Q4_K and Q5_K start alike: w = scale * step * q - minimum * step, with 6-bit steps.
struct KHeader {
  Half scale;
  Half minimum;
  std::array<std::uint32_t, 3> steps;
};

inline void split_k_header(const std::byte* block, std::size_t span, const RowParts& out) {
  const auto header = load<KHeader>(block);
  store(out.scales + span * sizeof(Half), header.scale);
  store(out.biases + span * sizeof(Half), header.minimum);

  // The first four steps lend their top two bits to the last four, which have a nibble each.
  const auto widen = [](std::uint32_t first, std::uint32_t nibbles) {
    const std::uint32_t last = (nibbles & 0x0f0f0f0fU) | ((first >> 2) & 0x30303030U);
    return (first & 0x3f3f3f3fU) | (std::uint64_t{last} << 32);
  };
  store(out.scale_steps + span * 8, widen(header.steps[0], header.steps[2]));

  // Negates each byte; the top bits stop borrows from crossing.
  constexpr std::uint64_t kTopBits = 0x8080808080808080U;
  const std::uint64_t minimums = widen(header.steps[1], header.steps[2] >> 4);
  store(out.bias_steps + span * 8, (kTopBits - minimums) ^ kTopBits);
}

// Makes a Codec's `split` from a function that splits block number `span` of a row.
template <int kBlockBytes, void (*kSplitBlock)(const std::byte*, std::size_t, const RowParts&)>
void split_blocks(const Encoding& /*encoding*/, const PlaneRows& row, int spans,
                  const RowParts& out) {
  // Copies, or each byte stored would force the pointers to be loaded again.
  const RowParts parts = out;
  const std::byte* const blocks = row[0];
  for (std::size_t span = 0; span < static_cast<std::size_t>(spans); ++span) {
    kSplitBlock(blocks + span * kBlockBytes, span, parts);
  }
}

}  // namespace headrace::quant
