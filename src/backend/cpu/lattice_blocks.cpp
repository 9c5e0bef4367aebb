#include "backend/cpu/lattice_blocks.h"

#include <cstdint>
#include <cstring>

namespace headrace::backend::cpu {
namespace {

// A word for each of four rows.
using Four = std::uint32_t __attribute__((vector_size(16)));
using FourBytes = std::uint8_t __attribute__((vector_size(4)));

// Turns four bytes of flags, one for each octet, into a flag word and back: that swaps a bit's
// octet with its place in a quad.
template <class Word>
Word transposed(Word bits) {
  const auto swap = [&](int distance, std::uint32_t mask) {
    const Word differing = (bits ^ bits >> distance) & mask;
    bits ^= differing ^ differing << distance;
  };
  swap(7, 0x00aa00aaU);
  swap(14, 0x0000ccccU);
  return bits;
}

// A value from each of four rows' parts, `offset` bytes in.
template <class Value, class Part>
Four collect(const quant::RowParts* rows, Part quant::RowParts::* part, int offset) {
  const auto value = [&](int lane) {
    Value loaded = 0;
    std::memcpy(&loaded, rows[lane].*part + offset, sizeof loaded);
    return std::uint32_t{loaded};
  };
  return Four{value(0), value(1), value(2), value(3)};
}

}  // namespace

void LatticeBlocks::pack(std::span<const quant::RowParts, kLanes> rows, int column,
                         std::byte* words, std::byte* rest_bytes) const {
  // Copies, or each byte stored would force the members to be loaded again.
  const quant::Lattice lattice = lattice_;
  const LatticeLayout layout = layout_;
  const int groups = groups_;
  const int index_words = kBlock / lattice.point_size / 4;
  const int high_bits = lattice.index_bits - 8;
  const int block = column / kBlock;
  for (int lane = 0; lane < kLanes; lane += 4) {
    const quant::RowParts* four = &rows[lane];
    const auto put = [&](int word, Four value) {
      std::memcpy(words + word * kWordBytes + 4 * lane, &value, sizeof value);
    };
    Four rest{};
    for (int word = 0; word < index_words; ++word) {
      const int offset = 8 * (block * index_words + word);
      const Four first = collect<std::uint32_t>(four, &quant::RowParts::points, offset);
      const Four second = collect<std::uint32_t>(four, &quant::RowParts::points, offset + 4);
      const auto low = [](Four two) { return (two & 0xff) | (two >> 8 & 0xff00); };
      const auto high = [&](Four two) { return (two >> 8 & 0xff) | two >> 24 << high_bits; };
      put(word, low(first) | low(second) << 16);
      rest |= (high(first) | high(second) << 2 * high_bits) << 4 * word * high_bits;
    }
    for (int group = 0; group < groups; ++group) {
      const Four step =
          collect<std::uint8_t>(four, &quant::RowParts::scale_steps, block * groups + group);
      rest |= step >> 1 << (layout.steps + group * lattice.step_bits);
    }
    const Four flags = collect<std::uint32_t>(four, &quant::RowParts::flags, block * kOctets);
    if (lattice.flag_run == 1) {
      put(index_words, transposed(flags) ^ (rest & ((1U << layout.hidden_bits) - 1)));
    } else {
      for (int run = 0; run * lattice.flag_run < kBlock; ++run) {
        rest |= (flags >> run * lattice.flag_run & 1) << (layout.flags + run);
      }
    }
    for (int byte = 0; byte < layout.rest_bytes; ++byte) {
      const auto bytes =
          __builtin_convertvector(rest >> (layout.hidden_bits + 8 * byte), FourBytes);
      std::memcpy(rest_bytes + byte * kLanes + lane, &bytes, sizeof bytes);
    }
  }
}

void LatticeBlocks::unpack(const std::byte* words, const std::byte* rest_bytes, int lane,
                           const quant::RowParts& out) const {
  std::uint32_t flags = 0;
  if (lattice_.flag_run == 1) {
    std::memcpy(&flags, words + (layout_.words - 1) * kWordBytes + 4 * lane, sizeof flags);
  }
  std::uint32_t rest = lattice_.even_flags ? parities(flags) : 0;
  flags = transposed(flags ^ rest);
  for (int byte = 0; byte < layout_.rest_bytes; ++byte) {
    rest |= std::to_integer<std::uint32_t>(rest_bytes[byte * kLanes + lane])
            << (layout_.hidden_bits + 8 * byte);
  }
  const auto field = [&](int first, int index, int width) {
    return rest >> (first + index * width) & ((1U << width) - 1);
  };
  for (int point = 0; point < kBlock / lattice_.point_size; ++point) {
    out.points[2 * point] = words[point / 4 * kWordBytes + 4 * lane + point % 4];
    out.points[2 * point + 1] = static_cast<std::byte>(field(0, point, lattice_.index_bits - 8));
  }
  for (int group = 0; group < groups_; ++group) {
    out.scale_steps[group] =
        static_cast<std::int8_t>(2 * field(layout_.steps, group, lattice_.step_bits) + 1);
  }
  for (int octet = 0; octet < kOctets; ++octet) {
    out.flags[octet] = static_cast<std::uint8_t>(
        lattice_.flag_run == 1 ? flags >> 8 * octet
                               : 0xff * field(layout_.flags, octet * 8 / lattice_.flag_run, 1));
  }
}

}  // namespace headrace::backend::cpu
