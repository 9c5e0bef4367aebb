#include "backend/cpu/lattice_blocks.h"

#include <array>
#include <cstdint>
#include <cstring>

namespace headrace::backend::cpu {
namespace {

// One word for each row.
using Rows = std::uint32_t __attribute__((vector_size(4 * kLanes)));

// Turns four bytes of flags, one for each octet, into a flag word and back: that swaps a bit's
// octet with its place in a quad.
template <class Word>
void transpose_flags(Word& bits) {
  const auto swap = [&](int distance, std::uint32_t mask) {
    const Word differing = (bits ^ bits >> distance) & mask;
    bits ^= differing ^ differing << distance;
  };
  swap(7, 0x00aa00aaU);
  swap(14, 0x0000ccccU);
}

// A value from each row's part, `offset` bytes in.
template <class Value, class Part>
void collect(std::span<const quant::RowParts, kLanes> rows, Part quant::RowParts::* part,
             int offset, Rows& out) {
  std::array<std::uint32_t, kLanes> values;
  for (int lane = 0; lane < kLanes; ++lane) {
    Value value = 0;
    std::memcpy(&value, rows[lane].*part + offset, sizeof value);
    values[lane] = value;
  }
  std::memcpy(&out, values.data(), sizeof out);
}

}  // namespace

void LatticeBlocks::pack(std::span<const quant::RowParts, kLanes> rows, int column,
                         std::byte* words, std::byte* rest_bytes) const {
  const int points = kBlock / lattice_.point_size;
  const int high_bits = lattice_.index_bits - 8;
  const int block = column / kBlock;
  std::array<Rows, 3> packed{};
  Rows rest{};
  Rows part{};
  for (int point = 0; point < points; point += 2) {
    collect<std::uint32_t>(rows, &quant::RowParts::points, 2 * (block * points + point), part);
    packed[point / 4] |= ((part & 0xff) | (part >> 8 & 0xff00)) << 8 * (point % 4);
    rest |= ((part >> 8 & 0xff) | part >> 24 << high_bits) << point * high_bits;
  }
  for (int group = 0; group < groups_; ++group) {
    collect<std::uint8_t>(rows, &quant::RowParts::scale_steps, block * groups_ + group, part);
    rest |= part >> 1 << (layout_.steps + group * lattice_.step_bits);
  }
  collect<std::uint32_t>(rows, &quant::RowParts::flags, block * kOctets, part);
  if (lattice_.flag_run == 1) {
    transpose_flags(part);
    packed[layout_.words - 1] = part ^ (rest & ((1U << layout_.hidden_bits) - 1));
  } else {
    for (int run = 0; run < kBlock / lattice_.flag_run; ++run) {
      rest |= (part >> run * lattice_.flag_run & 1) << (layout_.flags + run);
    }
  }
  std::memcpy(words, packed.data(), layout_.words * sizeof(Rows));
  for (int byte = 0; byte < layout_.rest_bytes; ++byte) {
    using Bytes = std::uint8_t __attribute__((vector_size(kLanes)));
    const auto bytes = __builtin_convertvector(rest >> (layout_.hidden_bits + 8 * byte), Bytes);
    std::memcpy(rest_bytes + byte * kLanes, &bytes, sizeof bytes);
  }
}

void LatticeBlocks::unpack(const std::byte* words, const std::byte* rest_bytes, int lane,
                           const quant::RowParts& out) const {
  std::uint32_t flags = 0;
  if (lattice_.flag_run == 1) {
    std::memcpy(&flags, words + (layout_.words - 1) * kWordBytes + 4 * lane, sizeof flags);
  }
  std::uint32_t rest = lattice_.even_flags ? parities(flags) : 0;
  flags ^= rest;
  transpose_flags(flags);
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
